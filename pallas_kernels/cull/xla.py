"""Culling in plain JAX: the other ops' references, on a buffer of all the occupied steps."""

import jax.numpy as jnp
from jax import Array

from pallas_kernels.compact import compact
from pallas_kernels.cull import maths
from pallas_kernels.cull.maths import Candidates, Field, Rule
from pallas_kernels.hash_encode import Pyramid, hash_encode
from pallas_kernels.integrate import integrate
from pallas_kernels.marching import Lattice
from pallas_kernels.mlp import mlp


def cull(
    field: Field, candidates: Candidates, pyramid: Pyramid, lattice: Lattice, rule: Rule, room: int, budget: int
) -> tuple[Array, Array, Array]:
    """Each slot's ray and packed step, and where the rays would end with a budget for all."""
    rays, occupied, starts, counts, draws = candidates
    ray, step, ends = compact(occupied, jnp.zeros_like(counts), counts, budget=room, implementation="xla")
    distance, point = lattice.locate(rays, ray, step)
    dtype = field.table.dtype
    half = dtype == jnp.float16
    encoded = hash_encode(field.table, jnp.stack(point), pyramid=pyramid, half=half, dtype=dtype, implementation="xla")
    log_density = mlp(encoded, field.weights, half=half, implementation="xla")[:, 0]
    thickness = maths.thickness_of(log_density, lattice.step_length(distance))
    integral = integrate(thickness, jnp.zeros((0, room)), ends, longest=lattice.steps, implementation="xla")

    chance = rule.chance(thickness, integral.transmittance)
    running = jnp.cumsum(chance)
    keep = maths.is_kept(running + (draws - _before(running, starts))[ray], chance)
    kept_through = jnp.cumsum(keep)
    slots = jnp.zeros(budget, jnp.int32).at[jnp.where(keep, kept_through - 1, budget)]
    kept = slots.set(jnp.arange(room), mode="drop")
    return ray[kept], maths.pack(step[kept], chance[kept]), _before(kept_through, ends)


def _before(running: Array, slots: Array) -> Array:
    return jnp.where(slots > 0, running[slots - 1], 0)
