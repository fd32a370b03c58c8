"""Compiles every implementation of every workload, and measures how far each one's results lie from the first's."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nerfjax.benchmark.problem import Problem, Workload
from nerfjax.benchmark.results import Agreement, Entry, Passes, Row
from nerfjax.runtime.errors import InputError
from pallas_kernels.case import Work, size_in_bytes

TOLERANCE, HALF_PRECISION_TOLERANCE = 1e-3, 2e-2
ROUNDING = 1e-6
"""A gradient under this share of the largest is zero but for rounding, as is that of a bias under a softmax."""


class Program:
    """An executable, with its arguments on the device. If the first is `donated`, each call goes on from the last."""

    def __init__(self, traced: Any, arguments: tuple[Any, ...], donated: bool) -> None:
        self.arguments, self.donated, self.is_interpreted = arguments, donated, _is_interpreted(traced.jaxpr)
        self.compiled: jax.stages.Compiled = traced.lower().compile()
        self._state = None
        if donated and _layout(traced.out_info) != _layout(arguments[0]):
            raise ValueError("to take the place of the first argument, the result must have its shapes and types")

    def __call__(self) -> Any:
        if not self.donated:
            return self.compiled(*self.arguments)
        if self._state is None:
            self.reset()
        self._state = self.compiled(self._state, *self.arguments[1:])
        return self._state

    def reset(self) -> None:
        self._state = jax.block_until_ready(jax.tree.map(jnp.copy, self.arguments[0]))

    def release(self) -> None:
        self._state = None

    @property
    def peak_bytes(self) -> int:
        """Arguments, results and scratch, as the compiler laid them out."""
        memory: Any = self.compiled.memory_analysis()
        buffers = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
        return buffers - memory.alias_size_in_bytes


@dataclasses.dataclass(frozen=True)
class Checked:
    """A row with no costs yet, and by name the programs that deserve one."""

    row: Row
    programs: dict[str, Program]
    featured: bool


def prepare(workloads: Sequence[Workload]) -> list[Checked]:
    """Every core compiles, and all of it before anything is timed. Tracing stays in the caller's thread and context."""
    with ThreadPoolExecutor(os.cpu_count()) as compilers:
        checks = [check for workload in workloads for check in _begin(workload, compilers)]
        return [check() for check in checks]


def relative_errors(actual: Any, expected: Any) -> dict[str, float]:
    """The L2 distance of each array over its expected norm, by path. Infinite for a NaN, or an infinity on one side."""
    shapes = [[np.shape(x) for x in jax.tree.leaves(tree)] for tree in (actual, expected)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"it gives arrays of shapes {shapes[0]}, and the reference {shapes[1]}")
    leaves = zip(jax.tree.leaves(actual), jax.tree.leaves_with_path(expected), strict=True)
    norms = {jax.tree_util.keystr(path, simple=True, separator="."): _norms(a, b) for a, (path, b) in leaves}
    gradients = {path: size for path, (_, size) in norms.items() if path.startswith("gradient")}
    largest = max(gradients.values(), default=0)

    def error(path: str, distance: float, size: float) -> float:
        if path in gradients and max(distance, size) < ROUNDING * largest:
            return distance / largest
        return distance / size if size else math.inf if distance else 0.0

    return {path: error(path, *pair) for path, pair in norms.items()}


def _begin(workload: Workload, compilers: Executor) -> Iterator[Callable[[], Checked]]:
    problem = workload.build()
    arguments = jax.device_put(problem.arguments)

    def begin(function: Callable, arguments: tuple[Any, ...], donated: bool) -> Future[Program]:
        try:
            traced = jax.jit(function, donate_argnums=(0,) if donated else ()).trace(*arguments)
            traced.lower()  # The result is cached.
        except Exception as error:  # It is the user's code, and one failure should not cost the others their times.
            (failed := Future[Program]()).set_exception(error)
            return failed
        return compilers.submit(Program, traced, arguments, donated)

    futures = {name: begin(function, arguments, problem.donated) for name, function in problem.functions.items()}
    yield functools.partial(_check, workload, problem, Passes.FORWARD, futures)
    if problem.differentiated:
        # One program, as in training: apart, XLA would have to store what it prefers to recompute.
        name, reference = next(iter(problem.functions.items()))
        try:
            results = _floats(jax.eval_shape(reference, *arguments))
        except Exception as error:
            raise _reference_failed(workload, Passes.FORWARD, name, error) from error
        rng = np.random.default_rng(0)
        cotangent = jax.device_put([rng.standard_normal(x.shape).astype(x.dtype) for x in results])
        futures = {
            name: begin(_with_gradients(function, problem.differentiated), (arguments, cotangent), False)
            for name, function in problem.functions.items()
        }
        if results:
            yield functools.partial(_check, workload, problem, Passes.FORWARD_BACKWARD, futures)


