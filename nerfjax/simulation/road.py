"""Places on the road, as a scenario names them: metres ahead along the recorded route, and metres to its left."""

import functools

import numpy as np
from scipy.spatial import KDTree

from nerfjax.geometry import poses
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.methods.drive.export.ground import height_under
from nerfjax.methods.drive.trained import Drive

_LEAST_STEP = 0.25  # metres between the route's poses, so that a vehicle that waits adds none
_REACH = 1000.0  # how far the route runs straight on from each end
_UNDERFOOT = 1.0  # radius of the patch of road that gives a place's height
_KERB = 0.4  # how far from the height under the route a surface still counts as road
_LEAST_SPLATS = 5


def by_distance(places: np.ndarray) -> tuple[Trajectory, list[int]]:
    """A way through [n, 4, 4] poses and straight on from its ends, with metres for times; and which poses it keeps."""
    kept = [0]
    for index, position in enumerate(places[:, :3, 3]):
        if np.linalg.norm(position - places[kept[-1], :3, 3]) >= _LEAST_STEP:
            kept.append(index)
    before, after = places[0] @ poses.mount((-_REACH, 0, 0)), places[kept[-1]] @ poses.mount((_REACH, 0, 0))
    route = np.array([before, *places[kept], after])
    steps = np.linalg.norm(np.diff(route[:, :3, 3], axis=0), axis=1)
    return Trajectory.from_poses(np.cumsum([-_REACH, *steps]), route), kept


class Road:
    """`ahead` is 0 at the first frame."""

    def __init__(self, drive: Drive) -> None:
        self._drive = drive
        recorded = np.asarray(drive.ego.at(drive.times))
        self._route, kept = by_distance(recorded)
        self._nearest, self._driven = KDTree(recorded[kept, :3, 3]), recorded[[*kept, -1], :3, 3]

    def at(self, ahead: np.ndarray, left: np.ndarray) -> np.ndarray:
        """[n, 4, 4] where the ego would be there, facing along the route."""
        aside = np.outer(left, (0, 1, 0))
        return np.asarray(self._route.at(ahead) @ poses.mount(aside, np.zeros_like(aside)))

    def place_of(self, point: np.ndarray) -> tuple[float, float]:
        """Its `ahead` and `left`."""
        nearest = 1 + self._nearest.query(point)[1]
        ahead, left, _ = poses.transform(poses.invert(self._route.poses[nearest]), point)
        return float(self._route.times[nearest] + ahead), float(left)

    def axes(self, points: np.ndarray) -> np.ndarray:
        """[n, 3, 3] ahead, left and up, as columns, where the route passes nearest to each point."""
        return self.beside(points)[:, :3, :3]

    def distance(self, point: np.ndarray) -> float:
        """Metres from the recorded path."""
        ends = self._driven[1:] - self._driven[:-1]
        offsets = point - self._driven[:-1]
        shares = ((offsets * ends).sum(axis=1) / ((ends * ends).sum(axis=1) + 1e-12)).clip(0, 1)
        return float(np.linalg.norm(offsets - shares[:, None] * ends, axis=1).min())

    def solids_near(self, point: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
        """The centres and the areas of the street's opaque splats, but for the road's."""
        tree, areas = self._solids
        near = tree.query_ball_point(point, radius)
        return tree.data[near], areas[near]

    @functools.cached_property
    def level(self) -> float:
        """The road's usual height in the ego frame, which formats place differently."""
        return height_under(self._splats[1])

    def grounded(self, places: np.ndarray) -> np.ndarray:
        """Poses from `at`, lowered to the road's surface."""
        tree, usual = self._surface, self.level
        distinct, which = np.unique(places, axis=0, return_inverse=True)
        heights = np.full(len(distinct), usual)
        for index, place in enumerate(distinct):
            near = tree.data[tree.query_ball_point(place[:3, 3] + usual * place[:3, 2], _UNDERFOOT)]
            if len(near) >= _LEAST_SPLATS:
                heights[index] = np.median((near - place[:3, 3]) @ place[:3, 2])
        return places @ poses.mount(np.outer(heights[which], (0, 0, 1)), np.zeros((len(places), 3)))

    def beside(self, points: np.ndarray) -> np.ndarray:
        """[n, 4, 4] the recorded pose that is nearest to each point."""
        return np.asarray(self._route.poses)[1 + self._nearest.query(points)[1]]

    @functools.cached_property
    def _splats(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The street's opaque ones: their centres in the world and in the nearest recorded pose's frame, and areas."""
        pool = self._drive.model.graph.pool
        opaque = (pool.node_of_slot == 0) & (np.asarray(pool.slots.opacity_logits) > 0)
        means, log_scales = (np.asarray(x).T[opaque] for x in (pool.slots.means, pool.slots.log_scales))
        points = self._drive.to_model.world_points(means)
        areas = 2 * np.pi * np.exp(log_scales.sum(axis=1) - log_scales.min(axis=1))
        return points, np.asarray(poses.transform(poses.invert(self.beside(points)), points)), areas

    @functools.cached_property
    def _surface(self) -> KDTree:
        points, local, _ = self._splats
        return KDTree(points[np.abs(local[:, 2] - self.level) < _KERB])

    @functools.cached_property
    def _solids(self) -> tuple[KDTree, np.ndarray]:
        points, local, areas = self._splats
        raised = np.abs(local[:, 2] - self.level) >= _KERB
        return KDTree(points[raised]), areas[raised]
