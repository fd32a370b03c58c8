"""Follows segments from turn to turn, starting with the clearest sight of anything that moves."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.spatial

from nerfjax.methods.drive.start.tracking.segments import MOVING_SHARE, Segments

LEAST_SEED, MOST_TRIES = 5, 3
STEPS_A_TURN = 64
"""Bounds the work in a crowd, or where wrong poses make everything seem to move."""
TOP_SPEED, USUAL_SPEED, ACCELERATION = 40.0, 3.0, 3.0
JITTER = 0.12
"""Metres by which a sighting may be misplaced."""
LONGEST_GAP = 1.25
"""Seconds for which a track may be hidden."""
CELL, MOST_STEPS = 0.1, 14
"""Shifts are tried on this grid, or on a coarser one where they would be over so many steps each way."""
MOST_MATCHED, MATCH_WEIGHT = 48, 14
"""So many points are shifted, and count for at most so many independent ones."""
REMEMBERED = 5
"""So many of the last sightings are what the next must look like."""
NEAR, HEADWAY, LONGEST_REACH = 0.5, 0.2, 2.0
"""A part of the same thing is this many metres away, or along its way as far as it goes in so many seconds."""
SLOW = 2.0
"""Metres a second. What is slower may be about to stand still, or have just done so."""


class Sighting(NamedTuple):
    """Some `points` of a turn, by index, and where their owner is from above, relative to its first sighting.

    `moving` is the share of them that other sweeps saw through.
    """

    turn: int
    points: np.ndarray
    position: np.ndarray
    velocity: np.ndarray
    moving: float

    @property
    def speed(self) -> float:
        return float(np.hypot(*self.velocity))


class Tracker:
    """Gives each segment to one track at most."""

    def __init__(self, turns: Sequence[Segments]) -> None:
        self.turns = turns
        self.free = [np.ones(len(turn.points), bool) for turn in turns]
        self._tries = [np.zeros(len(turn.points), np.int8) for turn in turns]
        self._is_strict, self._steps_left = False, STEPS_A_TURN * len(turns)

    def seeds(self) -> Iterator[tuple[int, int]]:
        """Turns and segments, from that with most moving points to that with fewest, while there are steps left."""
        found = [
            (count, index, segment)
            for index, turn in enumerate(self.turns)
            for segment, count in enumerate(np.bincount(turn.segments[turn.moving]).tolist())
            if count >= LEAST_SEED and turn.moves[segment]
        ]
        return (seed[1:] for seed in sorted(found, reverse=True) if self._steps_left > 0)

    def follow(self, index: int, segment: int) -> list[Sighting]:
        """In the order of time. There are none if that segment is taken, or has been tried enough."""
        points = np.flatnonzero(self.turns[index].segments == segment)
        tries = self._tries[index][points[0]]
        if tries >= MOST_TRIES or not self.free[index][points].all():
            return []
        self._is_strict = tries == 1  # Two that touched and parted may have spoilt the first try.
        seed = Sighting(index, points, np.zeros(2), np.zeros(2), self.turns[index].moving[points].mean())
        later = self._onwards([seed], 1)
        # Going back starts from what going on has learned.
        track = self._onwards(later[:REMEMBERED][::-1], -1)[::-1] + later[REMEMBERED:]
        if len(later) == 1 < len(track):
            track = self._onwards(track, 1)
        for sighting in track:
            self._tries[sighting.turn][sighting.points] += 1
        return track

    def _onwards(self, track: list[Sighting], direction: int) -> list[Sighting]:
        spread, index = 1.0 if len(track) > 1 else USUAL_SPEED, track[-1].turn + direction
        while 0 <= index < len(self.turns):
            elapsed, skipped = self.turns[index].time - self.turns[track[-1].turn].time, abs(index - track[-1].turn) - 1
            if abs(elapsed) > LONGEST_GAP or skipped >= len(track):
                break
            self._steps_left -= 1
            if step := self._step(track[-REMEMBERED:], index, elapsed, np.hypot(spread, ACCELERATION * elapsed)):
                sighting, spread = step
                track = (
                    [*track, sighting] if len(track) > 1 else [track[0]._replace(velocity=sighting.velocity), sighting]
                )
            if len(track) == 4 and np.mean([x.moving for x in track[1:]]) < MOVING_SHARE:
                break
            index += direction
        return track

    def _step(self, recent: list[Sighting], index: int, elapsed: float, spread: float) -> tuple[Sighting, float] | None:
        """The sighting in that turn, if any, and how uncertain its velocity is. `spread` is that of the last."""
        turn, last, is_new = self.turns[index], recent[-1], len(recent) == 1
        position = last.position + last.velocity * elapsed
        expected = np.vstack(
            [_at_turn(self.turns[x.turn], x.points, x.velocity) + np.append(position - x.position, 0) for x in recent]
        )
        doubt = np.hypot(spread * elapsed, JITTER)
        reach = min(abs(elapsed) * TOP_SPEED if is_new else 3 * doubt, TOP_SPEED / 4)

        low, high = expected.min(axis=0) - reach - 2 * LONGEST_REACH, expected.max(axis=0) + reach + 2 * LONGEST_REACH
        x, y = turn.points[:, 0], turn.points[:, 1]
        around = np.flatnonzero((x > low[0]) & (x < high[0]) & (y > low[1]) & (y < high[1]) & self.free[index])
        whole = np.bincount(turn.segments[around], minlength=len(turn.moves)) > 0.9 * np.bincount(turn.segments)
        around = around[whole[turn.segments[around]]]
        moving, still = turn.moves[turn.segments[around]], turn.still[around]
        # Each choice is only for want of the last, so that a track does not stay behind at a post that it passes.
        for allowed in [moving] if is_new else [~still, np.ones_like(still)][: 1 + (last.speed < SLOW)]:
            if not allowed.any():
                continue
            candidates = around[allowed]
            seen = _at_turn(turn, candidates, last.velocity)
            shift, error = _best_shift(expected, seen, reach, doubt)
            own = _belonging(
                expected[:, :2] + shift, last.velocity, seen[:, :2], turn.segments[candidates], moving[allowed]
            )
            if own.any():
                if self._is_strict:
                    own = turn.segments[candidates] == np.bincount(turn.segments[candidates[own]]).argmax()
                shift = _between_outlines(shift, expected[-len(last.points) :, :2], seen[own, :2])
                gain = 1 if is_new else (spread * elapsed / doubt) ** 2  # a Kalman filter's
                velocity, points = last.velocity + gain * shift / elapsed, candidates[own]
                sighting = Sighting(index, points, position + shift, velocity, turn.moving[points].mean())
                return sighting, np.hypot(spread * np.sqrt(1 - gain), gain * np.hypot(error, JITTER) / elapsed)
        return None


def _at_turn(turn: Segments, points: np.ndarray, velocity: np.ndarray) -> np.ndarray:
    """Where they are at the turn's own time, with heights above the ground."""
    carried = np.outer(turn.times[points] - turn.time, velocity)
    return turn.points[points] - np.column_stack([carried, turn.ground[points]])


