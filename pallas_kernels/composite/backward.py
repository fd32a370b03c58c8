"""The backward kernel, in which a group of 8 lanes replays one chunk of a block's blend list, a lane to each column.

Chunks are alike in length and hold only splats that the block blended, so the work is even and little of it is
wasted. A warp's four lane groups share every instruction of the sums across lanes.
"""

import functools

import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl

from pallas_kernels import backend
from pallas_kernels.backend import LANES, Ref, Warp
from pallas_kernels.composite import fixed_point
from pallas_kernels.composite.blocks import BLOCK_HEIGHT, BLOCK_WIDTH, BlendLists, Block, Hit, Pixels, centre
from pallas_kernels.composite.records import INVISIBLE, LOG_OPACITY, Layout
from pallas_kernels.composite.segments import CHUNK
from pallas_kernels.runs import count_below
from pallas_kernels.splatting import MAX_ALPHA, MIN_TRANSMITTANCE

GROUP_LANES = BLOCK_WIDTH
LANE_GROUPS = LANES // GROUP_LANES
UNROLL = 2


def kernel(
    _zeros: Ref,
    segments: Ref,
    table: Ref,
    lists: BlendLists,
    chunk_ends: Ref,
    image: Ref,
    cotangent: Ref,
    scales: Ref | None,
    moments: Ref,
    *,
    layout: Layout,
    warp: Warp,
) -> None:
    """Adds each splat's moments to its row. Block `b` has the chunks from `chunk_ends[b - 1]` to `chunk_ends[b]`."""
    program, programs, chunks = pl.program_id(0), pl.num_programs(0), chunk_ends[chunk_ends.shape[0] - 1]
    member = lax.rem(warp.lane, GROUP_LANES)
    columns = warp.sum_holders(layout.of_gradient.fields, GROUP_LANES)

    def add(index: Array, value: Array, mask: Array) -> None:
        if scales is None:
            return warp.atomic_add(moments, index, value, mask)
        for half, part in enumerate(fixed_point.split(value * backend.load_where(mask, scales, index))):
            warp.atomic_add(moments, index + half * scales.shape[0], part, mask)

    def replay(turn: Array, _: None) -> None:
        due = (program + turn * programs) * LANE_GROUPS + lax.div(warp.lane, GROUP_LANES)
        number = jnp.minimum(due, chunks - 1)
        index = count_below(chunk_ends, number + 1)
        block, length = Block.at(index, segments, layout.grid), lists.lengths[index]
        ordinal = number - chunk_ends[index] + lax.div(length + (CHUNK - 1), CHUNK)
        chunk, count = block.first_chunk + ordinal, jnp.minimum(length - ordinal * CHUNK, CHUNK)

        column, rows = block.left + member, [block.top + row for row in range(BLOCK_HEIGHT)]
        pixels, planes = (centre(column), [centre(row) for row in rows]), range(layout.channels + 1)
        grads = [[cotangent[plane, row, column] for plane in range(cotangent.shape[0])] for row in rows]
        transmittance, behind = [], []
        for offset, (row, grad) in enumerate(zip(rows, grads, strict=True)):
            *sums, left = (lists.checkpoints[chunk, plane, offset * GROUP_LANES + member] for plane in planes)
            to_come = [image[plane, row, column] - total for plane, total in enumerate([*sums, 1 - left])]
            transmittance.append(left)
            behind.append(warp.dot(to_come, [*grad[: layout.channels], grad[-1]]))

        def replay_batch(batch: Array, carry: tuple[Pixels, Pixels]) -> tuple[Pixels, Pixels]:
            """Each lane loads one splat, and its group passes them round."""
            place = batch * GROUP_LANES + member
            ids = lists.splat_ids[chunk * CHUNK + jnp.minimum(place, count - 1)]
            records = backend.load_row(table, ids, layout.fields, warp.implementation)
            records[LOG_OPACITY] = jnp.where((place < count) & (due < chunks), records[LOG_OPACITY], INVISIBLE)
            first_fields = ids * layout.of_gradient.columns

            def replay_splat(holder: Array, carry: tuple[Pixels, Pixels]) -> tuple[Pixels, Pixels]:
                first_field, *record = (
                    warp.broadcast(x, warp.lane - member + holder) for x in (first_fields, *records)
                )
                terms, carry = _unblend(Hit.of(record, *pixels, warp), grads, *carry, warp)
                for field, total in zip(columns, warp.sum_each(terms, GROUP_LANES), strict=True):
                    add(first_field + field, total, (field >= 0) & (total != 0))
                return carry

            def replay_few(few: Array, carry: tuple[Pixels, Pixels]) -> tuple[Pixels, Pixels]:
                return warp.unrolled(UNROLL, lambda i, carry: replay_splat(few * UNROLL + i, carry), carry)

            return lax.fori_loop(0, GROUP_LANES // UNROLL, replay_few, carry)

        lax.fori_loop(0, lax.div(count.max() + (GROUP_LANES - 1), GROUP_LANES), replay_batch, (transmittance, behind))

    lax.fori_loop(0, lax.div(chunks + (programs - program) * LANE_GROUPS - 1, programs * LANE_GROUPS), replay, None)


def _unblend(
    hit: Hit, grads: list[list[Array]], transmittance: Pixels, behind: Pixels, warp: Warp
) -> tuple[list[Array], tuple[Pixels, Pixels]]:
    """A lane's share of the splat's moments, and its pixels' `transmittance` and `behind` for the next splat.

    `behind` is the cotangent's product with all that this and later splats add to the pixel.
    """
    weights, transmittance = hit.absorb(transmittance)
    qs, after = [], []
    for k, (*channel_grads, alpha_grad) in enumerate(grads):
        own = warp.dot(hit.channels, channel_grads[: len(hit.channels)], alpha_grad)
        after.append(warp.subtract_product(behind[k], weights[k], own))
        hidden = warp.reciprocal(jnp.maximum(transmittance[k], MIN_TRANSMITTANCE))
        q = weights[k] * warp.subtract_product(own, after[k], hidden)
        qs.append(jnp.where(hit.alpha[k] < MAX_ALPHA, q, 0.0))

    q_dy = [q * dy for q, dy in zip(qs, hit.dy, strict=True)]
    q, qy = functools.reduce(jnp.add, qs), functools.reduce(jnp.add, q_dy)
    qx = q * hit.dx
    by_channel = [warp.dot(weights, by_row) for by_row in list(zip(*grads, strict=True))[:-1]]
    return [qx, qy, qx * hit.dx, qy * hit.dx, warp.dot(q_dy, hit.dy), q, *by_channel], (transmittance, after)
