"""How far apart two boxes are, and whether the ego has hit something."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from nerfjax.data.drive import Actor, ActorId
from nerfjax.geometry import poses
from nerfjax.simulation.road import Road
from nerfjax.simulation.scenario import Ego

_CORNERS = np.array([*itertools.product((-0.5, 0.5), (-0.5, 0.5), [0])])
_CLEARANCE = 0.5  # metres over the road, below which lie kerbs and the road's own roughness
_LEAST_SPLATS, _LEAST_AREA = 3, 0.2  # square metres; less than either is floaters, or twigs


def overlap(a: np.ndarray, a_size: np.ndarray, b: np.ndarray, b_size: np.ndarray) -> np.ndarray:
    """For [..., 4, 4] poses of upright boxes, for which only the normals of their faces can separate them."""

    def apart(a: np.ndarray, a_size: np.ndarray, b: np.ndarray, b_size: np.ndarray) -> np.ndarray:
        a_from_b = poses.invert(a) @ b
        reach = a_size + poses.rotate(np.abs(a_from_b), b_size)
        return np.asarray((2 * np.abs(a_from_b[..., :3, 3]) > reach).any(axis=-1))

    return ~(apart(a, a_size, b, b_size) | apart(b, b_size, a, a_size))


def gap(a: np.ndarray, a_size: np.ndarray, b: np.ndarray, b_size: np.ndarray) -> np.ndarray:
    """Metres between the outlines of such boxes, seen from above: from the nearest corner of either to the other."""

    def from_corners(a: np.ndarray, a_size: np.ndarray, b: np.ndarray, b_size: np.ndarray) -> np.ndarray:
        corners = poses.transform((poses.invert(a) @ b)[..., None, :, :], _CORNERS * b_size)
        return np.linalg.norm(np.maximum(np.abs(corners) - a_size / 2, 0)[..., :2], axis=-1).min(axis=-1)

    nearest = np.minimum(from_corners(a, a_size, b, b_size), from_corners(b, b_size, a, a_size))
    return np.where(overlap(a, a_size, b, b_size), 0, nearest)


class Vehicle:
    """The ego's box, which stands on the road."""

    def __init__(self, road: Road, edit: Ego) -> None:
        self.size, self._centre, self._road = np.array(edit.size), edit.centre, road

    @functools.cached_property
    def ego_from_box(self) -> np.ndarray:
        return poses.mount((*self._centre, self._road.level + self.size[2] / 2))

    def collisions(
        self, world_from_ego: np.ndarray, actors: Sequence[Actor], time: float
    ) -> tuple[ActorId | None, ...]:
        """The ids of the actors that it overlaps, and None for the street."""
        box = world_from_ego @ self.ego_from_box
        hit = [x.id for x in actors if overlap(box, self.size, np.asarray(x.trajectory.at(time)), x.size)]
        return (*hit, *[None] * self._hits_street(box))

    def _hits_street(self, box: np.ndarray) -> bool:
        """Splats where the recorded vehicle drove are no evidence, since it met nothing."""
        points, areas = self._road.solids_near(box[:3, 3], float(np.linalg.norm(self.size)) / 2)
        now, then = (
            np.asarray(poses.transform(poses.invert(x), points))
            for x in (box, self._road.beside(points) @ self.ego_from_box)
        )
        hit = self._holds(now) & (now[:, 2] > _CLEARANCE - self.size[2] / 2) & ~self._holds(then)
        return bool(hit.sum() >= _LEAST_SPLATS and areas[hit].sum() >= _LEAST_AREA)

    def _holds(self, local: np.ndarray) -> np.ndarray:
        return np.asarray((np.abs(local) < self.size / 2).all(axis=-1))
