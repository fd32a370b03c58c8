"""Inputs for `march`."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from pallas_kernels.case import Case, Work, size_in_bytes
from pallas_kernels.march import march
from pallas_kernels.marching import Lattice, Occupied, Rays

FLOPS_PER_STEP = 16


def rays_at_a_shell(count: int, resolution: int, lattice: Lattice, thickness: float = 0.06) -> Case:
    """Rays from all round at a hollow ball. Some miss it, and some have no steps at all."""
    rng = np.random.default_rng(count)
    origins = rng.normal(size=(3, count))
    origins *= 1.5 / np.linalg.norm(origins, axis=0)
    directions = rng.normal(0, 0.35, (3, count)) - origins
    first = rng.random(count) + 0.3 / lattice.min_step
    last = first + lattice.steps * rng.uniform(-0.1, 1.2, count)
    rays = Rays(
        *(x.astype(np.float32) for x in (origins, directions / np.linalg.norm(directions, axis=0), first, last))
    )
    radii = np.linalg.norm((np.indices((resolution,) * 3) + 0.5) / resolution - 0.5, axis=0)
    grid = np.abs(radii - 0.3) < thickness / 2
    steps = np.clip(last - first, 0, lattice.steps).sum()
    work = Work(FLOPS_PER_STEP * steps, size_in_bytes((rays, grid)) + count * lattice.steps / 4)
    return Case(march, (rays,), {"lattice": lattice}, work, None, constants=(grid,), comparable=_as_floats)


def _as_floats(occupied: Occupied) -> Any:
    """Rounding may put a step on a cell's very face in either cell, which hardly moves sums over rays."""
    bits = (occupied.words[..., None] >> jnp.arange(32)) & 1
    return bits.sum(axis=0).astype(jnp.float32), occupied.totals.sum(axis=1).astype(jnp.float32)


_BOX, _UNBOUNDED = Lattice(1024, 2 * 3**0.5 / 1024), Lattice(1024, 2 * 3**0.5 / 1024, 1 / 200, contracted=True)
CHECKS = {
    "box": lambda: rays_at_a_shell(37, 16, Lattice(256, 0.012), thickness=0.2),
    "nothing_occupied": lambda: rays_at_a_shell(37, 16, Lattice(256, 0.012), thickness=0),
    "contracted": lambda: rays_at_a_shell(37, 12, Lattice(64, 0.05, 0.05, contracted=True), thickness=0.2),
    "more_words_than_lanes": lambda: rays_at_a_shell(3, 16, Lattice(2048, 0.001), thickness=0.2),
}
BENCHMARKS = {
    "32k_rays_unbounded": lambda: rays_at_a_shell(2**15, 192, _UNBOUNDED),
    "64k_rays": lambda: rays_at_a_shell(2**16, 128, _BOX),
    "640k_rays": lambda: rays_at_a_shell(640_000, 128, _BOX),
}
