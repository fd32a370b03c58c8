"""What nuScenes, PandaSet and Argoverse 2 share: sensors on clocks of their own, de-skewed sweeps, and named tracks."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nerfjax.data.capture import Frame
from nerfjax.data.checks import check_trajectory, checking
from nerfjax.data.drive import Rig, is_held_out, spread
from nerfjax.data.formats.blame import blaming
from nerfjax.data.formats.drive_log import Box, DriveLog, first_few, frame_numbers
from nerfjax.data.formats.recording.sweeps import LidarLog, MeasuredLidar
from nerfjax.data.formats.recording.tracks import tracked
from nerfjax.data.media.images import check_aspect, image_size
from nerfjax.geometry import poses, rotations
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.runtime.errors import InputError

_CLOSEST_POSES = 1e-3  # seconds. Between closer ones, rounding would pass for speed


class Photo(NamedTuple):
    """Its file may be missing."""

    file: Path
    time: float
    world_from_camera: np.ndarray


class CameraLog(NamedTuple):
    """`camera` is in the ego frame, and shows the vehicle itself in the lowest `vehicle_share` of its rows."""

    camera: Camera
    photos: Sequence[Photo]
    vehicle_share: float = 0.0


@dataclasses.dataclass(frozen=True)
class Recording:
    """What such a log's files say. Names start from `root`, and `files` are its tables."""

    format: str
    root: Path
    ego: Trajectory
    cameras: Mapping[str, CameraLog]
    lidars: Mapping[str, LidarLog]
    boxes: Sequence[Box]
    files: Sequence[Path]
    notes: Sequence[str] = ()

    def log(self) -> DriveLog:
        notes, listed = [*self.notes], [photo.file for log in self.cameras.values() for photo in log.photos]
        turns = [turn.file for log in self.lidars.values() for turn in log.turns]
        present = {*filter(Path.is_file, (*listed, *turns))}
        cameras = {
            name: log._replace(photos=photos)
            for name, log in self.cameras.items()
            if (photos := sorted((x for x in log.photos if x.file in present), key=lambda x: x.time))
        }
        if not cameras:
            example = f", such as {listed[0]}" if listed else ""
            raise InputError(f"{self.root}: the log's photos are missing{example}. Unpack them there")
        if missing := {*turns} - present:
            notes.append(f"{len(missing)} of the sweeps are missing, such as {min(missing).name}.")
        start = min(log.photos[0].time for log in cameras.values())
        lidars = {
            name: lidar
            for name, log in self.lidars.items()
            if (lidar := MeasuredLidar.of(name, log.keeping(present), self.ego, start, notes))
        }
        with blaming(self.root):
            rig = Rig(
                {name: _as_stored(log) for name, log in cameras.items()}, {name: x.lidar for name, x in lidars.items()}
            )
        frames = [frame for name, log in cameras.items() for frame in self._frames(rig, name, log, start, notes)]
        sweeps = [sweep for name, lidar in lidars.items() for sweep in lidar.sweeps(rig, name)]
        with blaming(self.root):
            actors = tracked(self.boxes, [*lidars.values()], spread([x for x in sweeps if not x.held_out]), notes)
        skipped = [self._name(file) for file in listed if file not in present]
        files = *self.files, *(file for file in turns if file in present)
        return DriveLog(self.format, self.root, self.ego, rig, frames, sweeps, actors, skipped, notes, files)

    def _frames(self, rig: Rig, name: str, log: CameraLog, start: float, notes: list[str]) -> list[Frame]:
        mounted, mask = dataclasses.replace(rig.cameras[name], sensor=[*rig.cameras].index(name)), None
        if rows := round(log.vehicle_share * mounted.height):
            mask = np.ones((mounted.height, mounted.width), bool)
            mask[-rows:] = False
            notes.append(f"Masked the lowest {rows} rows of {name}, which show the vehicle.")
        numbers = frame_numbers(np.array([photo.time for photo in log.photos]), start)
        return [
            Frame(
                self._name(file),
                dataclasses.replace(mounted, world_from_camera=pose, time=time),
                file,
                mask,
                is_held_out(number),
                number,
            )
            for (file, time, pose), number in zip(log.photos, numbers, strict=True)
        ]

    def _name(self, file: Path) -> str:
        return (file.relative_to(self.root) if file.is_relative_to(self.root) else file).as_posix()


def pinhole(ego_from_camera: np.ndarray, intrinsics: Sequence[float], width: int, height: int) -> Camera:
    """From OpenCV's fx, fy, cx and cy, where pixel centres are whole numbers."""
    return Camera(ego_from_camera, np.add(np.array(intrinsics, float), (0, 0, 0.5, 0.5)), int(width), int(height))


def pose(quats_wxyz: object, positions: object) -> np.ndarray:
    """[..., 4, 4], from a file's numbers."""
    quats, positions = np.array(quats_wxyz, float), np.array(positions, float)
    if quats.shape[-1:] != (4,) or positions.shape != (*quats.shape[:-1], 3):
        raise InputError("a pose needs a quaternion of four numbers, and a position of three")
    lengths = np.linalg.norm(quats, axis=-1, keepdims=True)
    if not (np.isfinite(positions).all() and (np.abs(lengths - 1) < 0.01).all()):
        raise InputError("a pose needs a quaternion of unit length, and a finite position")
    return np.asarray(poses.from_parts(rotations.to_matrix(quats / lengths), positions))


def ego_through(times: np.ndarray, world_from_ego: np.ndarray) -> Trajectory:
    """From poses in any order, of which some may be of one moment."""
    kept: list[int] = []
    for index in np.argsort(times, kind="stable"):
        if not kept or not times[index] - times[kept[-1]] < _CLOSEST_POSES:
            kept.append(index)
    ego = Trajectory.from_poses(times[kept], world_from_ego[kept])
    with checking("the ego trajectory"):
        check_trajectory(ego)
    return ego


def only_log(source: Path, markers: Sequence[str], kind: str, depth: int) -> Path | None:
    """The folder that holds any of the `markers`: `source`, or one up to `depth` levels below it."""
    for level in range(depth + 1):
        found = sorted({path.parents[x.count("/")] for x in markers for path in source.glob("[!.]*/" * level + x)})
        if len(found) > 1:
            raise InputError(f"{source}: holds {len(found):,} {kind}s. Give one of them: {first_few(found)}")
        if found:
            return found[0]
    return None


def _as_stored(log: CameraLog) -> Camera:
    """Photos may have been resized."""
    size = image_size(log.photos[0].file)
    check_aspect(log.photos[0].file, size, log.camera)
    return log.camera.resized(*size)
