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
BEYOND, END_ON = 0.5, 0.95
"""Metres past an end at which it may be hidden; and the cosine of a view from which its ends cannot be told apart."""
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
    sightings: Sequence[Sighting]


class _Cloud(NamedTuple):
    """Points, in the order of their `sightings`, with the two `knots` round each one's time and their `shares`."""

    points: np.ndarray
    knots: np.ndarray
    shares: np.ndarray
    sightings: np.ndarray

    def at(self, states: np.ndarray, index: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.einsum("nk,nks->ns", self.shares[index], states.take(self.knots[index], axis=0))

    def local(self, states: np.ndarray) -> np.ndarray:
        at = self.at(states)
        level = ((self.points - at[:, :3])[:, :2] @ (1, 1j)) * np.exp(-1j * at[:, 3])
        return np.column_stack([level.real, level.imag, self.points[:, 2] - at[:, 2]])

    def slopes(
        self, states: np.ndarray, index: np.ndarray, local: np.ndarray, normals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """[index, 6] unknowns, and the derivatives in them of how far points at `local` lie along `normals`."""
        normal = normals[:, :2] @ (1, 1j)
        turned = normal * np.exp(1j * self.at(states, index)[:, 3])
        slopes = turned.real, turned.imag, ((local[:, :2] @ (1, -1j)) * normal).imag
        knots, shares = self.knots[index], self.shares[index]
        return np.hstack([3 * knots + axis for axis in range(3)]), np.hstack([shares * -x[:, None] for x in slopes])

    @property
    def starts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.sightings, prepend=-1))

    def stacked(self, local: np.ndarray) -> np.ndarray:
        """With each sighting `_APART` from the last, so that one tree serves them all."""
        return local + np.outer(self.sightings, _APART)


class _Terms(NamedTuple):
    """Rows of a least-squares problem in three values at each knot. Each has `slopes` in a few of those `unknowns`."""

    unknowns: np.ndarray
    slopes: np.ndarray
    residuals: np.ndarray
    weights: np.ndarray


