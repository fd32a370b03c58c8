"""A coarse grid of where the field is dense enough to be worth sampling."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nerfjax.method import Arrays
from pallas_kernels.marching import Lattice

REFRESH_EVERY = 16
DECAY = 0.95
"""A cell remembers the most it has shown, fading by this much, since one probe can miss a thin surface."""
PARTS, WHOLE_UNTIL, LATE_DECAY = 4, 512, 0.9
"""After so many steps the scene has its shape, and a refresh takes only one part of the grid."""
MIN_THICKNESS = 0.01
WARMUP_STEPS = 400
"""The threshold rises from zero over these, so that nothing is pruned before it could be learned."""


def initial(allowed: np.ndarray) -> Arrays:
    """Cells that are not `allowed` are never occupied."""
    return {"thickness": np.zeros(allowed.shape, np.float32), "occupied": allowed.copy(), "allowed": allowed}


def refresh(
    aux: Arrays,
    density: Callable[[Array], Array],
    lattice: Lattice,
    step: Array,
    key: Array,
    since: int = REFRESH_EVERY,
) -> Arrays:
    """Probes one random point in every cell that is due, for the optical thickness of a step taken there.

    `step`, and the steps `since` the last refresh, count those of all devices.
    """
    shape, cells = aux["thickness"].shape, aux["thickness"].size
    size, is_early = -(-cells // PARTS), step <= WHOLE_UNTIL
    decay = jnp.where(is_early, DECAY, LATE_DECAY) ** (since / REFRESH_EVERY)

    def probe_part(part: Array, thickness: Array) -> Array:
        first = jnp.minimum(part * size, cells - size)
        cell = jnp.stack(jnp.unravel_index(first + jnp.arange(size), shape)[::-1])
        points = (cell + _jitter(jax.random.fold_in(key, part), (size,))) / shape[0]
        length: Array | float = lattice.min_step
        if lattice.contracted:
            from_edge = 2 - 4 * jnp.abs(points - 0.5).max(axis=0)
            length = lattice.step_length(1 / jnp.clip(from_edge, 1 / lattice.distance(jnp.float32(lattice.steps)), 1))
        remembered = decay * jax.lax.dynamic_slice(thickness, [first], [size])
        found = jnp.minimum(density(points) * length * lattice.fineness, 1)
        return jax.lax.dynamic_update_slice(thickness, jnp.maximum(remembered, found), [first])

    due = step // since % PARTS
    parts = jnp.where(is_early, 0, due), jnp.where(is_early, PARTS, due + 1)
    thickness = jax.lax.fori_loop(*parts, probe_part, aux["thickness"].ravel()).reshape(shape)
    threshold = jnp.minimum(MIN_THICKNESS * jnp.minimum(step / WARMUP_STEPS, 1), thickness.max() / 2)
    return {"thickness": thickness, "occupied": (thickness > threshold) & aux["allowed"]}


def _jitter(key: Array, shape: tuple[int, ...]) -> Array:
    """Three ten-bit fractions from one random word a cell."""
    bits = jax.random.bits(key, shape).ravel()
    return (((bits >> np.array([[0], [10], [20]], np.uint32)) & 1023) + 0.5) / 1024
