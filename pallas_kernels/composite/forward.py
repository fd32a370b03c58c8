"""The forward kernel: a warp owns a block, a lane to each pixel, and walks its tile's list until all are opaque.

Lanes test 32 splats at a time against the block, and put those that touch it in shared memory. The warp blends from
there, so it spends nothing more on the others. Where a list is cut, a first pass blends each cut onto a blank canvas,
so that every segment can then start from what lies before it.
"""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl

from pallas_kernels import backend
from pallas_kernels.backend import LANES, Ref, SharedRows, Warp
from pallas_kernels.bin_tiles.maths import MARGIN, Ellipse, touches
from pallas_kernels.composite.blocks import BLOCK_HEIGHT, BLOCK_WIDTH, BLOCKS_PER_TILE, BlendLists, Block, Hit, centre
from pallas_kernels.composite.records import INVISIBLE, LOG_OPACITY, SHAPE_FIELDS, Layout
from pallas_kernels.composite.segments import CHUNK
from pallas_kernels.splatting import MIN_ALPHA, MIN_TRANSMITTANCE

GROUP = 8
"""Splats are blended this many at a time, from a ring in shared memory. Invisible ones fill up the last group."""
RING = 2 * LANES


class Canvas(NamedTuple):
    """The block's pixels so far."""

    channels: list[Array]
    alpha: Array
    transmittance: Array

    @classmethod
    def blank(cls, channels: int) -> "Canvas":
        zeros = jnp.zeros(LANES, jnp.float32)
        return cls([zeros] * channels, zeros, zeros + 1)

    def blend(self, hit: Hit, warp: Warp) -> "Canvas":
        (weight,), (transmittance,) = hit.absorb([self.transmittance])
        channels = [warp.fma(weight, value, total) for total, value in zip(self.channels, hit.channels, strict=True)]
        return Canvas(channels, self.alpha + weight, transmittance)

    def over(self, behind: "Canvas") -> "Canvas":
        """Exact for the pixels that are still open after both."""
        *channels, alpha = (a + self.transmittance * b for a, b in zip(self.sums, behind.sums, strict=True))
        return Canvas(channels, alpha, self.transmittance * behind.transmittance)

    @property
    def sums(self) -> list[Array]:
        return [*self.channels, self.alpha]

    @property
    def is_open(self) -> Array:
        return self.transmittance > MIN_TRANSMITTANCE


class Walk(NamedTuple):
    """What one turn of the loop hands to the next. Loads run ahead of use: `record` one turn, `next_ids` two."""

    first: Array
    queued: Array
    listed: Array
    """`queued`, without the filling."""
    ids: Array
    record: list[Array]
    next_ids: Array
    ring: Array
    canvas: Canvas
    open_pixels: Array
    """Only the loop's condition reads it, so it must stay last: anywhere else, Triton's compiler crashes."""


def cuts_kernel(segments: Ref, splat_ids: Ref, table: Ref, cuts: Ref, *, layout: Layout, warp: Warp) -> None:
    index = pl.program_id(0)
    block = Block.at(index, segments, layout.grid)
    canvas = _walk(block, Canvas.blank(layout.channels), splat_ids, table, None, layout, warp).canvas
    for plane, values in enumerate([*canvas.sums, canvas.transmittance]):
        cuts[index, plane, :] = values


def kernel(
    segments: Ref,
    splat_ids: Ref,
    table: Ref,
    cuts: Ref | None,
    image: Ref,
    lists: BlendLists | None = None,
    *,
    layout: Layout,
    warp: Warp,
) -> None:
    index, canvas = pl.program_id(0), Canvas.blank(layout.channels)
    block = Block.at(index, segments, layout.grid)

    def add_cut(number: Array, canvas: Canvas) -> Canvas:
        assert cuts is not None
        cut = (block.segment.first_cut + number) * BLOCKS_PER_TILE + block.part
        *channels, alpha, transmittance = (cuts[cut, plane, :] for plane in range(cuts.shape[1]))
        return canvas.over(Canvas(channels, alpha, transmittance))

    ends_here = canvas.is_open
    if cuts is not None:  # A pixel is written by the one segment in which it ends, as the first pass has it.
        canvas = lax.fori_loop(0, block.segment.earlier, add_cut, canvas)
        left = canvas.transmittance * cuts[jnp.minimum(index, cuts.shape[0] - 1), cuts.shape[1] - 1, :]
        ends_here = canvas.is_open & ((index >= cuts.shape[0]) | ~(left > MIN_TRANSMITTANCE))
    walk = _walk(block, canvas, splat_ids, table, lists, layout, warp)

    column, row = _pixel_of_lane(block, warp)
    for plane, total in enumerate(walk.canvas.sums):
        backend.store_where(ends_here, image, (plane, row, column), total, warp.implementation)
    if lists:
        lists.lengths[index] = jnp.minimum(walk.listed, walk.queued & -GROUP)


