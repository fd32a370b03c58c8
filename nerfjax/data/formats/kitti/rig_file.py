"""`rig/SSSS.json`: what KITTI's tracking layout cannot say. Lenses, shutters, more sensors, times and the origin."""

import dataclasses
import json
from pathlib import Path
from typing import Any, Self

import numpy as np

from nerfjax.data.checks import check_pose
from nerfjax.data.drive import Rig
from nerfjax.data.formats.blame import blaming
from nerfjax.data.formats.json_file import read_json
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.lidar import Lidar
from nerfjax.runtime.errors import InputError


def camera_folder(index: int, kind: str = "image") -> str:
    """KITTI's colour cameras are 2 and 3, and any others carry on from there."""
    return f"{kind}_{index + 2:02}"


def lidar_folder(index: int, kind: str = "velodyne") -> str:
    return f"{kind}_{index:02}" if index else kind


@dataclasses.dataclass(frozen=True)
class RigFile:
    """`times` are the frames'. `origin` places the oxts poses in the world.

    `points` counts each LiDAR's, by frame number, so that a sweep that was cut short shows. `photos` lists the
    frames of each camera that fires only in some.
    """

    rig: Rig
    times: np.ndarray
    origin: np.ndarray
    points: dict[str, dict[int, int]]
    photos: dict[str, list[int]]

    def text(self) -> str:
        record = {
            "cameras": {name: _entry(camera) for name, camera in self.rig.cameras.items()},
            "lidars": {name: _entry(lidar) for name, lidar in self.rig.lidars.items()},
            "times": self.times,
            "world_from_oxts": self.origin,
            "points": {name: dict(sorted(counts.items())) for name, counts in self.points.items()},
            "photos": self.photos,
        }
        return json.dumps(record, default=lambda values: np.asarray(values).tolist()) + "\n"

    @classmethod
    def read(cls, file: Path) -> Self:
        record = read_json(file)
        with blaming(file):
            try:
                cameras = {name: Camera(**_fields(entry)) for name, entry in record["cameras"].items()}
                lidars = {name: Lidar(**_fields(entry)) for name, entry in record["lidars"].items()}
                check_pose(origin := np.array(record["world_from_oxts"], float))
                counted = record.get("points", {}).items()
                points = {name: {int(number): int(n) for number, n in counts.items()} for name, counts in counted}
                photos = {name: [*map(int, numbers)] for name, numbers in record.get("photos", {}).items()}
                return cls(Rig(cameras, lidars), np.array(record["times"], float), origin, points, photos)
            except (AttributeError, KeyError, TypeError) as error:
                raise InputError(f"an entry is missing or wrong ({error}). Restore the file") from None


def _entry(sensor: Camera | Lidar) -> dict[str, Any]:
    return {
        key.replace("world_from", "ego_from"): x for key, x in vars(sensor).items() if key not in ("sensor", "time")
    }


def _fields(entry: dict[str, Any]) -> dict[str, Any]:
    return {
        key.replace("ego_from", "world_from"): np.array(x, float) if isinstance(x, list) else x
        for key, x in entry.items()
    }
