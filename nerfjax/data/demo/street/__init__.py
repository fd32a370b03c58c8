"""The built-in drive: a ray-traced street with traffic, whose truth is known for any sensor and any edit."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import numpy as np
from scipy.ndimage import gaussian_filter1d

from nerfjax.data.capture import Capture, Frame
from nerfjax.data.demo.street import layout, tracer
from nerfjax.data.demo.street.config import NAME, StreetConfig
from nerfjax.data.demo.street.tracer import Moving, Picture, RangeImage, Solids
from nerfjax.data.drive import Actor, Returns, Rig, Sweep, is_held_out, seed_points
from nerfjax.geometry import poses, rotations
from nerfjax.geometry.arrays import Values
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.lidar import Lidar
from nerfjax.geometry.trajectory import Trajectory

__all__ = ["NAME", "Street", "StreetConfig"]

_FRAME_SECONDS = 0.1
_DELAYS = np.array([-0.025, 0, 0.025])
_CAMERA_YAWS = {"front": 0, "front_right": -50, "front_left": 50, "back_right": -115, "back_left": 115, "back": 180}
_FOCAL_IN_WIDTHS = 0.75
_SHARP_SAMPLES, _BLURRED_SAMPLES = 5, 13
_REMEMBERED_MOMENTS = 256
_NOISE_FRAMES = 1.5  # a navigation system's error drifts; it does not jump
_NOISE_RADIANS_PER_METRE = np.radians(3)


@dataclasses.dataclass(frozen=True, eq=False)
class Street:
    """The true drive. For the truth of an edit, `dataclasses.replace` its `ego`, `rig` or `actors`."""

    config: StreetConfig
    ego: Trajectory
    rig: Rig
    actors: Sequence[Actor]

    @classmethod
    def build(cls, config: StreetConfig | None = None) -> Self:
        config = (config or StreetConfig()).completed()
        times = np.arange(config.frames) * _FRAME_SECONDS
        return cls(config, layout.ego_path(times), _rig(config), layout.traffic(times))

    @property
    def times(self) -> np.ndarray:
        return np.arange(self.config.frames) * _FRAME_SECONDS

    def photograph(self, camera: Camera, *, sharp: bool = False, rough: bool = False) -> Picture:
        """What a camera that rides on the ego sees.

        If `sharp`, it has neither blur nor a rolling shutter. If `rough`, each pixel has only its centre's ray.
        """
        if sharp:
            camera = dataclasses.replace(camera, readout=np.zeros(2), exposure_time=0.0)
        samples = 1 if rough else _BLURRED_SAMPLES if camera.exposure_time else _SHARP_SAMPLES
        time = float(camera.time)
        motion = self._riding(camera.world_from_camera, time)
        return jax.device_get(tracer.photograph(self._solids(time), _on_device(camera), motion, samples))

    def scan(self, lidar: Lidar) -> RangeImage:
        """What a LiDAR that rides on the ego measures, each ray at its own time."""
        time = float(lidar.time)
        motion = self._riding(lidar.world_from_lidar, time)
        return jax.device_get(tracer.scan(self._solids(time), _on_device(lidar), motion))

    @functools.cached_property
    def logged_ego(self) -> Trajectory:
        """With the planted error, which averages zero."""
        white = np.random.default_rng(self.config.seed).normal(size=(len(self.ego.times), 2, 3))
        error = gaussian_filter1d(white, _NOISE_FRAMES, axis=0)
        error -= error.mean(axis=0)
        shift, turn = (self.config.pose_noise * error / np.sqrt((error**2).sum(axis=2).mean(axis=0))[:, None]).swapaxes(
            0, 1
        )
        quats = rotations.multiply(self.ego.quats_wxyz, rotations.from_vector(_NOISE_RADIANS_PER_METRE * turn))
        return Trajectory(self.ego.times, self.ego.positions + shift, quats)

    @functools.cached_property
    def logged_actors(self) -> list[Actor]:
        """Boxes are measured from the vehicle, so they share its error."""

        def logged(true: Trajectory) -> Trajectory:
            error = poses.compose(self.logged_ego.at(true.times), poses.invert(self.ego.at(true.times)))
            return Trajectory.from_poses(true.times, poses.compose(error, true.poses))

        return [dataclasses.replace(actor, trajectory=logged(actor.trajectory)) for actor in self.actors]

    def true_camera(self, frame: Frame) -> Camera:
        """Where one of the capture's frames was really taken."""
        return self.rig.camera([*self.rig.cameras][int(frame.camera.sensor)], self.ego, float(frame.camera.time))

    def cameras(self) -> dict[str, Camera]:
        """As logged, by frame name."""
        return {
            _frame_name(name, number): self.rig.camera(name, self.logged_ego, time)
            for name in self.rig.cameras
            for number, time in enumerate(self.times)
        }

    def frame(self, sensor: str, number: int) -> Frame:
        """As logged: the true picture, with the logged pose."""
        true, logged = (self.rig.camera(sensor, ego, self.times[number]) for ego in (self.ego, self.logged_ego))
        image = np.asarray(self.photograph(true).rgb)
        return Frame(_frame_name(sensor, number), logged, image, held_out=is_held_out(number), number=number)

    def sweep(self, sensor: str, number: int) -> Sweep:
        true, logged = (self.rig.lidar(sensor, ego, self.times[number]) for ego in (self.ego, self.logged_ego))
        ranges, intensities, _ = map(np.asarray, self.scan(true))
        returns = Returns.from_grid(true, ranges, intensities)
        return Sweep(f"{sensor}/{number:06}", logged, returns, is_held_out(number), number)

    def capture(self) -> Capture:
        """The log, in memory. It has a `source` only if `load_capture` would make the same."""
        self.config.check_memory()
        numbers = range(self.config.frames)
        frames = [self.frame(sensor, number) for sensor in self.rig.cameras for number in numbers]
        sweeps = [self.sweep(sensor, number) for sensor in self.rig.lidars for number in numbers]
        return Capture(
            frames,
            seed_points(sweeps, self.logged_ego),
            format=NAME,
            source=None if self._is_edited() else self.config.source,
            ego=self.logged_ego,
            rig=self.rig,
            sweeps=sweeps,
            actors=self.logged_actors,
        )

    def _is_edited(self) -> bool:
        def values(street: Street) -> list[Any]:
            sensors = [*street.rig.cameras.items(), *street.rig.lidars.items()]
            return jax.tree.leaves([street.ego, [(name, vars(x)) for name, x in sensors], [*map(vars, street.actors)]])

        ours, built = values(self), values(self.build(self.config))
        return len(ours) != len(built) or not all(map(np.array_equal, ours, built))

    def _riding(self, world_from_sensor: Values, time: float) -> Moving:
        ego_from_sensor = poses.compose(poses.invert(self.ego.at(time)), world_from_sensor)
        return _moving(poses.compose(self.ego.at(time + _DELAYS), ego_from_sensor))

    @functools.cached_property
    def _solids(self) -> Callable[[float], Solids]:
        """A frame's sensors share them, since placing them is most of the host's work for a photo."""
        return functools.lru_cache(_REMEMBERED_MOMENTS)(self._place_solids)

    def _place_solids(self, time: float) -> Solids:
        parts = [*layout.scenery(layout.SPEED * self.times[-1], self.config.walls == "white")]
        moments = time + _DELAYS
        unit_from_world, instances = [np.stack([layout.placements(parts)] * len(moments))], [0] * len(parts)
        for actor in self.actors:
            if actor.is_present(time):
                bodies = [[*layout.body(actor, moment)] for moment in moments]
                box_from_world = poses.invert(actor.trajectory.at(moments))[:, None]
                unit_from_world.append(np.array([*map(layout.placements, bodies)]) @ box_from_world)
                parts += bodies[1]
                instances += [actor.instance] * len(bodies[1])
        placements = _moving(np.concatenate(unit_from_world, axis=1))
        return jax.device_put(Solids.of(parts, placements, instances, self.config.sky))


