"""The paths of the ego and the actors, on shared knots, and how training corrects them.

Row 0 is the ego's. A correction is a shift and a rotation vector in the node's own axes. Only knots at which a
training photo or sweep was taken learn one. The others follow from those, so held-out poses owe nothing to
held-out pixels.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nerfjax.geometry import poses, rotations
from nerfjax.geometry.arrays import Values, namespace
from nerfjax.geometry.trajectory import Trajectory

MIN_SPACING = 0.04
MAX_GAP = 0.35
"""Seconds from the nearest learned knot beyond which a path is no longer predicted from its neighbours."""
NEIGHBOURS_EACH_SIDE = 2
VELOCITY_SPAN = 0.1


class Paths(NamedTuple):
    """`times` is [knots]; `positions` and `quats_wxyz` are [nodes, knots, 3 or 4]."""

    times: Any
    positions: Any
    quats_wxyz: Any

    @classmethod
    def through(cls, times: np.ndarray, trajectories: Sequence[Trajectory]) -> "Paths":
        sampled = [trajectory.resampled(times) for trajectory in trajectories]
        quats = np.array([x.quats_wxyz for x in sampled])
        # Quaternions blend only if neighbours have the same sign.
        flips = np.where((quats[:, 1:] * quats[:, :-1]).sum(axis=-1, keepdims=True) < 0, -1, 1)
        quats[:, 1:] *= np.cumprod(flips, axis=1)
        return cls(times, np.array([x.positions for x in sampled]), quats)

    def at(self, time: Values | float) -> tuple[Array, Array]:
        """Each node's pose and twist, at one time or at a time of its own. Twists carry no gradient."""
        offsets = np.array([0, -VELOCITY_SPAN / 2, VELOCITY_SPAN / 2], np.float32)
        weights = knot_weights(self.times, jnp.reshape(time, (-1, 1)) + offsets)
        blended = (weights[..., None] * jnp.concatenate(self[1:], axis=-1)[:, None]).sum(axis=2)
        now, before, after = jnp.unstack(blended, axis=1)
        turn = rotations.multiply(after[:, 3:], rotations.inverse(before[:, 3:]))
        twists = jnp.hstack([after[:, :3] - before[:, :3], 2 * turn[:, 1:]]) / VELOCITY_SPAN
        return jnp.asarray(poses.from_parts(rotations.to_matrix(now[:, 3:]), now[:, :3])), jax.lax.stop_gradient(twists)

    def corrected(self, corrections: Values) -> "Paths":
        shifts = poses.rotate(rotations.to_matrix(self.quats_wxyz), corrections[..., :3])
        quats = rotations.multiply(self.quats_wxyz, rotations.from_vector(corrections[..., 3:]))
        return Paths(self.times, self.positions + shifts, quats)

    def trajectory(self, node: int) -> Trajectory:
        return Trajectory(
            *(np.asarray(x, np.float64) for x in (self.times, self.positions[node], self.quats_wxyz[node]))
        )


