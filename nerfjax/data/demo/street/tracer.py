"""Traces moving solids, each ray at its own time, under a sun that casts no shadows.

It shares no code with the engine's renderers, so a mistake in theirs cannot cancel out in a score.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nerfjax.data.demo.shapes import Box, Cylinder, Shape, Sphere
from nerfjax.data.demo.street import materials
from nerfjax.data.demo.street.layout import Part
from nerfjax.data.demo.street.materials import Daylight
from nerfjax.data.demo.vector import Vector
from nerfjax.geometry.arrays import Values
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.lens import pixel_centres
from nerfjax.geometry.lens import rays as rays_at
from nerfjax.geometry.lidar import Lidar

_SHAPES: tuple[Shape, ...] = Box(), Cylinder(), Sphere()
_GAMMA = 2.2
_TOWARDS_SUN = (-0.53, 0.38, 0.76)
_PADDING = 64  # the count of solids is rounded up to a multiple, so that traffic that comes and goes compiles nothing
_GPU_GROUP = 4  # solids to a turn of the loop. On a GPU each turn reads every ray from memory, and waits for the host


class Moving(NamedTuple):
    """Affine maps [3, 4, ...], and how they change in a second."""

    now: Values
    rate: Values

    def direction(self, vector: Vector, delay: Array) -> Vector:
        return self._column(0, delay) * vector.x + self._column(1, delay) * vector.y + self._column(2, delay) * vector.z

    def point(self, point: Vector, delay: Array) -> Vector:
        return self.direction(point, delay) + self._column(3, delay)

    def _column(self, index: int, delay: Array) -> Vector:
        return Vector(*(self.now[row, index] + self.rate[row, index] * delay for row in range(3)))


class Solids(NamedTuple):
    """Sorted by shape, along the last axis. Those of shape k lie between `bounds[k]` and `bounds[k + 1]`."""

    unit_from_world: Moving
    half_sizes: Values
    colors: Values
    materials: Values
    instances: Values
    bounds: Values
    daylight: Daylight

    @classmethod
    def of(cls, parts: Sequence[Part], unit_from_world: Moving, instances: Sequence[int], sky: str) -> "Solids":
        kinds = np.array([_SHAPES.index(part.shape) for part in parts])
        order = np.resize(np.argsort(kinds, kind="stable"), -(-len(parts) // _PADDING) * _PADDING)

        def column(values: Values | Sequence[object], dtype: type = np.float32) -> np.ndarray:
            return np.moveaxis(np.asarray(values, dtype)[order], 0, -1)

        levels = [[[*bytes.fromhex(color[1:])] for color in part.colors] for part in parts]
        return cls(
            Moving(*map(column, unit_from_world)),
            column([part.half_size for part in parts]),
            (column(levels) / 255) ** _GAMMA,
            column([part.material for part in parts], np.int32),
            column(instances, np.int32),
            np.searchsorted(np.sort(kinds), np.arange(len(_SHAPES) + 1)).astype(np.int32),
            Daylight.named(sky),
        )


class Picture(NamedTuple):
    """Depth along the optical axis and instance ids are those of each pixel's centre, and 0 for the sky."""

    rgb: Values  # [height, width, 3] uint8
    depth: Values
    instances: Values


class RangeImage(NamedTuple):
    """[beams, columns] each. The range is 0 where nothing came back: from the sky, from glass, or out of range."""

    ranges: Values
    intensities: Values
    instances: Values


class _Rays(NamedTuple):
    origin: Vector
    direction: Vector
    delay: Array


class _Hits(NamedTuple):
    """`distance` counts in a ray's `direction`s, and is 0 for the sky. `echo` is 0 where LiDAR gets none."""

    distance: Array
    instance: Array
    color: Vector
    echo: Array


def photograph(solids: Solids, camera: Camera, world_from_camera: Moving, samples: int) -> Picture:
    """Averages `samples`, 1, 5 or 13 rays a pixel, which are spread over its area and its exposure."""
    rays, has_ray = _camera_rays(camera, world_from_camera, samples)
    return _develop([_trace(solids, batch) for batch in _batches(rays)], has_ray)


def scan(solids: Solids, lidar: Lidar, world_from_lidar: Moving) -> RangeImage:
    return _measure([_trace(solids, batch) for batch in _batches(_lidar_rays(lidar, world_from_lidar))], lidar)


