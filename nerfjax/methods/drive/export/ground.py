"""The ground beside a drive's route, as a mesh over a height field. z is up."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree

from nerfjax.geometry import poses

CELL, REACH = 1.0, 30.0
"""Metres between the mesh's vertices, and from the route to its edge."""

_LANE, _ABOVE_EGO, _BELOW_EGO = 2.0, 0.3, 3.0  # where the road under the ego is looked for
_BAND, _CROSS_FALL = 0.3, 0.1  # the ground lies within this many metres of the route's plane, and so many a metre aside
_ROUGHNESS = 0.1  # metres; a cell much farther from the fit holds a wall or a parked car
_STIFFNESS, _TETHER, _ROUNDS = 2.0, 1e-4, 6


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


def height_under(route: np.ndarray, points: np.ndarray) -> float:
    """Of the road, in the frame whose poses [n, 4, 4] are `route`. Logs put the ego's origin at any height."""
    nearest = route[KDTree(route[:, :3, 3]).query(points)[1]]
    ahead, left, up = np.asarray(poses.transform(poses.invert(nearest), points)).T
    under = up[(np.hypot(ahead / 10, left) < _LANE) & (up > -_BELOW_EGO) & (up < _ABOVE_EGO)]
    return float(np.median(under)) if len(under) else 0.0


def mesh(route: np.ndarray, points: np.ndarray, *, all_ground: bool) -> Mesh:
    """`route` is [n, 4, 4] poses on the ground. Unless `points` are `all_ground`, it has to be found among them."""
    cells = _cells_around(route[:, :2, 3])
    places, each, grid = CELL * cells, np.arange(len(cells)), KDTree(cells)
    east, north, opposite = (grid.query(cells + x, distance_upper_bound=0.5)[1] for x in ((1, 0), (0, 1), (1, 1)))
    if all_ground:
        heights = points[KDTree(points[:, :2]).query(places, k=4)[1], 2].mean(axis=1)
    else:
        edges = np.vstack([np.column_stack([each, x])[x < len(cells)] for x in (east, north)])
        heights = _fitted(route, points, places, edges)
    squares = np.column_stack([each, east, opposite, north])
    squares = squares[(squares < len(cells)).all(axis=1)]
    return Mesh(np.column_stack([places, heights]), squares[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3))


def _fitted(route: np.ndarray, points: np.ndarray, places: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Heights that meet the route, follow the points near its plane, and elsewhere climb as it does."""
    tree, forward = KDTree(route[:, :2, 3]), route[:, :3, 0]
    gradients = forward[:, :2] * forward[:, 2:] / (1 - forward[:, 2:] ** 2)  # Its roll is only its own lane's camber.

    def beside_route(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distance to the nearest pose, and the height of that pose's plane."""
        distances, nearest = tree.query(places)
        return distances, route[nearest, 2, 3] + np.vecdot(places - route[nearest, :2, 3], gradients[nearest])

    distances, plane = beside_route(points[:, :2])
    points = points[(distances < REACH) & (np.abs(points[:, 2] - plane) < _BAND + _CROSS_FALL * distances)]
    owners, each = KDTree(places).query(points[:, :2])[1], np.arange(len(places))
    distances, heights = beside_route(places)
    targets, driven = heights.copy(), distances < CELL
    if (measured := np.isin(each, owners) & ~driven).any():
        targets[measured] = ndimage.median(points[:, 2], owners, each[measured])

    (starts, ends), identity = edges.T, sparse.eye_array(len(places), format="csr")
    rises = identity[ends] - identity[starts]
    as_route = np.vecdot(places[ends] - places[starts], gradients[tree.query(places[starts])[1]])
    for _ in range(_ROUNDS):  # Reweighted least squares, with Geman and McClure's weights.
        weights = _TETHER + measured / (1 + ((targets - heights) / _ROUGHNESS) ** 2) ** 2 + 100 * driven
        system = sparse.diags_array(weights) + _STIFFNESS * rises.T @ rises
        heights = spsolve(system.tocsc(), weights * targets + _STIFFNESS * rises.T @ as_route)
    return heights


def _cells_around(places: np.ndarray) -> np.ndarray:
    """[n, 2] the points of the grid within reach of any of them."""
    steps = np.arange(-REACH, REACH + CELL, CELL) / CELL
    square = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    centres = 4 * np.unique((places / (4 * CELL)).round(), axis=0)  # fewer than the poses
    return np.unique((centres[:, None] + square[np.hypot(*square.T) <= REACH / CELL]).reshape(-1, 2), axis=0)
