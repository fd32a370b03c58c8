"""A sequence of PandaSet: JSON for poses and times, and pickled DataFrames of points and boxes, all in the world."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.transform import Rotation

from nerfjax.data.checks import finite
from nerfjax.data.formats.blame import blaming, reading_fields
from nerfjax.data.formats.drive_log import Box, DriveLog
from nerfjax.data.formats.json_file import read_json
from nerfjax.data.formats.pandaset.pickles import read_columns
from nerfjax.data.formats.photos import is_image
from nerfjax.data.formats.recording import CameraLog, Photo, Recording, ego_through, only_log, pinhole, pose
from nerfjax.data.formats.recording.sweeps import Cloud, LidarLog, Turn
from nerfjax.data.media.images import image_size
from nerfjax.geometry import poses
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.runtime.errors import InputError

LOOKS_FOR = "a PandaSet sequence"

_FRONT, _SIZE, _PERIOD = "front_camera", (1920, 1080), 0.1
_VEHICLE_ROWS = {("back_camera", 1080): 260}
_FRONT_FROM_PANDAR = pose((0.0162132, 0.0030579, 0.7114722, -0.7025205), (0.0002586, -0.0390778, -0.0440126))
"""The vehicle's published calibration, which no sequence holds."""
_ON_THE_GROUND = 1.0  # metres below the cameras


class _Stream(NamedTuple):
    """A sensor's folder. A file's number is its place in the lists of times and poses."""

    files: list[Path]
    times: np.ndarray
    poses: np.ndarray

    @classmethod
    def of(cls, folder: Path, suffix: str, is_own: Callable[[Path], bool]) -> Self:
        times, places = read_json(folder / "timestamps.json"), read_json(folder / "poses.json")
        with reading_fields(folder / "timestamps.json"):
            times = finite("times", np.array(times, float), (len(times),))
        with reading_fields(folder / "poses.json"):
            if len(places) != len(times) or not places:
                raise InputError(f"it has {len(places)} poses, for the {len(times)} times of timestamps.json")
            quats = [[x["heading"][key] for key in "wxyz"] for x in places]
            places = pose(quats, [[x["position"][key] for key in "xyz"] for x in places])
        files = _numbered(folder, is_own)
        if max(files, default=0) >= len(times):
            raise InputError(f"{files[max(files)]}: it has no pose, since poses.json has only {len(times)}")
        return cls([files.get(i, folder / f"{i:02}{suffix}") for i in range(len(times))], times, places)


def find(source: Path) -> Path | None:
    return only_log(source, ("lidar/poses.json", f"camera/{_FRONT}/poses.json"), "PandaSet sequence", depth=2)


def read(source: Path) -> DriveLog | None:
    """Reads a sequence's folder, or one above it that holds no other."""
    if not (root := find(source)):
        return None
    folders = sorted((root / "camera").glob("[!.]*/"), key=lambda folder: (folder.name != _FRONT, folder))
    if not folders:
        raise InputError(f"{root / 'camera'}: the log's photos are missing. Unpack them there")
    lidar = _Stream.of(root / "lidar", ".pkl.gz", _is_pickle)
    streams = {folder.name: _Stream.of(folder, ".jpg", is_image) for folder in folders}
    with blaming(root):
        ego, ego_from_lidar = _vehicle(lidar, streams)
    cameras = {folder.name: _camera(folder, streams[folder.name], ego) for folder in folders}
    turns = [Turn(x, time, functools.partial(_cloud, x, time)) for x, time in zip(*lidar[:2], strict=True)]
    labels = {i: x for i, x in _numbered(root / "annotations/cuboids", _is_pickle).items() if i < len(turns)}
    boxes = [box for number, file in labels.items() for box in _boxes(file, turns[number].stamp)]
    files = [*(x for folder in (root / "lidar", *folders) for x in sorted(folder.glob("*.json"))), *labels.values()]
    notes = ["Not used: the points of the forward-facing PandarGT, which does not spin."]
    lidars = {"pandar64": LidarLog(ego_from_lidar, _PERIOD, turns)}
    return Recording("pandaset", root, ego, cameras, lidars, boxes, files, notes).log()


