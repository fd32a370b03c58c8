"""Which parts of an unbounded volume the photos can speak for. Whatever the field holds elsewhere is a floater."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nerfjax.geometry import lens
from nerfjax.geometry.camera import Camera
from nerfjax.methods.nerf.volume import Volume

IMAGE_MARGIN = 0.05
"""A cell is judged by its centre, so the images are taken as this much wider on each side."""
CLOSE, VIEWS_IF_CLOSE = 1.0, 3
"""Within this many box radii of a camera, one or two views are not enough: a blob there can fake either."""


def covered_cells(cameras: Sequence[Camera], volume: Volume, resolution: int) -> np.ndarray:
    """[z, y, x] over contracted space, for cameras in scene coordinates."""
    views, close = jax.device_put((np.zeros((resolution,) * 3, np.int32), np.zeros((resolution,) * 3, bool)))
    for camera in cameras:
        views, close = _add_camera(views, close, camera.resized(1, 1), volume)  # One size, so one compilation.
    return np.asarray(views) >= np.where(close, min(VIEWS_IF_CLOSE, len(cameras)), 1)


@jax.jit(donate_argnums=(0, 1))
def _add_camera(views: Array, close: Array, camera: Camera, volume: Volume) -> tuple[Array, Array]:
    contracted = (jnp.indices(views.shape)[::-1] + 0.5) * (4 / len(views)) - 2
    norm = jnp.maximum(jnp.abs(contracted).max(axis=0), 1)
    offsets = (
        contracted / (norm * (2 - norm)) - ((camera.position - volume.centre) / volume.radius)[:, None, None, None]
    )
    x, y, z = ((camera.world_from_camera[:3, axis, None, None, None] * offsets).sum(axis=0) for axis in range(3))
    (position, seen), distance = lens.distort(camera, jnp.stack([x, y, z], axis=-1)), jnp.sqrt(x * x + y * y + z * z)
    position = position * camera.intrinsics[:2] + camera.intrinsics[2:]
    on_image = (jnp.abs(position - 0.5) < 0.5 + IMAGE_MARGIN).all(axis=-1)
    return views + (seen & (distance > volume.near) & on_image), close | (distance < CLOSE)
