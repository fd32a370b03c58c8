"""The jitted training step. It decides on the device whether it counts, so the host never has to wait.

A step that overflows its buffer changes nothing, and neither does any step queued behind it. The host
finds out from a `Report` some steps later, grows the buffer and goes back to where the device stopped.
"""

import functools
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from nerfjax.capacity import capacity_for
from nerfjax.data.feed import Views
from nerfjax.method import Arrays, Descent, Method, TrainState
from nerfjax.tracing import Stage, stage

PREPARE_GROWTH_AT = 0.85
"""When the buffer is this full, the step for the next size starts compiling in the background."""


class Tally(NamedTuple):
    """Counts that each step hands to the next.

    Attributes:
        peak_demand: the most buffer that any step has needed. Steps do nothing while it exceeds the capacity.
        skipped: steps whose loss or gradient was not finite.
        skipped_in_a_row: how many of the latest steps were.
    """

    peak_demand: Any = np.int32(0)
    skipped: Any = np.int32(0)
    skipped_in_a_row: Any = np.int32(0)


class Report(NamedTuple):
    """What a step tells the host. It is not donated, so it can be read late."""

    step: Any
    tally: Tally
    logged: dict[str, Any]


def initial_state(method: Method, params: Arrays, aux: Arrays, seed: int) -> TrainState:
    optimizers = method.optimizers()
    opt_state = jax.jit(lambda params: {name: optimizers[name].init(x) for name, x in params.items()})(params)
    return jax.device_put(TrainState(np.int32(0), params, opt_state, aux, jax.random.PRNGKey(seed)))  # type: ignore[arg-type]


def train_step(
    method: Method, capacity: int, state: TrainState, tally: Tally, views: Views
) -> tuple[TrainState, Report]:
    with stage(Stage.SAMPLE):
        batch_key, after_key, _ = _keys(state)
        batch = method.sample_batch(views, state, batch_key)
    arguments = state, batch, capacity, after_key
    loss, measures, finite, take = method.fused_descent(*arguments) or plain_descent(method, *arguments)

    with stage(Stage.OPTIMIZE):
        peak_demand = jnp.maximum(tally.peak_demand, measures.demand)
        fits = peak_demand <= capacity
        state = take(fits & finite)._replace(step=state.step + fits)
        skip = fits & ~finite
        tally = Tally(peak_demand, tally.skipped + skip, jnp.where(fits & finite, 0, tally.skipped_in_a_row + skip))
    return state, Report(state.step, tally, {"loss": loss, "demand": measures.demand, **measures.logged})


def plain_descent(method: Method, state: TrainState, batch: Any, capacity: int, key: Array) -> Descent:
    (loss, measures), grads = jax.value_and_grad(method.loss, has_aux=True)(state.params, state.aux, batch, capacity)

    def take(permitted: Array) -> TrainState:
        return _choose(permitted, method.after_step(_optimize(method, state, grads), grads, key), state)

    with stage(Stage.OPTIMIZE):
        return Descent(loss, measures, jnp.isfinite(loss + sum(x.sum() for x in jax.tree.leaves(grads))), take)


def refine_step(method: Method, state: TrainState, tally: Tally, capacity: Array) -> TrainState:
    with stage(Stage.REFINE):
        return _choose(tally.peak_demand <= capacity, method.refine(state, _keys(state)[2]), state)


def _keys(state: TrainState) -> Array:
    return jax.random.split(jax.random.fold_in(state.key, state.step), 3)


def _optimize(method: Method, state: TrainState, grads: Arrays) -> TrainState:
    optimizers, params, opt_state = method.optimizers(), {}, {}
    for name, group in state.params.items():
        updates, opt_state[name] = optimizers[name].update(grads[name], state.opt_state[name], group)
        params[name] = optax.apply_updates(group, updates)
    return state._replace(params=params, opt_state=opt_state)


def _choose(condition: Array, new: TrainState, old: TrainState) -> TrainState:
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), new, old)


class Stepper:
    """Holds the compiled step and refinement. Nothing compiles after `__init__` but a larger buffer's step."""

    def __init__(self, method: Method, state: TrainState, views: Views, capacity: int) -> None:
        self._method, self._refine_steps = method, method.refine_steps()
        self._shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (state, Tally(), views))
        self._compiler = ThreadPoolExecutor(2, thread_name_prefix="compile")
        self._steps: dict[int, Future[jax.stages.Compiled]] = {}
        self._start_compiling(capacity_for(capacity))
        with stage(Stage.COMPILE):
            refine = jax.jit(_named("refine", refine_step, method), donate_argnums=0)
            self._refine = refine.lower(*self._shapes[:2], np.int32(0)).compile()
        self.grow(capacity)

    def __call__(self, step: int, state: TrainState, tally: Tally, views: Views) -> tuple[TrainState, Report]:
        """Queues step number `step`, and the refinement after it if one is due. `state` is donated."""
        with stage(Stage.STEP):
            state, report = self._step(state, tally, views)
            if step + 1 in self._refine_steps:
                state = self._refine(state, report.tally, self._device_capacity)
        return state, report

    def programs(self, steps: range) -> dict[str, jax.stages.Compiled]:
        """What these steps run at the present capacity, by name."""
        refines = any(step + 1 in self._refine_steps for step in steps)
        return {f"train_step_{self.capacity}": self._step} | ({"refine": self._refine} if refines else {})

    def grow(self, demand: int) -> None:
        self.capacity = capacity_for(demand)
        self._device_capacity = jax.device_put(np.int32(self.capacity))
        with stage(Stage.COMPILE):
            self._step = self._start_compiling(self.capacity).result()

    def anticipate(self, demand: int) -> None:
        if demand > PREPARE_GROWTH_AT * self.capacity:
            self._start_compiling(capacity_for(self.capacity + 1))

    def close(self) -> None:
        self._compiler.shutdown(wait=False, cancel_futures=True)

    def _start_compiling(self, capacity: int) -> Future[jax.stages.Compiled]:
        if capacity not in self._steps:
            step = jax.jit(_named("train_step", train_step, self._method, capacity), donate_argnums=0)
            self._steps[capacity] = self._compiler.submit(lambda: step.lower(*self._shapes).compile())
        return self._steps[capacity]


def _named(name: str, function: Any, *leading_arguments: Any) -> Any:
    """XLA names a program after its function, and a bare `partial` has no name."""
    bound: Any = functools.partial(function, *leading_arguments)
    bound.__name__ = name
    return bound
