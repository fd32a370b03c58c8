"""What one sensor measures of a staged scene, under `jit`. Everything that a variant or a step changes is an array."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nerfjax.geometry import lens, poses
from nerfjax.methods.engine.state import Model
from nerfjax.render.camera import ON_A_VEHICLE, render_camera, render_colors
from nerfjax.render.lidar import render_lidar
from nerfjax.scene.graph import carried
from nerfjax.simulation.masks import without_strays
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


def photograph(model: Model, request: Request, capacity: int, *, implementation: Implementation) -> Measured:
    mounted, seed, traffic, atmosphere, moment = request
    pose, twist = _on_board(mounted.world_from_camera, moment)
    camera = dataclasses.replace(mounted, world_from_camera=pose, time=moment.time)
    snapshot = traffic.snapshot(model.graph, moment.time)
    rgb, depth, alpha, instances, overflow, _, support = render_camera(
        snapshot, camera, twist, ON_A_VEHICLE, capacity, implementation
    )

    rays, has_ray = lens.pixel_rays(camera)
    rays /= jnp.linalg.norm(rays, axis=-1, keepdims=True)
    distances, rise = depth / rays[..., 2], poses.rotate(mounted.world_from_camera, rays)[..., 2]
    key = jax.random.fold_in(jax.random.key(seed), jnp.round(1000 * moment.time).astype(int))
    rgb = atmosphere.on_camera(model.corrections.colors(rgb, camera), distances, alpha, jnp.asarray(rise), key)
    span = jnp.abs(camera.readout).sum() + camera.exposure_time
    instances = without_strays(instances, rays, pose, twist, span, snapshot.nodes, traffic.reaches())
    levels = jnp.round(255 * rgb.clip(0, 1) * has_ray[..., None]).astype(jnp.uint8)
    return Measured(levels, jnp.where(alpha > 0.5, depth, 0), instances, overflow, has_ray & (support > 0.5))


def colors(model: Model, request: Request, capacity: int, implementation: Implementation) -> tuple[Array, Array]:
    """The `signal` and the `overflow` of `photograph` in clear weather, which needs no depth."""
    mounted, _, traffic, _, moment = request
    pose, twist = _on_board(mounted.world_from_camera, moment)
    camera = dataclasses.replace(mounted, world_from_camera=pose, time=moment.time)
    snapshot = traffic.snapshot(model.graph, moment.time)
    rgb, overflow = render_colors(snapshot, camera, twist, ON_A_VEHICLE, capacity, implementation)
    levels = jnp.round(255 * model.corrections.colors(rgb, camera).clip(0, 1)).astype(jnp.uint8)
    if not lens.is_ideal(camera):
        levels *= lens.has_ray(camera, lens.pixel_centres(camera))[..., None]
    return levels, overflow


def scan(model: Model, request: Request, capacity: int, *, implementation: Implementation) -> Measured:
    mounted, _, traffic, atmosphere, moment = request
    pose, twist = _on_board(mounted.world_from_lidar, moment)
    lidar = dataclasses.replace(mounted, world_from_lidar=pose, time=moment.time)
    snapshot = traffic.snapshot(model.graph, moment.time)
    echoes = render_lidar(snapshot, lidar, twist, capacity, implementation)
    intensities, detected = atmosphere.on_lidar(echoes.ranges, echoes.intensities, lidar.max_range)
    returned = detected & (echoes.drops < 0.5) & (echoes.ranges >= lidar.min_range)
    instances = without_strays(
        echoes.instances, lidar.directions(), pose, twist, lidar.period, snapshot.nodes, traffic.reaches()
    )
    signal, ranges, instances = (jnp.where(returned, x, 0) for x in (intensities, echoes.ranges, instances))
    return Measured(signal, ranges, instances, echoes.overflow, echoes.support > 0.5)


def _on_board(ego_from_sensor: Array, moment: Moment) -> tuple[Any, Array]:
    pose = poses.compose(moment.world_from_ego, ego_from_sensor)
    return pose, carried(moment.twist, moment.world_from_ego[:3, 3], pose[:3, 3])
