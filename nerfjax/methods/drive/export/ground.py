"""The ground beside a drive's route, as a mesh over a height field. z is up."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

CELL, REACH = 1.0, 30.0
"""Metres between the mesh's vertices, and from the route to its edge."""

_LANE, _ABOVE_EGO, _BELOW_EGO = 2.0, 0.3, 3.0  # where the road under the ego is looked for
_NEIGHBOURS = 8


class Mesh(NamedTuple):
    """Triangles turn anticlockwise, seen from above."""

    vertices: np.ndarray
    triangles: np.ndarray

    def as_ply(self) -> bytes:
        header = [
            "ply\nformat binary_little_endian 1.0",
            f"element vertex {len(self.vertices)}",
            *(f"property float {axis}" for axis in "xyz"),
            f"element face {len(self.triangles)}",
            "property list uchar int vertex_indices\nend_header\n",
        ]
        faces = np.zeros(len(self.triangles), [("count", "u1"), ("corners", "<i4", 3)])
        faces["count"], faces["corners"] = 3, self.triangles
        return "\n".join(header).encode() + self.vertices.astype("<f4").tobytes() + faces.tobytes()


def height_under(points: np.ndarray) -> float:
    """Of the road, from points in the frame of the ego's nearest pose. Logs put the ego's origin at any height."""
    ahead, left, up = points.T
    under = up[(np.hypot(ahead / 10, left) < _LANE) & (up > -_BELOW_EGO) & (up < _ABOVE_EGO)]
    return float(np.median(under)) if len(under) else 0.0


def mesh(route: np.ndarray, points: np.ndarray) -> Mesh:
    """Both are [n, 3] points on the ground. The route's count only if there are no others."""
    cells, points = _cells_around(route[:, :2]), points if len(points) else route
    places, grid = CELL * cells, KDTree(cells)
    nearest = KDTree(points[:, :2]).query(places, k=[*range(1, min(_NEIGHBOURS, len(points)) + 1)])[1]
    centred = points - points.mean(axis=0)
    slope = np.linalg.lstsq(centred[:, :2], centred[:, 2], rcond=1e-2)[0]  # so that a hill goes on up past the points
    heights = places @ slope + np.median((points[:, 2] - points[:, :2] @ slope)[nearest], axis=1)
    east, north, opposite = (grid.query(cells + x, distance_upper_bound=0.5)[1] for x in ((1, 0), (0, 1), (1, 1)))
    squares = np.column_stack([np.arange(len(cells)), east, opposite, north])
    triangles = squares[(squares < len(cells)).all(axis=1)][:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    return Mesh(np.column_stack([places, heights]), triangles)


def _cells_around(places: np.ndarray) -> np.ndarray:
    """[n, 2] the points of the grid within reach of any of them."""
    steps = np.arange(-REACH, REACH + CELL, CELL) / CELL
    square = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    centres = 4 * np.unique((places / (4 * CELL)).round(), axis=0)  # fewer than the poses
    return np.unique((centres[:, None] + square[np.hypot(*square.T) <= REACH / CELL]).reshape(-1, 2), axis=0)
