"""A scene of nuScenes, or of a dataset in its layout, such as Lyft's. `ROOT:SCENE` chooses one."""

import collections
import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nerfjax.data.checks import finite
from nerfjax.data.formats.blame import reading_fields
from nerfjax.data.formats.drive_log import Box, DriveLog, first_few
from nerfjax.data.formats.nuscenes.tables import Record, Tables
from nerfjax.data.formats.recording import CameraLog, Photo, Recording, ego_through, pinhole, pose
from nerfjax.data.formats.recording.sweeps import Cloud, LidarLog, Turn
from nerfjax.data.media.images import image_size
from nerfjax.geometry import poses
from nerfjax.runtime.errors import InputError

LOOKS_FOR = "nuScenes' tables"

_DEPTH = 2  # of the tables below a folder that may be given
_POINT_BYTES, _MOST_RINGS = 20, 512
_PERIOD, _LYFT_PERIOD, _SLOWEST_TURN = 0.05, 0.1, 0.25
_VEHICLE_ROWS = {("CAM_BACK", 900): 80}


def without_scene(source: Path) -> Path:
    """The folder in `FOLDER:SCENE`. A path that exists means itself."""
    folder = source.parent / source.name.rpartition(":")[0]
    return folder if ":" in source.name and not source.exists() and table_folders(folder) else source


def read(source: Path) -> DriveLog | None:
    """Reads the dataset's root or its tables' folder. With one scene there, it need not be named."""
    place = without_scene(source)
    if not (folders := table_folders(place)):
        if (place / "samples/CAM_FRONT").is_dir():
            raise InputError(f"{place}: nuScenes' tables are missing. Unpack its metadata here, such as v1.0-trainval")
        return None
    tables, scene = _choose(place, folders, None if place == source else source.name.rpartition(":")[2])
    return _Scene(tables, scene).recording().log()


def table_folders(place: Path) -> list[Path]:
    """The smallest first, since the mini split's scenes are in trainval too."""
    for level in range(_DEPTH + 1):
        files = [x for x in place.glob("[!.]*/" * level + "sample_data.json") if x.is_file()]
        if files:
            return [file.parent for file in sorted(files, key=lambda file: (file.stat().st_size, file))]
    return []


def _choose(place: Path, folders: Sequence[Path], name: str | None) -> tuple[Tables, Record]:
    scenes: dict[str, tuple[Tables, Record]] = {}
    for tables in map(Tables, folders):
        for scene in tables.whole("scene"):
            scenes.setdefault(str(scene.get("name") or scene["token"]), (tables, scene))
    if name is None and len(scenes) == 1:
        return next(iter(scenes.values()))
    for known, (tables, scene) in scenes.items():
        if name in (known, scene["token"]):
            return tables, scene
    if not scenes:
        raise InputError(f"{folders[0] / 'scene.json'}: it lists no scene")
    cause = f"holds {len(scenes):,} scenes" if name is None else f"has no scene {name!r}"
    raise InputError(f"{place}: {cause}. Choose one as {place}:{min(scenes)}, from {first_few(sorted(scenes))}")