def _best_shift(expected: np.ndarray, seen: np.ndarray, reach: float, spread: float) -> tuple[np.ndarray, float]:
    """The shift that lays `expected` on `seen`, and its standard error, by correlation under a heavy-tailed prior."""
    cell = max(CELL, reach / MOST_STEPS)
    steps, sample = int(reach / cell) + 2, expected[:: len(expected) // MOST_MATCHED + 1]
    x, y, z = (seen.T[:, None] - sample.T[..., None]) / cell
    pairs = np.nonzero((np.abs(x) < steps) & (np.abs(y) < steps))
    # For each point and shift, minus the squared distance to its nearest match.
    nearness = np.full((len(sample), 2 * steps + 1, 2 * steps + 1), -99, np.float32)
    cells = pairs[0], (x[pairs] + steps + 0.5).astype(int), (y[pairs] + steps + 0.5).astype(int)
    np.maximum.at(nearness, cells, -((z[pairs] / 2.5) ** 2))
    for _ in range(2):
        exact, nearness = nearness.mT.copy(), nearness.mT.copy()
        for step in 1, 2, 3:
            np.maximum(nearness[:, step:], exact[:, :-step] - step**2, out=nearness[:, step:])
            np.maximum(nearness[:, :-step], exact[:, step:] - step**2, out=nearness[:, :-step])
    matches = np.exp(nearness / 4).mean(axis=0).ravel()

    shifts = cell * (np.indices((2 * steps + 1,) * 2).reshape(2, -1) - steps)
    scores = min(len(sample), len(seen), MATCH_WEIGHT) * matches - 2 * np.log1p((shifts**2).sum(axis=0) / spread**2 / 2)
    near_best = np.abs(shifts - shifts[:, [scores.argmax()]]).max(axis=0) < 2 * NEAR
    weights = np.exp(scores - scores.max()) * near_best
    mean = np.average(shifts, axis=1, weights=weights)
    return mean, float(np.sqrt(np.average(((shifts.T - mean) ** 2).sum(axis=1), weights=weights)))


def _between_outlines(shift: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Kept within what the two ends say, along and across. On a plain flank, correlation follows the LiDAR's rays."""
    centred = before - before.mean(axis=0)
    axes = np.linalg.eigh(centred.T @ centred)[1]
    before, after = before @ axes, after @ axes
    ends = [after.min(axis=0) - before.min(axis=0), after.max(axis=0) - before.max(axis=0)]
    return axes @ np.median([shift @ axes, *ends], axis=0)


def _belonging(
    expected: np.ndarray, velocity: np.ndarray, seen: np.ndarray, segments: np.ndarray, moving: np.ndarray
) -> np.ndarray:
    """Which of `seen` are in a segment that lies where expected. One that moves may be a part not seen before."""
    speed, angle = np.linalg.norm(velocity), np.arctan2(velocity[1], velocity[0])
    axes = np.array([(np.cos(angle), -np.sin(angle)), (np.sin(angle), np.cos(angle))])
    axes /= np.clip(HEADWAY * speed, NEAR, LONGEST_REACH), NEAR
    distances, _ = scipy.spatial.KDTree(expected @ axes, balanced_tree=False).query(seen @ axes, distance_upper_bound=3)
    sizes = np.bincount(segments)
    near, about = (np.bincount(segments, distances < limit)[segments] / sizes[segments] for limit in (1, 3))
    return (near > 0.6) | (moving & (near > 0) & (about > 0.5))
