"""A small video of a simulated drive, as animated WebP: the cameras side by side, over each LiDAR's ranges."""

import contextlib
import io
import struct
import tempfile
import threading
import weakref
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from nerfjax.data.media.overlay import depth_colors
from nerfjax.runtime import outputs
from nerfjax.simulation.observation import Observation

_WIDTH = 960
_CAMERAS_IN_ROW = 3
_LIDAR_HEIGHT = 64
_NEAR, _FAR = 3.0, 60.0
_MOST_FRAMES = 10_000  # which keeps a file within the 4 GiB of its format
_STILL_HEADER = 12


def thumbnail(observation: Observation) -> Image.Image:
    photos, turns = [*observation.cameras.values()], [*observation.lidars.values()]
    across = min(len(photos), _CAMERAS_IN_ROW)
    width = _WIDTH // across
    heights = [max(1, width * photo.camera.height // photo.camera.width) for photo in photos]
    top = max(heights) * -(-len(photos) // across)
    sheet = Image.new("RGB", (_WIDTH, top + _LIDAR_HEIGHT * len(turns)))
    for index, (photo, height) in enumerate(zip(photos, heights, strict=True)):
        small = Image.fromarray(np.asarray(photo.rgb)).resize(
            (width, height), Image.Resampling.BILINEAR, reducing_gap=1
        )
        sheet.paste(small, (index % across * width, index // across * max(heights)))
    for index, turn in enumerate(turns):
        rows = np.argsort(-turn.lidar.elevations)[np.arange(_LIDAR_HEIGHT) * turn.lidar.beams // _LIDAR_HEIGHT]
        columns = np.argsort(-turn.lidar.azimuths)[np.arange(_WIDTH) * turn.lidar.columns // _WIDTH]
        ranges = np.asarray(turn.ranges)[np.ix_(rows, columns)]
        colors = depth_colors(ranges.clip(_NEAR), _NEAR, _FAR) * (ranges > 0)[..., None]
        sheet.paste(Image.fromarray(colors), (0, top + index * _LIDAR_HEIGHT))
    return sheet


class Video:
    """Any thread may add any frame. They wait on disk, encoded, since Pillow's animations need them all in memory."""

    def __init__(self, file: Path, times: np.ndarray) -> None:
        self._file, self._stride = file, -(-len(times) // _MOST_FRAMES)
        self._milliseconds = round(1000 * self._stride * np.ptp(times) / max(len(times) - 1, 1))
        self._places = np.zeros((-(-len(times) // self._stride), 2), int)
        self._lock, self._corner = threading.Lock(), b""
        with outputs.writing(file):
            file.parent.mkdir(exist_ok=True)
            self._spool = tempfile.TemporaryFile(dir=file.parent)  # noqa: SIM115  It outlives this call.
        weakref.finalize(self, _discard, self._spool)

    def add(self, number: int, picture: Image.Image) -> None:
        if number % self._stride:
            return
        picture.save(still := io.BytesIO(), "WEBP", quality=75, method=0)
        self._corner = _three_bytes(picture.width - 1, picture.height - 1)
        placing = _three_bytes(0, 0) + self._corner + _three_bytes(self._milliseconds) + b"\0"
        chunk = _chunk(b"ANMF", placing + still.getvalue()[_STILL_HEADER:])
        with self._lock, outputs.writing(self._file):
            self._places[number // self._stride] = self._spool.tell(), self._spool.write(chunk)

    def finish(self) -> None:
        is_animated, loops_for_ever = b"\2\0\0\0", bytes(6)
        header = b"WEBP" + _chunk(b"VP8X", is_animated + self._corner) + _chunk(b"ANIM", loops_for_ever)
        with outputs.writing(self._file), self._spool, self._file.open("wb") as video:
            video.write(b"RIFF" + struct.pack("<I", len(header) + self._places[:, 1].sum()) + header)
            for start, size in self._places.tolist():
                self._spool.seek(start)
                video.write(self._spool.read(size))


def _discard(spool: IO[bytes]) -> None:
    """Of a video that was never finished, perhaps because the disk is full."""
    with contextlib.suppress(OSError):
        spool.close()


def _chunk(kind: bytes, content: bytes) -> bytes:
    """`content` has an even length."""
    return kind + struct.pack("<I", len(content)) + content


def _three_bytes(*values: int) -> bytes:
    return b"".join(value.to_bytes(3, "little") for value in values)
