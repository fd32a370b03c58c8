"""A log of Argoverse 2's Sensor dataset: Feather tables, and photos and sweeps named by their nanosecond."""

import functools
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from nerfjax.data.formats.blame import blaming
from nerfjax.data.formats.drive_log import Box, DriveLog
from nerfjax.data.formats.photos import is_image
from nerfjax.data.formats.recording import CameraLog, Photo, Recording, ego_through, only_log, pinhole, pose
from nerfjax.data.formats.recording.sweeps import Cloud, LidarLog, Turn
from nerfjax.geometry import poses
from nerfjax.geometry.arrays import Values
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.runtime.environment import import_extra
from nerfjax.runtime.errors import InputError

LOOKS_FOR = "an Argoverse 2 log"

_POSES, _BOXES = "city_SE3_egovehicle.feather", "annotations.feather"
_MOUNTS, _INTRINSICS = "calibration/egovehicle_SE3_sensor.feather", "calibration/intrinsics.feather"
_POSE = ("qw", "qx", "qy", "qz", "tx_m", "ty_m", "tz_m")
_LIDARS, _BEAMS, _PERIOD = ("up_lidar", "down_lidar"), 32, 0.1
_VEHICLE_ROWS = {("ring_front_center", 2048): 250, ("ring_rear_left", 1550): 250, ("ring_rear_right", 1550): 250}


def find(source: Path) -> Path | None:
    return only_log(source, (_POSES, _MOUNTS), "Argoverse 2 log", depth=3)


def read(source: Path) -> DriveLog | None:
    """Reads a log's folder, or one above it that holds no other."""
    if not (root := find(source)):
        return None
    with blaming(root / _POSES):
        stamps, *parts = _columns(root / _POSES, "timestamp_ns", *_POSE)
        ego = ego_through(stamps / 1e9, _poses(parts))
    with blaming(root / _MOUNTS):
        names, *parts = _columns(root / _MOUNTS, "sensor_name", *_POSE)
        mounts = dict(zip(names, _poses(parts), strict=True))
    notes: list[str] = []
    cameras, lidars = _cameras(root, mounts, ego, notes), _lidars(root, mounts, ego, notes)
    files = [root / name for name in (_POSES, _MOUNTS, _INTRINSICS, _BOXES) if (root / name).exists()]
    return Recording("argoverse2", root, ego, cameras, lidars, _boxes(root / _BOXES, ego), files, notes).log()


def _cameras(root: Path, mounts: dict[str, np.ndarray], ego: Trajectory, notes: list[str]) -> dict[str, CameraLog]:
    """The photos are undistorted already: the table's k1 to k3 are of the lens that took them."""
    with blaming(root / _INTRINSICS):
        table = _columns(root / _INTRINSICS, "sensor_name", "fx_px", "fy_px", "cx_px", "cy_px", "width_px", "height_px")
    calibrations = {name: values for name, *values in zip(*table, strict=True)}
    folders = sorted((root / "sensors/cameras").glob("[!.]*/"))
    if not folders:
        raise InputError(f"{root / 'sensors/cameras'}: the log's photos are missing. Unpack them there")
    used = [folder for folder in folders if not folder.name.startswith("stereo")] or folders
    if unused := [folder.name for folder in folders if folder not in used]:
        notes.append(f"Not used: {', '.join(unused)}.")
    cameras = {}
    for folder in used:
        if (name := folder.name) not in calibrations.keys() & mounts.keys():
            raise InputError(f"{root / 'calibration'}: the calibration of {name!r} is missing")
        *intrinsics, width, height = calibrations[name]
        files = _by_time(filter(is_image, folder.iterdir()), ego, notes)
        places = np.asarray(ego.at(np.array([*files.values()]))) @ mounts[name]
        photos = [Photo(*timed, place) for timed, place in zip(files.items(), places, strict=True)]
        share = _VEHICLE_ROWS.get((name, height), 0) / max(height, 1)
        cameras[name] = CameraLog(pinhole(mounts[name], intrinsics, width, height), photos, share)
    return cameras


def _lidars(root: Path, mounts: dict[str, np.ndarray], ego: Trajectory, notes: list[str]) -> dict[str, LidarLog]:
    """Two share each file. The lower one is upside down, and half a turn from the upper one."""
    files = _by_time((root / "sensors/lidar").glob("[!.]*.feather"), ego, notes)
    if files and _LIDARS[0] not in mounts:
        raise InputError(f"{root / _MOUNTS}: the calibration of {_LIDARS[0]!r} is missing")
    split = _BEAMS if _LIDARS[1] in mounts else 2**16
    return {
        name: LidarLog(
            mounts[name],
            _PERIOD,
            [Turn(file, time, functools.partial(_cloud, file, ego.at(time), lasers)) for file, time in files.items()],
        )
        for name, lasers in zip(_LIDARS, (range(split), range(split, 2**16)), strict=True)
        if name in mounts
    }


def _cloud(file: Path, world_from_ego: Values, lasers: range) -> Cloud:
    rings, *columns = _columns(file, "laser_number", "x", "y", "z", "intensity", "offset_ns")
    own = (lasers.start <= rings) & (rings < lasers.stop)
    *xyz, intensities, offsets = (column[own].astype(float) for column in columns)
    points = np.asarray(poses.transform(world_from_ego, np.column_stack(xyz)))
    return Cloud(points, intensities, offsets / 1e9, rings[own].astype(int) - lasers.start)


def _boxes(file: Path, ego: Trajectory) -> list[Box]:
    """The test split has none."""
    if not file.exists():
        return []
    with blaming(file):
        names = "track_uuid", "category", "timestamp_ns", "length_m", "width_m", "height_m", *_POSE
        tracks, labels, stamps, *parts = _columns(file, *names)
        places, sizes = np.asarray(ego.at(stamps / 1e9)) @ _poses(parts[3:]), np.column_stack(parts[:3])
    return [*map(Box, map(str, tracks), map(str, labels), stamps / 1e9, places, sizes)]


def _by_time(files: Iterable[Path], ego: Trajectory, notes: list[str]) -> dict[Path, float]:
    """Those that have a pose."""
    files = sorted(files)
    times = {file: int(file.stem) / 1e9 for file in files if file.stem.isdecimal()}
    posed = {file: time for file, time in times.items() if ego.times[0] - 0.01 <= time <= ego.times[-1] + 0.01}
    if unused := [file for file in files if file not in posed]:
        notes.append(f"Not used: {len(unused)} files in {unused[0].parent.name} whose names are not times with a pose.")
    return posed


def _poses(parts: list[np.ndarray]) -> np.ndarray:
    return pose(np.column_stack(parts[:4]), np.column_stack(parts[4:]))


def _columns(file: Path, *names: str) -> list[np.ndarray]:
    arrow, content = import_extra("pyarrow", "argoverse"), file.read_bytes()
    try:
        table = arrow.ipc.open_file(content).read_all()
        table.validate(full=True)
    except (arrow.ArrowException, OSError) as error:
        raise InputError(f"not a whole Feather file ({error}). Copy it again") from error
    if missing := [name for name in names if name not in table.column_names]:
        raise InputError(f"it has no column {missing[0]!r}")
    return [table[name].to_numpy() for name in names]
