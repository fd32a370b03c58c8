"""`Simulator`: from a time and an ego pose to sensor data."""

import dataclasses
import functools
import hashlib
import os
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from nerfjax.data.checks import check_pose, checking, finite
from nerfjax.data.drive import Actor, ActorId, Rig
from nerfjax.data.formats.blame import blaming
from nerfjax.geometry import poses
from nerfjax.geometry.arrays import Values
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.lidar import Lidar
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.methods.drive.trained import Drive
from nerfjax.render.renderer import GrowingRenderer
from nerfjax.runtime import environment
from nerfjax.runtime.errors import InputError
from nerfjax.simulation import sensing
from nerfjax.simulation.motion import VELOCITY_SPAN, advanced, twist
from nerfjax.simulation.observation import Observation, Photo, Turn
from nerfjax.simulation.obstacles import Props
from nerfjax.simulation.posing import Poses, Posing, check_precision
from nerfjax.simulation.rig import INSTANT
from nerfjax.simulation.road import Road
from nerfjax.simulation.scenario import Edits, Scenario
from nerfjax.simulation.sensing import Measured, Moment, Request
from nerfjax.simulation.staging import LONGEST_WAIT, Origin, Staging, last_event, stage
from nerfjax.simulation.triggers import Director
from nerfjax.training.run import Run

Sensors = str | Iterable[str] | Mapping[str, Camera | Lidar]

_FARTHEST = 1000.0  # metres from the recorded route, at which an ego that did not drive there is a mistake


class _Step(NamedTuple):
    time: float
    pose: np.ndarray
    twist: np.ndarray
    posing: Posing


class _Sensor(NamedTuple):
    """`kind` is "cameras" or "lidars". `arrays` is `mounted` as it is drawn, and its seed."""

    kind: str
    name: str
    mounted: Any
    arrays: Any

    @classmethod
    def all_of(cls, rig: Rig, entropy: Iterable[int]) -> list["_Sensor"]:
        return [
            cls(kind, name, x, (jax.tree.map(np.float32, x), np.uint32(zlib.crc32(repr((*entropy, name)).encode()))))
            for kind in ("cameras", "lidars")
            for name, x in getattr(rig, kind).items()
        ]


