"""The camera model, for a batch of rays.

The field gives no gradient to a ray. But moving a camera is the same as reading its photo elsewhere, so a pose gets
its gradient from the photo's slope at each pixel, and from where the point that the ray met would then appear.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nerfjax import losses
from nerfjax.data.feed import Views
from nerfjax.geometry import lens, poses
from nerfjax.geometry.camera import Camera
from nerfjax.scene import camera_model

_BESIDE = np.array([[[1, 0], [-1, 0]], [[0, 1], [0, -1]]])


class Sampled(NamedTuple):
    """Where rays came from. They take the views in turn, so theirs are arrays of [rounds, views, ...].

    Attributes:
        cameras, indices: for each view, as it was given, and its place among the training frames.
        slopes: [rounds, views, 2, 3] of the photo's colours, across and down, per pixel. None if no camera moves.
    """

    cameras: Camera
    indices: Array
    pixels: Array
    slopes: Array | None = None

    def with_slopes(self, views: Views, view: Array, background: Array) -> "Sampled":
        last = np.array([views.cameras.width, views.cameras.height]) - 1
        column, row = jnp.unstack(jnp.clip(self.pixels[:, :, None, None] + _BESIDE, 0, last), axis=-1)
        where = view[:, None, None], row, column
        after, before = jnp.unstack(
            losses.over(views.images[where], self._by_view(background)[:, :, None, None]), axis=3
        )
        counts = True if views.masks is None else views.masks[where].all(axis=-1, keepdims=True)
        return self._replace(slopes=counts * (after - before) / 2)

    def gains(self, viewpoints: camera_model.Viewpoints, photos: Array, falloff: Array, count: int) -> Array:
        """[3, count], from all the training photos' corrections."""
        focal, principal = jnp.split(self.cameras.intrinsics, 2, axis=-1)
        gains = viewpoints.gains(photos[self.indices], falloff, (self.pixels + 0.5 - principal) / focal)
        return jnp.asarray(gains).reshape(-1, 3)[:count].T

    def target_change(self, photos: Array, points: Array) -> Array:
        """Zeros [3, rays] to add to the photos' colours, for their gradient. `points` [rays, 3] are what rays met."""

        def pixels_of(given: Camera, photo: Array, points: Array) -> Array:
            camera = camera_model.corrected(given, photo)
            positions, _ = lens.distort(camera, poses.transform(poses.invert(camera.world_from_camera), points))
            return jnp.asarray(positions * camera.intrinsics[:2])

        pixels = jax.vmap(pixels_of, (0, 0, 1), 1)(self.cameras, photos[self.indices], self._by_view(points))
        assert self.slopes is not None
        change = (self.slopes * (pixels - jax.lax.stop_gradient(pixels))[..., None]).sum(axis=2)
        return change.reshape(-1, 3)[: len(points)].T

    def _by_view(self, by_ray: Array) -> Array:
        rounds, views, _ = self.pixels.shape
        return jnp.pad(by_ray, [(0, rounds * views - len(by_ray)), (0, 0)], "edge").reshape(rounds, views, -1)
