"""Picks, of the occupied steps of rays, the few that are worth a gradient, by a hash field's density there.

Each step gets a chance from its share of the ray's colour. A ray keeps a step whenever its chances, summed from a
random start, pass a whole number: systematic sampling, which is less noisy than drawing for each.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from pallas_kernels.cull import pallas, xla
from pallas_kernels.cull.maths import CERTAIN, Candidates, Field, Rule, log_to_density, unpack
from pallas_kernels.dispatch import Implementation, resolve
from pallas_kernels.hash_encode import Pyramid
from pallas_kernels.marching import Lattice, Occupied, Rays

__all__ = ["Kept", "Rule", "cull", "log_to_density"]


class Kept(NamedTuple):
    """Ray `r` has the slots from `ends[r - 1]` up to `ends[r]`. Later slots are padding: step 0 of ray 0.

    Attributes:
        chance: that the step had. Its density must be divided by that.
        whole: the rays that there was room for. The others come out short or empty.
    """

    ray: Int[Array, " budget"]
    step: Int[Array, " budget"]
    chance: Float[Array, " budget"]
    ends: Int[Array, " rays"]
    whole: Bool[Array, " rays"]


def cull(
    table: Float[Array, "entries features"],
    weights: Sequence[Float[Array, "_ _"]],
    rays: Rays,
    occupied: Occupied,
    draws: Float[Array, " rays"],
    *,
    pyramid: Pyramid,
    lattice: Lattice,
    rule: Rule,
    room: int,
    budget: int,
    half: bool = False,
    implementation: Implementation = "auto",
) -> Kept:
    """The log of the density is the first output of `mlp(hash_encode(table, point), weights)`. It has no gradient.

    Args:
        draws: in [0, 1).
        room: the most occupied steps, over all rays. The reference looks up that many, and the kernel only those in
            front of where each ray turns opaque.
        budget: the most steps to keep.
    """
    if table.shape[0] != pyramid.entries or len(weights[0]) != len(pyramid.resolutions) * table.shape[1]:
        raise ValueError(
            f"expected a table [{pyramid.entries}, features] and a first matrix [levels * features, width]; "
            f"got {table.shape} and {weights[0].shape}"
        )
    table, weights, rays = lax.stop_gradient((table, list(weights), rays))
    field = Field(table.astype(jnp.float16 if half else jnp.float32), [*weights[:-1], weights[-1][:, :1]])
    counts = occupied.totals[:, -1]
    ends = jnp.cumsum(counts)
    fits = ends <= room
    candidates = Candidates(rays, occupied, ends - counts, counts * fits, (draws * CERTAIN).astype(jnp.int32))

    options = pyramid, lattice, rule, room, budget
    implementation = resolve(implementation)
    if implementation == "xla":
        ray, packed, ends = xla.cull(field, candidates, *options)
    else:
        ray, packed, ends = pallas.cull(field, candidates, *options, implementation)
    is_sample = jnp.arange(budget) < ends[-1]
    step, chance = unpack(jnp.where(is_sample, packed, CERTAIN - 1))
    return Kept(jnp.where(is_sample, ray, 0), step, chance, jnp.minimum(ends, budget), fits & (ends <= budget))