class _Scene:
    """Each photo and sweep, keyframe or not, has a record in `sample_data`, with a time and an ego pose of its own."""

    def __init__(self, tables: Tables, scene: Record) -> None:
        self.tables, self.notes = tables, list[str]()
        self.stamps = {x["token"]: _time(x) for x in tables.where("sample", "scene_token", {scene["token"]})}
        self.data = tables.where("sample_data", "sample_token", self.stamps)
        if not self.data:
            raise InputError(f"{tables.file('sample_data')}: it lists nothing of the scene {scene.get('name')!r}")
        self.calibrations = tables.by_token("calibrated_sensor", {x["calibrated_sensor_token"] for x in self.data})
        self.sensors = tables.by_token("sensor", {x["sensor_token"] for x in self.calibrations.values()})
        logged = tables.by_token("ego_pose", {x["ego_pose_token"] for x in self.data})
        with reading_fields(tables.file("ego_pose")):
            self.world_from_ego = dict(zip(logged, _poses([*logged.values()]), strict=True))
        with reading_fields(tables.file("calibrated_sensor")):
            self.mounts = dict(zip(self.calibrations, _poses([*self.calibrations.values()]), strict=True))

    def recording(self) -> Recording:
        channels = collections.defaultdict(list)
        for record in sorted(self.data, key=_time):
            channels[self._calibration(record)["sensor_token"]].append(record)
        cameras, lidars, used, unused = {}, {}, [], []
        for token, sensor in sorted(self.sensors.items(), key=lambda item: item[1]["channel"] != "CAM_FRONT"):
            name, records = sensor["channel"], channels[token]
            if sensor["modality"] == "camera":
                cameras[name] = self._camera(name, records)
            elif sensor["modality"] == "lidar" and not (_is_lyfts(records[0]) and name.startswith("LIDAR_FRONT")):
                lidars[name] = self._lidar(records)
            else:
                unused.append(name)
                continue
            used += records
        if not cameras:
            raise InputError(f"{self.tables.file('sample_data')}: it lists no photos of the scene")
        if unused:
            self.notes.append(f"Not used: {', '.join(sorted(unused))}.")
        # Lyft stamps all of a sample's poses with the LiDAR's time, though each is of its own sensor's.
        world_from_ego = np.array([self.world_from_ego[x["ego_pose_token"]] for x in used])
        ego, boxes = ego_through(np.array([*map(_time, used)]), world_from_ego), self._boxes()
        return Recording("nuscenes", self.root, ego, cameras, lidars, boxes, self.tables.read, self.notes)

    @property
    def root(self) -> Path:
        return self.tables.folder.parent

    def _camera(self, name: str, records: Sequence[Record]) -> CameraLog:
        calibration, files = self._calibration(records[0]), [*map(self._file, records)]
        with reading_fields(self.tables.file("calibrated_sensor")):
            matrix = finite(f"camera_intrinsic of {name}", np.array(calibration["camera_intrinsic"], float), (3, 3))
        with reading_fields(self.tables.file("sample_data")):
            size = [int(records[0].get(key) or 0) for key in ("width", "height")]
        (fx, _, cx), (_, fy, cy), _ = matrix
        mount = self.mounts[calibration["token"]]
        width, height = size if all(size) else next(map(image_size, filter(Path.is_file, files)), (1, 1))
        photos = [
            Photo(file, _time(x), self.world_from_ego[x["ego_pose_token"]] @ mount)
            for file, x in zip(files, records, strict=True)
        ]
        share = _VEHICLE_ROWS.get((name, height), 0) / height
        return CameraLog(pinhole(mount, (fx, fy, cx, cy), width, height), photos, share)

    def _lidar(self, records: Sequence[Record]) -> LidarLog:
        """A turn of nuScenes' LiDAR begins along its own -x, and one of Lyft's towards the vehicle's back."""
        mount, step = self.mounts[records[0]["calibrated_sensor_token"]], np.diff([*map(_time, records)])
        period = float(np.median(step)) if len(step) and np.median(step) < _SLOWEST_TURN else _PERIOD
        facing = mount
        if _is_lyfts(records[0]):
            period, facing = _LYFT_PERIOD, mount @ poses.mount((0, 0, 0), (0, 0, np.arctan2(mount[0, 1], mount[0, 0])))
        turns = []
        for record in records:
            file, world_from_lidar = self._file(record), self.world_from_ego[record["ego_pose_token"]] @ mount
            if file.is_file() and file.stat().st_size % _POINT_BYTES:  # as one of Lyft's own is
                self.notes.append(f"Not used: {file.name}, which ends within a point.")
            else:
                turns.append(Turn(file, _time(record), functools.partial(_cloud, file, world_from_lidar, period)))
        return LidarLog(facing, period, turns)

    def _boxes(self) -> list[Box]:
        """The test splits have none."""
        if not self.tables.file("sample_annotation").exists():
            return []
        if not (boxes := self.tables.where("sample_annotation", "sample_token", self.stamps)):
            return []
        instances = self.tables.by_token("instance", {x["instance_token"] for x in boxes})
        categories = self.tables.by_token("category", {x["category_token"] for x in instances.values()})
        tracks = {
            token: (str(x.get("track_id", token)), categories[x["category_token"]]["name"])
            for token, x in instances.items()
        }
        with reading_fields(self.tables.file("sample_annotation")):
            sizes = np.array([x["size"] for x in boxes], float)[:, [1, 0, 2]]
            return [
                Box(*tracks[x["instance_token"]], self.stamps[x["sample_token"]], place, size)
                for x, place, size in zip(boxes, _poses(boxes), sizes, strict=True)
            ]

    def _calibration(self, record: Record) -> Record:
        return self.calibrations[record["calibrated_sensor_token"]]

    def _file(self, record: Record) -> Path:
        """Lyft's `images` and `lidar` unpack as `train_images` and `train_lidar`, beside the tables' `train_data`."""
        listed = record["filename"].replace("\\", "/")
        renamed = self.root / (self.tables.folder.name.removesuffix("data") + listed)
        return renamed if self.tables.folder.name.endswith("_data") and renamed.exists() else self.root / listed


def _cloud(file: Path, world_from_lidar: np.ndarray, period: float) -> Cloud:
    """De-skewed to the end of the turn. If it keeps whole firings, in order, their places give their times."""
    rows = np.fromfile(file, "<f4").reshape(-1, 5).astype(float)
    points, rings = np.asarray(poses.transform(world_from_lidar, rows[:, :3])), rows[:, 4]
    if not (len(rows) and 0 <= rings.min() < rings.max() < _MOST_RINGS and (rings % 1 == 0).all()):
        return Cloud(points, rows[:, 3])
    firings, places = np.divmod(np.arange(len(rows)), int(rings.max()) + 1)
    offsets = period * ((firings + 0.5) / (firings[-1] + 1) - 1) if (places == rings).all() else None
    return Cloud(points, rows[:, 3], offsets, rings.astype(int))


def _is_lyfts(sweep: Record) -> bool:
    return Path(sweep["filename"]).name.startswith("host-")


def _poses(records: Sequence[Record]) -> np.ndarray:
    return pose([x["rotation"] for x in records], [x["translation"] for x in records])


def _time(record: Record) -> float:
    return float(record["timestamp"]) / 1e6