def _vehicle(lidar: _Stream, cameras: dict[str, _Stream]) -> tuple[Trajectory, np.ndarray]:
    """The ego trajectory, and the LiDAR's mount.

    PandaSet's "LiDAR" poses are of a point on the ground, with y forward, and do not keep their place on the vehicle.
    So the path is the front camera's, and they give only its axes. In a converted log they may be the LiDAR's own.
    """
    name, camera = next(iter(cameras.items()))
    logged_from_camera = _mount(ego_through(lidar.times, lidar.poses), camera)
    if logged_from_camera[2, 3] > _ON_THE_GROUND and name != _FRONT:
        raise InputError(f"the JSON files of camera/{_FRONT} are missing. They place the LiDAR, so restore them")
    quarters = round(np.arctan2(*logged_from_camera[1::-1, 2]) / (np.pi / 2)) if name == _FRONT else 1
    ego_from_logged = poses.mount((0, 0, 0), (0, 0, -quarters * np.pi / 2))
    if logged_from_camera[2, 3] <= _ON_THE_GROUND:
        return ego_through(lidar.times, lidar.poses @ ego_from_logged.T), ego_from_logged
    ego_from_camera = ego_from_logged @ logged_from_camera
    return ego_through(camera.times, camera.poses @ poses.invert(ego_from_camera)), ego_from_camera @ _FRONT_FROM_PANDAR


def _mount(body: Trajectory, sensor: _Stream) -> np.ndarray:
    mounts = np.asarray(poses.compose(poses.invert(body.at(sensor.times)), sensor.poses))
    rotation = Rotation.from_matrix(mounts[:, :3, :3]).mean().as_matrix()
    return np.asarray(poses.from_parts(rotation, np.median(mounts[:, :3, 3], axis=0)))


def _camera(folder: Path, stream: _Stream, ego: Trajectory) -> CameraLog:
    """No size is stated, so the principal point tells whether PandaSet's own photos were resized."""
    stated = read_json(folder / "intrinsics.json")
    with reading_fields(folder / "intrinsics.json"):
        intrinsics = [float(stated[key]) for key in ("fx", "fy", "cx", "cy")]
    stored = next(map(image_size, filter(Path.is_file, stream.files)), _SIZE)
    width, height = min(stored, _SIZE, key=lambda size: abs(size[0] / 2 - intrinsics[2]))
    share = _VEHICLE_ROWS.get((folder.name, height), 0) / height
    return CameraLog(pinhole(_mount(ego, stream), intrinsics, width, height), [*map(Photo, *stream)], share)


def _cloud(file: Path, stamp: float) -> Cloud:
    columns = read_columns(file, "xyzit", optional="d")
    spinning = columns["d"] == 0 if "d" in columns else slice(None)
    *xyz, intensities, times = (columns[name][spinning].astype(float) for name in "xyzit")
    return Cloud(np.column_stack(xyz), intensities, times - stamp)


def _boxes(file: Path, stamp: float) -> list[Box]:
    """Their length is along y. What moves and is seen by both LiDARs has a box for each, under two ids."""
    positions, sizes = [f"position.{axis}" for axis in "xyz"], [f"dimensions.{axis}" for axis in "yxz"]
    with reading_fields(file):
        table = read_columns(file, ["uuid", "label", "yaw", *positions, *sizes], optional=["cuboids.sensor_id"])
        halves = (table["yaw"].astype(float) + np.pi / 2) / 2
        quats = np.column_stack([np.cos(halves), 0 * halves, 0 * halves, np.sin(halves)])
        places = pose(quats, np.column_stack([table[name] for name in positions]))
        dimensions = np.column_stack([table[name] for name in sizes]).astype(float)
    own = np.flatnonzero(table.get("cuboids.sensor_id", 0 * halves) != 1)
    return [Box(str(table["uuid"][i]), str(table["label"][i]), stamp, places[i], dimensions[i]) for i in own]


def _numbered(folder: Path, is_own: Callable[[Path], bool]) -> dict[int, Path]:
    files = ((file.name.partition(".")[0], file) for file in sorted(folder.glob("[0-9]*")))
    return {int(stem): file for stem, file in files if stem.isdecimal() and is_own(file)}


def _is_pickle(file: Path) -> bool:
    return file.name.endswith((".pkl", ".pkl.gz"))
