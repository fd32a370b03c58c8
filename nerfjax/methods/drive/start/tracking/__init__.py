"""Finds what moves in a drive's sweeps, and gives it a path and a box. It needs no labels and no network.

`segments` says what moves by `free_space`, `association` follows it from turn to turn, and `fitting` makes a body of
it. `merging` joins those to the log's own boxes.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nerfjax.geometry import poses
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.methods.drive.start.tracking.association import LONGEST_GAP, SLOW, Sighting, Tracker
from nerfjax.methods.drive.start.tracking.fitting import Body, fit
from nerfjax.methods.drive.start.tracking.segments import Segments, segment
from nerfjax.methods.drive.strays import Sphere
from nerfjax.methods.drive.sweeps import Measured

LEAST_SIGHTINGS, LEAST_SPEED, LEAST_DISTANCE = 5, 0.5, 1.0
"""A body is seen so often at this many metres a second, and goes this far."""
LEAST_MOVING, LEAST_RIGID, LEAST_BOTH = 0.35, 0.5, 1.25
"""Shares of its points: those that free space shows to move, those that are seen again on it, and their sum."""
MOST_PASSED, LEAST_INSIDE = 0.25, 0.6
"""Shares of a body's points that the LiDAR may see through where it is, and of a sighting's that lie in its box."""
MARGIN = np.array([0.6, 0.3, 0.3])
STRAY_POINTS, STRAY_MOVING, STRAY_HEIGHT, STRAY_MARGIN = 8, 0.7, 0.4, 0.5
COASTING = (10, 30, 60), (0.3, 1.0, 4.0)
"""At so many metres from the LiDAR, a lost body goes on for so many seconds. The photos see farther."""


class Track(NamedTuple):
    """A body whose path may go on beyond the times between which it was `seen`."""

    body: Body
    seen: tuple[float, float]


class Findings(NamedTuple):
    """`moving` has, for each sweep, the places of all that moves in it. `spheres` hold what surely does, untracked."""

    tracks: list[Track]
    moving: list[np.ndarray]
    spheres: list[Sphere]


def track(sweeps: Sequence[Measured], ego: Trajectory, level_from_world: np.ndarray) -> Findings:
    level = np.asarray(poses.from_parts(level_from_world, np.zeros(3)))
    turns = segment(sweeps, Trajectory.from_poses(ego.times, level @ ego.poses))
    tracker, tracks = Tracker(turns), []
    for body in _bodies(tracker, turns):
        path = _coasted(body, turns)
        path = Trajectory.from_poses(path.times, level.T @ path.poses)
        tracks.append(Track(body._replace(path=path), (float(body.path.times[0]), float(body.path.times[-1]))))
    nearest = [min(turns, key=lambda turn: abs(turn.time - sweep.time), default=None) for sweep in sweeps]
    moving = [x.points[x.moves[x.segments]] @ level_from_world if x else np.zeros((0, 3)) for x in nearest]
    spheres = [sphere for turn, free in zip(turns, tracker.free, strict=True) for sphere in _strays(turn, free)]
    return Findings(tracks, moving, [x._replace(centre=x.centre @ level_from_world) for x in spheres])


def _strays(turn: Segments, free: np.ndarray) -> Iterator[Sphere]:
    """Round each segment that surely moves and has no track, down to the ground."""
    counts = np.bincount(turn.segments, turn.moving & free)
    for number in np.flatnonzero((counts >= STRAY_POINTS) & (counts > STRAY_MOVING * np.bincount(turn.segments))):
        low, high = np.quantile(turn.points[own := turn.segments == number], (0, 1), axis=0)
        if high[2] - low[2] > STRAY_HEIGHT:
            low[2] = turn.ground[own].min()
            yield Sphere(turn.time, (low + high) / 2, float(np.linalg.norm(high - low)) / 2 + STRAY_MARGIN)


def _bodies(tracker: Tracker, turns: Sequence[Segments]) -> list[Body]:
    bodies = []
    for seed in tracker.seeds():
        if found := _confirmed(tracker.follow(*seed), turns):
            body, sightings = found
            bodies.append(body)
            for sighting in sightings:
                tracker.free[sighting.turn][sighting.points] = False
            for index in range(sightings[0].turn, sightings[-1].turn + 1):
                tracker.free[index][_within(body, turns[index])] = False
    return bodies


def _confirmed(track: list[Sighting], turns: Sequence[Segments]) -> tuple[Body, list[Sighting]] | None:
    """A body, and the sightings that bear it out. Leaves, fences and reflections give tracks too, but no body."""
    # Ends at speed where nothing shows movement may have strayed onto something else.
    sure = [i for i, x in enumerate(track) if len(x.points) > 2 and (x.moving > LEAST_MOVING or x.speed < SLOW)]
    track = track[sure[0] : sure[-1] + 1] if sure else []
    if _moving_share(track) < LEAST_MOVING:
        return None
    body, inside = fit(track, turns)
    if (inside < LEAST_INSIDE).any():
        good = np.flatnonzero(inside >= LEAST_INSIDE)
        gaps = np.flatnonzero(np.diff([turns[track[i].turn].time for i in good]) > LONGEST_GAP)
        track = [track[i] for i in max(np.split(good, gaps + 1), key=len)]
        if len(track) < LEAST_INSIDE * len(inside) or _moving_share(track) < LEAST_MOVING:
            return None
        body, _ = fit(track, turns)
    is_real = (
        body.rigidity > max(LEAST_RIGID, LEAST_BOTH - _moving_share(track))
        and np.linalg.norm(np.ptp(body.path.positions, axis=0)) > LEAST_DISTANCE
        and np.mean([_passed(body, body.path, turns[x.turn]) for x in track[:: len(track) // 16 + 1]]) < MOST_PASSED
    )
    return (body, track) if is_real else None


def _moving_share(track: Sequence[Sighting]) -> float:
    """Of its points, while it goes. It is 0 if it hardly does."""
    shares = [x.moving for x in track if x.speed > LEAST_SPEED]
    return float(np.mean(shares)) if len(shares) >= LEAST_SIGHTINGS else 0.0


def _passed(body: Body, path: Trajectory, turn: Segments) -> float:
    """The share of its points that a turn saw through, if it was on that path."""
    world_from_box = path.at(turn.space.time_at(path.positions_at(np.array([turn.time]))[0]))
    sample = body.points[:: len(body.points) // 100 + 1]
    return float(turn.space.test(np.asarray(poses.transform(world_from_box, sample)))[0].mean())


def _within(body: Body, turn: Segments) -> np.ndarray:
    x, y, _ = (turn.points - body.path.positions_at(np.array([turn.time]))).T
    near = np.flatnonzero(x * x + y * y < (body.size[0] + 3) ** 2)
    local = body.path.carry(turn.points[near], turn.times[near], back=True)
    return near[(np.abs(local) < body.size / 2 + MARGIN).all(axis=1)]


def _coasted(body: Body, turns: Sequence[Segments]) -> Trajectory:
    """Its path, with each end carried straight on until the LiDAR sees through it. One that has stopped stays."""
    path, added = body.path, {}
    for end, direction in (0, -1), (-1, 1):
        time, position = float(path.times[end]), path.positions[end]
        span = direction * min(float(np.ptp(path.times)), 1.0)
        velocity = (position - path.resampled(time - span).positions) / span
        distance = np.linalg.norm(position - min(turns, key=lambda turn: abs(turn.time - time)).origin)
        longest = min(np.interp(distance, *COASTING), 2 * np.ptp(path.times))
        if np.linalg.norm(velocity) < LEAST_SPEED:
            longest, velocity = np.inf, 0 * velocity
        course = Trajectory(time + np.arange(2), np.array([position, position + velocity]), path.quats_wxyz[[end, end]])
        for turn in turns[::direction]:
            if (ahead := direction * (turn.time - time)) > 1e-3:
                if ahead > longest or _passed(body, course, turn) > MOST_PASSED:
                    break
                added[turn.time] = course.at(turn.time)
    known = sorted((dict(zip(path.times.tolist(), path.poses, strict=True)) | added).items())
    return Trajectory.from_poses(*map(np.array, zip(*known, strict=True)))
