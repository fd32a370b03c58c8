"""What one sensor measures of a staged scene, under `jit`. Everything that a variant or a step changes is an array."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nerfjax.geometry import lens, poses
from nerfjax.geometry.camera import Camera
from nerfjax.methods.engine.state import Model
from nerfjax.render.camera import ON_A_VEHICLE, render_camera, render_colors
from nerfjax.render.lidar import render_lidar
from nerfjax.scene.graph import Snapshot, carried
from nerfjax.simulation.staging import Traffic
from nerfjax.simulation.weather import Atmosphere
from pallas_kernels.dispatch import Implementation


class Moment(NamedTuple):
    """In the model's frame and on its clock. It is one array, since each is a transfer to the device."""

    values: Any

    @classmethod
    def of(cls, time: float, world_from_ego: np.ndarray, twist: np.ndarray) -> "Moment":
        return cls(np.concatenate([[time], world_from_ego.ravel(), twist], dtype=np.float32))

    @property
    def time(self) -> Any:
        return self.values[0]

    @property
    def world_from_ego(self) -> Any:
        return self.values[1:17].reshape(4, 4)

    @property
    def twist(self) -> Any:
        """The ego's velocity, linear and then angular."""
        return self.values[17:]


class Request(NamedTuple):
    """`sensor` is a `Camera` or a `Lidar` in the ego frame, and `seed` decides where its raindrops fall."""

    sensor: Any
    seed: Any
    traffic: Traffic
    atmosphere: Atmosphere
    moment: Moment


class Measured(NamedTuple):
    """A camera's colours, depths and instances, or a LiDAR's intensities, ranges and instances.

    A distance of 0 means that nothing is there to measure. `supported` is false where the log never saw what is shown.
    """

    signal: Array
    distances: Array
    instances: Array
    overflow: Array
    supported: Array


class Colors(NamedTuple):
    """In two layouts, since the host is slow to turn one into the other: [height, width, 4] and [3, height, width]."""

    rgbx: Array
    planes: Array
    overflow: Array


def photograph(model: Model, request: Request, capacity: int, *, implementation: Implementation) -> Measured:
    snapshot, camera, twist = _staged(model, request)
    rgb, depth, alpha, instances, overflow, _, support = render_camera(
        snapshot, camera, twist, ON_A_VEHICLE, capacity, implementation
    )
    rays, has_ray = lens.pixel_rays(camera)
    rays /= jnp.linalg.norm(rays, axis=-1, keepdims=True)
    distances, rise = depth / rays[..., 2], jnp.asarray(poses.rotate(request.sensor.world_from_camera, rays))[..., 2]
    key = jax.random.fold_in(jax.random.key(request.seed), jnp.round(1000 * camera.time).astype(int))
    rgb = request.atmosphere.on_camera(model.corrections.colors(rgb, camera), distances, alpha, rise, key)
    depth = jnp.where(alpha > 0.5, depth, 0)
    return Measured(_levels(rgb, camera), depth, instances, overflow, has_ray & (support > 0.5))


def colors(model: Model, request: Request, capacity: int, *, implementation: Implementation) -> Colors:
    """The `signal` of `photograph` in clear weather, which needs no depth."""
    snapshot, camera, twist = _staged(model, request)
    rgb, overflow = render_colors(snapshot, camera, twist, ON_A_VEHICLE, capacity, implementation)
    levels = _levels(model.corrections.colors(rgb, camera), camera)
    return Colors(jnp.pad(levels, [(0, 0), (0, 0), (0, 1)]), jnp.moveaxis(levels, -1, 0), overflow)


def scan(model: Model, request: Request, capacity: int, *, implementation: Implementation) -> Measured:
    snapshot, lidar, twist = _staged(model, request)
    echoes = render_lidar(snapshot, lidar, twist, capacity, implementation)
    intensities, detected = request.atmosphere.on_lidar(echoes.ranges, echoes.intensities, lidar.max_range)
    returned = detected & (echoes.drops < 0.5) & (echoes.ranges >= lidar.min_range)
    signal, ranges, instances = (jnp.where(returned, x, 0) for x in (intensities, echoes.ranges, echoes.instances))
    return Measured(signal, ranges, instances, echoes.overflow, echoes.support > 0.5)


def placed(sensor: Any, world_from_ego: Any, time: Any) -> Any:
    """A camera or a LiDAR of the ego's, in the world."""
    field = "world_from_camera" if isinstance(sensor, Camera) else "world_from_lidar"
    return dataclasses.replace(sensor, time=time, **{field: poses.compose(world_from_ego, getattr(sensor, field))})


def _staged(model: Model, request: Request) -> tuple[Snapshot, Any, Array]:
    """The scene, the sensor in it, and that sensor's twist."""
    moment = request.moment
    sensor = placed(request.sensor, moment.world_from_ego, moment.time)
    twist = carried(moment.twist, moment.world_from_ego[:3, 3], sensor.position)
    return request.traffic.snapshot(model.graph, moment.time), sensor, twist


def _levels(rgb: Array, camera: Camera) -> Array:
    """Black where the lens has no ray."""
    levels = jnp.round(255 * rgb.clip(0, 1)).astype(jnp.uint8)
    return levels if lens.is_ideal(camera) else levels * lens.has_ray(camera, lens.pixel_centres(camera))[..., None]
