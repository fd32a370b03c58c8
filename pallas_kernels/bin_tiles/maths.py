"""Which tiles an ellipse touches, as elementwise maths shared by the kernel and its XLA reference."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels.splatting import MIN_ALPHA, TILE_HEIGHT, TILE_WIDTH, TileGrid

ROUNDING = 2.5e-7
MARGIN = 1e-3
"""Widens every ellipse, so that rounding never costs a pixel a splat."""


class Claims(NamedTuple):
    """Splat `order[r]` owns the slots of the pair buffer from `ends[r - 1]` up to `ends[r]`."""

    order: Any
    ends: Any


class Ellipse(NamedTuple):
    """Where a splat's alpha counts: a dx^2 + 2 b dx dy + c dy^2 <= radius_squared."""

    x: Array
    y: Array
    a: Array
    b: Array
    c: Array
    radius_squared: Array

    @classmethod
    def of(cls, centres: Any, conics: Any, opacities: Any, index: Array | slice = slice(None)) -> "Ellipse":
        """Reads splats from arrays or refs that have one row per component."""
        radius_squared = 2 * jnp.log(opacities[index] / MIN_ALPHA) + MARGIN
        a, b, c = (conics[row, index] for row in range(3))
        return cls(centres[0, index], centres[1, index], a, b, c, radius_squared)


class TileBox(NamedTuple):
    left: Array
    top: Array
    columns: Array
    rows: Array

    @property
    def size(self) -> Array:
        return self.columns * self.rows


def tile_box(ellipse: Ellipse, grid: TileGrid) -> TileBox:
    """The tiles that have a pixel centre in the ellipse's bounding box."""
    x, y, a, b, c, radius_squared = ellipse
    spread = radius_squared / jnp.maximum(a * c * (1 - ROUNDING) - b * b, 1e-30)

    def span(centre: Array, reach: Array, tile_size: int, tiles: int) -> tuple[Array, Array]:
        first = jnp.maximum(jnp.ceil((centre - reach + 0.5) / tile_size) - 1, 0.0)
        last = jnp.minimum(jnp.floor((centre + reach - 0.5) / tile_size), tiles - 1.0)
        any_tile = (radius_squared > 0) & (first <= last)
        first, count = jnp.where(any_tile, first, 0.0), jnp.where(any_tile, last - first + 1, 0.0)
        return first.astype(jnp.int32), count.astype(jnp.int32)

    left, columns = span(x, jnp.sqrt(spread * c), TILE_WIDTH, grid.columns)
    top, rows = span(y, jnp.sqrt(spread * a), TILE_HEIGHT, grid.rows)
    return TileBox(left, top, columns, rows)


def claimed_tile(ellipse: Ellipse, slots_left: Array, grid: TileGrid) -> Array:
    """The tile of a slot that lies `slots_left` before the end of its splat's claim.

    It is `grid.size`, which sorts last, if the ellipse misses the tile or the slot is past the claim.
    """
    box = tile_box(ellipse, grid)
    place, columns = box.size - slots_left, jnp.maximum(box.columns, 1)
    column, row = box.left + lax.rem(place, columns), box.top + lax.div(place, columns)
    in_box = (place >= 0) & (slots_left > 0)
    touched = touches(ellipse, column * TILE_WIDTH, row * TILE_HEIGHT, TILE_WIDTH, TILE_HEIGHT)
    return jnp.where(in_box & touched, row * grid.columns + column, grid.size)


def touches(ellipse: Ellipse, first_column: Array, first_row: Array, width: int, height: int) -> Array:
    """Whether the ellipse meets the rectangle through the outermost centres of these pixels.

    Exact, since a convex quadratic is least on one of the two edges that face its centre.
    """
    x, y, a, b, c, radius_squared = ellipse
    left, top = first_column.astype(jnp.float32) + 0.5 - x, first_row.astype(jnp.float32) + 0.5 - y
    right, bottom = left + (width - 1), top + (height - 1)

    def inside(dx: Array, dy: Array) -> Array:
        return (a * dx * dx + c * dy * dy) * (1 - ROUNDING) + 2 * b * dx * dy <= radius_squared

    dx, dy = jnp.clip(0.0, left, right), jnp.clip(0.0, top, bottom)
    return inside(dx, jnp.clip(-b * dx / c, top, bottom)) | inside(jnp.clip(-b * dy / a, left, right), dy)
