"""Turns dead slots into copies of live splats."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logit

from nerfjax.gaussians.pool import MIN_OPACITY, GaussianPool
from pallas_kernels.runs import search_sorted


def relocate(pool: GaussianPool, open_share: Array, key: Array) -> tuple[GaussianPool, Array]:
    """Fills the first `open_share` of each node's slots. Parents come from that node, in proportion to opacity.

    They and their copies are shrunk and dimmed, so that the picture hardly changes. Also marks the slots that changed.
    """
    opacity, slot, (first, end) = pool.opacities, jnp.arange(pool.size), pool.node_bounds()
    alive = opacity > MIN_OPACITY

    # Integer sums are exact, so a splat without weight is never drawn.
    weights = jnp.where(alive, opacity, 0)
    shares = weights / jnp.maximum(pool.node_sums(weights), 1e-30)
    totals = jnp.pad(jnp.cumsum(jnp.ceil(shares * (end - first) * (2**29 // pool.size)).astype(jnp.int32)), (1, 0))
    draws = jax.random.randint(key, slot.shape, totals[first], totals[end])
    dead = ~alive & (totals[end] > totals[first])  # A node with none alive keeps its faint ones, which may recover.
    born = dead & (slot - first < open_share * (end - first))
    source = jnp.where(born, search_sorted(totals[1:], draws, side="right"), slot)

    copies = jnp.bincount(source, length=pool.size)
    (shared_opacity, shrink), divided = share_among(opacity, jnp.maximum(copies, 1)), copies > 1
    pool = pool.updated(
        opacity_logits=jnp.where(divided, logit(shared_opacity), pool.slots.opacity_logits),
        log_scales=pool.slots.log_scales + jnp.where(divided, jnp.log(shrink), 0),
    )
    return pool.killed(dead).copied(source), divided | dead


def give_free_slots(pool: GaussianPool, priority: Array, wanting: Array, free: Array) -> Array:
    """Pairs each node's free slots with its most pressing splats. Returns each slot's source."""
    before, (first, _) = jnp.cumsum(free) - free, pool.node_bounds()
    rank = before - before[first]
    born = free & (rank < pool.node_sums(wanting))
    return jnp.where(born, pool.order_by(-priority)[first + rank], jnp.arange(pool.size))


def share_among(opacity: Array, copies: Array) -> tuple[Array, Array]:
    """The opacity and relative size at which coincident copies look like the one splat they replace.

    They match its alpha at the centre, and its integral along a line through the centre.
    """
    shared = -jnp.expm1(jnp.log1p(-jnp.minimum(opacity, 1 - 1e-6)) / copies)
    falloff = np.exp(-0.5 * np.arange(0.2, 6, 0.4, dtype=np.float32)[:, None] ** 2)
    stacked = -jnp.expm1(copies * jnp.log1p(-shared * falloff))
    return jnp.maximum(shared, MIN_OPACITY), opacity * falloff.sum() / stacked.sum(axis=0)
