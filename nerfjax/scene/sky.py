"""What lies behind the splats: the sky, which is a picture at infinity, and under it the ground."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nerfjax.geometry import lens, poses
from nerfjax.geometry.arrays import Values
from nerfjax.geometry.camera import Camera
from nerfjax.scene.ground import Ground, bilinear

STRIDE = 4
"""Both are smooth, so they are looked up once for this many pixels each way."""


class Behind(NamedTuple):
    """By pixel. `nearness` is the ground's inverse depth, or 0 for the sky. `seen` is 1 for sky that a photo showed."""

    colors: Array
    nearness: Array
    seen: Array


class Sky(NamedTuple):
    """It stops at the horizon, so that it cannot learn to stand in for the road. Older runs have no last two.

    Attributes:
        texture: [rows, columns, 3]. Rows are even in the sine of elevation, from the horizon up; columns, in azimuth.
        level_from_world: [3, 3], into axes whose z is up.
        seen: [rows, columns, 2] laid out alike: 1 where a photo showed sky; and where one, or a beam, looked.
    """

    texture: Any
    level_from_world: Any
    seen: Any = None
    ground: Ground | None = None

    def behind(self, camera: Camera) -> Behind:
        camera, size = jax.lax.stop_gradient(camera), np.array([camera.width, camera.height])
        coarse = -(-size // STRIDE)
        pixels = (np.stack(np.meshgrid(*map(np.arange, coarse)), axis=-1) + 0.5) * (size / coarse)
        in_camera, _ = lens.rays(camera, (pixels.astype(np.float32) - camera.intrinsics[2:]) / camera.intrinsics[:2])
        level_from_camera = poses.rotate(self.level_from_world, camera.world_from_camera[:3, :3].T).T
        rays = poses.rotate(level_from_camera, in_camera)
        units = rays / jnp.linalg.norm(rays, axis=-1, keepdims=True)
        colors, nearness, seen = self.look_up(units), jnp.zeros(rays.shape[:2]), self.seen_along(units)[..., 0]
        if self.ground:
            origin = poses.rotate(self.level_from_world, camera.position)
            nearness = self.ground.nearness(origin, rays)
            on_ground = self.ground.color_at(origin + rays / jnp.maximum(nearness, 1e-6)[..., None])
            colors, seen = jnp.where(nearness[..., None] > 0, on_ground, colors), seen * (nearness == 0)
        return Behind(*(_enlarged(x, camera.height, camera.width) for x in (colors, nearness, seen)))

    def look_up(self, rays: Values) -> Array:
        """Colours along unit vectors [..., 3] in the level axes."""
        return _along(self.texture, rays)

    def seen_along(self, rays: Values) -> Array:
        return jnp.ones((*rays.shape[:-1], 2)) if self.seen is None else _along(self.seen, rays)

    def hidden_unless(self, shown: Array) -> "Sky":
        """Black, with no ground."""
        ground = self.ground and self.ground._replace(heights=jnp.where(shown, self.ground.heights, -1e9))
        return self._replace(texture=shown * self.texture, ground=ground)


def _enlarged(image: Array, *size: int) -> Array:
    """As `jax.image.resize` does it, but for its matrix products, which XLA would take many seconds to tune."""
    for axis, length in enumerate(size):
        last = image.shape[axis] - 1
        places = ((np.arange(length) + 0.5) * (last + 1) / length - 0.5).clip(0, last)
        before, share = places.astype(np.int32), np.float32(places % 1).reshape(-1, *[1] * (image.ndim - axis - 1))
        near, far = (jnp.take(image, x, axis, mode="clip") for x in (before, before + 1))
        image = near + share * (far - near)
    return image


def _along(grid: Array, rays: Values) -> Array:
    rows, columns, _ = grid.shape
    column = (jnp.arctan2(rays[..., 1], rays[..., 0]) / (2 * np.pi) + 0.5) * columns
    return bilinear(grid, jnp.asarray(rays[..., 2] * (rows - 1)), column)
