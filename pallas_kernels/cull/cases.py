"""Inputs for `cull`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pallas_kernels.case import Case, Work, size_in_bytes
from pallas_kernels.cull import Kept, Rule, cull
from pallas_kernels.hash_encode import Pyramid
from pallas_kernels.march import march
from pallas_kernels.march.cases import rays_at_a_shell
from pallas_kernels.marching import Lattice

FEATURES = 4


def rays_through_noise(count: int, lattice: Lattice, pyramid: Pyramid, *, room: int, budget: int, half: bool) -> Case:
    """A random field in a thick shell. Its steps range from clear to opaque, so rays end at any depth."""
    rng, shell = np.random.default_rng(count), rays_at_a_shell(count, 32, lattice, thickness=0.2)
    occupied = jax.device_get(jax.jit(lambda *x: march(*x, lattice=lattice))(*shell.inputs, *shell.constants))
    width, hidden = len(pyramid.resolutions) * FEATURES, 64 if half else 16
    shapes = {(pyramid.entries, FEATURES): 2, (width, hidden): width**-0.5, (hidden, 2): 3 * hidden**-0.5}
    table, *weights = (rng.normal(0, x, shape).astype(np.float16).astype(np.float32) for shape, x in shapes.items())
    weights[-1] -= weights[-1].mean(axis=0)
    constants = weights, shell.inputs[0], occupied, rng.random(count, np.float32)
    options = {"pyramid": pyramid, "lattice": lattice, "rule": Rule(0.02, 0.05, 1e-3)}
    options |= {"room": room, "budget": budget, "half": half}
    work = Work(budget * (16 * width + 2 * (width + 1) * hidden), size_in_bytes((table, constants)) + 12 * budget)
    tolerance = 0.02 if half else Case.tolerance
    return Case(cull, (table,), options, work, None, constants=constants, comparable=_by_ray, tolerance=tolerance)


def _by_ray(kept: Kept) -> list[Array]:
    """Running sums, in which it hardly counts if rounding moves a chance across a draw."""
    sums = (jnp.zeros(len(kept.ends)).at[kept.ray].add(x) for x in (kept.step * 1.0, kept.step * kept.chance))
    return [*map(jnp.cumsum, (*sums, kept.whole * 1.0)), kept.ends * 1.0]


_SMALL, _NGP = Pyramid((2, 5, 23, 150), 256), Pyramid(tuple(16 << level for level in range(8)), 2**19)
_BOX, _UNBOUNDED = Lattice(1024, 2 * 3**0.5 / 1024), Lattice(1024, 2 * 3**0.5 / 1024, 1 / 200, contracted=True)
CHECKS = {
    "over_budget": lambda: rays_through_noise(9, Lattice(128, 0.025), _SMALL, room=512, budget=80, half=False),
    "half_contracted_out_of_room": lambda: rays_through_noise(
        19, Lattice(128, 0.03, 0.02, contracted=True), _SMALL, room=400, budget=400, half=True
    ),
}
BENCHMARKS = {
    "8k_rays_unbounded": lambda: rays_through_noise(2**13, _UNBOUNDED, _NGP, room=2**20, budget=2**18, half=True),
    "16k_rays": lambda: rays_through_noise(2**14, _BOX, _NGP, room=2**22, budget=2**20, half=True),
}
