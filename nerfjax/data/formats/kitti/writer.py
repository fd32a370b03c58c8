"""Writes a drive in KITTI's tracking layout, with a `RigFile` for what that cannot describe."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from nerfjax.data.drive import Actor
from nerfjax.data.formats.kitti import oxts
from nerfjax.data.formats.kitti.cameras import HALF_PIXEL
from nerfjax.data.formats.kitti.rig_file import RigFile, camera_folder, lidar_folder
from nerfjax.data.formats.writing import LogWriter
from nerfjax.data.labels import Label, Labels, Sighting, measures, outlines
from nerfjax.geometry import poses, rotations
from nerfjax.geometry.arrays import Values
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.runtime import outputs

_MOST_TILT = np.radians(10)
_PARTLY, _LARGELY = 0.1, 0.5
_UNSEEN = 3  # KITTI's "unknown", which its evaluators neither ask for nor count against a detector


def occlusion(sighting: Sighting | None) -> int:
    """KITTI's level."""
    return (sighting.occluded > _PARTLY) + (sighting.occluded > _LARGELY) if sighting and sighting.pixels else _UNSEEN


@dataclasses.dataclass(frozen=True, eq=False)
class TrackingWriter(LogWriter):
    _points: dict[tuple[int, int], int] = dataclasses.field(default_factory=dict, init=False)
    _photos: set[tuple[int, int]] = dataclasses.field(default_factory=set, init=False)

    def photo(self, sensor: int, number: int, rgb: Values) -> None:
        super().photo(sensor, number, rgb)
        self._photos.add((sensor, number))

    def sweep(self, sensor: int, number: int, ranges: Values, intensities: Values, *truth: Values) -> None:
        """As in KITTI, each point is in the LiDAR's frame at its own time."""
        lidar, (order, directions) = [*self.rig.lidars.values()][sensor], self._rays[sensor]
        distances, strengths = (np.asarray(values, np.float32)[:, order].ravel() for values in (ranges, intensities))
        if not len(returned := np.flatnonzero(distances)):
            return
        rows = np.column_stack([directions[returned] * distances[returned, None], strengths[returned]])
        self._write(f"{lidar_folder(sensor)}/{self._name}/{number:06}.bin", rows.astype("<f4").tobytes())
        self._points[sensor, number] = len(rows)
        if truth:
            file = f"{lidar_folder(sensor, 'points')}/{self._name}/{number:06}.npy"
            self._label_points(file, lidar, (returned // lidar.columns, order[returned % lidar.columns]), 0, *truth)

    def describe(
        self, times: np.ndarray, ego: Trajectory, actors: Sequence[Actor], labels: Sequence[Labels] = ()
    ) -> None:
        """Calibration, poses and labels. A sequence that lacks them cannot be read, so write them last.

        Args:
            labels: each frame's. Without them, how far each actor is occluded is unknown.
        """
        origin, written = np.asarray(ego.at(times[0])), self._points.items()
        points = {name: {x: n for (i, x), n in written if i == sensor} for sensor, name in enumerate(self.rig.lidars)}
        taken = {
            name: sorted(x for i, x in self._photos if i == sensor) for sensor, name in enumerate(self.rig.cameras)
        }
        photos = {name: numbers for name, numbers in taken.items() if len(numbers) < len(times)}
        self._write(f"rig/{self._name}.json", RigFile(self.rig, times, origin, points, photos).text().encode())
        records = oxts.from_trajectory(Trajectory.from_poses(times, poses.compose(poses.invert(origin), ego.at(times))))
        self._write_lines("oxts", (_spaced(record, ".17g") for record in records))
        ego_from_world = np.asarray(poses.invert(ego.at(times)))
        boxes = {}
        for actor in actors:
            numbers = np.flatnonzero(actor.is_present(times))
            boxes[actor] = numbers, ego_from_world[numbers] @ actor.trajectory.at(times[numbers])
        for sensor, name in enumerate(self.rig.cameras):
            rows = sorted(x for actor, placed in boxes.items() for x in self._rows(name, actor, *placed, labels))
            self._write_lines(camera_folder(sensor, "label"), (" ".join(map(str, row)) for row in rows))
        if labels:
            each = [(i, x) for i, frame in enumerate(labels) for x in sorted(frame.values(), key=self._track_of)]
            self._write_lines("origin_02", (f"{i} {self._track_of(x)} {x.actor.id} {x.origin}" for i, x in each))
            self._write_lines("boxes", (self._record(i, x, ego_from_world[i]) for i, x in each), "jsonl")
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

    def _rows(
        self, name: str, actor: Actor, numbers: np.ndarray, ego_from_box: np.ndarray, labels: Sequence[Labels]
    ) -> Iterator[tuple[int, int, str, int, int, str]]:
        """Of that camera's label file. Unlike KITTI's, they include actors that are out of view."""
        camera, (length, width, height) = self.rig.cameras[name], actor.size
        rectified_from_ego, kind = poses.invert(self._ego_from_rectified), "_".join(actor.label.split()) or "Misc"
        boxes, eye = rectified_from_ego @ ego_from_box, poses.transform(rectified_from_ego, camera.position)
        shares, edges = outlines(camera, actor.size, ego_from_box)
        edges = (edges - 0.5).clip(0, (camera.width - 1, camera.height - 1) * 2)  # Its pixel centres are whole numbers.
        x, y, z = boxes[:, :3, 3].T
        turn = np.arctan2(-boxes[:, 2, 0], boxes[:, 0, 0])
        alpha = (turn - np.arctan2(x - eye[0], z - eye[2]) + np.pi) % (2 * np.pi) - np.pi
        columns = alpha, *np.where(shares > 0, edges.T, -1), height, width, length, x, y + height / 2, z, turn
        for number, share, *values in zip(
            numbers.tolist(), shares.tolist(), *np.broadcast_arrays(*columns), strict=True
        ):
            level = occlusion(labels[number][actor.id].cameras.get(name) if labels else None)
            yield number, self._track(actor), kind, (share < 0.99) + (share < 0.5), level, _spaced(values, ".6f")

    def _record(self, number: int, label: Label, ego_from_world: np.ndarray) -> str:
        actor, box = label.actor, ego_from_world @ label.world_from_box
        place = {
            "size": actor.size,
            "centre": box[:3, 3],
            "quat_wxyz": rotations.from_matrix(box[:3, :3]),
            "velocity": ego_from_world[:3, :3] @ label.velocity,
        }
        record = {"frame": number, "track": self._track(actor), "id": actor.id, "label": actor.label}
        return outputs.json_text(record | {k: x.round(6) for k, x in place.items()} | measures(label), None).strip()

    def _track_of(self, label: Label) -> int:
        return self._track(label.actor)

    def _picture_file(self, kind: str, sensor: int, number: int, extension: str) -> str:
        return f"{camera_folder(sensor, kind)}/{self._name}/{number:06}.{extension}"

    def _write_lines(self, folder: str, lines: Iterable[str], extension: str = "txt") -> None:
        self._write(f"{folder}/{self._name}.{extension}", "".join(f"{line}\n" for line in lines).encode())


def _spaced(values: Values | Sequence[float], spec: str = ".12e") -> str:
    return " ".join(format(value, spec) for value in np.ravel(values).tolist())
