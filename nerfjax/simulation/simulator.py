"""`Simulator`: from a time and an ego pose to sensor data."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from nerfjax.data.checks import check_pose, checking, finite
from nerfjax.data.drive import Actor, Returns, Rig
from nerfjax.data.formats.blame import blaming
from nerfjax.geometry import poses, rotations
from nerfjax.geometry.arrays import Values
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.lidar import Lidar
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.methods.drive.trained import Drive
from nerfjax.render.renderer import GrowingRenderer
from nerfjax.runtime import environment
from nerfjax.runtime.errors import InputError
from nerfjax.simulation import sensing
from nerfjax.simulation.obstacles import Props
from nerfjax.simulation.road import Road
from nerfjax.simulation.scenario import Edits, Scenario
from nerfjax.simulation.sensing import Moment, Request
from nerfjax.simulation.staging import LONGEST_WAIT, Origin, Staging, last_event, stage
from nerfjax.training.run import Run

_VELOCITY_SPAN = np.array([-0.05, 0, 0.05])
_LARGEST_FLOAT32 = 2.0**15  # seconds or metres; beyond it, float32's steps are 0.004 or more
_INSTANT = 1e-5  # seconds within which two steps are at the same time
_FARTHEST = 1000.0  # metres from the recorded route, at which an ego that did not drive there is a mistake


class Photo(NamedTuple):
    """`rgb` is uint8, and `depth` metres along the optical axis. `instances` holds an actor's id plus 1, or 0."""

    camera: Camera
    rgb: jax.Array
    depth: jax.Array
    instances: jax.Array


class Turn(NamedTuple):
    """A LiDAR's sweep as [beams, columns] arrays, which hold 0 where no echo came back."""

    lidar: Lidar
    ranges: jax.Array
    intensities: jax.Array
    instances: jax.Array

    def returns(self) -> Returns:
        """As a point cloud."""
        return Returns.from_grid(self.lidar, np.asarray(self.ranges), np.asarray(self.intensities))


class Observation(NamedTuple):
    """Sensors by name, each posed in the world, and the actors and obstacles that exist at `time`."""

    time: float
    world_from_ego: np.ndarray
    cameras: dict[str, Photo]
    lidars: dict[str, Turn]
    actors: tuple[Actor, ...]


class _Step(NamedTuple):
    time: float
    pose: np.ndarray
    twist: np.ndarray


