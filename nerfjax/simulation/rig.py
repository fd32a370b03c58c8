"""A scenario's changes to the vehicle's sensors."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nerfjax.data.checks import checking
from nerfjax.data.drive import Rig
from nerfjax.geometry import poses
from nerfjax.geometry.camera import DISTORTION_SIZE, Camera
from nerfjax.geometry.lidar import Lidar
from nerfjax.runtime.errors import InputError
from nerfjax.simulation.scenario import MOST_FRAMES, CameraEdit, Edits, LidarEdit, SensorEdit
from pallas_kernels.lenses import COEFFICIENTS, FISHEYES

_WIDEST_PERSPECTIVE = 140
_COEFFICIENTS = {"pinhole": 0, "fisheye": 4, "brown": 6, "opencv": COEFFICIENTS, "ftheta": COEFFICIENTS}
_PLAIN_LIDAR = Lidar(poses.mount((0, 0, 1.8)), np.radians(np.linspace(2, -24, 64)), 2000)


INSTANT = 1e-5
"""Seconds within which two moments are one."""


class Schedule(NamedTuple):
    """When a sensor with a rate or a phase of its own fires."""

    first: float
    period: float

    def count(self, time: float) -> int:
        """How often it has fired by then."""
        return max(math.floor((time - self.first + INSTANT) / self.period) + 1, 0)

    def until(self, time: float) -> np.ndarray:
        return self.first + self.period * np.arange(self.count(time))

    def latest(self, time: float) -> float:
        """Its last firing up to `time`, or minus infinity."""
        count = self.count(time)
        fired = self.first + self.period * (count - 1) if count else -np.inf
        return time if time - fired < INSTANT else fired


def schedules(rig: Rig, edits: Edits, times: np.ndarray) -> dict[tuple[str, str], Schedule]:
    """By kind and name. A LiDAR with a phase gives every turn; without one, its rate is only how fast it turns."""
    zero, usual = float(times[0]), float(np.ptp(times)) / (len(times) - 1) if len(times) > 1 else float(Lidar.period)
    own = {
        ("cameras", name): Schedule(zero + (x.phase or 0), 1 / x.rate if x.rate else usual)
        for name, x in edits.cameras.items()
        if not x.remove and (x.rate or x.phase is not None)
    } | {
        ("lidars", name): Schedule(zero + x.phase, float(rig.lidars[name].period) or usual)
        for name, x in edits.lidars.items()
        if not x.remove and x.phase is not None
    }
    for (kind, name), schedule in own.items():
        if not 1 <= (count := schedule.count(times[-1])) <= MOST_FRAMES:
            raise InputError(
                f"{kind}.{name}: at this rate and phase it would fire {count:,} times in the scenario's "
                f"{np.ptp(times):g} s, and must from 1 to {MOST_FRAMES:,}"
            )
    return own


def edit_rig(rig: Rig, edits: Edits) -> Rig:
    """Each camera's `sensor` is the recorded one whose colour response it has, or -1 for their average."""
    cameras = {name: dataclasses.replace(camera, sensor=i) for i, (name, camera) in enumerate(rig.cameras.items())}
    first = dataclasses.replace(next(iter(cameras.values())), sensor=-1)
    cameras = _edited("cameras", cameras, edits.cameras, _camera, first)
    if not cameras:
        raise InputError("cameras: all are removed, and a drive needs one. Keep one, or add another")
    return Rig(
        cameras, _edited("lidars", rig.lidars, edits.lidars, _lidar, next(iter(rig.lidars.values()), _PLAIN_LIDAR))
    )


