"""Cuts the longest tiles' lists into segments, which warps blend side by side.

A warp takes some 30 ns a splat, so a tile that looks down a whole street would hold the GPU up for milliseconds.
Cutting costs a second pass, so it is done only where a tile would outlast the rest of the image.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels.runs import search_sorted

CHUNK = 64
"""Splats between two checkpoints of a blend list. Half as many make a step 1% faster, for twice the memory."""
SHORTEST, MOST_CUTS = 16 * CHUNK, 1024
LONGEST_UNCUT = 4
"""In segments."""
SMALLEST_BUFFER = 2**16
"""A smaller one is not worth the second kernel's compilation."""


class Segments(NamedTuple):
    """First come the `cuts`, whose tiles go on after them, some empty. Then comes each tile's last or only segment.

    Attributes:
        start, end: in the pair buffer.
        first_cut, earlier: where the segments that come before it in its tile are, and how many.
        chunks_before, room: the chunks of blend list that a block needs for all earlier tiles, and for this one.
        offset: where it begins in that room.
    """

    tile: Any
    start: Any
    end: Any
    first_cut: Any
    earlier: Any
    chunks_before: Any
    room: Any
    offset: Any


def count_cuts(capacity: int) -> int:
    return min(MOST_CUTS, capacity // SHORTEST) if capacity >= SMALLEST_BUFFER else 0


def cut(starts: Array, capacity: int) -> Array:
    """The fields of `Segments`, stacked. Cut `i` is the one that begins in the buffer's `i`th stretch of its length."""
    cuts, tiles = jnp.arange(count_cuts(capacity)), jnp.arange(len(starts) - 1)
    length = jnp.maximum((lax.div(starts[-1], MOST_CUTS) + CHUNK) & -CHUNK, SHORTEST)
    tile = jnp.concatenate([search_sorted(starts[1:-1], (cuts + 1) * length - 1, side="right"), tiles])
    start, end = starts[tile], starts[tile + 1]

    first_cut = lax.div(start, length)
    last = jnp.where(end - start > LONGEST_UNCUT * length, lax.div(end - start - 1, length), 0)
    index = jnp.arange(len(tile))
    is_cut = index < len(cuts)
    exists = ~is_cut | (index - first_cut < last)
    earlier = jnp.where(exists, jnp.where(is_cut, index - first_cut, last), 0)
    first = start + earlier * length

    # One spare chunk per tile makes room for its remainder, with no prefix sum.
    chunks_before, room = lax.div(start, CHUNK) + tile, lax.div(end, CHUNK) - lax.div(start, CHUNK) + 1
    end = jnp.where(is_cut, first + exists * length, end)
    return jnp.stack(Segments(tile, first, end, first_cut, earlier, chunks_before, room, earlier * (length // CHUNK)))
