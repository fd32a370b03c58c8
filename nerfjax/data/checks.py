"""Checks on the parts of a capture. Each raises `InputError` with the cause; the caller says whose part it is."""

import collections
import contextlib
import contextvars
import math
import typing
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from nerfjax.geometry.arrays import Values
from nerfjax.geometry.camera import DISTORTION_SIZE, Camera, Lens
from nerfjax.geometry.lidar import Lidar
from nerfjax.geometry.ncore_lenses import MAX_WINDSHIELD_ORDER
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.runtime import limits
from nerfjax.runtime.errors import InputError
from pallas_kernels.lenses import COEFFICIENTS

_RIGID_TOLERANCE = 1e-2  # lets through poses that were rounded to three decimals
_WIDEST = 60  # focal lengths across a photo; a pinhole then sees 176 degrees

LENIENT = contextvars.ContextVar("lenient", default=False)
"""Set to read the capture of a run of format 1 or 2, which may have been trained on what is now refused."""


@contextlib.contextmanager
def checking(part: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{part}: {error}") from None


def check_unique(names: Sequence[Hashable], kind: str = "frame") -> None:
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise InputError(f"{kind} {name!r} is listed {count} times; each {kind} needs a name of its own")


def check_pose(world_from_local: Values) -> None:
    pose = finite("pose", world_from_local, (4, 4))
    check_coordinates("pose", pose)
    rotation = pose[:3, :3]
    determinant = np.linalg.det(rotation)
    if abs(determinant) < 1e-9:
        raise InputError("the pose is singular")
    if determinant < 0:
        raise InputError("the pose is mirrored; check the signs of its axes")
    if np.abs(rotation.T @ rotation - np.eye(3)).max() > _RIGID_TOLERANCE:
        raise InputError("the pose is not rigid: it scales or shears")
    if np.abs(pose[3] - (0, 0, 0, 1)).max() > _RIGID_TOLERANCE:
        raise InputError("the pose's last row is not 0, 0, 0, 1; is it transposed?")


def check_camera(camera: Camera) -> None:
    """Refuses a camera that no photo could have been taken with."""
    check_pose(camera.world_from_camera)
    intrinsics = finite("intrinsics", camera.intrinsics, (4,))
    is_long = camera.lens == "ftheta" or (camera.lens == "opencv" and np.size(camera.distortion) > DISTORTION_SIZE)
    finite("distortion", camera.distortion, (COEFFICIENTS if is_long else DISTORTION_SIZE,))
    if camera.windshield is not None:
        terms = int(np.clip(np.shape(camera.windshield)[-1:] or 2, 2, MAX_WINDSHIELD_ORDER + 1).item())
        if finite("windshield", camera.windshield, (2, terms, terms))[0, 1, 0] <= 0:
            raise InputError("the windshield mirrors the view: its entry [0, 1, 0] must be near 1")
    if not 0 < camera.max_angle < np.inf:
        raise InputError(f"max_angle must be a positive number of radians, not {camera.max_angle}")
    finite("readout", camera.readout, (2,))
    if intrinsics[:2].min() <= 0:
        raise InputError(f"focal lengths must be positive, not {intrinsics[0]:g} and {intrinsics[1]:g}")
    if not all(isinstance(side, int | np.integer) and side > 0 for side in (camera.width, camera.height)):
        raise InputError(f"the size must be positive integers, not {camera.width}x{camera.height}")
    limits.check_size(camera.width, camera.height)
    check_coordinates("intrinsics", intrinsics)
    if camera.width > _WIDEST * intrinsics[0] and not LENIENT.get():
        raise InputError(f"a focal length of {intrinsics[0]:g} for a width of {camera.width} cannot be in pixels")
    if camera.lens not in typing.get_args(Lens):
        raise InputError(f"unknown lens {camera.lens!r}; use one of {', '.join(typing.get_args(Lens))}")
    if not (math.isfinite(camera.time) and 0 <= camera.exposure_time < np.inf):
        raise InputError(f"time {camera.time} and exposure_time {camera.exposure_time} must be finite seconds")


def check_lidar(lidar: Lidar) -> None:
    check_pose(lidar.world_from_lidar)
    if lidar.elevations is None or lidar.columns is None:
        raise InputError("leave out its elevations or columns to have them measured, in place of giving None")
    elevations = finite("elevations", lidar.elevations, (np.size(lidar.elevations),))
    if np.abs(elevations).max(initial=0) > np.pi / 2:
        raise InputError("the elevations must be in radians, one for each beam")
    if not (lidar.columns >= 0 and 0 <= lidar.period < np.inf and math.isfinite(lidar.time)):
        raise InputError(f"columns={lidar.columns}, period={lidar.period} and time={lidar.time} describe no sweep")
    if not 0 <= lidar.min_range < lidar.max_range:
        raise InputError(f"min_range {lidar.min_range} must lie between 0 and max_range {lidar.max_range}")


def check_trajectory(trajectory: Trajectory) -> None:
    count = np.size(trajectory.times)
    times = finite("times", trajectory.times, (count,))
    check_coordinates("positions", finite("positions", trajectory.positions, (count, 3)))
    quats = finite("rotations", trajectory.quats_wxyz, (count, 4))
    if not count or (np.diff(times) <= 0).any():
        raise InputError("it needs at least one pose, and times that increase")
    if np.abs(np.linalg.norm(quats, axis=1) - 1).max() > _RIGID_TOLERANCE:
        raise InputError("its quaternions must have unit length")


def check_coordinates(name: str, values: np.ndarray) -> None:
    largest = max(values.max(initial=0), -values.min(initial=0))
    if largest > limits.MAX_COORDINATE and not LENIENT.get():
        raise InputError(f"{largest:g} in the {name} is beyond any scene; the limit is {limits.MAX_COORDINATE:g}")


def finite(name: str, values: Values, shape: tuple[int, ...]) -> np.ndarray:
    if getattr(values, "shape", None) != shape:
        raise InputError(f"the {name} must be an array of shape {shape}, not {describe(values)}")
    if not np.isfinite(np.asarray(values)).all():
        raise InputError(f"NaN or infinity in the {name}")
    return np.asarray(values, np.float64)


def describe(value: object) -> str:
    kind = type(value).__name__
    return f"{value.dtype} {kind} of shape {value.shape}" if isinstance(value, Values) else f"a {kind}"
