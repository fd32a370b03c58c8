"""What the writers of driving logs share: pictures, the truth for each pixel and point, and numbers for tracks."""

import abc
import dataclasses
import io
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nerfjax.data.drive import Actor, Rig
from nerfjax.geometry.arrays import Values
from nerfjax.geometry.lidar import Lidar
from nerfjax.runtime import outputs

DEPTH_LEVELS_PER_METRE = 256  # as in KITTI's depth benchmark
POINT_LABELS = np.dtype([("instance", "<u2"), ("ring", "<u2"), ("time", "<f4"), ("supported", "?")])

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


def rings(lidar: Lidar) -> np.ndarray:
    """Each beam's number, counted from the lowest."""
    return np.argsort(np.argsort(np.asarray(lidar.elevations)))


@dataclasses.dataclass(frozen=True, eq=False)
class LogWriter(abc.ABC):
    """One sequence under `root`. Sensors go by their place in `rig`, and any thread may write their frames.

    `renumbered` is from `track_ids`, and holds for labels and masks alike.
    """

    root: Path
    sequence: int
    rig: Rig
    image_format: str = "png"
    renumbered: Mapping[int, int] = dataclasses.field(default_factory=dict)

    def photo(self, sensor: int, number: int, rgb: Values) -> None:
        """From [height, width, 3] uint8."""
        self._save("image", sensor, number, np.asarray(rgb), self.image_format)

    def truth(self, sensor: int, number: int, depth: Values, instances: Values, supported: Values) -> None:
        """As PNG. Depths lose their sign, and are cut to what 16 bits hold, so that 0 is only ever sky."""
        metres = np.abs(np.asarray(depth))
        levels = np.rint(metres * DEPTH_LEVELS_PER_METRE).clip(metres > 0, 2**16 - 1)
        self._save("depth", sensor, number, levels.astype(np.uint16))
        self._save("instance", sensor, number, self._mask(instances))
        self._save("support", sensor, number, np.asarray(supported))

    @abc.abstractmethod
    def sweep(self, sensor: int, number: int, ranges: Values, intensities: Values, *truth: Values) -> None:
        """From [beams, columns] arrays. `truth` is nothing, or the instances and what is supported."""

    @abc.abstractmethod
    def _picture_file(self, kind: str, sensor: int, number: int, extension: str) -> str:
        """From `root`."""

    def _track(self, actor: Actor) -> int:
        return self.renumbered.get(actor.instance - 1, actor.instance - 1)

    def _mask(self, instances: Values) -> np.ndarray:
        mask = np.array(instances)
        large, which = np.unique(mask[mask > _LARGEST_ID + 1], return_inverse=True)
        mask[mask > _LARGEST_ID + 1] = np.array([self.renumbered[x - 1] + 1 for x in large.tolist()], int)[which]
        return mask.astype(np.uint16)

    def _label_points(
        self, file: str, lidar: Lidar, cells: tuple[np.ndarray, ...], lag: float, instances: Values, supported: Values
    ) -> None:
        """`cells` are the points' beams and columns. The sweep's timestamp is `lag` after the middle of its turn."""
        (beams, columns), rows = cells, np.empty(len(cells[0]), POINT_LABELS)
        rows["instance"], rows["supported"] = self._mask(instances)[cells], np.asarray(supported)[cells]
        rows["ring"], rows["time"] = rings(lidar)[beams], (lidar.delays(lidar.azimuths) - lag)[columns]
        np.save(encoded := io.BytesIO(), rows)
        self._write(file, encoded.getvalue())

    def _save(self, kind: str, sensor: int, number: int, pixels: np.ndarray, extension: str = "png") -> None:
        Image.fromarray(pixels).save(encoded := io.BytesIO(), **_SAVE_OPTIONS[extension])
        self._write(self._picture_file(kind, sensor, number, extension), encoded.getvalue())

    def _write(self, name: str, content: bytes) -> None:
        """From bytes, since NumPy and Pillow do not say why a write failed."""
        file = self.root / name
        with outputs.writing(file):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
