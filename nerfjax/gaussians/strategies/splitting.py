"""Fills free slots by splitting live splats in two."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import logit

from nerfjax.gaussians.pool import MIN_OPACITY, GaussianPool
from nerfjax.gaussians.strategies.relocation import give_free_slots
from pallas_kernels.project.maths import rotation_columns

OFFSET, SHRINK, DIM = 0.8, 0.6, 0.65
"""Of the two halves, against their parent. The first two keep its variance."""
MEMORY = 0.1
"""The share of the run over which a splat's score fades by e."""
SCORE_INHERITED = 0.3
"""By each half."""


def fade(interval: int, steps: int) -> float:
    """The share of a score that is kept from one refinement to the next."""
    return math.exp(-interval / (MEMORY * steps))


def split(pool: GaussianPool, scores: Array, alive: Array, open_share: Array, key: Array) -> tuple[GaussianPool, Array]:
    """Fills the first `open_share` of each node's slots, and frees those not `alive`. Also marks the halves.

    A node's splats are drawn in proportion to their score times their opacity, each at most once.
    """
    alive |= pool.used & (pool.node_sums(alive.astype(int)) == 0)  # Faint ones may yet recover.
    wanting = alive & (scores > 0)
    # Gumbel's noise makes the top of the order such a draw.
    priority = jnp.where(wanting, jnp.log(scores * pool.opacities) + jax.random.gumbel(key, scores.shape), -jnp.inf)
    slot, (first, end) = jnp.arange(pool.size), pool.node_bounds()
    source = give_free_slots(pool, priority, wanting, ~alive & (slot - first < open_share * (end - first)))
    halves = (jnp.bincount(source, length=pool.size) > 1)[source]
    return _halved(pool.killed(~alive).copied(source), halves, source != slot).without_moments(halves), halves


def _halved(pool: GaussianPool, which: Array, is_second: Array) -> GaussianPool:
    """Makes each pair of copies the two halves of their splat, along its longest axis."""
    means, quats, log_scales, logits = pool.slots[:4]
    longest = which & (jnp.arange(3)[:, None] == log_scales.argmax(axis=0))
    axes = jnp.array(rotation_columns(jnp.unstack(quats)))
    reach = (axes * (longest * jnp.exp(log_scales))[:, None]).sum(axis=0)
    return pool.updated(
        means=means + jnp.where(is_second, OFFSET, -OFFSET) * reach,
        log_scales=log_scales + longest * math.log(SHRINK),
        opacity_logits=jnp.where(which, logit(jnp.maximum(DIM * pool.opacities, 2 * MIN_OPACITY)), logits),
    )
