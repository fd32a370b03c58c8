"""A scenario's changes to how the ego and the actors move."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import PchipInterpolator

from nerfjax.geometry import poses, rotations
from nerfjax.geometry.arrays import Values
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.simulation.road import Road, by_distance
from nerfjax.simulation.scenario import Ego, Motion, Placing

VELOCITY_SPAN = np.array([-0.05, 0, 0.05])
"""Seconds about a moment, over which its velocity is taken."""

_END_SECONDS = 0.5  # past the end of its track a body keeps its mean velocity over this long
_CREEP = 0.05  # metres a second under which a body keeps its heading
_TURNING_SPEED = 1.0  # a slower body steers as if it went this fast


@dataclasses.dataclass(frozen=True)
class Choreography:
    """Gives poses at `times`, which are on the log's clock. A scenario's own clock begins at `zero`."""

    road: Road
    times: np.ndarray
    zero: float

    def move(self, recorded: Trajectory, edit: Motion, height: float | None = None) -> tuple[Trajectory, np.ndarray]:
        """Retimes it or puts it on the road, where an actor's centre is `height` up, and then displaces it.

        Also gives the recorded moment that it lives through at each time.
        """
        clock = self.zero + _seconds_lived(edit, self.times - self.zero)
        if isinstance(edit, Ego) and edit.world_path:
            positions, velocities = _spline(edit.world_path, clock - self.zero, waits=bool(edit.when))
            axes = self.road.axes(positions)
            places = _steered(np.asarray(poses.from_parts(axes, positions)), poses.rotate(axes.mT, velocities))
        elif edit.path or edit.at:
            places = self.on_road(edit, clock, height)
        elif edit.speeds:
            way, kept = by_distance(np.asarray(recorded.poses))
            moments, metres = np.asarray(recorded.times)[kept], np.asarray(way.times)[1:-1]
            along = np.interp(self.zero, moments, metres) + _travelled(edit.speeds, clock - self.zero)
            places, clock = np.asarray(way.at(along)), np.interp(along, metres, moments)
        else:
            places = _carried_on(recorded, clock)
        return Trajectory.from_poses(self.times, self._displaced(places, edit)), clock

    def on_road(self, edit: Placing, clock: np.ndarray, height: float | None) -> np.ndarray:
        """On its `path`, or from where it is `at` along the road at its `speeds`; facing the way it goes."""
        if edit.path:
            road_places, velocities = _spline(edit.path, clock - self.zero, waits=bool(edit.when))
        else:
            speeds = edit.speeds or [(0, 0)]
            road_places = np.array(edit.at) + np.outer(_travelled(speeds, clock - self.zero), (1, 0))
            velocities = np.tile([next((np.sign(x) for _, x in speeds if x), 1), 0], (len(clock), 1))
        places = self.road.at(*road_places.T)
        if height is not None:
            places = self.road.grounded(places) @ poses.mount((0, 0, height))
        return _steered(places, velocities)

    def _displaced(self, places: np.ndarray, edit: Motion) -> np.ndarray:
        """In its own axes: at once, or eased in from `start` over `duration`, steering as it goes."""
        offset, elapsed = np.add(edit.move, (0, edit.shift, 0)), self.times - self.zero - edit.start
        if edit.duration:
            phase = np.clip(elapsed / edit.duration, 0, 1)
            share, rate = phase**2 * (3 - 2 * phase), 6 * phase * (1 - phase) / edit.duration
        else:
            share, rate = np.ones_like(elapsed) * ((elapsed > -1e-6) | (edit.start == 0)), np.zeros_like(elapsed)
        velocities = np.gradient(places[:, :3, 3], self.times, axis=0)
        forward = np.maximum((velocities * places[:, :3, 0]).sum(axis=1) + rate * offset[0], _TURNING_SPEED)
        yaws = np.arctan2(rate * offset[1], forward) + share * np.radians(edit.turn)
        return places @ poses.mount(np.outer(share, offset), np.outer(yaws, (0, 0, 1)))


def twist(before: np.ndarray, after: np.ndarray, seconds: float) -> np.ndarray:
    """[..., 6] the linear and angular velocity, in the world's axes, that leads from one pose to the other."""
    turn = after[..., :3, :3] @ before[..., :3, :3].mT
    axis = (turn - turn.mT)[..., [2, 0, 1], [1, 2, 0]]
    sine = np.sqrt((axis * axis).sum(axis=-1, keepdims=True)) + 1e-300
    angle = np.arctan2(sine, turn.trace(axis1=-2, axis2=-1)[..., None] - 1)
    return np.concatenate([(after - before)[..., :3, 3], axis / sine * angle], axis=-1) / seconds