def _frame_name(sensor: str, number: int) -> str:
    return f"{sensor}/{number:06}.png"


def _moving(transforms: Values) -> Moving:
    """From those at `_DELAYS`. To first order, which over half a frame is right to millimetres."""
    before, now, after = np.asarray(transforms)[..., :3, :]
    return Moving(now.astype(np.float32), ((after - before) / np.ptp(_DELAYS)).astype(np.float32))


def _on_device(sensor: Any) -> Any:
    return jax.tree.map(np.float32, sensor)


def _rig(config: StreetConfig) -> Rig:
    yaws = _CAMERA_YAWS | {f"camera_{i}": 137.5 * i for i in range(len(_CAMERA_YAWS), config.cameras)}
    focal = _FOCAL_IN_WIDTHS * config.width
    cameras = {
        name: Camera(
            poses.compose(poses.mount((1.5, 0, 1.6), np.radians([0, 0, yaw])), poses.BODY_FROM_CAMERA),
            np.array([focal, focal, config.width / 2, config.height / 2]),
            config.width,
            config.height,
            readout=np.array([0, config.rolling_shutter]),
            exposure_time=config.blur,
        )
        for name, yaw in [*yaws.items()][: config.cameras]
    }
    elevations = np.radians(np.linspace(15, -25, config.beams))
    lidar = Lidar(poses.mount((1.0, 0, 1.9)), elevations, config.columns, _FRAME_SECONDS, max_range=80.0)
    return Rig(cameras, {"top": lidar})
