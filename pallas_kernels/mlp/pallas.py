"""The network as two kernels, in which hidden layers never leave the chip.

A program loads the weights once and takes every few hundredth block of rows through all layers. Backward,
it also sums the weights' gradients over its blocks, so only those few hundred sums are written.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl

from pallas_kernels import backend
from pallas_kernels.backend import Implementation, Ref
from pallas_kernels.mlp import maths

WARPS, ROWS = 4, 64
FORWARD_PROGRAMS, BACKWARD_PROGRAMS = 7 * 132, 2 * 132
"""As many as an H100 holds at once."""
NARROWEST = 16
"""Tensor cores multiply nothing narrower."""


def forward(x: Array, weights: list[Array], half: bool, implementation: Implementation) -> Array:
    return backend.launch(
        functools.partial(_forward_kernel, half=half, implementation=implementation),
        name="mlp_forward",
        programs=min(pl.cdiv(len(x), ROWS), FORWARD_PROGRAMS),
        outputs=jax.ShapeDtypeStruct((len(x), weights[-1].shape[1]), x.dtype),
        warps=WARPS,
        implementation=implementation,
    )(x, _widen_last(weights))


def backward(
    x: Array, weights: list[Array], cotangent: Array, half: bool, implementation: Implementation
) -> tuple[Array, list[Array]]:
    programs, widened = min(pl.cdiv(len(x), ROWS), BACKWARD_PROGRAMS), _widen_last(weights)
    by_x, *partial_sums = backend.launch(
        functools.partial(_backward_kernel, half=half, implementation=implementation),
        name="mlp_backward",
        programs=programs,
        outputs=[jax.ShapeDtypeStruct(x.shape, x.dtype), *(backend.floats(programs, *w.shape) for w in widened)],
        warps=WARPS,
        implementation=implementation,
    )(x, widened, cotangent)
    return by_x, [sums.sum(axis=0)[:, : w.shape[1]] for sums, w in zip(partial_sums, weights, strict=True)]


def _widen_last(weights: list[Array]) -> list[Array]:
    width = weights[-1].shape[1]
    return [*weights[:-1], jnp.pad(weights[-1], [(0, 0), (0, max(pl.next_power_of_2(width), NARROWEST) - width)])]


def _forward_kernel(x: Ref, weight_refs: list[Ref], y: Ref, *, half: bool, implementation: Implementation) -> None:
    weights = [ref[...] for ref in weight_refs]
    column = _columns(weights[-1])

    def run_block(row: Array, _: Array, inputs: Array, __: None) -> None:
        result = maths.forward(inputs, weights, half).astype(y.dtype)
        backend.store_where(column < y.shape[1], y, (row, column), result, implementation)

    _fold_blocks(lambda row, _: x[row, _columns(x)], run_block, x.shape[0], None)


def _backward_kernel(
    x: Ref, weight_refs: list[Ref], cotangent: Ref, by_x: Ref, *sums: Ref, half: bool, implementation: Implementation
) -> None:
    weights = [ref[...] for ref in weight_refs]
    column, outputs = _columns(weights[-1]), cotangent.shape[1]

    def load(row: Array, exists: Array) -> tuple[Array, Array]:
        return x[row, _columns(x)], backend.load_where(exists & (column < outputs), cotangent, row, column)

    def run_block(row: Array, exists: Array, loaded: tuple[Array, Array], totals: list[Array]) -> list[Array]:
        by_rows, by_weights = maths.backward(loaded[0], weights, loaded[1], half)
        backend.store_where(exists, by_x, (row, _columns(x)), by_rows.astype(by_x.dtype), implementation)
        return [total + block for total, block in zip(totals, by_weights, strict=True)]

    totals = _fold_blocks(load, run_block, x.shape[0], [jnp.zeros_like(w) for w in weights])
    for ref, total in zip(sums, totals, strict=True):
        ref[pl.program_id(0)] = total


def _fold_blocks(load: Callable[..., Any], run_block: Callable[..., Any], rows: int, state: Any) -> Any:
    """Folds `run_block(rows [ROWS, 1], which exist, what load gave for those, state)` over this program's blocks.

    Too few warps fit to hide a load's latency, so each is made a turn ahead.
    """
    program, programs = pl.program_id(0), pl.num_programs(0)

    def block(turn: Any) -> tuple[Array, Array]:
        row = ((turn * programs + program) * ROWS + lax.iota(jnp.int32, ROWS))[:, None]
        return jnp.minimum(row, rows - 1), row < rows

    def step(turn: Array, carry: Any) -> Any:
        return load(*block(turn + 1)), run_block(*block(turn), *carry)

    turns = lax.div(pl.cdiv(rows, ROWS) - program + programs - 1, jnp.int32(programs))
    return lax.fori_loop(0, turns, step, (load(*block(0)), state))[1]


def _columns(matrix: Any) -> Array:
    return lax.iota(jnp.int32, matrix.shape[1])[None]
