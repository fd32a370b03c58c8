"""A drive in the viewer: time, a switch for each actor, and the LiDAR's points."""

import dataclasses
import time
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np

from nerfjax.driving.lidar import Echoes, render_lidar
from nerfjax.driving.model import Model
from nerfjax.driving.scene import Drive, picture
from nerfjax.geometry import poses
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.lidar import Lidar
from nerfjax.method import Rendering
from nerfjax.viewer import frames
from nerfjax.viewer.subjects import RunSubject, Subject


class Moment(NamedTuple):
    """`shown` is for the street and then each actor. The browser's frame is carried along with the ego."""

    time: float
    shown: np.ndarray
    model_from_browser: np.ndarray


class DriveSubject(Subject):
    """Shows a drive's run, saved or training, in its model's frame and metres."""

    def __init__(self, run: RunSubject) -> None:
        params, aux = jax.device_get(run.scene)
        drive: Drive = run.method.scene(params, aux, run.normalization)
        self._run, self._rig, self._ego = run, drive.rig, drive.to_model.trajectory(drive.ego)
        self._labels = [f"{actor.label} {actor.id}" for actor in drive.actors]
        self._start, self._duration = float(drive.times[0] - drive.to_model.epoch), float(np.ptp(drive.times))
        self._moment = Moment(self._start, np.ones(1 + len(drive.actors), bool), np.eye(4))
        self.name, self.status, self.capacity = run.name, run.status, run.capacity
        self.cameras = [self._rig.camera(next(iter(self._rig.cameras)), self._ego, self._start)]
        self._scan = frames.Renderer(self._draw_lidar, run.capacity)
        self._scanned: Hashable = None
        self._read_at = time.monotonic()

    @property
    def scene(self) -> Any:  # type: ignore[override]
        return self._run.scene, self._moment

    def draw(self, scene: Any, camera: Camera, capacity: int) -> Rendering:
        (params, aux), moment = scene
        pose = poses.compose(moment.model_from_browser, camera.world_from_camera)
        camera = dataclasses.replace(camera, world_from_camera=pose, time=moment.time, sensor=-1)
        drawn = picture(Model.of(params, aux), camera, moment.shown, capacity, self._run.method.setup.implementation)
        return Rendering(drawn.rgb, drawn.depth, drawn.alpha, drawn.overflow)

    def refresh(self) -> bool:
        is_new = self._run.refresh()
        self.status = self._run.status
        return is_new

    def add_controls(self, server: Any) -> None:
        gui, self._overlay = server.gui, server.scene
        self._time = gui.add_slider("Time (s)", min=0.0, max=round(self._duration, 2), step=0.01, initial_value=0.0)
        self._play = gui.add_checkbox("Play", False)
        self._ride = gui.add_checkbox("Ride along", True)
        self._lidar = gui.add_checkbox("LiDAR", False, disabled=not self._rig.lidars)
        self._switches = [gui.add_checkbox("Street", True)]
        with gui.add_folder("Actors", expand_by_default=len(self._labels) <= 8, visible=bool(self._labels)):
            self._switches += [gui.add_checkbox(label, True) for label in self._labels]

    def read_controls(self) -> Hashable:
        before, self._read_at = self._read_at, time.monotonic()
        if self._play.value and self._duration:
            self._time.value = (self._time.value + self._read_at - before) % self._duration
        now, shown = self._start + self._time.value, tuple(switch.value for switch in self._switches)
        frame = self._moment.model_from_browser
        if self._ride.value and now != self._moment.time:
            frame = np.asarray(poses.compose(self._ego.at(now), poses.invert(self._ego.at(self._moment.time)), frame))
        self._moment = Moment(now, np.array(shown), frame)

        wanted = (now, shown, self.status) if self._lidar.value else None
        if wanted != self._scanned:
            self._scanned = wanted
            self._show_points()
        return now, shown

    def _show_points(self) -> None:
        if self._scanned is None:
            self._overlay.remove_by_name("/lidar")
            return
        turns = [self._returns(self._rig.lidar(name, self._ego, self._moment.time)) for name in self._rig.lidars]
        points, ranges = map(np.concatenate, zip(*turns, strict=True))
        in_browser = poses.transform(poses.invert(self._moment.model_from_browser), points)
        colors = frames.ramp(np.sqrt(ranges / 100))
        self._overlay.add_point_cloud("/lidar", in_browser, colors, point_size=0.03, precision="float32")

    def _returns(self, lidar: Lidar) -> tuple[np.ndarray, np.ndarray]:
        """Where the rays end, each from where the LiDAR was as it fired, and their ranges."""
        echoes = self._scan(self.scene, lidar)
        mount = poses.compose(poses.invert(self._ego.at(lidar.time)), lidar.world_from_lidar)
        firing = poses.compose(self._ego.at(lidar.time + lidar.delays(lidar.azimuths)), mount)
        points = np.asarray(poses.transform(firing, lidar.directions() * echoes.ranges[..., None]))
        return points[echoes.drops < 0.5], echoes.ranges[echoes.drops < 0.5]

    def _draw_lidar(self, scene: Any, lidar: Lidar, capacity: int) -> Echoes:
        (params, aux), moment = scene
        model, implementation = Model.of(params, aux), self._run.method.setup.implementation
        snapshot, twist = model.snapshot(lidar.time), model.twist_on_board(lidar.position, lidar.time)
        snapshot = snapshot._replace(bodies=snapshot.bodies._replace(shown=snapshot.bodies.shown & moment.shown))
        return render_lidar(snapshot, lidar, twist, capacity=capacity, implementation=implementation)
