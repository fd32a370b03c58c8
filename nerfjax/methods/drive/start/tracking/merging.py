"""Joins what tracking found to a log's own boxes, which start and stop with the labeller's range and field of view."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from nerfjax.data.drive import Actor, ActorId
from nerfjax.geometry import poses
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.methods.drive.start.tracking import Track
from nerfjax.methods.drive.start.tracking.fitting import RIGID

MARGIN = np.array([0.5, 0.3, 1.0])
"""Two boxes are of one thing if the centre of either is within so many metres of the other."""
MOST_TAKEN = 0.4
"""A track that spends more of its time in others' boxes has gone from one of them to the next."""
SAME_TIME, LONGEST_STEP = 0.02, 0.75
"""Seconds between boxes. Key frames are less far apart, and over a longer step a straight line is no guide."""

Spans = dict[ActorId, tuple[float, float]]


def merged(labelled: Sequence[Actor], tracks: Sequence[Track], first_id: int) -> tuple[list[Actor], Spans]:
    """All the actors, and by id the times between which tracking followed those that it found or continued."""
    actors, spans = list(labelled), Spans()
    found = [Actor(0, body.label, body.size, body.path, body.label not in RIGID) for body, _ in tracks]
    # Each is first put down where it was seen, so that none coasts into the place of another.
    pending: list[tuple[int, Actor]] = []
    for whole, (_, (first, last)) in zip(found, tracks, strict=True):
        times = whole.trajectory.times
        seen = dataclasses.replace(
            whole, trajectory=whole.trajectory.resampled(times[(times >= first) & (times <= last)])
        )
        owners = [index for index, actor in enumerate(actors) if _is_same(actor, seen)]
        if not owners and _is_taken(seen, np.asarray(seen.trajectory.times), actors).mean() < MOST_TAKEN:
            owners = [len(actors)]
            actors.append(dataclasses.replace(seen, id=first_id + len(actors) - len(labelled)))
        for index in sorted(owners, key=lambda index: actors[index].lifetime):
            actors[index] = _continued(_filled(actors[index], seen), seen, actors)
            start, end = spans.get(actors[index].id, (first, last))
            spans[actors[index].id] = min(start, first), max(end, last)
            pending.append((index, whole))
    for index, whole in pending:
        actors[index] = _continued(actors[index], whole, actors)
    return actors, spans


def _is_same(known: Actor, found: Actor) -> bool:
    """Judged at the known boxes, unless it was found only between two."""
    times = np.asarray(known.trajectory.times)[found.is_present(known.trajectory.times)]
    times = times if len(times) else np.asarray(found.trajectory.times)
    return bool(_meet(known, found, times).sum() > np.sum(known.is_present(times)) / 2)


def _is_taken(actor: Actor, times: np.ndarray, others: Sequence[Actor]) -> np.ndarray:
    return np.any([np.zeros(len(times), bool), *(_meet(actor, other, times) for other in others)], axis=0)


def _meet(first: Actor, second: Actor, times: np.ndarray) -> np.ndarray:
    """Whether, at each time, they are both there and in one place."""
    present = np.asarray(first.is_present(times) & second.is_present(times))
    reach = np.maximum(first.size, second.size) / 2 + MARGIN
    if present.any():
        apart = first.trajectory.positions_at(times) - second.trajectory.positions_at(times)
        present &= np.vecdot(apart, apart) < reach @ reach
    if not present.any():
        return present
    one, other = first.trajectory.at(times), second.trajectory.at(times)
    offsets = np.abs(poses.transform(poses.invert(one), other[..., :3, 3]))
    return present & (offsets < reach).all(axis=-1)


def _filled(actor: Actor, guide: Actor) -> Actor:
    """Across each gap whose ends both lie on the guide, it follows that."""
    known, times = np.asarray(actor.trajectory.times), np.asarray(guide.trajectory.times)
    for gap in np.flatnonzero(np.diff(known) > LONGEST_STEP):
        if _meet(actor, guide, ends := known[gap : gap + 2]).all():
            actor = _guided(actor, guide, ends, times[(times > ends[0] + SAME_TIME) & (times < ends[1] - SAME_TIME)])
    return actor


def _continued(actor: Actor, guide: Actor, others: Sequence[Actor]) -> Actor:
    """Each end that lies on the guide goes on with it, until it meets another actor."""
    times = np.asarray(guide.trajectory.times)
    for end, direction in (0, -1), (-1, 1):
        time = np.asarray(actor.trajectory.times)[[end]]
        beyond = times[direction * (times - time) > SAME_TIME][::direction]
        if len(beyond) and _meet(actor, guide, time).all():
            taken = _is_taken(guide, beyond, [other for other in others if other.id != actor.id])
            actor = _guided(actor, guide, time, beyond[~np.logical_or.accumulate(taken)])
    return actor


def _guided(actor: Actor, guide: Actor, ends: np.ndarray, times: np.ndarray) -> Actor:
    """With boxes at these `times` too, which are as far from the guide's as at one or two `ends`."""
    offsets = Trajectory.from_poses(ends, poses.invert(guide.trajectory.at(ends)) @ actor.trajectory.at(ends))
    boxes = np.concatenate([actor.trajectory.poses, guide.trajectory.at(times) @ offsets.at(times)])
    order = np.argsort(moments := np.append(actor.trajectory.times, times))
    return dataclasses.replace(actor, trajectory=Trajectory.from_poses(moments[order], boxes[order]))
