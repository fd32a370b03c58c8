"""KITTI tracking: `{image_02,image_03,velodyne}/SSSS/` and `{calib,oxts,label_02}/SSSS.txt`, at 10 Hz."""

import functools
from pathlib import Path

import numpy as np

from nerfjax.data.formats.blame import blaming
from nerfjax.data.formats.drive_log import DriveLog
from nerfjax.data.formats.kitti import oxts
from nerfjax.data.formats.kitti.files import Calibration, numbers, read_lines, read_table, require
from nerfjax.data.formats.kitti.recording import (
    FRAME_SECONDS,
    Box,
    Photos,
    Recording,
    photo_files,
    rectified_camera,
    velodyne_scans,
)
from nerfjax.errors import InputError
from nerfjax.geometry import poses

_LABEL_WORDS = 17
_FOLDERS = ("image_02", "image_03", "velodyne", "calib", "oxts", "label_02")


def drives_at(folder: Path) -> list[Path]:
    """A sequence goes by the folder of its first camera's images."""
    sequences = {path.name: path for path in sorted(folder.glob("image_0[23]/[0-9]*/"), reverse=True)}
    return sorted(sequences.values())


def sequence_named_by(path: Path) -> Path | None:
    """Any of a sequence's folders and files names it."""
    siblings = drives_at(path.parent.parent) if path.parent.name in _FOLDERS else []
    return next((sequence for sequence in siblings if sequence.name == path.stem), None)


def read(sequence: Path) -> DriveLog:
    root, name = sequence.parent.parent, sequence.name
    calibration = Calibration(root / "calib" / f"{name}.txt", "tracking calibration")
    ego_from_velodyne = np.asarray(poses.invert(calibration.pose("Tr_imu_velo", "Tr_imu_to_velo")))
    rectified_from_velodyne = poses.compose(
        calibration.rotation("R_rect", "R0_rect"), calibration.pose("Tr_velo_cam", "Tr_velo_to_cam")
    )
    ego_from_rectified = np.asarray(poses.compose(ego_from_velodyne, poses.invert(rectified_from_velodyne)))

    gps = require(root / "oxts" / f"{name}.txt", "GPS/IMU record", "tracking oxts data")
    records = read_table(gps, oxts.POSE_COLUMNS)
    with blaming(gps):
        ego_poses = dict(enumerate(oxts.to_poses(records)))
    times = {number: number * FRAME_SECONDS for number in ego_poses}
    cameras = {
        f"image_0{i}": Photos(
            rectified_camera(calibration.projection(f"P{i}"), ego_from_rectified, files), files, times
        )
        for i, files in photo_files(root, f"image_0{{}}/{name}").items()
    }
    lidars = {"velodyne": velodyne_scans(root / "velodyne" / name, ego_from_velodyne, times)}
    labels = root / "label_02" / f"{name}.txt"
    rows = read_lines(labels, functools.partial(_box, ego_from_rectified)) if labels.is_file() else {}
    boxes = [box for box in rows.values() if box]
    return Recording("kitti-tracking", root, times, ego_poses, cameras, lidars, boxes).log()


def _box(ego_from_rectified: np.ndarray, words: list[str]) -> Box | None:
    """A label places a box's bottom centre in the rectified camera's frame, and turns it about y."""
    if len(words) < _LABEL_WORDS:
        raise InputError(f"expected {_LABEL_WORDS} values, not {len(words)}. Is the file cut short?")
    if words[2] == "DontCare":
        return None
    height, width, length, x, y, z, turn = numbers(words[10:], 7)
    sine, cosine = np.sin(turn), np.cos(turn)
    axes = np.transpose([(cosine, 0, -sine), (sine, 0, cosine), (0, -1, 0)])
    pose = poses.compose(ego_from_rectified, poses.from_parts(axes, np.array([x, y - height / 2, z])))
    return Box(int(words[0]), int(words[1]), words[2], np.array([length, width, height]), np.asarray(pose))
