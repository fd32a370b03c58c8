"""From the sightings of one thing to its path and its box. The world's z is up here."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse.linalg
import scipy.spatial

from nerfjax.geometry import poses
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.methods.drive.start.surfaces import Patches
from nerfjax.methods.drive.start.tracking.association import Sighting
from nerfjax.methods.drive.start.tracking.segments import Segments

KNOT_SECONDS = 0.1
ACCELERATIONS = np.array([3.0, 3.0, 0.4, 1.0])
"""What is expected along x, y and z, and about z, in metres or radians a second squared."""
POSITION_ERROR, GROUND_ERROR, MATCH_ERROR, SLIP = 0.25, 0.1, 0.15, 0.25
"""In metres; the last is how fast a body may go sideways, in metres a second."""
STEERING_SPEED = 0.6
"""Metres a second. Below it, the way that something goes says nothing of its heading."""
POINTS, MATCHES, STRIDES = 400, 40, (1, 3, 9)
"""Of each sighting; and how many sightings later each is matched."""
TOLERANCES = (0, 0, 0, 0.3, 0.15, 0.1, 0.05)
"""Round by round, the distance from its plane at which a match counts half. The first rounds only centre the box."""
NEIGHBOURS, SEEN_AGAIN = 6, 0.25
DAMPING = 100
"""Holds each round to the velocities of the last."""
RIGID = ("Car", "Truck")
LEAST_SIZES = {
    "Pedestrian": (0.8, 0.7, 1.7),
    "Cyclist": (1.8, 0.7, 1.7),
    "Car": (4.2, 1.7, 1.5),
    "Truck": (6.0, 2.3, 2.6),
    "Misc": (0.5, 0.5, 0.5),
}
"""A box is made as large as this on the sides that the LiDAR did not see."""

_APART = np.array([0, 0, 100])


class Body(NamedTuple):
    """`points` are those of all its sightings, in its box. `rigidity` is the share that others show again."""

    label: str
    size: np.ndarray
    path: Trajectory
    points: np.ndarray
    rigidity: float


class _Cloud(NamedTuple):
    """Points, in the order of their `sightings`, with the weights that blend the knots to their times."""

    points: np.ndarray
    blend: scipy.sparse.csr_array
    sightings: np.ndarray

    def local(self, states: np.ndarray) -> np.ndarray:
        at = self.blend @ states
        level = ((self.points - at[:, :3])[:, :2] @ (1, 1j)) * np.exp(-1j * at[:, 3])
        return np.column_stack([level.real, level.imag, self.points[:, 2] - at[:, 2]])

    def slopes(
        self, states: np.ndarray, index: np.ndarray, local: np.ndarray, normals: np.ndarray
    ) -> scipy.sparse.csr_array:
        """[index, 3 x knots] derivatives in x, y and heading of how far points at `local` lie along `normals`."""
        blend, normal = self.blend[index], normals[:, :2] @ (1, 1j)
        turned = normal * np.exp(1j * (blend @ states[:, 3]))
        slopes = turned.real, turned.imag, ((local[:, :2] @ (1, -1j)) * normal).imag
        return scipy.sparse.hstack([blend * -slope[:, None] for slope in slopes], format="csr")

    @property
    def starts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.sightings, prepend=-1))

    def stacked(self, local: np.ndarray) -> np.ndarray:
        """With each sighting `_APART` from the last, so that one tree serves them all."""
        return local + np.outer(self.sightings, _APART)


class _Terms(NamedTuple):
    """Of a least-squares problem in the states."""

    jacobian: scipy.sparse.csr_array
    residuals: np.ndarray
    weights: np.ndarray


def fit(track: Sequence[Sighting], turns: Sequence[Segments]) -> tuple[Body, np.ndarray]:
    """The body, and for each sighting the share of its points that lie in the box."""
    seen = [(turns[x.turn], x.points[:: len(x.points) // POINTS + 1]) for x in track]
    points, times = (np.concatenate([getattr(turn, x)[own] for turn, own in seen]) for x in ("points", "times"))
    moments = np.array([turn.time for turn, _ in seen])
    knots = np.linspace(moments[0], moments[-1], max(round(np.ptp(moments) / KNOT_SECONDS), 2) + 1)
    cloud = _Cloud(points, _blend(knots, times), np.repeat(np.arange(len(seen)), [len(own) for _, own in seen]))
    eyes = _Cloud(np.array([turn.origin for turn, _ in seen]), _blend(knots, moments), np.arange(len(seen)))

    # A state is x, y, z and heading, of the ground under the box's centre.
    rough = np.array([(*x.position, np.median(turn.ground[own])) for x, (turn, own) in zip(track, seen, strict=True)])
    rough[:, :2] += np.median(points[:, :2] - rough[cloud.sightings, :2], axis=0)
    errors = POSITION_ERROR, POSITION_ERROR, GROUND_ERROR
    states = np.column_stack([_smoothed(knots, moments, *x) for x in zip(rough.T, errors, ACCELERATIONS, strict=False)])
    states = np.column_stack([states, _course(knots, states)[0]])
    for tolerance in TOLERANCES:
        local = cloud.local(states)
        low, high = np.minimum.reduceat(local, cloud.starts), np.maximum.reduceat(local, cloud.starts)
        # Most sightings show only a part, and a few have a reflection or a neighbour in them.
        extent = np.quantile(high - low * (1, 1, 0), 0.8, axis=0)
        label = _label(extent, np.quantile(_course(knots, states)[1], 0.95))
        lidars = eyes.local(states)
        seen_whole = ((low < lidars) & (lidars < high)).any(axis=0) & (True, False, False)
        size = np.maximum(extent, np.where(seen_whole, 0.7, 1) * LEAST_SIZES[label])
        terms = [_centring(cloud, states, low, high, lidars, size if label in RIGID else extent)]
        states = _improved(knots, states, terms + ([_matching(cloud, states, local, tolerance)] if tolerance else []))

    local = cloud.local(states) - (0, 0, size[2] / 2)
    inside = np.bincount(cloud.sightings, (np.abs(local) < size / 2 + SEEN_AGAIN).all(axis=1))
    path = _path(knots, states).mounted(poses.mount((0, 0, size[2] / 2)))
    return Body(label, size, path, local, _rigidity(cloud, local)), inside / np.bincount(cloud.sightings)


def _centring(
    cloud: _Cloud, states: np.ndarray, low: np.ndarray, high: np.ndarray, eyes: np.ndarray, size: np.ndarray
) -> _Terms:
    """Each sighting fills the box from the sides that face the LiDAR. This is rough, but unlike ICP it cannot drift."""
    lack = (size - (high - low))[:, :2]
    centres = ((low + high) / 2)[:, :2] + lack.clip(0) / 2 * (1.0 * (eyes < low) - (eyes > high))[:, :2]
    residuals, errors = centres.ravel(), POSITION_ERROR + np.abs(lack).ravel() / 4
    middles = (cloud.starts + np.bincount(cloud.sightings) // 2).repeat(2)
    jacobian = cloud.slopes(states, middles, np.zeros((len(middles), 2)), np.tile(np.eye(2), (len(low), 1)))
    return _Terms(jacobian, residuals, 1 / errors**2 / np.hypot(1, residuals / errors))


def _matching(cloud: _Cloud, states: np.ndarray, local: np.ndarray, tolerance: float) -> _Terms:
    """Point-to-plane ICP between all the sightings at once."""
    counts, stacked = np.bincount(cloud.sightings), cloud.stacked(local)
    source = np.flatnonzero(np.arange(len(local)) % (counts // MATCHES + 1)[cloud.sightings] == 0)
    patches = Patches.around(stacked, NEIGHBOURS, source)
    # One beam draws a level line, which is taken to lie on an upright face.
    normals = np.where(patches.flat[:, None], patches.normals, np.cross(patches.axes[..., 0], (0, 0, 1)))
    wanted = np.vstack([stacked[source] + stride * _APART for stride in (*STRIDES, len(counts) // 2)])
    distances, target = scipy.spatial.KDTree(stacked).query(wanted, distance_upper_bound=3 * tolerance + 0.2)
    found = np.flatnonzero(np.isfinite(distances))
    source, normals, target = (
        x[found] for x in (np.resize(source, len(target)), np.resize(normals, wanted.shape), target)
    )
    residuals = ((local[source] - local[target]) * normals).sum(axis=1)
    first, second = (cloud.slopes(states, index, local[source], normals) for index in (source, target))
    return _Terms(first - second, residuals, MATCH_ERROR**-2 / (1 + (residuals / tolerance) ** 2) ** 2)


def _improved(knots: np.ndarray, states: np.ndarray, terms: Sequence[_Terms]) -> np.ndarray:
    """One Gauss-Newton step in x, y and heading, with smooth motion that goes the way it faces."""
    moved, (course, speeds) = states[:, [0, 1, 3]].T, _course(knots, states)
    stiffness = scipy.sparse.block_diag([_stiffness(knots, x) for x in ACCELERATIONS[[0, 1, 3]]])
    grip = np.append(np.zeros(2 * len(knots)), 1 + (speeds / (SLIP + 0.05 * speeds)) ** 2)
    slip = np.append(np.zeros(2 * len(knots)), (moved[2] - course + np.pi / 2) % np.pi - np.pi / 2)
    hessian, gradient = stiffness + scipy.sparse.diags_array(grip), stiffness @ moved.ravel() + grip * slip
    steps = _differences(knots, (-1.0, 1.0))
    hessian = hessian + DAMPING * scipy.sparse.kron(np.diag([1, 1, 0]), steps.T @ steps)
    for jacobian, residuals, weights in terms:
        hessian, gradient = hessian + (jacobian.T * weights) @ jacobian, gradient + jacobian.T @ (weights * residuals)
    x, y, heading = moved - scipy.sparse.linalg.spsolve(hessian.tocsc(), gradient).reshape(3, -1)
    return np.column_stack([x, y, states[:, 2], heading])


def _rigidity(cloud: _Cloud, local: np.ndarray) -> float:
    stacked = cloud.stacked(local * (1, 1, 0.5))  # since beams are farther apart than columns
    wanted = stacked[:: len(local) // 500 + 1, None] + np.outer((-3, -2, 2, 3), _APART)
    distances, _ = scipy.spatial.KDTree(stacked).query(wanted, distance_upper_bound=SEEN_AGAIN)
    return float(np.isfinite(distances).any(axis=1).mean())


def _label(extent: np.ndarray, speed: float) -> str:
    length, width, height = extent
    if speed < 3 and max(length, width) < (2.2 if height > 1.6 else 1.3):  # People walk side by side.
        return "Pedestrian" if height > 1 else "Misc"
    if speed < 12 and length < 2.4 and width < 1.1 and height > 1.3:
        return "Cyclist"
    return "Truck" if length > 6.5 or height > 2.8 else "Car"


def _blend(knots: np.ndarray, times: np.ndarray) -> scipy.sparse.csr_array:
    """[times, knots] weights that interpolate linearly."""
    places = (times - knots[0]) / (knots[1] - knots[0])
    earlier = places.astype(int).clip(0, len(knots) - 2)
    weights, columns = np.column_stack([earlier + 1 - places, places - earlier]), earlier[:, None] + (0, 1)
    rows = weights.ravel(), columns.ravel(), 2 * np.arange(len(times) + 1)
    return scipy.sparse.csr_array(rows, shape=(len(times), len(knots)))


def _stiffness(knots: np.ndarray, acceleration: float) -> scipy.sparse.sparray:
    """[knots, knots] the quadratic form that penalises accelerations."""
    bends = _differences(knots, (1.0, -2.0, 1.0)) / ((knots[1] - knots[0]) ** 2 * acceleration)
    return bends.T @ bends


def _differences(knots: np.ndarray, stencil: Sequence[float]) -> scipy.sparse.sparray:
    shape = len(knots) - len(stencil) + 1, len(knots)
    return scipy.sparse.diags_array(stencil, offsets=range(len(stencil)), shape=shape, format="csr")


def _smoothed(
    knots: np.ndarray, times: np.ndarray, values: np.ndarray, error: float, acceleration: float
) -> np.ndarray:
    blend = _blend(knots, times) / error
    return scipy.sparse.linalg.spsolve(
        (blend.T @ blend + _stiffness(knots, acceleration)).tocsc(), blend.T @ values / error
    )


def _course(knots: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The way it goes at each knot, or went before and after a stop, and its speed. It may reverse."""
    x, y = np.gradient(states[:, :2], knots, axis=0).T
    speeds = np.hypot(x, y)
    going = speeds >= min(STEERING_SPEED, speeds.max())
    course = np.interp(knots, knots[going], np.unwrap(np.arctan2(y, x)[going], period=np.pi))
    return course + np.pi * ((x * np.cos(course) + y * np.sin(course)).sum() < 0), speeds


def _path(knots: np.ndarray, states: np.ndarray) -> Trajectory:
    """Pitched as the ground rises under it."""
    (x, y, z), heading = np.gradient(states[:, :3], knots, axis=0).T, states[:, 3]
    forward = x * np.cos(heading) + y * np.sin(heading)
    pitch = -z * forward / (forward**2 + 4)
    return Trajectory.from_poses(knots, poses.mount(states[:, :3], np.column_stack([0 * pitch, pitch, heading])))
