"""Writes drives in nuScenes' layout. Each sequence is a scene with tables of its own, and `gather` joins those."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nerfjax.data.drive import Actor
from nerfjax.data.formats.writing import LogWriter, rings
from nerfjax.data.labels import Kind, Label, Labels, measures
from nerfjax.geometry import poses, rotations
from nerfjax.geometry.arrays import Values
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.lidar import Lidar
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.runtime import outputs

Record = dict[str, Any]

VERSION = "v1.0-sim"

_SHARED = ("attribute", "category", "sensor", "visibility")
_OWN = ("calibrated_sensor", "ego_pose", "instance", "log", "sample", "sample_annotation", "sample_data", "scene")
_VISIBILITIES = {"1": (0, 40), "2": (40, 60), "3": (60, 80), "4": (80, 100)}


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class SceneWriter(LogWriter):
    """Its cameras must have no lens, since the layout has none.

    Attributes:
        firings: for each camera and then each LiDAR, the places in `times` at which it fires.
        salt: keeps its tokens apart from those of other data sets.
    """

    times: np.ndarray
    ego: Trajectory
    firings: Sequence[np.ndarray]
    salt: str = ""

    def sweep(self, sensor: int, number: int, ranges: Values, intensities: Values, *truth: Values) -> None:
        """As in nuScenes, all points are in the LiDAR's frame at the end of the turn."""
        stream = len(self.rig.cameras) + sensor
        lidar, distances = self._sensors[stream], np.asarray(ranges)
        fired = self.ego.at(self.times[number] + lidar.delays(lidar.azimuths)) @ lidar.world_from_lidar
        last = self.ego.at(self._stamp(stream, number)) @ lidar.world_from_lidar
        points = poses.transform(poses.invert(last) @ fired, lidar.directions() * distances[..., None])
        columns, beams = np.nonzero(distances.T)
        cells = beams, columns
        rows = np.column_stack([points[cells], 255 * np.asarray(intensities)[cells].clip(0, 1), rings(lidar)[beams]])
        self._write(self._data_file(stream, number), rows.astype("<f4").tobytes())
        if truth:
            self._label_points(self._file("points", stream, number, "npy"), lidar, cells, lidar.period / 2, *truth)

    def describe(self, labels: Sequence[Labels]) -> None:
        """Its tables, from each frame's labels."""
        scene, log, name = self._token("scene"), self._token("log"), f"scene-{self.sequence:04}"
        samples = _linked(
            {
                "token": self._token("sample", i),
                "timestamp": self._microseconds(self.times[number]),
                "scene_token": scene,
            }
            for i, number in enumerate(self._keys[0].tolist())
        )
        streams = range(len(self._sensors))
        readings = [x for stream in streams for x in self._readings(stream)]
        tracks = self._tracks(labels)
        tables = {
            "attribute": [],
            "visibility": [
                {"token": token, "level": f"v{low}-{high}", "description": f"{low} to {high}% of it is visible"}
                for token, (low, high) in _VISIBILITIES.items()
            ],
            "category": [{"token": _token(x), "name": x, "description": ""} for x in sorted({*map(_category, tracks)})],
            "sensor": [
                {"token": _token(channel), "channel": channel, "modality": type(sensor).__name__.lower()}
                for channel, sensor in zip(self._channels, self._sensors, strict=True)
            ],
            "calibrated_sensor": [*map(self._calibration, streams)],
            "log": [{"token": log, "logfile": name, "vehicle": "", "date_captured": "", "location": ""}],
            "scene": [{"token": scene, "log_token": log, "name": name, "description": "", **_ends("sample", samples)}],
            "sample": samples,
            "sample_data": [reading for reading, _ in readings],
            "ego_pose": [pose for _, pose in readings],
            "instance": [self._instance(actor, boxes) for actor, boxes in tracks.items()],
            "sample_annotation": [box for boxes in tracks.values() for box in boxes],
        }
        self._write(_tables_file(self.sequence), outputs.json_text(tables, None).encode())

    @functools.cached_property
    def _sensors(self) -> list[Any]:
        return [*self.rig.cameras.values(), *self.rig.lidars.values()]

    @functools.cached_property
    def _channels(self) -> list[str]:
        """Tools look for LIDAR_TOP, so the first LiDAR is that unless another has the name."""
        cameras = [_channel("CAM", name) for name in self.rig.cameras]
        lidars = [_channel("LIDAR", name) for name in self.rig.lidars]
        channels = cameras + (["LIDAR_TOP", *lidars[1:]] if lidars and "LIDAR_TOP" not in lidars else lidars)
        return [f"{x}-{i}" if x in channels[:i] else x for i, x in enumerate(channels)]

    @functools.cached_property
    def _keys(self) -> np.ndarray:
        """[1 + sensors, samples] frames: the slowest sensor's, which are the samples, and each one's nearest."""
        slowest = min(self.firings, key=len)
        between = [(self.times[x[1:]] + self.times[x[:-1]]) / 2 for x in self.firings]
        nearest = [x[np.searchsorted(y, self.times[slowest])] for x, y in zip(self.firings, between, strict=True)]
        keys = np.array([slowest, *nearest])
        return keys[:, (np.diff(keys, prepend=-1) > 0).all(axis=0)]

    def _readings(self, stream: int) -> Iterator[tuple[Record, Record]]:
        """A sensor's rows of `sample_data`, each with its `ego_pose`."""
        sensor, numbers, keys = self._sensors[stream], self.firings[stream], self._keys[1 + stream]
        is_camera, stamps = isinstance(sensor, Camera), self._stamp(stream, numbers)
        readings = _linked(
            {
                "token": self._token("data", stream, number),
                "sample_token": self._token("sample", min(int(np.searchsorted(keys, number)), len(keys) - 1)),
                "ego_pose_token": self._token("data", stream, number),
                "calibrated_sensor_token": self._token("calibration", stream),
                "timestamp": self._microseconds(stamp),
                "fileformat": self.image_format if is_camera else "pcd",
                "is_key_frame": number in keys,
                "height": sensor.height if is_camera else 0,
                "width": sensor.width if is_camera else 0,
                "filename": self._data_file(stream, number),
            }
            for number, stamp in zip(numbers.tolist(), stamps, strict=True)
        )
        for reading, pose in zip(readings, self.ego.at(stamps), strict=True):
            yield reading, {"token": reading["token"], "timestamp": reading["timestamp"], **_pose(pose)}

    def _calibration(self, stream: int) -> Record:
        sensor, intrinsic = self._sensors[stream], []
        if isinstance(sensor, Camera):
            fx, fy, cx, cy = sensor.intrinsics
            intrinsic = [[fx, 0, cx - 0.5], [0, fy, cy - 0.5], [0, 0, 1]]  # Its pixel centres are whole numbers.
        return {
            "token": self._token("calibration", stream),
            "sensor_token": _token(self._channels[stream]),
            **_pose(sensor.world_from_camera if intrinsic else sensor.world_from_lidar),
            "camera_intrinsic": intrinsic,
        }

    def _tracks(self, labels: Sequence[Labels]) -> dict[Actor, list[Record]]:
        tracks: dict[Actor, list[Record]] = {}
        for sample, (number, *keys) in enumerate(self._keys.T.tolist()):
            for label in labels[number].values():
                box = self._annotation(self._as_seen(label, [labels[x] for x in keys]), sample)
                tracks.setdefault(label.actor, []).append(box)
        return {actor: _linked(boxes) for actor, boxes in tracks.items()}

    def _as_seen(self, label: Label, keys: Sequence[Labels]) -> Label:
        """In each sensor's key frame, by channel."""
        cameras, points, visible = {}, {}, 0.0
        names = [*self.rig.cameras, *self.rig.lidars]
        for name, channel, sensor, frame in zip(names, self._channels, self._sensors, keys, strict=True):
            if (then := frame.get(label.actor.id)) and isinstance(sensor, Lidar):
                points[channel] = then.points[name]
            elif then and name in then.cameras:
                cameras[channel], visible = then.cameras[name], max(visible, then.visible)
        return label._replace(cameras=cameras, points=points, visible=visible)

    def _annotation(self, label: Label, sample: int) -> Record:
        return {
            "token": self._token("annotation", label.actor.instance, sample),
            "sample_token": self._token("sample", sample),
            "instance_token": self._token("instance", label.actor.instance),
            "visibility_token": next(x for x, (_, high) in _VISIBILITIES.items() if 100 * label.visible <= high),
            "attribute_tokens": [],
            **_pose(label.world_from_box),
            "size": label.actor.size[[1, 0, 2]],
            "num_lidar_pts": sum(label.points.values()),
            "num_radar_pts": 0,
            "velocity": label.velocity,
            **measures(label),
        }

    def _instance(self, actor: Actor, boxes: Sequence[Record]) -> Record:
        return {
            "token": self._token("instance", actor.instance),
            "category_token": _token(_category(actor)),
            **_ends("annotation", boxes),
            "track_id": str(actor.id),
            "label": actor.label,
            "mask_value": self._track(actor) + 1,
        }

    def _stamp(self, stream: int, numbers: Any) -> Any:
        sensor = self._sensors[stream]
        return self.times[numbers] + (sensor.period / 2 if isinstance(sensor, Lidar) else 0)

    def _microseconds(self, seconds: float) -> int:
        """Each scene's clock is a microsecond on from the last one's, since the devkit cannot list equal ones."""
        return round(float(seconds) * 1e6) + self.sequence

    def _picture_file(self, kind: str, sensor: int, number: int, extension: str) -> str:
        return self._data_file(sensor, number) if kind == "image" else self._file(kind, sensor, number, extension)

    def _data_file(self, stream: int, number: int) -> str:
        extension = self.image_format if stream < len(self.rig.cameras) else "pcd.bin"
        return self._file("samples" if number in self._keys[1 + stream] else "sweeps", stream, number, extension)

    def _file(self, folder: str, stream: int, number: int, extension: str) -> str:
        return f"{folder}/{self._channels[stream]}/{self.sequence:04}_{number:06}.{extension}"

    def _token(self, *key: object) -> str:
        return _token(self.salt, self.sequence, *key)


