"""Walks rays through an occupancy grid, and notes which of their steps are worth a sample."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from pallas_kernels.dispatch import Implementation, resolve
from pallas_kernels.march import pallas, xla
from pallas_kernels.marching import STEPS_PER_WORD, Lattice, Occupied, Rays

STEP_COUNTS = tuple(STEPS_PER_WORD << doublings for doublings in range(8))


def march(
    rays: Rays, grid: Bool[Array, "n n n"], *, lattice: Lattice, implementation: Implementation = "auto"
) -> Occupied:
    """Tests every step of every ray against `grid[z, y, x]`. It has no gradient; `compact` lists the result."""
    if lattice.steps not in STEP_COUNTS:
        raise ValueError(f"a lattice must have one of {STEP_COUNTS} steps, not {lattice.steps}")
    if grid.shape != (len(grid),) * 3 or rays.origins.shape != (3, len(rays.first)):
        raise ValueError(f"expected a cubic grid and origins [3, rays]; got {grid.shape} and {rays.origins.shape}")
    rays, cells = lax.stop_gradient(rays), grid.astype(jnp.int8).ravel()
    implementation = resolve(implementation)
    if implementation == "xla":
        return xla.march(rays, cells, len(grid), lattice)
    return pallas.march(rays, cells, len(grid), lattice, implementation)
