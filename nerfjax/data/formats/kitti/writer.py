"""Writes a drive in KITTI's tracking layout, with a `RigFile` for what that cannot describe."""

import dataclasses
import functools
import io
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nerfjax.data.drive import Actor, ActorId, Rig
from nerfjax.data.formats.kitti import oxts
from nerfjax.data.formats.kitti.cameras import HALF_PIXEL
from nerfjax.data.formats.kitti.labels import UNSEEN, outlines
from nerfjax.data.formats.kitti.rig_file import RigFile, camera_folder, lidar_folder
from nerfjax.geometry import poses
from nerfjax.geometry.arrays import Values
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.runtime import outputs

DEPTH_LEVELS_PER_METRE = 256  # as in KITTI's depth benchmark

_MOST_TILT = np.radians(10)
_LARGEST_ID = 2**16 - 2  # a mask holds an id plus 1, in 16 bits
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "png": {"format": "PNG", "compress_level": 1},
    "jpg": {"format": "JPEG", "quality": 95, "subsampling": 0},
}


def track_ids(actors: Sequence[Actor]) -> dict[int, int]:
    """For each id that a mask cannot hold, the highest free one that it can."""
    taken = {actor.instance - 1 for actor in actors}
    free = (number for number in itertools.count(_LARGEST_ID, -1) if number not in taken)
    return {number: next(free) for number in sorted(taken) if number > _LARGEST_ID}


