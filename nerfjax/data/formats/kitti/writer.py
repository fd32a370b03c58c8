"""Writes a drive in KITTI's tracking layout, with a `RigFile` for what that cannot describe."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from nerfjax.data.drive import Actor, Rig
from nerfjax.data.formats.kitti import oxts
from nerfjax.data.formats.kitti.rig_file import RigFile, camera_folder, lidar_folder
from nerfjax.geometry import poses
from nerfjax.geometry.arrays import Values
from nerfjax.geometry.lens import project
from nerfjax.geometry.trajectory import Trajectory

DEPTH_LEVELS_PER_METRE = 256  # as in KITTI's depth benchmark

_MOST_TILT = np.radians(10)
_OCCLUSION_UNKNOWN = 3
_SAVE_OPTIONS = {".png": {"compress_level": 1}, ".jpg": {"quality": 95, "subsampling": 0}}


@dataclasses.dataclass(frozen=True, eq=False)
class TrackingWriter:
    """One sequence under `root`. Sensors go by their place in `rig`, and any thread may write their frames."""

    root: Path
    sequence: int
    rig: Rig
    image_format: str = "png"

    def photo(self, sensor: int, number: int, rgb: Values) -> None:
        """From [height, width, 3] uint8."""
        self._save(camera_folder(sensor), number, np.asarray(rgb), self.image_format)

    def truth(self, sensor: int, number: int, depth: Values, instances: Values) -> None:
        """Both as 16-bit PNG. A depth that does not fit becomes 0, which means none."""
        levels = np.rint(np.asarray(depth) * DEPTH_LEVELS_PER_METRE)
        self._save(camera_folder(sensor, "depth"), number, np.where(levels < 2**16, levels, 0).astype(np.uint16), "png")
        self._save(camera_folder(sensor, "instance"), number, np.asarray(instances).astype(np.uint16), "png")

    def sweep(self, sensor: int, number: int, ranges: Values, intensities: Values) -> None:
        """From [beams, columns]. As in KITTI, each point is in the LiDAR's frame at its own time."""
        order, directions = self._rays[sensor]
        distances, strengths = (np.asarray(values, np.float32)[:, order].ravel() for values in (ranges, intensities))
        returned = np.flatnonzero(distances)
        if len(returned):
            rows = np.column_stack([directions[returned] * distances[returned, None], strengths[returned]])
            rows.astype("<f4").tofile(self._file(lidar_folder(sensor), self._name, f"{number:06}.bin"))

    def describe(self, times: np.ndarray, ego: Trajectory, actors: Sequence[Actor]) -> None:
        """Calibration, poses and labels. A sequence that lacks them cannot be read, so write them last."""
        origin = np.asarray(ego.at(times[0]))
        RigFile(self.rig, times, origin).write(self._file("rig", f"{self._name}.json"))
        records = oxts.from_trajectory(Trajectory.from_poses(times, poses.compose(poses.invert(origin), ego.at(times))))
        self._write("oxts", (_spaced(record, ".17g") for record in records))
        labels = sorted(label for actor in actors for label in self._labels(actor, times, ego))
        self._write("label_02", (f"{number} {track} {rest}" for number, track, rest in labels))
        self._write("calib", self._calibration())

    @property
    def _name(self) -> str:
        return f"{self.sequence:04}"

    @functools.cached_property
    def _rays(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each LiDAR, its columns anticlockwise from straight ahead, and its rays in that order."""
        orders = [(lidar, np.argsort(lidar.azimuths % (2 * np.pi))) for lidar in self.rig.lidars.values()]
        return [(order, np.asarray(lidar.directions(), np.float32)[:, order].reshape(-1, 3)) for lidar, order in orders]

    @functools.cached_property
    def _ego_from_rectified(self) -> np.ndarray:
        """The first camera's frame, levelled if it tilts much, since a label can only turn about this frame's y."""
        pose = np.asarray(next(iter(self.rig.cameras.values())).world_from_camera)
        if -pose[2, 1] > np.cos(_MOST_TILT):
            return pose
        return poses.mount(pose[:3, 3], (0, 0, np.arctan2(pose[1, 2], pose[0, 2]))) @ poses.BODY_FROM_CAMERA

    def _calibration(self) -> Iterator[str]:
        cameras, lidars = [*self.rig.cameras.values()], [*self.rig.lidars.values()]
        for index in range(max(4, len(cameras) + 2)):  # tools expect P0 to P3
            camera = cameras[np.clip(index - 2, 0, len(cameras) - 1)]
            fx, fy, cx, cy = camera.intrinsics
            camera_from_rectified = poses.invert(camera.world_from_camera) @ self._ego_from_rectified
            yield f"P{index}: " + _spaced(
                np.array([[fx, 0, cx, 0], [0, fy, cy, 0], [0, 0, 1, 0]]) @ camera_from_rectified
            )
        ego_from_velodyne = lidars[0].world_from_lidar if lidars else np.eye(4)
        yield "R_rect " + _spaced(np.eye(3))
        yield "Tr_velo_cam " + _spaced((poses.invert(self._ego_from_rectified) @ ego_from_velodyne)[:3])
        yield "Tr_imu_velo " + _spaced(poses.invert(ego_from_velodyne)[:3])

    def _labels(self, actor: Actor, times: np.ndarray, ego: Trajectory) -> Iterator[tuple[int, int, str]]:
        """Unlike KITTI's, they include actors that the first camera does not see, whose 2D box is -1."""
        camera, (length, width, height) = next(iter(self.rig.cameras.values())), actor.size
        ego_from_box = poses.compose(poses.invert(ego.at(times)), actor.trajectory.at(times))
        corners, _ = project(camera, np.asarray(poses.transform(ego_from_box[:, None], actor.local_corners)))
        boxes = poses.compose(poses.invert(self._ego_from_rectified), ego_from_box)
        for number in np.flatnonzero(actor.is_present(times)).tolist():
            x, y, z = boxes[number, :3, 3]
            turn = np.arctan2(-boxes[number, 2, 0], boxes[number, 0, 0])
            alpha = (turn - np.arctan2(x, z) + np.pi) % (2 * np.pi) - np.pi
            truncation, outline = _outline(corners[number], camera.width, camera.height)
            values = _spaced(np.r_[alpha, outline, height, width, length, x, y + height / 2, z, turn], ".6f")
            kind = "_".join(actor.label.split()) or "Misc"
            yield number, actor.id, f"{kind} {truncation} {_OCCLUSION_UNKNOWN} {values}"

    def _save(self, folder: str, number: int, pixels: np.ndarray, extension: str) -> None:
        file = self._file(folder, self._name, f"{number:06}.{extension}")
        Image.fromarray(pixels).save(file, None, **_SAVE_OPTIONS[file.suffix])

    def _write(self, folder: str, lines: Iterable[str]) -> None:
        self._file(folder, f"{self._name}.txt").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")

    def _file(self, *parts: str) -> Path:
        file = self.root.joinpath(*parts)
        file.parent.mkdir(parents=True, exist_ok=True)
        return file


def _outline(corners: np.ndarray, width: int, height: int) -> tuple[int, np.ndarray]:
    """KITTI's level of truncation, from 0 to 2, and the left, top, right and bottom of the corners in front."""
    ahead = corners[np.isfinite(corners[:, 0])]
    whole = np.array([ahead.min(axis=0, initial=np.inf), ahead.max(axis=0, initial=-np.inf)])
    shown = whole.clip(0, (width, height))
    if (shown[1] <= shown[0]).any():
        return 2, np.full(4, -1.0)
    share = np.diff(shown, axis=0).prod() / np.diff(whole, axis=0).prod() * (len(ahead) == len(corners))
    return int(share < 0.99) + int(share < 0.5), shown.ravel()


def _spaced(values: Values, spec: str = ".12e") -> str:
    return " ".join(format(value, spec) for value in np.ravel(values))