def gather(root: Path, sequences: Iterable[int]) -> None:
    """Joins the scenes' tables, holding one scene's in memory at a time. The devkit needs a map, so it gets a blank."""
    with contextlib.ExitStack() as stack:
        files = {}
        for name in _OWN:
            partial = stack.enter_context(outputs.file(root / VERSION / f"{name}.json"))
            files[name] = stack.enter_context(partial.open("w"))
            files[name].write("[")
        shared: dict[str, dict[str, Record]] = {name: {} for name in _SHARED}
        logs, begun = [], set()
        for sequence in sequences:
            tables = json.loads((root / _tables_file(sequence)).read_bytes())
            logs.append(tables["log"][0]["token"])
            for name in _SHARED:
                shared[name] |= {x["token"]: x for x in tables[name]}
            for name in filter(tables.get, _OWN):
                files[name].write("," * (name in begun) + ",".join(f"\n{json.dumps(x)}" for x in tables[name]))
                begun.add(name)
        for file in files.values():
            file.write("\n]\n")
    for name, records in shared.items():
        outputs.write_json(root / VERSION / f"{name}.json", [*records.values()])
    blank = {"token": _token("map"), "log_tokens": logs, "category": "semantic_prior", "filename": "maps/blank.png"}
    with outputs.file(root / "maps/blank.png") as partial:
        Image.new("L", (1, 1)).save(partial)
    outputs.write_json(root / VERSION / "map.json", [blank])


def _tables_file(sequence: int) -> str:
    return f"variants/{sequence:04}.tables.json"


def _token(*key: object) -> str:
    return hashlib.sha256(repr(key).encode()).hexdigest()[:32]


def _linked(records: Iterable[Record]) -> list[Record]:
    rows = list(records)
    tokens = ["", *(x["token"] for x in rows), ""]
    return [x | {"prev": tokens[i], "next": tokens[i + 2]} for i, x in enumerate(rows)]


def _ends(kind: str, records: Sequence[Record]) -> Record:
    first, last = records[0]["token"], records[-1]["token"]
    return {f"nbr_{kind}s": len(records), f"first_{kind}_token": first, f"last_{kind}_token": last}


def _pose(pose: Values) -> Record:
    return {"translation": pose[:3, 3], "rotation": rotations.from_matrix(np.asarray(pose, float)[:3, :3])}


def _channel(prefix: str, name: str) -> str:
    words = re.findall("[A-Z0-9]+", name.upper())
    return "_".join([prefix, *(x for x in words if x not in (prefix, "CAMERA"))])[:64]


def _category(actor: Actor) -> str:
    return Kind.of(actor.label).nuscenes
