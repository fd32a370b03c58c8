"""What a step returns. What is derived from the sensors' arrays is worked out only when it is asked for."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import numpy as np

from nerfjax.data.drive import Actor, ActorId, Returns
from nerfjax.data.labels import Labels, annotate
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.lidar import Lidar
from nerfjax.simulation.posing import Posing
from nerfjax.simulation.staging import Staging


class Photo(NamedTuple):
    """`rgb` is uint8, and `depth` metres along the optical axis. `instances` holds an actor's `instance`, or 0.

    A depth of 0 is the sky. `supported` is false for a pixel that shows what no training photo showed.
    """

    camera: Camera
    rgb: jax.Array
    depth: jax.Array
    instances: jax.Array
    supported: jax.Array


class Turn(NamedTuple):
    """A LiDAR's sweep as [beams, columns] arrays, which hold 0 where no echo came back. `supported` is as a photo's."""

    lidar: Lidar
    ranges: jax.Array
    intensities: jax.Array
    instances: jax.Array
    supported: jax.Array

    def returns(self) -> Returns:
        """As a point cloud, in the order of `instances[ranges > 0]`."""
        return Returns.from_grid(self.lidar, np.asarray(self.ranges), np.asarray(self.intensities))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Observation:
    """The sensors that fired, by name, each posed in the world."""

    time: float
    world_from_ego: np.ndarray
    cameras: dict[str, Photo]
    lidars: dict[str, Turn]
    _staging: Staging = dataclasses.field(repr=False, metadata={"static": True})
    _posing: Posing = dataclasses.field(repr=False, metadata={"static": True})

    @functools.cached_property
    def actors(self) -> tuple[Actor, ...]:
        """The actors and obstacles that exist at `time`."""
        return self._posing.actors(self._staging.actors)

    @functools.cached_property
    def collisions(self) -> tuple[ActorId | None, ...]:
        """The ids of those that the ego's box overlaps, and None if it is in a wall, a tree or the like."""
        return self._staging.vehicle.collisions(self.world_from_ego, self.actors, self.time)

    @property
    def off_path(self) -> float:
        """Metres from the ego to the recorded path."""
        return self._staging.road.distance(self.world_from_ego[:3, 3])

    @functools.cached_property
    def support(self) -> dict[str, float]:
        """By sensor, the share of its pixels or rays that rest on what the log saw."""
        sensors: dict[str, Photo | Turn] = {**self.lidars, **self.cameras}
        return {name: float(np.asarray(x.supported).mean()) for name, x in sensors.items()}

    @functools.cached_property
    def labels(self) -> Labels:
        """By id, for each of `actors`."""

        def origin(actor: Actor) -> str:
            posed = actor.id in self._posing.shown
            return "scenario" if posed else self._staging.origins[actor.id](np.array([self.time]))[0]

        pictures = {name: (x.camera, np.asarray(x.depth), np.asarray(x.instances)) for name, x in self.cameras.items()}
        sweeps = {name: np.asarray(x.instances) for name, x in self.lidars.items()}
        return annotate(self.time, self.actors, origin, pictures, sweeps)
