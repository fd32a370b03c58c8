"""Compiles the step for the mesh, and again whenever its buffer must grow."""

import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from nerfjax.data.feed import Views
from nerfjax.method import Method, TrainState
from nerfjax.runtime import environment, sharding
from nerfjax.runtime.capacity import capacity_for
from nerfjax.tracing import Stage, stage
from nerfjax.training.state import layout
from nerfjax.training.step import Report, Tally, refine_step, train_step
from pallas_kernels.backend import wait_for_assembly

PREPARE_GROWTH_AT = 0.85
"""When the buffer is this full, the step for the next size starts compiling in the background."""
ARRAY_BY_ARRAY = {"xla_disable_hlo_passes": "multi_output_fusion"}
"""Fused into one kernel, the arrays that a refinement reorders would all need their scratch copies at once."""


class Stepper:
    """Holds the compiled step and refinement. Nothing compiles after `__init__` but a larger buffer's step."""

    def __init__(self, method: Method, state: TrainState, views: Views, capacity: int) -> None:
        self.mesh = sharding.mesh(method.setup.devices)
        self._method, self._refine_steps = method, method.refine_steps()
        self._shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (state, views))
        self._compiler = ThreadPoolExecutor(2, thread_name_prefix="compile")
        self._steps: dict[int, Future[jax.stages.Compiled]] = {}
        with stage(Stage.COMPILE):  # Tracing holds Python's lock, and XLA does not. So the longer goes first.
            first = lower_step(method, self.mesh, capacity_for(capacity), *self._shapes)
            self._steps[capacity_for(capacity)] = self._compiler.submit(_compiled, first)
            self._refine = _compiled(lower_refinement(method, self.mesh, state))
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
        self._device_capacity = sharding.place(np.int32(self.capacity), self.mesh)
        with stage(Stage.COMPILE):
            self._step = self._start_compiling(self.capacity).result()

    def anticipate(self, demand: int) -> None:
        if demand > PREPARE_GROWTH_AT * self.capacity:
            self._start_compiling(capacity_for(self.capacity + 1))

    def close(self) -> None:
        self._compiler.shutdown(wait=False, cancel_futures=True)

    def _start_compiling(self, capacity: int) -> Future[jax.stages.Compiled]:
        if capacity not in self._steps:
            lower = functools.partial(lower_step, self._method, self.mesh, capacity, *self._shapes)
            self._steps[capacity] = self._compiler.submit(lambda: _compiled(lower()))
        return self._steps[capacity]


def _compiled(program: jax.stages.Lowered) -> jax.stages.Compiled:
    """The driver assembles kernels in the background, and that must not count as training."""
    compiled = program.compile()
    wait_for_assembly()
    return compiled


def lower_step(method: Method, mesh: Mesh, capacity: int, state: TrainState, views: Views) -> jax.stages.Lowered:
    """`state` and `views` give only their shapes."""
    specs = layout(method, state), sharding.SAME, jax.tree.map(sharding.stacked, views)
    step = functools.partial(train_step, method, capacity)
    return _lower("train_step", method, step, mesh, (state, Tally(), views), specs, (specs[0], sharding.SAME), {})


def lower_refinement(method: Method, mesh: Mesh, state: TrainState) -> jax.stages.Lowered:
    specs, refine = (layout(method, state), sharding.SAME, sharding.SAME), functools.partial(refine_step, method)
    return _lower("refine", method, refine, mesh, (state, Tally(), np.int32(0)), specs, specs[0], ARRAY_BY_ARRAY)


def _lower(
    name: str, method: Method, function: Callable, mesh: Mesh, arguments: Any, specs: Any, results: Any, options: dict
) -> jax.stages.Lowered:
    """Every device runs `function` on its part of the arguments, the first of which is donated."""
    on_each: Any = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=results, check_vma=False)
    on_each.__name__ = name  # XLA names a program after its function, and a `partial` has no name.
    inputs, outputs = jax.tree.map(lambda spec: NamedSharding(mesh, spec), (specs, results))
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
    options = options | ({} if method.setup.implementation == "xla" else environment.UNTUNED)
    program = jax.jit(on_each, in_shardings=inputs, out_shardings=outputs, donate_argnums=0, compiler_options=options)
    return program.lower(*shapes)
