"""What the two compositing kernels share: blocks of pixels, their blend lists, and a splat's alpha.

A lane holds pixels of one column, which share their dx. So a value per pixel is a list of vectors, one for each row.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels import backend
from pallas_kernels.backend import Ref, Warp
from pallas_kernels.composite.records import Layout
from pallas_kernels.composite.segments import CHUNK, Segments, count_cuts
from pallas_kernels.splatting import MAX_ALPHA, MIN_ALPHA, MIN_TRANSMITTANCE, TILE_HEIGHT, TILE_WIDTH, TileGrid

BLOCK_WIDTH, BLOCK_HEIGHT = 8, 4
BLOCKS_ACROSS = TILE_WIDTH // BLOCK_WIDTH
BLOCKS_PER_TILE = BLOCKS_ACROSS * (TILE_HEIGHT // BLOCK_HEIGHT)

Pixels = list[Array]


class Block(NamedTuple):
    """A part of a tile, with a segment of its tile's list. Fields are scalars, or have an element per lane."""

    left: Array
    top: Array
    part: Array
    segment: Segments
    first_chunk: Array
    """Where its blend list begins. Each block has room for its tile's whole list."""

    @classmethod
    def at(cls, index: Array, segments: Ref, grid: TileGrid) -> "Block":
        number, part = lax.div(index, BLOCKS_PER_TILE), lax.rem(index, BLOCKS_PER_TILE)
        own = Segments._make(segments[field, number] for field in range(segments.shape[0]))
        left = lax.rem(own.tile, grid.columns) * TILE_WIDTH + lax.rem(part, BLOCKS_ACROSS) * BLOCK_WIDTH
        top = lax.div(own.tile, grid.columns) * TILE_HEIGHT + lax.div(part, BLOCKS_ACROSS) * BLOCK_HEIGHT
        return cls(left, top, part, own, BLOCKS_PER_TILE * own.chunks_before + part * own.room + own.offset)


class BlendLists(NamedTuple):
    """The splats that each block blended, in chunks that the backward pass can replay apart.

    Attributes:
        lengths: [blocks], in splats.
        splat_ids: [chunks * CHUNK].
        checkpoints: [chunks, channels and then transmittance, pixels], as each chunk began.
    """

    lengths: Any
    splat_ids: Any
    checkpoints: Any

    @classmethod
    def shapes(cls, capacity: int, layout: Layout) -> "BlendLists":
        chunks = BLOCKS_PER_TILE * (capacity // CHUNK + layout.grid.size)
        if chunks * CHUNK >= 2**31:
            raise ValueError(f"a capacity of {capacity:,} is too large to differentiate; the most is 500 million")
        checkpoints = backend.floats(chunks, layout.channels + 1, BLOCK_WIDTH * BLOCK_HEIGHT)
        blocks = BLOCKS_PER_TILE * (count_cuts(capacity) + layout.grid.size)
        return cls(backend.integers(blocks), backend.integers(chunks * CHUNK), checkpoints)


class Hit(NamedTuple):
    """One splat, as a lane's pixels see it."""

    dx: Array
    dy: Pixels
    alpha: Pixels
    channels: list[Array]

    @classmethod
    def of(cls, record: list[Array], pixel_x: Array, pixel_y: Pixels, warp: Warp) -> "Hit":
        x, y, a, b, c, log_opacity, *channels = record
        dx, dy = x - pixel_x, [y - row for row in pixel_y]
        constant, linear = warp.fma(a * dx, dx, log_opacity), b * dx
        raw = [warp.exp2(warp.fma(warp.fma(c, d, linear), d, constant)) for d in dy]
        return cls(dx, dy, [jnp.where(x >= MIN_ALPHA, jnp.minimum(x, MAX_ALPHA), 0.0) for x in raw], channels)

    def absorb(self, transmittance: Pixels) -> tuple[Pixels, Pixels]:
        """Returns the splat's weights, and the transmittance behind it. That only falls, so a pixel stays stopped."""
        taken = [a * x for a, x in zip(self.alpha, transmittance, strict=True)]
        left = [x - t for x, t in zip(transmittance, taken, strict=True)]
        return [jnp.where(x > MIN_TRANSMITTANCE, t, 0.0) for x, t in zip(left, taken, strict=True)], left


def centre(pixel: Array) -> Array:
    return pixel.astype(jnp.float32) + 0.5
