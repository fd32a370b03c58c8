"""Boxes into actors. One that was drawn on a sweep is where its object was as the LiDAR passed, not at the stamp."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from nerfjax.data.drive import Actor, Scan, Sweep, mean_speed
from nerfjax.data.formats.drive_log import Box, actors_of
from nerfjax.data.formats.recording.sweeps import MeasuredLidar
from nerfjax.geometry.trajectory import Trajectory

_MOVING = 0.5  # metres a second
_NOISE, _PADDING, _TRAVEL = 0.1, 0.5, 3.0  # metres: outside a box, inside it, and in one turn


def tracked(
    boxes: Sequence[Box], lidars: Sequence[MeasuredLidar], sample: Sequence[Sweep], notes: list[str]
) -> list[Actor]:
    """Labels made by a simulator are true at their stamps. They keep those, if that fits the returns better."""
    actors = actors_of(boxes, notes)
    if not (actors and lidars):
        return actors
    scanned = [_as_scanned(actor, lidars) for actor in actors]
    moving = [mean_speed(actor) > _MOVING for actor in actors]
    scans = [sweep.scan(lidars[0].ego) for sweep in sample if any(moving)]
    if _fit(itertools.compress(actors, moving), scans) > _fit(itertools.compress(scanned, moving), scans):
        return actors
    notes.append("Timed each box by when the LiDAR passed it, not by its sweep's timestamp.")
    return scanned


def _as_scanned(actor: Actor, lidars: Sequence[MeasuredLidar]) -> Actor:
    """Where one turn ends and the next begins, two boxes may show nearly the same moment. The first stands for both."""
    stamps, positions, quats = map(np.asarray, dataclasses.astuple(actor.trajectory))
    times = np.mean([lidar.passing(stamps, positions) for lidar in lidars], axis=0)
    kept = np.r_[True, times[1:] - np.maximum.accumulate(times)[:-1] > np.diff(stamps) / 4]
    return dataclasses.replace(actor, trajectory=Trajectory(times[kept], positions[kept], quats[kept]))


def _fit(actors: Iterable[Actor], scans: Sequence[Scan]) -> float:
    """How many returns lie on the boxes' sides, above the road. One that is only near counts for less."""
    total, times = 0.0, [float(np.median(scan.times)) if len(scan.times) else np.inf for scan in scans]
    for actor, (scan, time) in itertools.product(actors, zip(scans, times, strict=True)):
        if actor.is_present(time):
            centre, reach = actor.trajectory.at(time)[:3, 3], np.linalg.norm(actor.size) / 2 + _TRAVEL
            near = np.flatnonzero(np.abs(scan.points[:, 0] - centre[0]) < reach)
            near = near[np.abs(scan.points[near, 1] - centre[1]) < reach]
            near = near[np.abs(scan.points[near, 2] - centre[2]) < actor.size[2] / 3]
            local = actor.trajectory.carry(scan.points[near], scan.times[near], back=True)
            outside = (np.abs(local) - actor.size / 2)[:, :2].max(axis=1)
            total += np.exp(-np.where(outside > 0, outside / _NOISE, -outside / _PADDING)).sum()
    return total