def _edited(
    key: str, recorded: Mapping[str, Any], edits: Mapping[str, SensorEdit], apply: Callable[..., Any], default: Any
) -> dict[str, Any]:
    sensors, known = dict(recorded), ", ".join(recorded) or "none"
    for name, edit in edits.items():
        with checking(f"{key}.{name}"):
            if edit.like is not None and edit.like not in recorded:
                raise InputError(f"like must name one of the run's {key}: {known}; not {edit.like!r}")
            if name not in recorded and (edit.remove or (edit.like is None and edit.position is None)):
                fix = "" if edit.remove else ". To add one, give it a position, or the one that it is `like`"
                raise InputError(f"the run has no such sensor; its {key} are {known}{fix}")
            if edit.remove:
                del sensors[name]
            else:
                sensors[name] = apply(recorded.get(name if edit.like is None else edit.like, default), edit)
    return sensors


def _camera(camera: Camera, edit: CameraEdit) -> Camera:
    """A new size keeps the horizontal field of view and the pixels' shape."""
    width = edit.width or round(camera.width * (edit.height or camera.height) / camera.height)
    height = edit.height or round(camera.height * width / camera.width)
    fx, fy, cx, cy = camera.resized(width, height).intrinsics
    fy *= (width / camera.width) / (height / camera.height)
    lens = edit.lens or ("opencv" if edit.distortion and camera.lens == "pinhole" else camera.lens)
    if edit.fov:
        if lens not in FISHEYES and edit.fov > _WIDEST_PERSPECTIVE:
            raise InputError(f"a fov over {_WIDEST_PERSPECTIVE} degrees needs the lens fisheye or ftheta, not {lens}")
        half = np.radians(edit.fov) / 2
        fx = fy = width / 2 / (half if lens in FISHEYES else np.tan(half))
        cx, cy = width / 2, height / 2
    distortion = camera.distortion if lens == camera.lens else np.zeros(0)
    if edit.distortion is not None:
        if len(edit.distortion) > (most := _COEFFICIENTS[lens]):
            raise InputError(f"distortion takes at most {most} numbers for the lens {lens}; not {len(edit.distortion)}")
        distortion = np.array(edit.distortion, float)
    size = COEFFICIENTS if lens == "ftheta" or len(distortion) > DISTORTION_SIZE else DISTORTION_SIZE
    body = _mounted(np.asarray(camera.world_from_camera) @ poses.BODY_FROM_CAMERA.T, edit)
    return dataclasses.replace(
        camera,
        world_from_camera=body @ poses.BODY_FROM_CAMERA,
        intrinsics=np.array(edit.intrinsics or (fx, fy, cx, cy)),
        width=width,
        height=height,
        lens=lens,
        distortion=np.pad(distortion, (0, size - len(distortion))),
        max_angle=camera.max_angle if lens == camera.lens and not edit.fov else np.pi,
        readout=camera.readout if edit.readout is None else np.array([0, edit.readout]),
        **_given(edit, "exposure_time"),
    )


def _lidar(lidar: Lidar, edit: LidarEdit) -> Lidar:
    elevations = np.radians(edit.elevations) if edit.elevations else np.asarray(lidar.elevations)
    if edit.beams or edit.fov:
        span = np.radians(edit.fov) if edit.fov else elevations
        elevations = np.linspace(span.max(), span.min(), edit.beams or lidar.beams)
    return dataclasses.replace(
        lidar,
        world_from_lidar=_mounted(np.asarray(lidar.world_from_lidar), edit),
        elevations=elevations,
        period=1 / edit.rate if edit.rate else lidar.period,
        **_given(edit, "columns", "clockwise", "min_range", "max_range"),
    )


def _mounted(ego_from_body: np.ndarray, edit: SensorEdit) -> np.ndarray:
    rotation = ego_from_body if edit.rotation is None else poses.mount((0, 0, 0), np.radians(edit.rotation))
    pose = poses.mount((0, 0, 0), (0, 0, np.radians(edit.turn))) @ rotation
    pose[:3, 3] = np.add(edit.position or ego_from_body[:3, 3], edit.move)
    return pose


def _given(edit: SensorEdit, *names: str) -> dict[str, Any]:
    return {name: getattr(edit, name) for name in names if getattr(edit, name) is not None}