@functools.partial(jax.jit, static_argnames="samples")
def _camera_rays(camera: Camera, world_from_camera: Moving, samples: int) -> tuple[_Rays, Array]:
    # A lattice that has one ray in each stratum of every axis. Its first ray is the pixel's centre.
    strata = (np.outer(np.arange(samples), (2, 6, 3)) + samples // 2) % samples - samples // 2
    offsets = strata[:, None, None] / samples
    directions, has_ray = rays_at(camera, pixel_centres(camera) + offsets[..., :2] / camera.intrinsics[:2])
    rows, columns = jnp.indices((camera.height, camera.width)) + 0.5
    read = camera.readout[0] * (columns / camera.width - 0.5) + camera.readout[1] * (rows / camera.height - 0.5)
    delay = read + offsets[..., 2] * camera.exposure_time
    return _rays(world_from_camera, Vector(*jnp.unstack(directions, axis=-1)), delay), has_ray


@jax.jit
def _lidar_rays(lidar: Lidar, world_from_lidar: Moving) -> _Rays:
    delay = jnp.tile(lidar.delays(lidar.azimuths), (lidar.beams, 1))
    return _rays(world_from_lidar, Vector(*jnp.unstack(lidar.directions(), axis=-1)), delay)


@jax.jit
def _develop(batches: list[_Hits], has_ray: Array) -> Picture:
    hits = jax.tree.map(lambda values: values * has_ray, _joined(batches, has_ray.shape))
    rgb = jnp.stack([channel.mean(axis=0) for channel in hits.color], axis=-1)
    return Picture(jnp.round(255 * rgb).astype(jnp.uint8), hits.distance[0], hits.instance[0])


@jax.jit
def _measure(batches: list[_Hits], lidar: Lidar) -> RangeImage:
    hits = _joined(batches, (lidar.beams, lidar.columns))
    returned = (hits.distance >= lidar.min_range) & (hits.distance <= lidar.max_range) & (hits.echo > 0)
    return RangeImage(hits.distance * returned, hits.echo * returned, hits.instance * returned)


def _rays(world_from_sensor: Moving, direction: Vector, delay: Array) -> _Rays:
    origin = world_from_sensor.point(Vector.of((0, 0, 0)), delay)
    return _Rays(origin, world_from_sensor.direction(direction, delay), delay)


@jax.jit
def _batches(rays: _Rays) -> list[_Rays]:
    """All of one size, so that `_trace` compiles once for every sensor."""
    count, size = rays.delay.size, 2**20 if jax.default_backend() == "gpu" else 2**14
    padded = jax.tree.map(lambda values: jnp.pad(values.ravel(), (0, -count % size), constant_values=1), rays)
    return [jax.tree.map(operator.itemgetter(slice(i, i + size)), padded) for i in range(0, count, size)]


def _joined(batches: list[_Hits], shape: tuple[int, ...]) -> _Hits:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts)[: math.prod(shape)].reshape(shape), *batches)


@jax.jit
def _trace(solids: Solids, rays: _Rays) -> _Hits:
    origin, direction, delay = rays
    group = _GPU_GROUP if jax.default_backend() == "gpu" else 1

    def unit_from_world(index: Array) -> Moving:
        return Moving(*(maps[..., index] for maps in solids.unit_from_world))

    def try_group(shape: Shape, first: Array, stop: Array, turn: Array, nearest: tuple[Array, Array]) -> Any:
        indices = jnp.minimum(first + group * turn + jnp.arange(group), stop - 1)
        members = (jnp.unstack(x, axis=-1) for x in (indices, *unit_from_world(indices)))
        for index, *maps in zip(*members, strict=True):
            to_unit = Moving(*maps)
            distance = shape.distance(to_unit.point(origin, delay), to_unit.direction(direction, delay))
            nearest = jnp.minimum(distance, nearest[0]), jnp.where(distance < nearest[0], index, nearest[1])
        return nearest

    nearest = jnp.full_like(delay, jnp.inf), jnp.zeros(delay.shape, jnp.int32)
    for kind, shape in enumerate(_SHAPES):
        first, stop = solids.bounds[kind : kind + 2]
        turns = (stop - first + group - 1) // group
        nearest = jax.lax.fori_loop(0, turns, functools.partial(try_group, shape, first, stop), nearest)
    seen, index = jnp.isfinite(nearest[0]), nearest[1]
    distance, to_unit = jnp.where(seen, nearest[0], 0), unit_from_world(index)

    unit = to_unit.point(origin + direction * distance, delay)
    kinds = (index >= solids.bounds[1]).astype(jnp.int32) + (index >= solids.bounds[2])
    normal = jax.tree.map(functools.partial(jax.lax.select_n, kinds), *(shape.normal(unit) for shape in _SHAPES))
    normal, direction = normal.transformed(to_unit.now[:, :3].swapaxes(0, 1)).normalized(), direction.normalized()
    metres = unit.tinted(Vector.of(jnp.asarray(solids.half_sizes)[:, index]))
    spot = materials.Spot(unit, metres, *map(Vector.of, solids.colors[..., index]))
    albedo, glass = materials.finish(solids.materials[index], spot)

    daylight = solids.daylight
    lit = albedo.tinted(daylight.ambient + daylight.sun * jnp.maximum(normal.dot(Vector.of(_TOWARDS_SUN)), 0))
    radiance = jax.tree.map(functools.partial(jnp.where, seen), lit, materials.sky(direction, daylight))
    color = Vector(*(channel.clip(0, 1) ** (1 / _GAMMA) for channel in radiance))
    echo = jnp.sqrt(albedo.dot(Vector.of((0.5, 0.3, 0.2)))) * (0.7 - 0.3 * normal.dot(direction))
    return _Hits(distance, solids.instances[index] * seen, color, jnp.where(seen & (glass < 0.5), echo.clip(0, 1), 0))
