"""Culling as one kernel. A warp takes a ray 16 occupied steps at a time through the field, until it is opaque.

Most occupied steps lie behind a surface, and are never looked up. The encodings of the others never leave the chip.
"""

import functools

import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl

from pallas_kernels import backend
from pallas_kernels.backend import LANES, Implementation, Ref
from pallas_kernels.compact.maths import occupied_step
from pallas_kernels.cull import maths
from pallas_kernels.cull.maths import CHANCE_BITS, Candidates, Field, Rule
from pallas_kernels.hash_encode.maths import Pyramid
from pallas_kernels.hash_encode.pallas import look_up_side
from pallas_kernels.marching import Lattice
from pallas_kernels.mlp import maths as network
from pallas_kernels.mlp.pallas import NARROWEST
from pallas_kernels.runs import count_below

CHUNK = LANES // 2
PROGRAMS = 64 * 132
"""Several times what an H100 holds at once, since some rays are far longer than others."""


def cull(
    field: Field,
    candidates: Candidates,
    pyramid: Pyramid,
    lattice: Lattice,
    rule: Rule,
    room: int,
    budget: int,
    implementation: Implementation,
) -> tuple[Array, Array, Array]:
    *hidden, last = field.weights
    weights = [w.astype(field.table.dtype) for w in (*hidden, jnp.pad(last, [(0, 0), (0, NARROWEST - 1)]))]
    rays = len(candidates.counts)
    programs = min(rays, PROGRAMS)
    packed, counts, _ = backend.launch(
        functools.partial(_kernel, pyramid=pyramid, lattice=lattice, rule=rule, implementation=implementation),
        name="cull",
        programs=programs,
        outputs=(backend.integers(room), backend.integers(rays), backend.floats(programs, CHUNK)),
        implementation=implementation,
    )(Field(field.table, weights), candidates)
    ends, slot = jnp.cumsum(counts), jnp.arange(budget)
    ray = jnp.minimum(count_below(ends, slot + 1), rays - 1)
    return ray, packed[slot + (candidates.starts - (ends - counts))[ray]], ends


def _kernel(
    field: Field,
    candidates: Candidates,
    packed: Ref,
    kept_counts: Ref,
    scratch: Ref,
    *,
    pyramid: Pyramid,
    lattice: Lattice,
    rule: Rule,
    implementation: Implementation,
) -> None:
    """A ray's kept steps go to `packed` from its start, where it has room for all."""
    program, programs = pl.program_id(0), pl.num_programs(0)
    weights, lane = [ref[...] for ref in field.weights], lax.iota(jnp.int32, LANES)
    member, x_side = lane >> 1, lane & 1

    def log_density_at(point: list[Array]) -> Array:
        levels = lax.iota(jnp.int32, len(pyramid.resolutions))[None]
        sides = look_up_side(field.table, point, x_side, pyramid, levels)
        encoded = sides.reshape(CHUNK, 2, -1).sum(axis=1)
        outputs = network.forward(encoded, weights, half=field.table.dtype == jnp.float16)
        # A product stays in the tensor cores' layout, so it reaches the lanes through memory.
        row, column = (lax.broadcasted_iota(jnp.int32, outputs.shape, axis) for axis in range(2))
        backend.store_where(column == 0, scratch, (program, row), outputs, implementation)
        return scratch[program, member]

    def cull_ray(turn: Array, _: None) -> None:
        ray = turn * programs + program
        count, start = candidates.counts[ray], candidates.starts[ray]

        def goes_on(state: tuple[Array, Array, Array]) -> Array:
            return (state[0] < count) & (jnp.exp(-state[1]) > rule.min_transmittance)

        def cull_chunk(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            done, before, total = state
            step = occupied_step(candidates.occupied, ray, jnp.minimum(done + member, count - 1))
            distance, point = lattice.locate(candidates.rays, ray, step)
            counts = (done + member < count) & (x_side == 0)
            own = jnp.where(counts, maths.thickness_of(log_density_at(point), lattice.step_length(distance)), 0)
            chance = jnp.where(counts, rule.chance(own, jnp.exp(own - jnp.cumsum(own) - before)), 0)
            totals = total + jnp.cumsum(chance)
            slot = start + (totals >> CHANCE_BITS) - 1
            backend.store_where(
                maths.is_kept(totals, chance), packed, (slot,), maths.pack(step, chance), implementation
            )
            return done + CHUNK, before + own.sum(), total + chance.sum()

        total = lax.while_loop(goes_on, cull_chunk, (jnp.int32(0), jnp.float32(0), candidates.draws[ray]))[-1]
        kept_counts[ray] = total >> CHANCE_BITS

    lax.fori_loop(0, lax.div(kept_counts.shape[0] - program + programs - 1, jnp.int32(programs)), cull_ray, None)
