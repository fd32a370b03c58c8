"""One run as clients see it: it checks their requests, and draws them."""

import dataclasses
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from nerfjax.data.checks import checking
from nerfjax.data.drive import Returns
from nerfjax.geometry import poses
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.lidar import Lidar
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.methods.drive.export.local import LocalDrive
from nerfjax.render.renderer import GrowingRenderer
from nerfjax.runtime.errors import InputError
from nerfjax.serving import lenses
from nerfjax.serving.actors import MAX_COPIES, Actors, Frame
from nerfjax.serving.protocol import Refusal, messages, name_of
from nerfjax.simulation import sensing
from nerfjax.simulation.motion import advanced
from nerfjax.simulation.simulator import Simulator
from nerfjax.training.run import Run

MAX_SIDE, MAX_PIXELS = 8192, 4096 * 2304
MAX_PROGRAMS = 16
"""For each scene. Every size of picture and kind of lens is compiled, and so is every LiDAR."""
FARTHEST = 10_000.0
"""Metres from the recorded route, at which a sensor is taken to be in another world."""

Motion = tuple[np.ndarray, np.ndarray]
"""A sensor's pose halfway through a frame, and its twist."""


class Scene:
    """Any number of threads may call it."""

    def __init__(self, run: Run) -> None:
        self._run, self._simulator = run, Simulator(run)
        self.local = LocalDrive(run.scene())
        self.specs = {name: messages.CameraSpec(**lenses.spec_of(name, x)) for name, x in self.local.cameras.items()}
        self.actors = Actors(self.local)
        self._with_spares: Simulator | None = None
        self._lock = threading.Lock()
        self._renderers: dict[Hashable, GrowingRenderer] = {}

    def edit(self, replacements: Sequence[Any], insertions: Sequence[Any]) -> None:
        with self._lock:
            edited = self.actors.edited(replacements, insertions)
            if edited.looks and not self._with_spares:  # They slow every frame, so they wait until they are needed.
                self._with_spares = Simulator(self._run, {"spares": MAX_COPIES})
            self.actors = edited

    def restore(self) -> None:
        with self._lock:
            self.actors = Actors(self.local)

    def camera(self, request: Any) -> Camera:
        """That of an `RGBRenderRequest`, at the origin. Its `readout` is a share of the frame."""
        spec = self._spec(request)
        width, height, scale = lenses.scaled_size(spec, request.resolution_w, request.resolution_h)
        if max(width, height) > MAX_SIDE or width * height > MAX_PIXELS:
            limit = f"{MAX_PIXELS:,} pixels, or {MAX_SIDE:,} a side"
            raise Refusal("RESOURCE_EXHAUSTED", f"a picture of {width}x{height} is over the limit of {limit}")
        with checking("camera_intrinsics"):
            camera = lenses.camera_of(spec.SerializeToString(), width, height, scale)
        recorded = self.local.cameras.get(spec.logical_id)
        return dataclasses.replace(camera, sensor=recorded.sensor if recorded else -1)

    def photograph(self, request: Any, camera: Camera) -> Callable[[], sensing.Colors]:
        """Sets the device going. What it returns waits for it."""
        if request.insert_ego_mask:
            raise Refusal("NOT_FOUND", "this server has no ego masks. Leave insert_ego_mask unset")
        if request.frame_end_us == request.frame_start_us:
            raise InputError("frame_end_us must be after frame_start_us. For an instant, add 1")
        frame = self._frame(request)
        frame = frame if camera.readout.any() else Frame(frame.start, 0)
        camera = dataclasses.replace(camera, readout=camera.readout * frame.seconds)
        windshield = None if camera.windshield is None else camera.windshield.shape
        shape = camera.width, camera.height, camera.lens, len(camera.distortion), windshield
        return self._start(sensing.colors, shape, camera, frame, self._motion(request, frame), request.dynamic_objects)

    def scan(self, request: Any) -> Returns:
        """In the LiDAR's frame at the end of the sweep."""
        lidars = self.local.drive.rig.lidars
        if not lidars:
            raise Refusal("FAILED_PRECONDITION", "this scene was recorded without a LiDAR")
        if (name := request.lidar_id or next(iter(lidars))) not in lidars:
            raise Refusal("NOT_FOUND", f"there is no LiDAR {name!r}; there are {', '.join(lidars)}")
        if name_of(request, "output_mode") != "POINT_CLOUD":
            raise Refusal("UNIMPLEMENTED", "this server gives point clouds only. Leave output_mode unset")
        frame = self._frame(request)
        lidar = dataclasses.replace(lidars[name], world_from_lidar=np.eye(4), period=frame.seconds)
        motion = self._motion(request, frame)
        echoes = self._start(sensing.scan, name, lidar, frame, motion, request.dynamic_objects)()
        returns = Returns.from_grid(lidar, np.asarray(echoes.distances), np.asarray(echoes.signal))
        if not frame.seconds:
            return returns
        times = np.array([-0.5, 0.5]) * frame.seconds
        places = advanced(*motion, times)
        path = Trajectory.from_poses(times, poses.invert(places[1]) @ places)
        return returns._replace(points=path.carry(returns.points, np.asarray(returns.delays, float)))

    def _spec(self, request: Any) -> Any:
        spec = request.camera_intrinsics
        if spec.WhichOneof("camera_param"):
            return spec
        if spec.logical_id not in self.specs:
            cause = f"camera_intrinsics has no lens, and there is no camera {spec.logical_id!r}"
            raise Refusal("NOT_FOUND", f"{cause}; there are {', '.join(self.specs)}")
        return self.specs[spec.logical_id]

    def _frame(self, request: Any) -> Frame:
        start, end = request.frame_start_us, request.frame_end_us
        if end < start:
            raise InputError("frame_end_us is before frame_start_us")
        first, last = self.local.span
        if start < first or end > last + 1:
            raise Refusal("OUT_OF_RANGE", f"{start} to {end} us is outside the scene, which is from {first} to {last}")
        return Frame(self.local.seconds(start), (end - start) / 1e6)

    def _motion(self, request: Any, frame: Frame) -> Motion:
        with checking("sensor_pose"):
            (pose,), (velocity,) = frame.motion(self.local, [request.sensor_pose])
            if (away := np.linalg.norm(self.local.drive.ego.positions - pose[:3, 3], axis=1).min()) > FARTHEST:
                fix = "Give it in the world of get_available_trajectories"
                raise InputError(f"it is {away:.3g} m from the recorded route. {fix}")
        return pose, velocity

    def _start(
        self, measure: Any, shape: Hashable, sensor: Camera | Lidar, frame: Frame, motion: Motion, objects: Any
    ) -> Callable[[], Any]:
        """`sensor` is at the origin, and takes the ego's place."""
        actors = self.actors
        simulator = self._with_spares if self._with_spares and actors.looks else self._simulator
        with checking("dynamic_objects"):
            request = simulator.request(sensor, frame.middle, *motion, actors.posed(objects, frame))
        return self._renderer(simulator, measure, shape).start(request)

    def _renderer(self, simulator: Simulator, measure: Any, shape: Hashable) -> GrowingRenderer:
        """Each has a buffer of its own, so that one client's large pictures do not slow another's."""
        with self._lock:
            if (key := (simulator, shape)) not in self._renderers:
                if len(self._renderers) == MAX_PROGRAMS:
                    cause = f"this scene is compiled for {MAX_PROGRAMS} sizes, lenses and LiDARs, which is the limit"
                    raise Refusal("RESOURCE_EXHAUSTED", f"{cause}. Use one of those, or start the server again")
                self._renderers[key] = simulator.renderer(measure)
            return self._renderers[key]