def _walk(
    block: Block, canvas: Canvas, splat_ids: Ref, table: Ref, lists: BlendLists | None, layout: Layout, warp: Warp
) -> Walk:
    (column, row), shared = _pixel_of_lane(block, warp), SharedRows(RING, layout.fields, warp)
    pixels, start, end = (centre(column), [centre(row)]), block.segment.start, block.segment.end
    filled_end = end + (GROUP - 1)

    def load_ids(first: Array) -> Array:
        return splat_ids[jnp.minimum(first + warp.lane, jnp.maximum(end - 1, 0))]

    def load_records(ids: Array) -> list[Array]:
        return backend.load_row(table, ids, layout.fields, warp.implementation)

    def blend_group(contents: Array, group: Array, canvas: Canvas) -> Canvas:
        if lists:
            checkpoint = block.first_chunk + lax.div(group, CHUNK // GROUP)
            pl.when(group & (CHUNK // GROUP - 1) == 0)(lambda: _save(canvas, lists.checkpoints, checkpoint))
        first_row = (group * GROUP) & (RING - 1)

        def blend(offset: int, canvas: Canvas) -> Canvas:
            return canvas.blend(Hit.of(shared.get(contents, first_row + offset), *pixels, warp), warp)

        return warp.unrolled(GROUP, blend, canvas)

    def turn(walk: Walk) -> Walk:
        ahead = walk.next_ids, load_records(walk.next_ids), load_ids(walk.first + 2 * LANES)
        slot, record = walk.first + warp.lane, list(walk.record)
        touching = (slot < end) & touches(_ellipse(record), block.left, block.top, BLOCK_WIDTH, BLOCK_HEIGHT)
        chosen = touching | ((slot >= end) & (slot < filled_end))
        record[LOG_OPACITY] = jnp.where(touching, record[LOG_OPACITY], INVISIBLE)

        place = walk.queued + warp.count_before(chosen)
        contents = shared.put(walk.ring, place & (RING - 1), record, chosen)
        if lists:
            backend.store_where(
                touching, lists.splat_ids, (block.first_chunk * CHUNK + place,), walk.ids, warp.implementation
            )
        queued, listed = walk.queued + chosen.sum(dtype=jnp.int32), walk.listed + touching.sum(dtype=jnp.int32)
        groups = lax.div(walk.queued, GROUP), lax.div(queued, GROUP)
        canvas = lax.fori_loop(*groups, functools.partial(blend_group, contents), walk.canvas)
        return Walk(walk.first + LANES, queued, listed, *ahead, contents, canvas, canvas.is_open.sum(dtype=jnp.int32))

    ids, none = load_ids(start), jnp.int32(0)
    ahead = ids, load_records(ids), load_ids(start + LANES)
    open_pixels = jnp.where(start < end, canvas.is_open.sum(dtype=jnp.int32), 0)
    walk = Walk(start, none, none, *ahead, shared.empty(), canvas, open_pixels)
    return lax.while_loop(lambda walk: (walk.first < filled_end) & (walk.open_pixels > 0), turn, walk)


def _pixel_of_lane(block: Block, warp: Warp) -> tuple[Array, Array]:
    return block.left + lax.rem(warp.lane, BLOCK_WIDTH), block.top + lax.div(warp.lane, BLOCK_WIDTH)


def _ellipse(record: list[Array]) -> Ellipse:
    x, y, a, b, c, log_opacity = record[:SHAPE_FIELDS]
    return Ellipse(x, y, -a, -0.5 * b, -c, log_opacity + (MARGIN - math.log2(MIN_ALPHA)))


def _save(canvas: Canvas, checkpoints: Ref, chunk: Array) -> None:
    """Alpha is left out: until a pixel stops, it is 1 less the transmittance."""
    for plane, values in enumerate([*canvas.channels, canvas.transmittance]):
        checkpoints[chunk, plane, :] = values
