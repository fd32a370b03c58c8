"""Compiles every op's kernels, and every method's step for one H100 and for several, on a machine that has no GPU.

    pip install ".[cuda]"
    JAX_PLATFORMS=cpu python -m tools.compile_for_gpu [--ops=composite]

This runs XLA's real GPU compiler, and with --implementation=triton Triton's, so it finds the errors and crashes that
the interpreter and plain lowering miss. It runs nothing.
"""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from absl import app, flags
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding

from nerfjax import methods
from nerfjax.data.demo import demo_capture
from nerfjax.data.feed import Feed, Views, sample_views
from nerfjax.data.load import load_capture
from nerfjax.method import Footage, Method, Setup, TrainState
from nerfjax.runtime import sharding
from nerfjax.training.stepper import lower_refinement, lower_step
from pallas_kernels import case
from pallas_kernels.dispatch import Implementation

GPU = "NVIDIA H100 80GB HBM3"
TARGET = f"""
platform_name: "CUDA" device_description_str: "{GPU}"
gpu_device_info {{
  name: "{GPU}" cuda_compute_capability {{ major: 9 }}
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  device_memory_size: 84942979072 memory_bandwidth: 3352320000000 l2_cache_size: 52428800
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
}}"""


@contextlib.contextmanager
def targeting_gpu() -> Iterator[None]:
    """Makes tracing and lowering believe in the GPU. This much needs no CUDA wheels."""
    described = {"device_kind": GPU, "num_cores": None, "platform": "cuda"}
    fields = jax.sharding.AbstractDevice.__annotations__  # They differ between releases of JAX.
    device = jax.sharding.AbstractDevice(**{name: described[name] for name in fields})  # type: ignore[arg-type]
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=device)):
        yield


def gpus(count: int) -> list[jax.Device]:
    """Devices that can be compiled for, and not run on."""
    return topologies.get_topology_desc(platform="cuda", target_config=TARGET, topology=f"1x1x{count}").devices


def lower_for_gpu(function: Callable, arguments: tuple[Any, ...]) -> jax.stages.Lowered:
    place = NamedSharding(Mesh(gpus(1), (sharding.AXIS,)), sharding.SAME)
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place), arguments)
    with targeting_gpu():
        return jax.jit(function).lower(*shapes)


def lower_training(method: Method, capacity: int, params: Any, aux: Any, views: Views) -> list[jax.stages.Lowered]:
    """The step and the refinement, as training makes them. `views` are one device's."""
    devices = method.setup.devices
    state = TrainState(np.int32(0), params, None, aux, np.zeros(2, np.uint32))  # type: ignore[arg-type]
    state = method.make_divisible(state) if method.setup.sharded else state
    state = state._replace(opt_state=jax.eval_shape(method.start_optimizers, state.params))
    views = jax.tree.map(lambda x: jax.ShapeDtypeStruct(sharding.stacked_shape(x, devices), x.dtype), views)
    mesh = Mesh(gpus(devices), (sharding.AXIS,))
    return [lower_step(method, mesh, capacity, state, views), lower_refinement(method, mesh, state)]


def kernels_of(example: case.Case, implementation: Implementation) -> tuple[Callable, tuple[Any, ...]]:
    """A function that launches all of an op's kernels, and its arguments."""
    arguments = example.inputs, example.constants
    if example.backward is None:
        return functools.partial(example.run, implementation=implementation), arguments
    cotangent = jax.eval_shape(functools.partial(example.run, implementation="xla"), *arguments)
    return functools.partial(example.run_with_gradients, implementation=implementation), (*arguments, cotangent)


def _small_training(method_type: type[Method], devices: int, sharded: bool) -> list[jax.stages.Lowered]:
    street = "demo-street:frames=4,width=32,beams=8,columns=64"
    capture = load_capture(street) if method_type.name == "drive" else demo_capture(size=32, views=8)
    config = method_type.complete(method_type.config_type(), Footage(views=100, pixels=10**8))
    setup = Setup(1000, flags.FLAGS.implementation, (1.0, 1.0, 1.0), devices=devices, sharded=sharded)
    method = method_type(config, setup)
    views = Feed(
        capture, steps=1000, downscale=1, seed=0, memory=2**30, extras=method.share_of_extras(capture, sharding.Share())
    ).views(0)
    return lower_training(method, 2**20, *method.init(capture, sample_views(capture, 1), seed=0), views)


def _report(name: str, *programs: jax.stages.Lowered) -> None:
    began = time.perf_counter()
    kernels = sum((x.compile().as_text() or "").count('target="__gpu$xla.gpu.') for x in programs)
    print(f"{name}: {kernels} Pallas kernels, compiled in {time.perf_counter() - began:.1f} s", flush=True)


def main(_: list[str]) -> None:
    for name, cases in case.ops().items():
        if not flags.FLAGS.ops or name in flags.FLAGS.ops:
            compiled = set()
            for label, build in cases.CHECKS.items():
                example = build()
                function, arguments = kernels_of(example, flags.FLAGS.implementation)
                if (signature := str((jax.tree.map(lambda x: x.shape, arguments), example.options))) not in compiled:
                    compiled.add(signature)
                    _report(f"{name}/{label}", lower_for_gpu(function, arguments))
    if not flags.FLAGS.ops:
        for method_type, devices, sharded in itertools.product(methods.BUILT_IN, (1, 4), (False, True)):
            if method_type.slot_arrays or not sharded:
                name = f"{method_type.name} training on {devices}{', sharded' * sharded}"
                _report(name, *_small_training(method_type, devices, sharded))


if __name__ == "__main__":
    flags.DEFINE_multi_enum("ops", None, list(case.ops()), "Compile only these ops.")
    flags.DEFINE_enum("implementation", "pallas", ["pallas", "triton"], "The lowering of the kernels.")
    app.run(main)
