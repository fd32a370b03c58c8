"""Carries a vehicle's track on past its labels, which start and stop with the labeller's range and field of view.

Left unlabelled, the vehicle would be learned as a ghost in the background.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nerfjax.data.drive import Actor
from nerfjax.driving.sweeps import Measured
from nerfjax.geometry import poses
from nerfjax.geometry.trajectory import Trajectory

MAX_SECONDS, FIT_SECONDS = 4.0, 1.0
LEAST_SPEED = 2.0
"""Metres a second. What is slower may stop or turn within its own length."""
LEAST_HITS = 3
"""So many returns from an unlabelled box show that the vehicle is there."""
MOST_PASSING, STRAY_RAYS = 0.25, 1
"""A box is empty if more than this share of its rays, and these few besides, go right through it."""
SOLID = np.array([(-0.4, -0.35, -0.25), (0.4, 0.35, 0.0)])
"""The part of a box that no ray passes, in shares of its size: above the axles and below the windows."""
BODY = np.array([(-0.6, -0.6, -0.3), (0.6, 0.6, 0.5)])
"""The part in which a return is the vehicle's, and not the road's."""


class _Sighting(NamedTuple):
    """One sweep's rays in the world, and the centres of the boxes that are labelled then."""

    origins: np.ndarray
    ends: np.ndarray
    times: np.ndarray
    labelled: np.ndarray


class _Course(NamedTuple):
    """A box that keeps the heading and velocity that it has at `time`."""

    time: float
    world_from_box: np.ndarray
    velocity: np.ndarray

    def at(self, time: float) -> np.ndarray:
        position = self.world_from_box[:3, 3] + self.velocity * (time - self.time)
        return np.asarray(poses.from_parts(self.world_from_box[:3, :3], position))

    def local(self, points: np.ndarray, times: np.ndarray) -> np.ndarray:
        carried_back = points - self.velocity * (times - self.time)[..., None]
        return np.asarray(poses.transform(poses.invert(self.world_from_box), carried_back))


def carried_on(actors: Sequence[Actor], sweeps: Sequence[Measured], ego: Trajectory) -> list[Actor]:
    """Each end of a rigid track goes straight on, if the LiDAR finds it there, until the LiDAR sees through it."""
    times = np.array([sweep.time for sweep in sweeps])
    sighting = functools.cache(lambda index: _sighting(sweeps[index], ego, actors))

    def extended(actor: Actor) -> Actor:
        before, after = (_beyond(actor, direction, times, sighting) for direction in (-1, 1))
        if not (before or after):
            return actor
        labelled = zip(actor.trajectory.times, actor.trajectory.poses, strict=True)
        moments, boxes = map(np.array, zip(*before, *labelled, *after, strict=True))
        return dataclasses.replace(actor, trajectory=Trajectory.from_poses(moments, boxes))

    return [actor if actor.deforming else extended(actor) for actor in actors]


def _beyond(
    actor: Actor, direction: int, times: np.ndarray, sighting: Callable[[int], _Sighting]
) -> list[tuple[float, np.ndarray]]:
    """The time and pose that the track reaches backwards or forwards, if it goes on at all."""
    course = _course(actor.trajectory, 0 if direction < 0 else -1)
    if np.linalg.norm(course.velocity) < LEAST_SPEED:
        return []
    ahead = direction * (times - course.time)
    unlabelled = np.flatnonzero((ahead > 0) & (ahead <= MAX_SECONDS) & ~actor.is_present(times))
    reached, all_hits = course.time, 0
    for index in sorted(unlabelled.tolist(), key=ahead.__getitem__):
        seen = sighting(index)
        hits, passing = _evidence(course, actor.size, seen)
        # A tracker that loses a vehicle gives it a new id when it finds it again.
        is_taken = _within(course.local(seen.labelled, times[index]) / actor.size).any()
        if is_taken or passing > MOST_PASSING * (hits + passing) + STRAY_RAYS:
            break
        reached, all_hits = times[index], all_hits + hits
    return [(reached, course.at(reached))] if all_hits >= LEAST_HITS else []


def _course(track: Trajectory, end: int) -> _Course:
    """Fitted, since the last two labels alone would give their jitter."""
    elapsed = np.asarray(track.times - track.times[end])
    near = np.abs(elapsed) <= FIT_SECONDS
    velocity = np.polyfit(elapsed[near], track.positions[near], 1)[0] if near.sum() > 2 else np.zeros(3)
    return _Course(float(track.times[end]), np.asarray(track.poses[end]), velocity)


def _sighting(sweep: Measured, ego: Trajectory, actors: Sequence[Actor]) -> _Sighting:
    origins = poses.transform(ego.at(sweep.times), sweep.ego_from_lidar[:3, 3])
    centres = [x.trajectory.resampled(sweep.time).positions for x in actors if x.is_present(sweep.time)]
    return _Sighting(np.asarray(origins), sweep.placed(ego), sweep.times, np.reshape(centres, (-1, 3)))


def _within(shares: np.ndarray) -> np.ndarray:
    return ((BODY[0] < shares) & (shares < BODY[1])).all(axis=1)


def _evidence(course: _Course, size: np.ndarray, seen: _Sighting) -> tuple[int, int]:
    """How many rays end in the box, and how many of the others go through its solid part."""
    origins, ends = (course.local(points, seen.times) / size for points in (seen.origins, seen.ends))
    hit = _within(ends)
    with np.errstate(divide="ignore", invalid="ignore"):
        crossings = (SOLID[:, None] - origins) / (ends - origins)
    enters, leaves = crossings.min(axis=0).max(axis=1), crossings.max(axis=0).min(axis=1)
    return int(hit.sum()), int((~hit & (enters > 0) & (enters < leaves) & (leaves < 1)).sum())
