"""Hides from training what moved and could not be tracked, so that the street does not learn it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from nerfjax.geometry import lens, poses
from nerfjax.geometry.camera import Camera
from nerfjax.methods.drive.sweeps import UNKNOWN
from nerfjax.render.lidar import Spin

MOST_AT_ONCE = 8
SECONDS = 0.11
"""A sphere is there for so long each side of its sweep."""


class Sphere(NamedTuple):
    time: float
    centre: np.ndarray
    radius: float


class Strays(NamedTuple):
    """`spheres` is [times, `MOST_AT_ONCE`, 4]: centres, as the log's own poses place them, and radii or else 0."""

    times: Any
    spheres: Any

    @classmethod
    def of(cls, spheres: Sequence[Sphere], times: np.ndarray) -> "Strays | None":
        """With the largest at each of the times; None if there are none."""
        table, largest = np.zeros((len(times), MOST_AT_ONCE, 4)), sorted(spheres, key=lambda x: -x.radius)
        moments = np.array([x.time for x in largest])
        for row, time in zip(table, times, strict=True):
            for entry, index in zip(row, np.flatnonzero(np.abs(moments - time) < SECONDS), strict=False):
                entry[:] = *largest[index].centre, largest[index].radius
        return cls(times, table) if table.any() else None

    def clear_pixels(self, camera: Camera, metres_per_unit: Any) -> Array:
        """[height, width] those that see none of them."""
        pose = jnp.asarray(camera.world_from_camera).at[:3, 3].multiply(metres_per_unit)
        rays, _ = lens.pixel_rays(camera)
        centres, radii = self._seen_from(pose, camera.time)
        along = (rays[..., None, :] * centres).sum(axis=-1) / jnp.linalg.norm(rays, axis=-1, keepdims=True)
        return ~((along > 0) & (jnp.square(centres).sum(axis=-1) - along**2 < radii**2) & (radii > 0)).any(axis=-1)

    def clear_rays(self, spin: Spin, rays: Array) -> Array:
        """The `rays` of `RangeImages`, with no range for those that end in one."""
        azimuths, elevations, _, ranges = jnp.unstack(rays, axis=-1)
        level = jnp.cos(elevations)
        directions = jnp.stack([level * jnp.cos(azimuths), level * jnp.sin(azimuths), jnp.sin(elevations)], axis=-1)
        centres, radii = self._seen_from(spin.world_from_lidar, spin.time)
        inside = jnp.square((directions * ranges[..., None])[..., None, :] - centres).sum(axis=-1) < radii**2
        return rays.at[..., 3].set(jnp.where(inside.any(axis=-1) & (ranges > 0), UNKNOWN, ranges))

    def _seen_from(self, world_from_sensor: Any, time: Any) -> tuple[Array, Array]:
        spheres = jnp.asarray(self.spheres)[jnp.abs(self.times - time).argmin()]
        return jnp.asarray(poses.transform(poses.invert(world_from_sensor), spheres[:, :3])), spheres[:, 3]
