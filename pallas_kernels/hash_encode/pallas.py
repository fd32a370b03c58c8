"""Hash encoding as two kernels. An entry's features move as one vector, in loads and in atomics alike.

The cache serves one line at a time, so two neighbouring threads share a point, one on each side in x:
their entries mostly lie in one line, and go as one request.

Forward, four such pairs share out a point's levels, so that together they store whole sectors of its row. Backward, a
program takes one level, and programs work on a few levels at a time, so that the part of the gradient being added to
stays in the L2 cache. Those are a coarse one, whose atomics queue for the same entries, and a fine one, whose atomics
wait for memory.
"""

import functools
import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.typing import DTypeLike

from pallas_kernels import backend
from pallas_kernels.backend import Implementation, Ref, Warp
from pallas_kernels.hash_encode.maths import Level, Pyramid, corner

WARPS = 8
POINTS = WARPS * backend.LANES // 2
LEVELS_TOGETHER = 2
LEVELS_ACROSS = 4


def forward(table: Array, points: Array, pyramid: Pyramid, dtype: DTypeLike, implementation: Implementation) -> Array:
    count, levels = points.shape[1], len(pyramid.resolutions)
    across = math.gcd(LEVELS_ACROSS, levels)
    return backend.launch(
        functools.partial(_forward_kernel, pyramid=pyramid, across=across),
        name="hash_encode_forward",
        programs=pl.cdiv(count * across, POINTS),
        outputs=jax.ShapeDtypeStruct((count, levels * table.shape[1]), dtype),
        warps=WARPS,
        implementation=implementation,
    )(table, points)


def backward(points: Array, cotangent: Array, pyramid: Pyramid, implementation: Implementation) -> Array:
    levels = len(pyramid.resolutions)
    size = pyramid.entries * cotangent.shape[1] // levels
    gradient = backend.launch(
        functools.partial(_backward_kernel, warp=Warp(implementation)),
        name="hash_encode_backward",
        programs=levels * pl.cdiv(len(cotangent), POINTS),
        outputs=backend.floats(size),
        warps=WARPS,
        aliases={0: 0},
        implementation=implementation,
    )(jnp.zeros(size, jnp.float32), points, pyramid.levels(), cotangent)
    return gradient.reshape(pyramid.entries, -1)


def look_up_side(table: Ref, point: Sequence[Array], x_side: Array, pyramid: Pyramid, levels: Array) -> Array:
    """[threads, levels, features]: the four corners on each thread's side. All its loads are in flight at once."""
    level = Level(*(_select(values, levels)[..., None] for values in pyramid.levels()))
    # Triton broadcasts an index only at its full rank.
    y_and_z, feature = lax.iota(jnp.int32, 4), lax.iota(jnp.int32, table.shape[1])[None, None, None]
    sides = x_side[:, None, None], y_and_z & 1, y_and_z >> 1
    entry, weight = corner([x[:, None, None] for x in point], level, sides)
    return (weight[..., None] * table[entry[..., None], feature].astype(jnp.float32)).sum(axis=2)


def _select(values: Sequence[int], index: Array) -> Array:
    """`values[index]`, with no load. Where a thread's index is a constant, the assembler folds it."""
    chosen = jnp.full(index.shape, int(values[0]))
    for k in range(1, len(values)):
        if values[k] != values[k - 1]:
            chosen = jnp.where(index >= k, int(values[k]), chosen)
    return chosen


def _forward_kernel(table: Ref, points: Ref, encoded: Ref, *, pyramid: Pyramid, across: int) -> None:
    count, width, each = points.shape[1], table.shape[1], len(pyramid.resolutions) // across
    pair, x_side = _paired_threads(pl.program_id(0))
    pair = jnp.minimum(pair, count * across - 1)  # Spare threads repeat the last pair's work, and its store.
    shift, turn = across.bit_length() - 1, lax.iota(jnp.int32, each)[None]
    levels = turn * across + (pair & (across - 1))[:, None]
    sides = look_up_side(table, _load_points(points, pair >> shift), x_side, pyramid, levels)
    total = sides.reshape(POINTS, 2, each, width).sum(axis=1)
    pair, _ = backend.owned_items(POINTS, count * across)
    column = (turn * across + (pair & (across - 1))[:, None])[..., None] * width + lax.iota(jnp.int32, width)
    encoded[(pair >> shift)[:, None, None], column] = total.astype(encoded.dtype)


def _backward_kernel(_: Ref, points: Ref, levels: Ref, cotangent: Ref, gradient: Ref, *, warp: Warp) -> None:
    count, width = points.shape[1], cotangent.shape[1] // levels.shape[1]
    blocks, together = pl.cdiv(count, POINTS), math.gcd(LEVELS_TOGETHER, levels.shape[1])
    turn, member = lax.div(pl.program_id(0), together), lax.rem(pl.program_id(0), together)
    index = lax.div(turn, blocks) + member * (levels.shape[1] // together)
    sample, x_side = _paired_threads(lax.rem(turn, blocks))
    point, level, feature = _load_points(points, sample), _load_level(levels, index), lax.iota(jnp.int32, width)[None]
    grads = cotangent[jnp.minimum(sample, count - 1)[:, None], index * width + feature]
    # Padding has no gradient, and would pile its zeros on one entry.
    counts = jnp.broadcast_to(((sample < count) & (jnp.abs(grads).sum(axis=1) != 0))[:, None], grads.shape)
    for y_side, z_side in itertools.product((0, 1), repeat=2):
        entry, weight = corner(point, level, (x_side, y_side, z_side))
        warp.atomic_add(gradient, entry[:, None] * width + feature, weight[:, None] * grads, counts)


def _paired_threads(block: Array) -> tuple[Array, Array]:
    """Each thread's point, and its side in x."""
    thread = lax.iota(jnp.int32, 2 * POINTS)
    return block * POINTS + (thread >> 1), thread & 1


def _load_points(points: Ref, sample: Array) -> list[Array]:
    return [points[axis, jnp.minimum(sample, points.shape[1] - 1)] for axis in range(3)]


def _load_level(levels: Ref, index: Array) -> Level:
    return Level(*(levels[field, index] for field in range(len(Level._fields))))
