"""Sums whose bits do not depend on their order: each term is split into two integers, and those are added.

Each sum has its own scale, from a bound on its size, and so keeps 42 bits of that bound.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from pallas_kernels.composite.records import Layout
from pallas_kernels.splatting import MIN_ALPHA, TILE_HEIGHT, TILE_WIDTH

HIGH_RANGE, LOW_RANGE = 2.0**30, 2.0**12
"""The low parts leave room for 2^19 terms, which is a splat that covers 16 megapixels."""


def gains(channels: Array, cotangent: Array) -> Array:
    """The most that one pixel can add to a splat's q, and to each of its channels' gradients."""
    steepest = jnp.abs(cotangent).max(axis=(1, 2))
    brightest = jnp.append(jnp.abs(channels).max(axis=1), 1)
    return jnp.append(2 * (steepest * brightest).sum(), steepest[:-1])


def scales(centre: Sequence[Array], conic: Sequence[Array], gains: Any, layout: Layout) -> list[Array]:
    """What to multiply each column of a splat's moments by."""
    (x, y), (a, b, c) = centre, conic
    width, height = layout.grid.columns * TILE_WIDTH, layout.grid.rows * TILE_HEIGHT
    spread = -2 * math.log(MIN_ALPHA) / jnp.maximum(a * c * (1 - 1e-6) - b * b, 1e-30)
    dx = 1 + jnp.minimum(jnp.sqrt(spread * c), jnp.abs(x) + width)
    dy = 1 + jnp.minimum(jnp.sqrt(spread * a), jnp.abs(y) + height)
    pixels = jnp.minimum(2 * dx, float(width)) * jnp.minimum(2 * dy, float(height))
    q, *channels = (gains[i] * pixels for i in range(layout.channels + 1))
    bounds = [q * dx, q * dy, q * dx * dx, q * dx * dy, q * dy * dy, q, *channels]
    return [HIGH_RANGE / jnp.maximum(bound, 1e-25) for bound in bounds + [q] * (layout.columns - layout.fields)]


def split(scaled: Array) -> tuple[Array, Array]:
    high = scaled.astype(jnp.int32)
    return high, ((scaled - high.astype(jnp.float32)) * LOW_RANGE).astype(jnp.int32)


def join(sums: Iterable[Array], scales: Array) -> Array:
    high, low = sums
    return (high + low / LOW_RANGE) / scales
