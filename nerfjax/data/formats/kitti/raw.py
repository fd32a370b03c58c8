"""KITTI raw: `<date>/calib_*.txt`, and `<date>/<drive>_sync/{image_0N,oxts,velodyne_points}/data`."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from nerfjax.data.formats.blame import blaming
from nerfjax.data.formats.drive_log import DriveLog
from nerfjax.data.formats.kitti import oxts
from nerfjax.data.formats.kitti.files import Calibration, numbered, numbers, read_lines, read_table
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


def drives_at(folder: Path) -> list[Path]:
    return [folder] if any(folder.glob("image_0[0-3]/data/")) else []


def read(drive: Path) -> DriveLog:
    if drive.name.endswith("_extract"):
        raise InputError(f"{drive}: this copy is neither synced nor rectified. Use the drive's _sync copy")
    cameras, lidar, imu = (_calibration(drive, name) for name in ("cam_to_cam", "velo_to_cam", "imu_to_velo"))
    ego_from_velodyne = np.asarray(poses.invert(imu.rotation("R", translation="T")))
    rectified_from_velodyne = poses.compose(cameras.rotation("R_rect_00"), lidar.rotation("R", translation="T"))
    ego_from_rectified = np.asarray(poses.compose(ego_from_velodyne, poses.invert(rectified_from_velodyne)))

    ego_poses = _ego_poses(drive / "oxts" / "data")
    clocks = _clocks(drive, max(ego_poses) + 1)
    times = clocks.get("oxts") or {number: number * FRAME_SECONDS for number in ego_poses}
    photos = {
        f"image_0{i}": Photos(
            rectified_camera(
                cameras.projection(f"P_rect_0{i}"), ego_from_rectified, files, cameras.size(f"S_rect_0{i}")
            ),
            files,
            clocks.get(f"image_0{i}", {}),
        )
        for i, files in photo_files(drive, "image_0{}/data").items()
    }
    scans = velodyne_scans(drive / "velodyne_points" / "data", ego_from_velodyne, clocks.get("velodyne_points", {}))
    labels = drive / "tracklet_labels.xml"
    boxes = _read_tracklets(labels, ego_from_velodyne) if labels.is_file() else []
    timed_poses = {number: pose for number, pose in ego_poses.items() if number in times}
    return Recording("kitti-raw", drive, times, timed_poses, photos, {"velodyne": scans}, boxes, scans.times).log()


def _calibration(drive: Path, name: str) -> Calibration:
    """The date's, unless the drive has a copy."""
    own = drive / f"calib_{name}.txt"
    return Calibration(own if own.is_file() else drive.parent / own.name, "calibration for that date")


def _ego_poses(folder: Path) -> dict[int, np.ndarray]:
    files = numbered(folder, lambda path: path.suffix.lower() == ".txt")
    if not files:
        raise InputError(f"{folder}: the GPS/IMU poses are missing. Unpack the drive's oxts folder there")
    records = np.array([read_table(file, oxts.POSE_COLUMNS)[0] for file in files.values()])
    with blaming(folder):
        return dict(zip(files, oxts.to_poses(records), strict=True))


def _clocks(drive: Path, frames: int) -> dict[str, dict[int, float]]:
    """Seconds since the first pose, by sensor and frame. None count unless the poses have times to compare."""
    stamps = {
        file.parent.name: read_lines(file, lambda words: np.datetime64("T".join(words), "ns"))
        for file in drive.glob("*/timestamps.txt")
    }
    if "oxts" not in stamps:
        return {}
    if not stamps["oxts"]:
        raise InputError(f"{drive / 'oxts/timestamps.txt'}: the file is empty. Restore it, or remove it for 10 Hz")
    start, frames = min(stamps["oxts"].values()), max(frames, *map(len, stamps.values()))
    # A blank line stands for a frame that the sensor missed, unless every frame has a time without it.
    return {
        sensor: {
            number: float((stamp - start) / np.timedelta64(1, "s"))
            for number, stamp in (enumerate(lines.values()) if len(lines) == frames else lines.items())
        }
        for sensor, lines in stamps.items()
    }


def _read_tracklets(file: Path, ego_from_velodyne: np.ndarray) -> list[Box]:
    """Each pose is that of a box's bottom centre, in its own frame's LiDAR coordinates."""
    boxes = []
    with blaming(file):
        try:
            tracklets = ElementTree.fromstring(file.read_text(encoding="utf-8-sig").strip()).findall("tracklets/item")
        except ElementTree.ParseError as error:
            raise InputError(f"not whole XML ({error}). Replace it, or remove it to go without boxes") from None
        for track, tracklet in enumerate(tracklets):
            with blaming(f"tracklet {track}"):
                size, (first,) = _fields(tracklet, "l", "w", "h"), _fields(tracklet, "first_frame")
                label = tracklet.findtext("objectType", "Misc").strip()
                for number, item in enumerate(tracklet.findall("poses/item"), int(first)):
                    x, y, z, yaw = _fields(item, "tx", "ty", "tz", "rz")
                    pose = poses.mount((x, y, z + size[2] / 2), (0, 0, yaw))
                    boxes.append(Box(number, track, label, size, np.asarray(poses.compose(ego_from_velodyne, pose))))
    return boxes


def _fields(element: ElementTree.Element, *tags: str) -> np.ndarray:
    if missing := [tag for tag in tags if not element.findtext(tag)]:
        raise InputError(f"it has no <{missing[0]}>")
    return numbers([element.findtext(tag, "") for tag in tags], len(tags))
