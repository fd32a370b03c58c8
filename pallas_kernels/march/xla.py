"""Marching in plain JAX: all steps at once, fused into the reduction that packs their bits."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pallas_kernels.marching import STEPS_PER_WORD, Lattice, Occupied, Rays

UNROLL = 8
"""The steps that a thread takes before the reduction: the fastest of 1, 4, 8 and 32 on an H200."""


def march(rays: Rays, cells: Array, resolution: int, lattice: Lattice) -> Occupied:
    origins, directions, first, last = (jnp.asarray(x)[..., None, None] for x in rays)
    lane, word = jnp.arange(0, STEPS_PER_WORD, UNROLL), jnp.arange(0, lattice.steps, STEPS_PER_WORD)[:, None]
    bits = jnp.int32(0)
    for offset in range(UNROLL):
        step = first + (word + lane + offset).astype(jnp.float32)
        cell = lattice.cell(jnp.unstack(origins), jnp.unstack(directions), step, resolution)
        is_occupied = cells.at[cell].get(mode="promise_in_bounds", wrap_negative_indices=False) != 0
        bits |= ((step < last) & is_occupied).astype(jnp.int32) << (lane + offset)
    words = lax.optimization_barrier(bits.sum(axis=-1))
    return Occupied(words, _running_totals(lax.population_count(words)))


def _running_totals(counts: Array) -> Array:
    """As a product, which is quicker than XLA's cumsum. Counts of up to 32 are exact in bfloat16."""
    triangle = np.triu(np.ones((counts.shape[1],) * 2, jnp.bfloat16))
    return jnp.dot(counts.astype(jnp.bfloat16), triangle, preferred_element_type=jnp.float32).astype(jnp.int32)