@dataclasses.dataclass(frozen=True, eq=False)
class TrackingWriter:
    """One sequence under `root`. Sensors go by their place in `rig`, and any thread may write their frames.

    `renumbered` is from `track_ids`, and holds for labels and masks alike.
    """

    root: Path
    sequence: int
    rig: Rig
    image_format: str = "png"
    renumbered: Mapping[int, int] = dataclasses.field(default_factory=dict)
    _points: dict[tuple[int, int], int] = dataclasses.field(default_factory=dict, init=False)

    def photo(self, sensor: int, number: int, rgb: Values) -> None:
        """From [height, width, 3] uint8."""
        self._save(camera_folder(sensor), number, np.asarray(rgb), self.image_format)

    def truth(self, sensor: int, number: int, depth: Values, instances: Values) -> None:
        """Both as 16-bit PNG. A depth that does not fit becomes 0, which means none."""
        levels = np.rint(np.asarray(depth) * DEPTH_LEVELS_PER_METRE)
        self._save(camera_folder(sensor, "depth"), number, np.where(levels < 2**16, levels, 0).astype(np.uint16), "png")
        mask = np.array(instances)
        large, which = np.unique(mask[mask > _LARGEST_ID + 1], return_inverse=True)
        mask[mask > _LARGEST_ID + 1] = np.array([self.renumbered[x - 1] + 1 for x in large.tolist()], int)[which]
        self._save(camera_folder(sensor, "instance"), number, mask.astype(np.uint16), "png")

    def sweep(self, sensor: int, number: int, ranges: Values, intensities: Values) -> None:
        """From [beams, columns]. As in KITTI, each point is in the LiDAR's frame at its own time."""
        order, directions = self._rays[sensor]
        distances, strengths = (np.asarray(values, np.float32)[:, order].ravel() for values in (ranges, intensities))
        returned = np.flatnonzero(distances)
        if len(returned):
            rows = np.column_stack([directions[returned] * distances[returned, None], strengths[returned]])
            self._write(rows.astype("<f4").tobytes(), lidar_folder(sensor), self._name, f"{number:06}.bin")
            self._points[sensor, number] = len(rows)

    def describe(
        self,
        times: np.ndarray,
        ego: Trajectory,
        actors: Sequence[Actor],
        occlusions: Sequence[Mapping[ActorId, int]] = (),
        origins: Mapping[ActorId, Sequence[str]] | None = None,
    ) -> None:
        """Calibration, poses and labels. A sequence that lacks them cannot be read, so write them last.

        Args:
            occlusions: for each frame, the level of each actor by its id. By default all are unknown.
            origins: by actor, what its box rests on in each frame.
        """
        origin, written = np.asarray(ego.at(times[0])), self._points.items()
        points = {name: {x: n for (i, x), n in written if i == sensor} for sensor, name in enumerate(self.rig.lidars)}
        self._write(RigFile(self.rig, times, origin, points).text().encode(), "rig", f"{self._name}.json")
        records = oxts.from_trajectory(Trajectory.from_poses(times, poses.compose(poses.invert(origin), ego.at(times))))
        self._write_lines("oxts", (_spaced(record, ".17g") for record in records))
        ego_from_world = np.asarray(poses.invert(ego.at(times)))
        labels = sorted(x for actor in actors for x in self._labels(actor, times, ego_from_world, occlusions))
        self._write_lines("label_02", (f"{number} {track} {rest}" for number, track, _, rest in labels))
        if origins is not None:
            lines = (f"{number} {track} {actor} {origins[actor][number]}" for number, track, actor, _ in labels)
            self._write_lines("origin_02", lines)
        with outputs.file(self.root / "calib" / f"{self._name}.txt") as partial:
            partial.write_text("".join(f"{line}\n" for line in self._calibration()))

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
            fx, fy, cx, cy = camera.intrinsics - HALF_PIXEL
            camera_from_rectified = poses.invert(camera.world_from_camera) @ self._ego_from_rectified
            yield f"P{index}: " + _spaced(
                np.array([[fx, 0, cx, 0], [0, fy, cy, 0], [0, 0, 1, 0]]) @ camera_from_rectified
            )
        ego_from_velodyne = lidars[0].world_from_lidar if lidars else np.eye(4)
        yield "R_rect " + _spaced(np.eye(3))
        yield "Tr_velo_cam " + _spaced((poses.invert(self._ego_from_rectified) @ ego_from_velodyne)[:3])
        yield "Tr_imu_velo " + _spaced(poses.invert(ego_from_velodyne)[:3])

    def _labels(
        self, actor: Actor, times: np.ndarray, ego_from_world: np.ndarray, occlusions: Sequence[Mapping[ActorId, int]]
    ) -> Iterator[tuple[int, int, ActorId, str]]:
        """Frame, track, the actor's own id, and the rest. Unlike KITTI's, they include actors that are out of view."""
        camera, (length, width, height) = next(iter(self.rig.cameras.values())), actor.size
        numbers, kind = np.flatnonzero(actor.is_present(times)), "_".join(actor.label.split()) or "Misc"
        ego_from_box = np.asarray(poses.compose(ego_from_world[numbers], actor.trajectory.at(times[numbers])))
        boxes = poses.compose(poses.invert(self._ego_from_rectified), ego_from_box)
        in_picture = outlines(camera, actor.size, ego_from_box)
        for number, box, truncation, outline in zip(numbers.tolist(), boxes, *in_picture, strict=True):
            x, y, z = box[:3, 3]
            turn = np.arctan2(-box[2, 0], box[0, 0])
            alpha = (turn - np.arctan2(x, z) + np.pi) % (2 * np.pi) - np.pi
            values = _spaced(np.r_[alpha, outline, height, width, length, x, y + height / 2, z, turn], ".6f")
            occlusion = occlusions[number][actor.id] if occlusions else UNSEEN
            track = self.renumbered.get(actor.instance - 1, actor.instance - 1)
            yield number, track, actor.id, f"{kind} {truncation} {occlusion} {values}"

    def _save(self, folder: str, number: int, pixels: np.ndarray, extension: str) -> None:
        Image.fromarray(pixels).save(encoded := io.BytesIO(), **_SAVE_OPTIONS[extension])
        self._write(encoded.getvalue(), folder, self._name, f"{number:06}.{extension}")

    def _write_lines(self, folder: str, lines: Iterable[str]) -> None:
        self._write("".join(f"{line}\n" for line in lines).encode(), folder, f"{self._name}.txt")

    def _write(self, content: bytes, *parts: str) -> None:
        """From bytes, since NumPy and Pillow do not say why a write failed."""
        file = self.root.joinpath(*parts)
        with outputs.writing(file):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)


def _spaced(values: Values, spec: str = ".12e") -> str:
    return " ".join(format(value, spec) for value in np.ravel(values))
