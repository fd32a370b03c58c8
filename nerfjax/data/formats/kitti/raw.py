"""KITTI raw: `<date>/calib_*.txt`, and `<date>/<drive>_sync/{image_0N,oxts,velodyne_points}/data`."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from nerfjax.data.formats.blame import blaming
from nerfjax.data.formats.drive_log import DriveLog
from nerfjax.data.formats.kitti import oxts
from nerfjax.data.formats.kitti.files import Calibration, numbered, numbers, read_lines, read_table
from nerfjax.data.formats.kitti.recording import Label, Photos, Recording, photo_files, rectified_photos, velodyne_scans
from nerfjax.data.media.images import image_size
from nerfjax.geometry import poses
from nerfjax.runtime.errors import InputError


def drives_at(folder: Path) -> list[Path]:
    return [folder] if any(folder.glob("image_0[0-3]/data/")) else []


def read(drive: Path) -> DriveLog:
    if drive.name.endswith("_extract"):
        raise InputError(f"{drive}: this copy is neither synced nor rectified. Use the drive's _sync copy")
    cameras, lidar, imu = (_calibration(drive, name) for name in ("cam_to_cam", "velo_to_cam", "imu_to_velo"))
    ego_from_velodyne = np.asarray(poses.invert(imu.rotation("R", translation="T")))
    rectified_from_velodyne = poses.compose(cameras.rotation("R_rect_00"), lidar.rotation("R", translation="T"))
    ego_from_rectified = np.asarray(poses.compose(ego_from_velodyne, poses.invert(rectified_from_velodyne)))

    gps = numbered(drive / "oxts" / "data", lambda path: path.suffix.lower() == ".txt")
    if not gps:
        raise InputError(f"{drive / 'oxts/data'}: the GPS/IMU poses are missing. Unpack the drive's oxts folder there")
    records = np.array([read_table(file, oxts.parse)[0] for file in gps.values()])
    with blaming(drive / "oxts" / "data"):
        ego_poses = dict(zip(gps, oxts.to_poses(records), strict=True))
    clocks = _clocks(drive, max(ego_poses) + 1)
    times, notes = (clocks["oxts"], []) if clocks else oxts.even_times([*gps], records)
    photos = {
        f"image_0{i}": _photos(cameras, i, ego_from_rectified, files, clocks.get(f"image_0{i}", {}))
        for i, files in photo_files(drive, "image_0{}/data").items()
    }
    scans = velodyne_scans(
        drive / "velodyne_points" / "data", ego_from_velodyne, clocks.get("velodyne_points") or times
    )
    for name, files in ({name: x.files for name, x in photos.items()} | {"velodyne_points": scans.files}).items():
        if clocks and (untimed := len(files.keys() - clocks.get(name, {}).keys())):
            notes.append(f"{untimed} frames of {name} have no timestamp, and take that of their pose.")
    if not clocks:
        notes.append("The poses have no timestamps.txt, so no timestamps are used and the frames are evenly spaced.")
    labels = drive / "tracklet_labels.xml"
    boxes = _read_tracklets(labels, ego_from_velodyne) if labels.is_file() else []
    stamps = [drive / name / "timestamps.txt" for name in ("oxts", "velodyne_points", *photos) if name in clocks]
    return Recording(
        "kitti-raw",
        drive,
        times,
        {number: pose for number, pose in ego_poses.items() if number in times},
        photos,
        {"velodyne": scans},
        boxes,
        scans.times,
        [cameras.file, lidar.file, imu.file, *gps.values(), *stamps, *[labels] * labels.is_file()],
        [*drive.glob("[!.]*/"), *drive.glob("*.xml")],
        notes,
    ).log()


def _photos(
    cameras: Calibration, index: int, ego_from_rectified: np.ndarray, files: dict[int, Path], times: dict[int, float]
) -> Photos:
    stated, photo = cameras.size(f"S_rect_0{index}"), next(iter(files.values()))
    if stated and stated != image_size(photo) == cameras.size(f"S_0{index}"):
        raise InputError(f"{photo}: it has the size of an unrectified photo. Use the _sync copy")
    return rectified_photos(cameras.projection(f"P_rect_0{index}"), ego_from_rectified, files, times, stated)


def _calibration(drive: Path, name: str) -> Calibration:
    """The date's, unless the drive has a copy."""
    own = drive / f"calib_{name}.txt"
    return Calibration(own if own.is_file() else drive.parent / own.name, "calibration for that date")


def _clocks(drive: Path, frames: int) -> dict[str, dict[int, float]]:
    """Seconds since the first pose, by sensor and frame. None count unless the poses have times to compare."""
    stamps = {
        file.parent.name: read_lines(file, lambda words: np.datetime64("T".join(words), "ns"))
        for file in drive.glob("*/timestamps.txt")
    }
    if "oxts" not in stamps:
        return {}
    if not stamps["oxts"]:
        raise InputError(f"{drive / 'oxts/timestamps.txt'}: the file is empty. Restore it, or remove it to go without")
    start, frames = min(stamps["oxts"].values()), max(frames, *map(len, stamps.values()))
    # A blank line stands for a frame that the sensor missed, unless every frame has a time without it.
    return {
        sensor: {
            number: float((stamp - start) / np.timedelta64(1, "s"))
            for number, stamp in (enumerate(lines.values()) if len(lines) == frames else lines.items())
        }
        for sensor, lines in stamps.items()
    }


def _read_tracklets(file: Path, ego_from_velodyne: np.ndarray) -> list[Label]:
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
                    roll, pitch = numbers([item.findtext(tag) or "0" for tag in ("rx", "ry")], 2)
                    pose = poses.mount((x, y, z), (roll, pitch, yaw)) @ poses.mount((0, 0, size[2] / 2))
                    boxes.append(Label(number, track, label, size, np.asarray(poses.compose(ego_from_velodyne, pose))))
    return boxes


def _fields(element: ElementTree.Element, *tags: str) -> np.ndarray:
    if missing := [tag for tag in tags if not element.findtext(tag)]:
        raise InputError(f"it has no <{missing[0]}>")
    return numbers([element.findtext(tag, "") for tag in tags], len(tags))