def _with_gradients(function: Callable, positions: Sequence[int]) -> Callable:
    def both_passes(arguments: tuple[Any, ...], cotangent: list[jax.Array]) -> Any:
        def floats(chosen: dict[int, Any]) -> tuple[list[Any], Any]:
            result = function(*(chosen.get(position, x) for position, x in enumerate(arguments)))
            return _floats(result), result

        outputs, vjp, result = jax.vjp(floats, {position: arguments[position] for position in positions}, has_aux=True)
        (gradients,) = vjp([x.astype(output.dtype) for x, output in zip(cotangent, outputs, strict=True)])
        return result, jax.tree.map(lambda x: None if x.dtype == jax.dtypes.float0 else x, gradients)

    return both_passes


def _check(workload: Workload, problem: Problem, passes: Passes, futures: dict[str, Future[Program]]) -> Checked:
    def outcome(program: Program) -> dict[str, Any]:
        result, gradients = (program(), None) if passes is Passes.FORWARD else program()
        program.release()
        return jax.device_get({"result": _without_keys(jax.jit(problem.comparable)(result)), "gradient": gradients})

    first, *others = futures
    try:
        expected = outcome(reference := futures[first].result())
    except Exception as error:
        raise _reference_failed(workload, passes, first, error) from error
    if not jax.tree.leaves(expected):
        raise InputError(f"{workload.op}: {first} returns no array, so there is nothing to compare")
    is_coarse = any(jnp.finfo(x.dtype).bits <= 16 for x in _floats((reference.arguments, expected)))
    usual = HALF_PRECISION_TOLERANCE if is_coarse else TOLERANCE
    tolerance = usual if problem.tolerance is None else problem.tolerance

    entries = [Entry(first)]
    for name in others:
        try:
            entries.append(
                Entry(name, Agreement(relative_errors(outcome(futures[name].result()), expected), tolerance))
            )
        except Exception as error:
            entries.append(Entry(name, failure=_cause(error, passes)))
    sound = {x.name: futures[x.name].result() for x in entries if not (x.fault or x.name in problem.untimed)}
    row = Row(workload.op, workload.inputs, passes, *_least_work(problem, passes, reference, expected), entries)
    return Checked(row, {name: x for name, x in sound.items() if not x.is_interpreted}, workload.featured)


def _least_work(problem: Problem, passes: Passes, reference: Program, outcome: Any) -> Work:
    stated = [problem.forward] if passes is Passes.FORWARD else [problem.forward, problem.backward]
    if all(stated):
        return Work(*np.sum([work for work in stated if work], axis=0).tolist())
    counts: Any = reference.compiled.cost_analysis() or {}
    return Work(max(counts.get("flops", 0.0), 0.0), size_in_bytes((reference.arguments, outcome)))


def _reference_failed(workload: Workload, passes: Passes, name: str, error: Exception) -> InputError:
    return InputError(f"{workload.op} on {workload.inputs}: the reference, {name}, failed. {_cause(error, passes)}")


def _cause(error: Exception, passes: Passes) -> str:
    words = str(error).strip().partition("\n")[0][:300].rstrip(".")
    return f"{type(error).__name__}: {words}" + (
        ". If it has no gradient, give it a jax.custom_vjp, or compare with gradients=False"
        * (passes is Passes.FORWARD_BACKWARD)
    )


def _is_interpreted(program: Any) -> bool:
    """Whether a jaxpr holds, at any depth, a Pallas kernel that runs under the interpreter."""
    return any(
        equation.params.get("interpret") or any(map(_is_interpreted, jax.tree.leaves(equation.params)))
        for equation in getattr(program, "eqns", ())
    )


def _layout(tree: Any) -> Any:
    return jax.tree.map(lambda x: (x.shape, x.dtype), tree)


def _floats(tree: Any) -> list[Any]:
    return [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.inexact)]


def _norms(actual: Any, expected: Any) -> tuple[float, float]:
    """Of the difference, and of what is expected. Whole numbers are indices or counts, which are right or wrong."""
    if not _floats([np.asarray(expected)]):
        return math.sqrt(np.count_nonzero(actual != expected)), math.sqrt(np.size(expected))
    wide = np.complex128 if np.iscomplexobj(actual) or np.iscomplexobj(expected) else np.float64
    actual, expected = np.asarray(actual, wide), np.asarray(expected, wide)
    counted = ~(np.isinf(expected) & (actual == expected))  # as where both mask with -inf
    actual, expected = actual[counted], expected[counted]
    if not (np.isfinite(actual).all() and np.isfinite(expected).all()):
        return math.inf, 0
    return float(np.linalg.norm(actual - expected)), float(np.linalg.norm(expected))


def _without_keys(tree: Any) -> Any:
    return jax.tree.map(lambda x: jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x, tree)