class Simulator:
    """Re-simulates a trained drive under a scenario: a TOML file, a worked one's name, or the same as a dict.

    It works in the input's world frame and on the log's clock. Every variant is checked before anything renders.

    Attributes:
        variants: how many the scenario has. `reset` chooses one, and the rest of these are that one's.
        times: of its frames.
        ego: its path.
        rig: its sensors.
        actors: its traffic, with clones and obstacles.
        triggered: by id or "ego", the time at which each `when` is met. Steps with poses change it, and `actors`.
    """

    times: np.ndarray
    ego: Trajectory
    rig: Rig
    actors: tuple[Actor, ...]
    edits: Edits
    triggered: dict[ActorId, float]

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
        self._until = max(last_event(drive, self._scenario.variant(variant)) for variant in range(self.variants))
        for variant in range(1, self.variants):
            self._direct(variant)
        self.reset()

    def reset(self, variant: int = 0) -> None:
        """Begins an episode. Variants share their compiled programs, unless a sensor's size or lens differs."""
        if not 0 <= variant < self.variants:
            raise InputError(f"variant must be from 0 to {self.variants - 1}, not {variant}")
        self.edits, self._director = self._direct(variant)
        self._director.rehearse()
        staging, self._entropy = self._director.staging, (self.edits.seed, variant)
        self._steps: list[_Step] = []  # the last two, at different times
        self._show(staging)
        self.mount(staging.rig)

    def mount(self, rig: Rig) -> None:
        """Replaces the sensors, until the next `reset`. One of the same name keeps its rate and phase."""
        self.rig = rig
        self._sensors = _Sensor.all_of(rig, self._entropy)

    def firing_times(self) -> list[np.ndarray]:
        """Of each camera and then each LiDAR, up to the last frame."""
        own = self._staging.schedules
        return [own[x[:2]].until(self.times[-1]) if x[:2] in own else self.times for x in self._sensors]

    def step(
        self,
        time: float,
        world_from_ego: Values | None = None,
        velocity: Values | None = None,
        *,
        sensors: Sensors | None = None,
        actors: Poses | None = None,
    ) -> Observation:
        """What the sensors measure at `time`. The arrays stay on the device.

        Args:
            time: on the log's clock, from its start to an hour after the last frame.
            world_from_ego: [4, 4]; by default, from the scenario's path.
            velocity: [6] linear and angular, in the world's axes. It gives blur, rolling shutter and LiDAR skew.
                By default it is the scenario's or, given a pose, what brought the ego there from the last earlier step.
            sensors: the name or names of those to render, or sensors of your own by name, posed in the ego frame.
                By default all, but for any with a rate or a phase that has not fired since the last earlier step.
            actors: by id, for this step alone: a box's [4, 4] pose in the world, a `Posed`, or None to hide it.
        """
        with checking("step"):
            check_precision("time", time)
            time = float(finite("time", np.asarray(time), ()))
            before = next((x for x in reversed(self._steps) if x.time < time - INSTANT), None)
            pose, speed = self._ego_state(time, world_from_ego, velocity, before)
            posing = self._posing(time, actors, before)
        firings = self._firings(sensors, time, before.time if before and sensors is None else -np.inf)
        last = self._steps[-1].time if self._steps else -np.inf
        self._director.follow(time, last, None if world_from_ego is None else (pose, speed), posing)
        if self._director.staging is not self._staging:
            self._show(self._director.staging)
        self._steps = [*filter(None, [before]), _Step(time, pose.copy(), speed.copy(), posing)]

        started = []  # All are set going before any is waited for.
        for sensor, fired in firings:
            then, speed_then = pose, speed
            if fired != time:
                driven = advanced(pose, speed, fired - time), speed
                then, speed_then = self._planned(fired) if world_from_ego is None else driven
            renderer = self._photograph if sensor.kind == "cameras" else self._scan
            finish = renderer.start(self._request(sensor.arrays, fired, then, speed_then, posing))
            started.append((sensor.name, sensing.placed(sensor.mounted, then, fired), finish))
        cameras = {name: _photo(x, finish()) for name, x, finish in started if isinstance(x, Camera)}
        lidars = {name: _turn(x, finish()) for name, x, finish in started if isinstance(x, Lidar)}
        return Observation(time, pose, cameras, lidars, self._staging, posing)

    def request(
        self, sensor: Camera | Lidar, time: float, pose: np.ndarray, velocity: np.ndarray, actors: Poses | None = None
    ) -> Request:
        """What `step` would have drawn, for a measure of your own. It keeps no state, and checks only `actors`."""
        arrays = jax.tree.map(np.float32, sensor), np.uint32(0)
        return self._request(arrays, time, pose, velocity, self._posing(time, actors))

    def renderer(self, measure: Any) -> GrowingRenderer:
        """Of `measure(model, request, capacity, implementation=)`, such as `sensing.scan`."""
        environment.enable_compilation_cache()
        traffic = self._staging.traffic
        added = sum(len(x.opacity_logits) for x in traffic.obstacles) + self.edits.spares * traffic.spare_slots
        return self._drive.renderer(measure, added)

    def origins(self, actor: ActorId, times: Values) -> list[Origin]:
        """What the box of the actor with that id rests on at each of `times`."""
        origins = self._staging.origins
        if actor not in origins:
            raise InputError(f"there is no actor {actor!r}; there are {', '.join(map(str, origins)) or 'none'}")
        return origins[actor](np.atleast_1d(times))

    def fingerprint(self) -> dict[str, str | int]:
        """Equal for simulators that give the same data, wherever their files lie and however those are spelt."""
        edits = [dataclasses.replace(self._scenario.variant(variant), seed=0) for variant in range(self.variants)]
        trained = self._drive.model.graph.pool.slots, self._drive.times, repr(self._drive.to_model)
        return {
            "run": _digest(trained),
            "scenario": _digest([repr(edits), self._props.arrays()]),
            "seed": self._scenario.seed,
        }

    def _direct(self, variant: int) -> tuple[Edits, Director]:
        edits, scene = self._scenario.variant(variant), (self._drive, self._road, self._props)
        with blaming(self._scenario.name + f", variant {variant}" * (self.variants > 1)):
            return edits, Director(edits, lambda cued, event: stage(*scene, cued, self._until, event))

    def _show(self, staging: Staging) -> None:
        self._staging, self.times, self.ego, self.actors = staging, staging.times, staging.ego, staging.actors
        self.triggered = self._director.triggered
        traffic, self._atmosphere = jax.device_put((staging.traffic, staging.atmosphere))
        # What a step may replace stays on the host, so that every request packs alike and shares one program.
        self._traffic = dataclasses.replace(traffic, overrides=staging.traffic.overrides)
        # All at once, since a GPU would wait for each.
        self._plan = dict(zip(self.times.tolist(), zip(*self._follow(self.times), strict=True), strict=True))

    def _firings(self, sensors: Sensors | None, time: float, since: float) -> list[tuple[_Sensor, float]]:
        """The sensors to render, each with the time at which it last fired."""
        if isinstance(sensors, Mapping):
            cameras = {name: x for name, x in sensors.items() if isinstance(x, Camera)}
            lidars = {name: x for name, x in sensors.items() if isinstance(x, Lidar)}
            if len(cameras) + len(lidars) < len(sensors):
                raise InputError("each of your own sensors must be a Camera or a Lidar")
            return [(x, time) for x in _Sensor.all_of(Rig(cameras, lidars), self._entropy)]
        known = [x.name for x in self._sensors]
        wanted = known if sensors is None else [sensors] if isinstance(sensors, str) else list(sensors)
        if unknown := [name for name in wanted if name not in known]:
            raise InputError(f"sensors must be among {', '.join(known)}; not {unknown[0]!r}")
        own = self._staging.schedules
        fired = [(x, own[x[:2]].latest(time) if x[:2] in own else time) for x in self._sensors if x.name in wanted]
        return [(sensor, moment) for sensor, moment in fired if moment > since + INSTANT]

    def _posing(self, time: float, actors: Poses | None, before: _Step | None = None) -> Posing:
        nodes = len(self._traffic.instance_ids)
        spares, earlier = range(nodes - self.edits.spares, nodes), before.posing if before else None
        return Posing.of(time, {} if actors is None else actors, self._staging.bodies, spares, earlier)

    def _request(
        self, arrays: tuple[Any, Any], time: float, pose: np.ndarray, speed: np.ndarray, posing: Posing
    ) -> Request:
        to_model, traffic = self._drive.to_model, self._traffic
        if posing.shown or posing.hidden:
            overrides = posing.overrides(
                time, np.negative(to_model.shift), len(traffic.instance_ids), self.edits.spares
            )
            traffic = dataclasses.replace(traffic, overrides=overrides)
        moment = Moment.of(time - to_model.epoch, to_model.pose(pose), speed)
        return Request(*arrays, traffic, self._atmosphere, moment)

    def _ego_state(
        self, time: float, given: Values | None, velocity: Values | None, before: _Step | None
    ) -> tuple[np.ndarray, np.ndarray]:
        first, last = self.times[0], self.times[-1]
        on_clock = f"Give seconds on the log's clock, where the frames run from {first:.3f} to {last:.3f}"
        if not self.ego.times[0] - INSTANT <= time <= last + LONGEST_WAIT:
            raise InputError(f"time {time:.3f} is before the log, or over an hour after it. {on_clock}")
        if given is None:
            pose, speed = self._planned(time)
        else:
            check_precision("world_from_ego", given)
            check_pose(pose := np.array(given, np.float64))
        unexplained = time > last if given is None else not self._steps
        if unexplained and (away := self._road.distance(pose[:3, 3])) > _FARTHEST:
            fix = on_clock if given is None else "Give its pose in the log's world, in metres"
            raise InputError(f"at time {time:.3f} the ego is {away:,.0f} m from the recorded route. {fix}")
        if velocity is not None:
            return pose, finite("velocity", np.asarray(velocity), (6,))
        if given is None:
            return pose, speed
        for step in self._steps[-1:]:
            if abs(step.time - time) < INSTANT and np.abs(step.pose - pose).max() <= 1e-6:
                return pose, step.twist
        if before:
            return pose, twist(before.pose, pose, time - before.time)
        planned, speed = self._planned(time)  # the scenario's own motion, from wherever the ego is
        return pose, np.ravel(poses.rotate(pose @ poses.invert(planned), speed.reshape(2, 3)))

    def _planned(self, time: float) -> tuple[np.ndarray, np.ndarray]:
        pose, speed = self._plan.get(time) or self._follow(np.array(time))
        return pose.copy(), speed

    def _follow(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The poses and twists of the scenario's ego."""
        before, now, after = np.asarray(self.ego.at(np.add.outer(VELOCITY_SPAN, times)))
        return now, twist(before, after, np.ptp(VELOCITY_SPAN))

    @functools.cached_property
    def _photograph(self) -> Any:
        return self.renderer(sensing.photograph)

    @functools.cached_property
    def _scan(self) -> Any:
        return self.renderer(sensing.scan)


def _digest(tree: Any) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        digest.update(np.ascontiguousarray(leaf).tobytes())
    return digest.hexdigest()


def _photo(camera: Camera, measured: Measured) -> Photo:
    return Photo(camera, measured.signal, measured.distances, measured.instances, measured.supported)


def _turn(lidar: Lidar, measured: Measured) -> Turn:
    return Turn(lidar, measured.distances, measured.signal, measured.instances, measured.supported)
