"""Pictures of one layer of a drive."""

import colorsys
from typing import Literal, NamedTuple

import numpy as np

from nerfjax.driving.scene import Drive
from nerfjax.geometry.camera import Camera

Layer = Literal["background", "actors", "depth", "instances"]
WHITE_WITHIN = 3.0
"""Metres. In a picture of depth, farther things are darker."""
GOLDEN_RATIO = (1 + 5**0.5) / 2


class Layered(NamedTuple):
    """A picture to look at, and the numbers behind it if it is not itself the data."""

    rgb: np.ndarray
    values: np.ndarray | None = None


def render_layer(drive: Drive, camera: Camera, layer: Layer) -> Layered:
    """Actors are drawn over black. Depth is in metres, and 0 where a pixel is mostly clear."""
    drawn = drive.render(camera, actors=() if layer == "background" else None, background=layer != "actors")
    if layer == "depth":
        depth = np.where(np.asarray(drawn.alpha) > 0.5, drawn.depth, 0)
        nearness = (depth > 0) * np.sqrt(WHITE_WITHIN / np.maximum(depth, WHITE_WITHIN))
        return Layered(np.dstack([nearness] * 3), depth)
    if layer == "instances":
        ids, which = np.unique(drawn.instances, return_inverse=True)
        colors = np.array([colorsys.hsv_to_rgb(GOLDEN_RATIO * i % 1, 0.7, float(i > 0)) for i in ids])
        return Layered(colors[which], np.asarray(drawn.instances))
    return Layered(np.asarray(drawn.rgb))