class Stencils(NamedTuple):
    """How each knot of each path is predicted from the learned knots around it.

    Attributes:
        learned: [nodes, knots] booleans.
        neighbours: [nodes, knots, 4] knots, other than itself.
        weights: theirs, in the polynomial through them.
        jitter: [nodes, knots, 6] by how much the logged pose departs from that polynomial.
    """

    learned: Any
    neighbours: Any
    weights: Any
    jitter: Any

    @classmethod
    def of(cls, logged: Paths, learned: np.ndarray) -> "Stencils":
        rows = [_stencils(logged.times, row) for row in learned]
        neighbours, weights, predictable = map(np.array, zip(*rows, strict=True))
        nodes = np.arange(len(learned))[:, None, None]
        back = rotations.inverse(logged.quats_wxyz)[:, :, None]
        shifts = logged.positions[:, :, None] - logged.positions[nodes, neighbours]
        turns = -rotations.to_vector(rotations.multiply(back, logged.quats_wxyz[nodes, neighbours]))
        departures = np.concatenate([poses.rotate(rotations.to_matrix(back), shifts), turns], axis=-1)
        return cls(learned, neighbours, weights, predictable[..., None] * (weights[..., None] * departures).sum(axis=2))

    def fill(self, corrections: Values) -> Values:
        """Gives the knots that learn nothing their corrections, [nodes, knots, 6].

        A log's jitter may be real, as a suspension's is, or noise, as a GPS's is. The learned knots show, axis
        by axis, what share of it is noise, and the others lose that share.
        """
        xp, learned = namespace(corrections), self.learned[..., None]
        around = corrections[np.arange(len(corrections))[:, None, None], self.neighbours]
        smooth = (self.weights[..., None] * around).sum(axis=2)
        undone, total = ((learned * x * self.jitter).sum(axis=1) for x in (smooth - corrections, self.jitter))
        noise = xp.clip(undone / (total + 1e-12), 0, 1)[:, None]
        if xp is jnp:
            noise = jax.lax.stop_gradient(noise)
        return xp.where(learned, corrections, smooth - noise * self.jitter)


def choose_knots(observed: Sequence[float], logged: Values) -> tuple[np.ndarray, np.ndarray]:
    """Times for the knots, at the observations and wherever else the log has a pose, and which are the former."""
    learned = _thinned(np.sort(observed))
    others = np.array([*logged, learned[0] - VELOCITY_SPAN, learned[-1] + VELOCITY_SPAN])
    following = np.searchsorted(learned, others)
    gaps = np.abs(others - learned.take([following - 1, following], mode="clip")).min(axis=0)
    times = np.sort(np.append(learned, _thinned(np.sort(others[gaps >= MIN_SPACING]))))
    return times, np.isin(times, learned)


def knot_weights(knots: Values, times: Array) -> Array:
    """[..., knots] weights that interpolate linearly, and extrapolate. Being dense, they need no search."""
    index = np.arange(len(knots) - 1)
    share = (times[..., None] - knots[:-1]) / (knots[1:] - knots[:-1])
    holds = ((times[..., None] >= knots[:-1]) | (index == 0)) & ((times[..., None] < knots[1:]) | (index == index[-1]))
    lead = [(0, 0)] * times.ndim
    return jnp.pad(holds * (1 - share), [*lead, (0, 1)]) + jnp.pad(holds * share, [*lead, (1, 0)])


def _thinned(times: np.ndarray) -> np.ndarray:
    kept = [*times[:1]]
    for time in times[1:]:
        if time - kept[-1] >= MIN_SPACING:
            kept.append(time)
    return np.array(kept)


def _stencils(times: np.ndarray, learned: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each knot's neighbours on one path, their weights, and whether they are near enough to predict its pose."""
    sides, through = np.arange(NEIGHBOURS_EACH_SIDE), np.cumsum(learned)[:, None]
    ranks = np.hstack([through - learned[:, None] - 1 - sides, through + sides])
    exists, neighbours = (
        (ranks >= 0) & (ranks < learned.sum()),
        np.append(np.flatnonzero(learned), 0).take(ranks, mode="clip"),
    )
    offsets = times[neighbours] - times[:, None]
    gaps = np.where(exists, np.abs(offsets), np.inf)
    enough = (gaps < MAX_GAP).sum(axis=1) >= 2
    nearest = np.eye(ranks.shape[1], dtype=bool)[gaps.argmin(axis=1)]
    kept = np.where(enough[:, None], gaps < MAX_GAP, nearest & exists)
    apart = offsets[:, None] - offsets[..., None]
    factors = np.divide(offsets[:, None], apart, out=np.ones_like(apart), where=kept[:, None] & (apart != 0))
    # A learned knot at the end of a path would judge the jitter by an extrapolation, and outweigh all others.
    is_inner = exists[:, 0] & exists[:, NEIGHBOURS_EACH_SIDE]
    return neighbours * kept, factors.prod(axis=-1) * kept, enough & (is_inner | ~learned)