def advanced(pose: np.ndarray, velocity: np.ndarray, seconds: np.ndarray | float) -> np.ndarray:
    """Where a steady twist takes a pose."""
    if not np.any(seconds):
        return pose
    moved = np.asarray(seconds)[..., None] * velocity
    turn = rotations.to_matrix(rotations.from_vector(moved[..., 3:]))
    return np.asarray(poses.from_parts(turn @ pose[..., :3, :3], pose[..., :3, 3] + moved[..., :3]))


def last_change(edit: Placing, recorded: float) -> float:
    """The seconds after which a body only goes straight on, if its recorded track lasts so many."""
    rows = edit.path or edit.speeds or (edit.world_path if isinstance(edit, Ego) else None)
    if not isinstance(edit, Motion):
        return max(getattr(edit, "start", None) or 0, rows[-1][0] if rows else 0)
    settled = max(edit.start + edit.duration, 0)
    track = max(rows[-1][0], recorded * bool(edit.speeds)) if rows else recorded
    lived = float(_seconds_lived(edit, np.array(settled)))
    return settled + (max(track - lived, 0) / edit.speed if edit.speed else 0)


def _travelled(speeds: Sequence[Sequence[float]], seconds: np.ndarray) -> np.ndarray:
    """Metres since the first frame. The speed changes steadily from row to row, and holds before and after them."""
    moments, values = np.array(speeds, float).T
    corners = np.union1d(seconds, [0, *moments])
    metres = cumulative_trapezoid(np.interp(corners, moments, values), corners, initial=0)
    return np.asarray(metres[np.searchsorted(corners, seconds)] - metres[np.searchsorted(corners, 0)])


def _seconds_lived(edit: Motion, elapsed: np.ndarray) -> np.ndarray:
    """The speed eases in as a displacement does, so this holds the integral of that share."""
    before = edit.initial_speed if edit.start or edit.duration else edit.speed

    def eased(since: np.ndarray) -> np.ndarray:
        phase = np.clip(since / (edit.duration or np.inf), 0, 1)
        return edit.duration * (phase**3 - phase**4 / 2) + np.maximum(since - edit.duration, 0)

    changed = eased(elapsed - edit.start) - eased(np.array(-edit.start))
    return before * (elapsed - edit.delay) + (edit.speed - before) * changed


def _carried_on(recorded: Trajectory, clock: np.ndarray) -> np.ndarray:
    """Straight on past the ends, where a track's last leg alone would be too noisy to follow for long."""
    first, last = np.asarray(recorded.times)[[0, -1]]
    span = min(_END_SECONDS, last - first)
    ends = np.asarray(recorded.at(np.array([[first, first + span], [last - span, last]])))[..., :3, 3]
    before, after = (ends[:, 1] - ends[:, 0]) / (span or 1)
    places = np.asarray(recorded.at(clock.clip(first, last)))
    places[:, :3, 3] += np.outer(np.minimum(clock - first, 0), before) + np.outer(np.maximum(clock - last, 0), after)
    return places


def _spline(rows: Sequence[Sequence[float]], seconds: np.ndarray, *, waits: bool) -> tuple[np.ndarray, np.ndarray]:
    """Values and rates along a curve that never overshoots its rows, and keeps its last rate past them.

    It does so before them too, unless it `waits` at the first.
    """
    table = np.array(rows)
    curve, within = PchipInterpolator(table[:, 0], table[:, 1:]), seconds.clip(table[0, 0], table[-1, 0])
    rates = curve(within, 1)
    return curve(within) + rates * (seconds - within).clip(0 if waits else None)[:, None], rates


def _steered(places: np.ndarray, velocities: Values) -> np.ndarray:
    """Turns each to face its velocity, which is in its own axes."""
    ahead, left = np.asarray(velocities).T[:2]
    moving = np.flatnonzero(np.hypot(ahead, left) > _CREEP)
    if not len(moving):
        return places
    yaws = np.interp(np.arange(len(places)), moving, np.unwrap(np.arctan2(left, ahead)[moving]))
    return places @ poses.mount(np.zeros((len(yaws), 3)), np.outer(yaws, (0, 0, 1)))
