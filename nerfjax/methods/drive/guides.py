"""Holds a camera's blend to what is known of each photo's depth and sky, so that colour and depth share it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nerfjax.geometry import lens
from nerfjax.geometry.camera import Camera

SOLID, UNDECIDED, SKY, UNGUIDED = 0.0, -1.0, -2.0, -3.0
SKY_LIKENESS = 0.06
"""An undecided pixel counts as sky by how much closer than this it is to the sky's colour in its direction."""


class Guides(NamedTuple):
    """Small maps of the training photos, as pinholes would see them.

    Attributes:
        depths: [maps, height, width] metres along the axis, or else `SOLID`, `UNDECIDED`, `SKY` or `UNGUIDED`.
        intrinsics: [maps, 4].
        of_view: [training views] each one's map. The last map is for those that have none.
    """

    depths: Any
    intrinsics: Any
    of_view: Any

    def on_pixels(self, view: Array, camera: Camera) -> Array:
        """With depths as the camera's splats have them."""
        index, (_, height, width) = self.of_view[view], self.depths.shape
        rays, _ = lens.pixel_rays(jax.lax.stop_gradient(camera))
        forward = jnp.maximum(rays[..., 2], 1e-3)
        slopes = rays[..., :2] / forward[..., None]
        column, row = jnp.unstack(slopes * self.intrinsics[index, :2] + self.intrinsics[index, 2:], axis=-1)
        inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
        guide = jnp.where(inside, self.depths[index, row.astype(int), column.astype(int)].astype(float), UNGUIDED)
        return jnp.where(guide > 0, guide / forward, guide)


def sky_share(guide: Array, photo: Array, sky: Array) -> Array:
    """How surely each pixel is sky."""
    likeness = jnp.clip(2 - 2 * jnp.abs(photo - jnp.minimum(sky, 1)).max(axis=-1) / SKY_LIKENESS, 0, 1)
    return jax.lax.stop_gradient(jnp.where(guide == UNDECIDED, likeness, guide == SKY))
