"""Finds the step that a slot holds, as elementwise maths shared by the kernel and its XLA reference."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels.marching import STEPS_PER_WORD, Occupied
from pallas_kernels.runs import count_below


def sample_in_slot(slot: Array, ray: Array, occupied: Occupied, ends: Any, shifts: Any) -> tuple[Array, Array]:
    """Returns the ray and the step. The slot holds the ray's occupied step of rank `slot + shifts[ray]`."""
    step, is_padding = occupied_step(occupied, ray, slot + shifts[ray]), slot >= ends[ray]
    return jnp.where(is_padding, 0, ray), jnp.where(is_padding, 0, step)


def occupied_step(occupied: Occupied, ray: Array, rank: Array) -> Array:
    """The one that has `rank` of the ray's occupied steps before it."""
    word = jnp.minimum(count_below(occupied.totals, rank + 1, (ray,)), occupied.words.shape[1] - 1)
    bits = occupied.words[ray, word]
    return word * STEPS_PER_WORD + _set_bit(bits, rank - occupied.totals[ray, word] + lax.population_count(bits))


def _set_bit(bits: Array, rank: Array) -> Array:
    """The position of the set bit that has `rank` set bits below it, by bisection."""
    position = jnp.zeros_like(bits)
    for width in (16, 8, 4, 2, 1):
        below = lax.population_count((bits >> position) & ((1 << width) - 1))
        position, rank = (
            jnp.where(rank < below, position, position + width),
            jnp.where(rank < below, rank, rank - below),
        )
    return position