class Simulator:
    """Re-simulates a trained drive under a scenario: a TOML file, a worked one's name, or the same as a dict.

    It works in the input's world frame and on the log's clock. Every variant is checked before anything renders.

    Attributes:
        variants: how many the scenario has. `reset` chooses one, and the rest of these are that one's.
        times: of its frames.
        ego: its path.
        rig: its sensors.
        actors: its traffic, with clones and obstacles.
    """

    times: np.ndarray
    ego: Trajectory
    rig: Rig
    actors: tuple[Actor, ...]
    edits: Edits

    def __init__(
        self, run: Run | str | os.PathLike[str], scenario: str | os.PathLike[str] | Mapping[str, Any] | None = None
    ) -> None:
        self._scenario = Scenario({} if scenario is None else scenario)
        run = run if isinstance(run, Run) else Run(run)
        drive = run.scene()
        if not isinstance(drive, Drive):
            raise InputError(f"{run.folder}: not a run of a drive. Train on a driving log, with --method=drive")
        self._drive, self._road = drive, Road(drive)
        self._props = Props(self._scenario.folder, len(drive.model.graph.pool.slots.sh))
        self.variants = self._scenario.variants
        for variant in range(1, self.variants):
            self._stage(variant)
        self._until = max(last_event(drive, self._scenario.variant(variant)) for variant in range(self.variants))
        self.reset()

    def reset(self, variant: int = 0) -> None:
        """Begins an episode. Variants share their compiled programs, unless a sensor's size or lens differs."""
        if not 0 <= variant < self.variants:
            raise InputError(f"variant must be from 0 to {self.variants - 1}, not {variant}")
        self.edits, self.times, self.ego, self.rig, self.actors, self._origins, *scene = self._stage(
            variant, self._until
        )
        traffic, atmosphere = jax.device_put(scene)
        self._added_slots = sum(len(slots.opacity_logits) for slots in traffic.obstacles)
        self._steps: list[_Step] = []  # the last two, at different times
        # All at once, since a GPU would wait a millisecond for each.
        self._planned = dict(zip(self.times.tolist(), self._around(self.times), strict=True))

        def requests(sensors: Mapping[str, Any]) -> dict[str, Callable[[Moment], Request]]:
            seeds = np.random.SeedSequence([self.edits.seed, variant]).generate_state(len(sensors))
            arrays = jax.device_put([*zip(jax.tree.map(np.float32, [*sensors.values()]), seeds, strict=True)])
            return {
                name: functools.partial(Request, sensor, seed, traffic, atmosphere)
                for name, (sensor, seed) in zip(sensors, arrays, strict=True)
            }

        self._cameras, self._lidars = requests(self.rig.cameras), requests(self.rig.lidars)

    def step(
        self,
        time: float,
        world_from_ego: Values | None = None,
        velocity: Values | None = None,
        *,
        sensors: str | Iterable[str] | None = None,
    ) -> Observation:
        """What the sensors measure at `time`. The arrays stay on the device.

        Args:
            time: on the log's clock, from its start to an hour after the last frame.
            world_from_ego: [4, 4]; by default, from the scenario's path.
            velocity: [6] linear and angular, in the world's axes. It gives blur, rolling shutter and LiDAR skew.
                By default it is the scenario's or, given a pose, what brought the ego there from the last earlier step.
            sensors: the name or names of those to render; by default, all.
        """
        known = [*self._cameras, *self._lidars]
        wanted = known if sensors is None else [sensors] if isinstance(sensors, str) else list(sensors)
        if unknown := [name for name in wanted if name not in known]:
            raise InputError(f"sensors must be among {', '.join(known)}; not {unknown[0]!r}")
        with checking("step"):
            _check_precision(time=time, world_from_ego=world_from_ego)
            time = float(finite("time", np.asarray(time), ()))
            pose, twist = self._ego_state(time, world_from_ego, velocity)
        self._steps = [*self._earlier(time), _Step(time, pose.copy(), twist.copy())]
        to_model = self._drive.to_model
        moment = jax.tree.map(np.float32, Moment(time - to_model.epoch, to_model.pose(pose), twist))

        cameras, lidars = {}, {}
        for name, request in self._cameras.items():
            if name in wanted:
                rgb, depth, instances, _ = self._photograph(request(moment))
                cameras[name] = Photo(
                    _placed(self.rig.cameras[name], "world_from_camera", pose, time), rgb, depth, instances
                )
        for name, request in self._lidars.items():
            if name in wanted:
                intensities, ranges, instances, _ = self._scan(request(moment))
                lidars[name] = Turn(
                    _placed(self.rig.lidars[name], "world_from_lidar", pose, time), ranges, intensities, instances
                )
        return Observation(time, pose, cameras, lidars, tuple(x for x in self.actors if x.is_present(time)))

    def origins(self, actor: int | str, times: Values) -> list[Origin]:
        """What the box of the actor with that id rests on at each of `times`."""
        if actor not in self._origins:
            raise InputError(f"there is no actor {actor!r}; there are {', '.join(map(str, self._origins)) or 'none'}")
        return self._origins[actor](np.atleast_1d(times))

    def fingerprint(self) -> dict[str, str | int]:
        """Equal for simulators that give the same data, wherever their files lie and however those are spelt."""
        edits = [dataclasses.replace(self._scenario.variant(variant), seed=0) for variant in range(self.variants)]
        trained = self._drive.model.graph.pool.slots, self._drive.times, repr(self._drive.to_model)
        return {
            "run": _digest(trained),
            "scenario": _digest([repr(edits), self._props.arrays()]),
            "seed": self._scenario.seed,
        }

    def _stage(self, variant: int, until: float = -np.inf) -> Staging:
        edits = self._scenario.variant(variant)
        with blaming(self._scenario.name + f", variant {variant}" * (self.variants > 1)):
            return stage(self._drive, self._road, self._props, edits, until)

    def _ego_state(self, time: float, given: Values | None, velocity: Values | None) -> tuple[np.ndarray, np.ndarray]:
        first, last = self.times[[0, -1]]
        on_clock = f"Give seconds on the log's clock, where the frames run from {first:.3f} to {last:.3f}"
        if not self.ego.times[0] - _INSTANT <= time <= last + LONGEST_WAIT:
            raise InputError(f"time {time:.3f} is before the log, or over an hour after it. {on_clock}")
        before, planned, after = self._planned[time] if time in self._planned else self._around(np.array(time))
        pose = planned.copy() if given is None else np.array(given, np.float64)
        check_pose(pose)
        if (time > last if given is None else not self._steps) and (
            away := self._road.distance(pose[:3, 3])
        ) > _FARTHEST:
            fix = on_clock if given is None else "Give its pose in the log's world, in metres"
            raise InputError(f"at time {time:.3f} the ego is {away:,.0f} m from the recorded route. {fix}")
        if velocity is not None:
            return pose, finite("velocity", np.asarray(velocity), (6,))
        if given is not None:
            for step in self._steps[-1:]:
                if abs(step.time - time) < _INSTANT and np.allclose(step.pose, pose, rtol=0, atol=1e-6):
                    return pose, step.twist
            for step in self._earlier(time):
                return pose, _twist(step.pose, pose, time - step.time)
        moved = pose @ poses.invert(planned)  # the scenario's own motion, from wherever the ego is
        return pose, _twist(moved @ before, moved @ after, np.ptp(_VELOCITY_SPAN))

    def _earlier(self, time: float) -> list[_Step]:
        """The last step before `time`, if any."""
        return [step for step in self._steps if step.time < time - _INSTANT][-1:]

    def _around(self, times: np.ndarray) -> np.ndarray:
        """[..., 3, 4, 4] the scenario's poses just before each time, at it, and just after."""
        return np.asarray(self.ego.at(times[..., None] + _VELOCITY_SPAN))

    @functools.cached_property
    def _photograph(self) -> Any:
        return self._renderer(sensing.photograph)

    @functools.cached_property
    def _scan(self) -> Any:
        return self._renderer(sensing.scan)

    def _renderer(self, measure: Any) -> GrowingRenderer:
        environment.enable_compilation_cache()
        return self._drive.renderer(measure, self._added_slots)


def _check_precision(**arguments: Any) -> None:
    """JAX's arrays are float32, in which Unix times are minutes apart, and UTM coordinates half a metre."""
    for name, value in arguments.items():
        if getattr(value, "dtype", None) == np.float32 and np.abs(np.asarray(value)).max() > _LARGEST_FLOAT32:
            raise InputError(f"{name} is too large for float32 to hold exactly enough. Keep it in NumPy's float64")


def _digest(tree: Any) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        digest.update(np.ascontiguousarray(leaf).tobytes())
    return digest.hexdigest()


def _twist(before: np.ndarray, after: np.ndarray, seconds: float) -> np.ndarray:
    turn = rotations.to_vector(rotations.from_matrix(after[:3, :3] @ before[:3, :3].T))
    return np.append(after[:3, 3] - before[:3, 3], turn) / seconds


def _placed(sensor: Any, field: str, world_from_ego: np.ndarray, time: float) -> Any:
    return dataclasses.replace(sensor, time=time, **{field: world_from_ego @ getattr(sensor, field)})
