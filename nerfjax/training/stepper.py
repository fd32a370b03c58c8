"""Compiles the step for the mesh, and again whenever its buffer must grow."""

import contextlib
import functools
import gc
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from nerfjax.data.feed import Views
from nerfjax.method import Method, TrainState
from nerfjax.runtime import environment, sharding, threads, trees
from nerfjax.runtime.capacity import capacity_for
from nerfjax.runtime.environment import programs
from nerfjax.tracing import Stage, stage
from nerfjax.training.state import layout
from nerfjax.training.step import Report, Tally, refine_step, train_step
from pallas_kernels.backend import wait_for_assembly

PREPARE_GROWTH_AT = 0.85
"""When the buffer is this full, the next size's step starts compiling. A needless one holds up that of the scorer."""
FIRST_PREPARE_GROWTH_AT = 0.6
"""Scenes grow in a run's first half, so it starts at this. Not on a CPU, where compiling takes cores from training."""
ARRAY_BY_ARRAY = {"xla_disable_hlo_passes": "multi_output_fusion"}
"""Fused into one kernel, the arrays that a refinement reorders would all need their scratch copies at once."""


class Stepper:
    """Holds the compiled step and refinement. Nothing compiles after `wait` but a larger buffer's step."""

    def __init__(self, method: Method, state: TrainState, views: Views, capacity: int) -> None:
        """Traces, and leaves XLA compiling. `state` and `views` give only their shapes."""
        self.capacity = capacity_for(capacity)
        self.mesh = sharding.mesh(method.setup.devices)
        self._method, self._refine_steps = method, method.refine_steps()
        self._shapes = trees.shapes_of((state, views))
        self._needed, self._unwanted = threading.Event(), threading.Event()
        self._grower = ThreadPoolExecutor(1, thread_name_prefix="grow")
        self._prepare_at = PREPARE_GROWTH_AT if jax.default_backend() == "cpu" else FIRST_PREPARE_GROWTH_AT
        self.on_growth: Callable[[int], None] = lambda capacity: None
        # Tracing holds Python's lock, and XLA does not. So the longer goes first.
        with stage(Stage.COMPILE), _not_collecting():
            self._steps = {self.capacity: self._start_step(self.capacity)}
            self._refining = self._start("refine", lambda: lower_refinement(method, self.mesh, self._shapes[0]))

    def wait(self) -> "Stepper":
        """For both programs. It must come before the first step."""
        with stage(Stage.COMPILE):
            self._refine = self._refining.result()
        self.grow(self.capacity)
        return self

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
            self._needed.set()
            self._step = self._step_for(self.capacity).result()
            self._needed.clear()
        self.on_growth(self.capacity)

    def anticipate(self, step: int, demand: int) -> None:
        share = np.interp(step / self._method.setup.steps, [0, 0.5], [self._prepare_at, PREPARE_GROWTH_AT])
        if demand > share * self.capacity:
            self._step_for(capacity_for(self.capacity + 1))

    def close(self) -> None:
        self._unwanted.set()
        self._grower.shutdown(wait=False, cancel_futures=True)

    def _step_for(self, capacity: int) -> Future[jax.stages.Compiled]:
        def compile_step() -> jax.stages.Compiled:
            with threads.giving_way(self._needed, self._unwanted):
                return self._start_step(capacity).result()

        if capacity not in self._steps:
            self._steps[capacity] = self._grower.submit(compile_step)
        return self._steps[capacity]

    def _start_step(self, capacity: int) -> Future[jax.stages.Compiled]:
        return self._start(f"step {capacity}", lambda: lower_step(self._method, self.mesh, capacity, *self._shapes))

    def _start(self, name: str, lower: Callable[[], jax.stages.Lowered]) -> Future[jax.stages.Compiled]:
        """Traces in this thread, unless an earlier run has left the program, and compiles in another."""
        method, device = self._method, self.mesh.devices[0]
        description = repr((name, method.name, method.config, method.setup, jax.tree.flatten(self._shapes)))
        if self.mesh.size == 1 and (found := programs.load(description, device)):
            (loaded := Future[jax.stages.Compiled]()).set_result(found)
            return loaded

        def compile_program(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
            is_kept = self.mesh.size == 1
            compiled = programs.compile_and_save(description, device, lowered) if is_kept else lowered.compile()
            wait_for_assembly()  # The driver assembles kernels in the background, and that must not count as training.
            return compiled

        return threads.started("compile", compile_program, lower())


@contextlib.contextmanager
def _not_collecting() -> Iterator[None]:
    """Tracing makes many objects and little garbage, and the collector would take a tenth of its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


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
    options = options | ({} if method.setup.implementation == "xla" else environment.UNTUNED)
    program = jax.jit(on_each, in_shardings=inputs, out_shardings=outputs, donate_argnums=0, compiler_options=options)
    return program.lower(*trees.shapes_of(arguments))
