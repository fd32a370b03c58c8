"""Follows people point by point, since two who pass each other or walk together make one segment."""

import numpy as np

from nerfjax.methods.drive.start.tracking.association import LEAST_SEED, Sighting, Tracker
from nerfjax.methods.drive.start.tracking.segments import Segments

RADIUS, HEIGHTS = 0.5, (1.0, 2.2)
"""In metres: of a person from above, and of a head over the ground."""
RUNNING = 3.5
STANDING = 0.5
SMOOTHING = 1.3
"""Seconds over which a walk is taken to be steady."""
LEAST_SHOWN = 0.3
"""A share of its usual points. Fewer may be a neighbour's arm."""
OWN_SHARE, LEAST_ALONE = 0.8, 0.25
"""A person fills so much of a segment, in that share of the sightings. A corner of a slow car does not."""


def is_person(seed: Sighting, turn: Segments) -> bool:
    """Whether it has the size of one."""
    height = (turn.points[seed.points, 2] - turn.ground[seed.points]).max()
    return bool(HEIGHTS[0] < height < HEIGHTS[1]) and fits_in(RADIUS, seed, turn)


def fits_in(radius: float, seed: Sighting, turn: Segments) -> bool:
    return bool(_near(turn.points[seed.points, :2], seed.position, radius).mean() > 0.9)


class PeopleTracker(Tracker):
    """Takes from a turn only the points round where it expects someone."""

    remembered, most_tries = 12, 1

    def follow(self, seed: Sighting) -> list[Sighting]:
        track = super().follow(seed)
        turns = [self.turns[x.turn] for x in track]
        alone = [
            len(x.points) > OWN_SHARE * turn.sizes[np.unique(turn.segments[x.points])].sum()
            for x, turn in zip(track, turns, strict=True)
        ]
        is_clear = sum(len(x.points) for x in track) >= LEAST_SEED * len(track)  # A few points can slide along a hedge.
        return track if is_clear and sum(alone) > LEAST_ALONE * len(track) else []

    def _step(self, recent: list[Sighting], index: int, elapsed: float, spread: float) -> tuple[Sighting, float] | None:
        turn = self.turns[index]
        times, places = np.array([self.turns[x.turn].time - turn.time for x in recent]), [x.position for x in recent]
        centre, velocity = _steady(times, np.array(places))
        around = turn.within(centre - 3 * RADIUS, centre + 3 * RADIUS)
        around = around[self.free[index][around]]
        if len(recent) == 1 or np.hypot(*velocity) > STANDING:
            around = around[~turn.still[around]]
        seen = turn.points[around, :2] - np.outer(turn.times[around] - turn.time, velocity)
        reach = RADIUS + (len(recent) == 1) * min(abs(elapsed), RADIUS)
        for radius in reach, RADIUS, RADIUS:  # mean shift
            if not (own := _near(seen, centre, radius)).any():
                return None
            centre = seen[own].mean(axis=0)
        _, velocity = _steady(np.append(times, 0), np.array([*places, centre]))
        if own.sum() < LEAST_SHOWN * np.mean([len(x.points) for x in recent]) or np.hypot(*velocity) > RUNNING:
            return None
        return Sighting(index, around[own], centre, velocity, turn.moving[around[own]].mean()), spread


def _near(points: np.ndarray, centre: np.ndarray, radius: float) -> np.ndarray:
    return np.square(points - centre).sum(axis=1) < radius**2


def _steady(times: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The place at time 0, and the velocity, of a line through the last few."""
    count = max(int(np.count_nonzero(np.abs(times - times[-1]) < SMOOTHING)), 2)
    times, places = times[-count:], places[-count:]
    centred = times - times.mean()
    velocity = centred @ places / (centred @ centred + 1e-9)
    return places.mean(axis=0) - times.mean() * velocity, velocity
