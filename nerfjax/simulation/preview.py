"""A small video of a simulated drive, as animated WebP: the cameras side by side, over each LiDAR's ranges."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from nerfjax.data.overlay import depth_colors
from nerfjax.simulation.simulator import Observation

_WIDTH = 960
_CAMERAS_IN_ROW = 3
_LIDAR_HEIGHT = 64
_NEAR, _FAR = 3.0, 60.0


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


def save_video(file: Path, frames: Sequence[Image.Image], times: np.ndarray) -> None:
    milliseconds = round(1000 * np.ptp(times) / max(len(times) - 1, 1))
    frames[0].save(file, save_all=True, append_images=frames[1:], duration=milliseconds, quality=75, method=0)