def fit(track: Sequence[Sighting], turns: Sequence[Segments]) -> tuple[Body, np.ndarray]:
    """The body, and for each sighting the share of its points that lie in the box."""
    seen = [(turns[x.turn], x.points[:: len(x.points) // POINTS + 1]) for x in track]
    points, times = (np.concatenate([getattr(turn, x)[own] for turn, own in seen]) for x in ("points", "times"))
    moments = np.array([turn.time for turn, _ in seen])
    knots = np.linspace(moments[0], moments[-1], max(round(np.ptp(moments) / KNOT_SECONDS), 2) + 1)
    cloud = _Cloud(points, *_blend(knots, times), np.repeat(np.arange(len(seen)), [len(own) for _, own in seen]))
    eyes = _Cloud(np.array([turn.origin for turn, _ in seen]), *_blend(knots, moments), np.arange(len(seen)))

    # A state is x, y, z and heading, of the ground under the box's centre.
    rough = np.array([(*x.position, np.median(turn.ground[own])) for x, (turn, own) in zip(track, seen, strict=True)])
    states = _smoothed(knots, eyes, rough)
    states = np.column_stack([states, _course(knots, states)[0]])
    cut = np.array([_cut_end(*x, heading) for x, heading in zip(seen, eyes.at(states)[:, 3], strict=True)])
    for tolerance in TOLERANCES:
        local = cloud.local(states)
        low, high = np.minimum.reduceat(local, cloud.starts), np.maximum.reduceat(local, cloud.starts)
        # Most sightings show only a part, and a few have a reflection or a neighbour in them.
        extent = np.quantile(high - low * (1, 1, 0), 0.8, axis=0)
        label = _label(extent, np.quantile(_course(knots, states)[1], 0.95))
        lidars = eyes.local(states)
        seen_whole = ((low < lidars) & (lidars < high)).any(axis=0) & (True, False, False)
        size = np.maximum(extent, np.where(seen_whole, 0.7, 1) * LEAST_SIZES[label])
        unseen = 1.0 * (lidars < low) - (lidars > high)
        unseen[:, 0] = np.where(cut, cut, unseen[:, 0])
        terms = [_centring(cloud, states, low, high, unseen, size if label in RIGID else extent)]
        states = _improved(knots, states, terms + ([_matching(cloud, states, local, tolerance)] if tolerance else []))

    local = cloud.local(states) - (0, 0, size[2] / 2)
    inside = np.bincount(cloud.sightings, (np.abs(local) < size / 2 + SEEN_AGAIN).all(axis=1))
    path = _path(knots, states).mounted(poses.mount((0, 0, size[2] / 2)))
    return Body(label, size, path, local, _rigidity(cloud, local), track), inside / np.bincount(cloud.sightings)


def _cut_end(turn: Segments, own: np.ndarray, heading: float) -> int:
    """1 if something hides what lies just ahead of a sighting, -1 if just behind, and 0 if both or neither."""
    points, forward = turn.points[own], np.array([np.cos(heading), np.sin(heading), 0])
    sight, along = points.mean(axis=0) - turn.origin, points @ forward
    if abs(sight @ forward) > END_ON * np.linalg.norm(sight):
        return 0
    beyond = points[[along.argmax(), along.argmin()]] + np.outer((BEYOND, -BEYOND), forward)
    beyond[:, 2] = points[:, 2].mean()
    return int(turn.space.hidden(beyond) @ (1, -1))


def _centring(
    cloud: _Cloud, states: np.ndarray, low: np.ndarray, high: np.ndarray, unseen: np.ndarray, size: np.ndarray
) -> _Terms:
    """What a sighting lacks of the box lies on its `unseen` sides. This is rough, but unlike ICP it cannot drift."""
    lack = (size - (high - low))[:, :2]
    centres = ((low + high) / 2)[:, :2] + lack.clip(0) / 2 * unseen[:, :2]
    residuals, errors = centres.ravel(), POSITION_ERROR + np.abs(lack).ravel() / 4
    middles = (cloud.starts + np.bincount(cloud.sightings) // 2).repeat(2)
    slopes = cloud.slopes(states, middles, np.zeros((len(middles), 2)), np.tile(np.eye(2), (len(low), 1)))
    return _Terms(*slopes, residuals, 1 / errors**2 / np.hypot(1, residuals / errors))


def _matching(cloud: _Cloud, states: np.ndarray, local: np.ndarray, tolerance: float) -> _Terms:
    """Point-to-plane ICP between all the sightings at once."""
    counts, stacked = np.bincount(cloud.sightings), cloud.stacked(local)
    source = np.flatnonzero(np.arange(len(local)) % (counts // MATCHES + 1)[cloud.sightings] == 0)
    patches = Patches.around(stacked, NEIGHBOURS, source)
    # One beam draws a level line, which is taken to lie on an upright face.
    normals = np.where(patches.flat[:, None], patches.normals, np.cross(patches.axes[..., 0], (0, 0, 1)))
    wanted = np.vstack([stacked[source] + stride * _APART for stride in (*STRIDES, len(counts) // 2)])
    distances, target = scipy.spatial.KDTree(stacked, balanced_tree=False).query(
        wanted, distance_upper_bound=3 * tolerance + 0.2
    )
    found = np.flatnonzero(np.isfinite(distances))
    source, normals, target = (
        x[found] for x in (np.resize(source, len(target)), np.resize(normals, wanted.shape), target)
    )
    residuals = ((local[source] - local[target]) * normals).sum(axis=1)
    first, second = (cloud.slopes(states, index, local[source], normals) for index in (source, target))
    slopes = np.hstack([first[0], second[0]]), np.hstack([first[1], -second[1]])
    return _Terms(*slopes, residuals, MATCH_ERROR**-2 / (1 + (residuals / tolerance) ** 2) ** 2)


def _improved(knots: np.ndarray, states: np.ndarray, terms: Sequence[_Terms]) -> np.ndarray:
    """One Gauss-Newton step in x, y and heading, with smooth motion that goes the way it faces."""
    moved, (course, speeds) = states[:, [0, 1, 3]], _course(knots, states)
    grip, slip = 1 + (speeds / (SLIP + 0.05 * speeds)) ** 2, (moved[:, 2] - course + np.pi / 2) % np.pi - np.pi / 2
    steering = _Terms(3 * np.arange(len(knots))[:, None] + 2, np.ones((len(knots), 1)), slip, grip)
    damping = _differences(0 * moved, (-1, 1), np.array([DAMPING, DAMPING, 0]))
    x, y, heading = (moved + _solved([*terms, steering, damping, _bends(knots, moved, ACCELERATIONS[[0, 1, 3]])])).T
    return np.column_stack([x, y, states[:, 2], heading])


def _rigidity(cloud: _Cloud, local: np.ndarray) -> float:
    stacked = cloud.stacked(local * (1, 1, 0.5))  # since beams are farther apart than columns
    wanted = stacked[:: len(local) // 500 + 1, None] + np.outer((-3, -2, 2, 3), _APART)
    distances, _ = scipy.spatial.KDTree(stacked, balanced_tree=False).query(wanted, distance_upper_bound=SEEN_AGAIN)
    return float(np.isfinite(distances).any(axis=1).mean())


def _label(extent: np.ndarray, speed: float) -> str:
    length, width, height = extent
    if speed < 3 and max(length, width) < (2.2 if height > 1.6 else 1.3):  # People walk side by side.
        return "Pedestrian" if height > 1 else "Misc"
    if speed < 12 and length < 2.4 and width < 1.1 and height > 1.3:
        return "Cyclist"
    return "Truck" if length > 6.5 or height > 2.8 else "Car"


def _blend(knots: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[times, 2] knots, and their shares in a linear interpolation."""
    places = (times - knots[0]) / (knots[1] - knots[0])
    earlier = places.astype(int).clip(0, len(knots) - 2)
    return earlier[:, None] + (0, 1), np.column_stack([earlier + 1 - places, places - earlier])


def _smoothed(knots: np.ndarray, moments: _Cloud, positions: np.ndarray) -> np.ndarray:
    """[knots, 3] a smooth path near the `positions`."""
    terms = [
        _Terms(3 * moments.knots + axis, moments.shares, -positions[:, axis], np.full(len(positions), error**-2))
        for axis, error in enumerate((POSITION_ERROR, POSITION_ERROR, GROUND_ERROR))
    ]
    return _solved([*terms, _bends(knots, np.zeros((len(knots), 3)), ACCELERATIONS[:3])])


def _bends(knots: np.ndarray, values: np.ndarray, accelerations: np.ndarray) -> _Terms:
    return _differences(values, (1, -2, 1), ((knots[1] - knots[0]) ** 2 * accelerations) ** -2)


def _differences(values: np.ndarray, stencil: Sequence[float], weights: np.ndarray) -> _Terms:
    """Of `values` [knots, 3], from knot to knot."""
    count = len(values) - len(stencil) + 1
    unknowns, slopes = np.arange(3 * count)[:, None] + 3 * np.arange(len(stencil)), np.tile(stencil, (3 * count, 1))
    return _Terms(unknowns, slopes, values.ravel()[unknowns] @ stencil, np.tile(weights, count))


def _solved(terms: Sequence[_Terms]) -> np.ndarray:
    """[knots, 3] the step that leaves least of them all. They make one matrix, since SciPy is slow to make each."""
    slopes = np.concatenate([(np.sqrt(x.weights)[:, None] * x.slopes).ravel() for x in terms])
    widths = np.repeat([0, *(x.slopes.shape[1] for x in terms)], [1, *(len(x.slopes) for x in terms)])
    jacobian = scipy.sparse.csr_array((slopes, np.concatenate([x.unknowns.ravel() for x in terms]), widths.cumsum()))
    transposed, residuals = jacobian.T, np.concatenate([np.sqrt(x.weights) * x.residuals for x in terms])
    return -scipy.sparse.linalg.spsolve(transposed @ jacobian, transposed @ residuals).reshape(-1, 3)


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
