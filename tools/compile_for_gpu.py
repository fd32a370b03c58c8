"""Compiles every op's kernels, and every method's step, for an H100 on a machine that has no GPU.

    pip install ".[cuda]"
    JAX_PLATFORMS=cpu python -m tools.compile_for_gpu [--ops=composite]

This runs the real Triton and XLA compilers, so it finds the errors and crashes that the interpreter and
plain lowering miss. It runs nothing.
"""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
from absl import app, flags
from jax.experimental import topologies

from nerfjax import methods
from nerfjax.data.demo import demo_capture
from nerfjax.data.feed import Feed, sample_views
from nerfjax.data.load import load_capture
from nerfjax.method import Footage, Method, Setup
from nerfjax.training.step import Tally, initial_state, train_step
from pallas_kernels import case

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


def compile_for_gpu(function: Callable, *arguments: Any, **jit_options: Any) -> jax.stages.Compiled:
    device = topologies.get_topology_desc(platform="cuda", target_config=TARGET, topology="1x1x1").devices[0]
    sharding = jax.sharding.SingleDeviceSharding(device)
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arguments)
    with targeting_gpu():
        lowered = jax.jit(function, **jit_options).lower(*shapes)
    return lowered.compile()


def kernels_of(example: case.Case) -> tuple[Callable, tuple[Any, ...]]:
    """A function that launches all of an op's kernels, and its arguments."""
    arguments = example.inputs, example.constants
    if example.backward is None:
        return functools.partial(example.run, implementation="pallas"), arguments
    cotangent = jax.eval_shape(functools.partial(example.run, implementation="xla"), *arguments)
    return functools.partial(example.run_with_gradients, implementation="pallas"), (*arguments, cotangent)


def training_step(method_type: type[Method]) -> tuple[Callable, tuple[Any, ...]]:
    street = "demo-street:frames=4,width=32,beams=8,columns=64"
    capture = load_capture(street) if method_type.name == "drive" else demo_capture(size=32, views=8)
    config = method_type.complete(method_type.config_type(), Footage(views=8, pixels=10**8))
    method = method_type(config, Setup(1000, "pallas", (1.0, 1.0, 1.0)))
    state = initial_state(method, *method.init(capture, sample_views(capture, 1), seed=0), seed=0)
    views = Feed(capture, steps=1000, downscale=1, seed=0, memory=2**30, extras=method.extras(capture)).views(0)
    return functools.partial(train_step, method, 2**20), (state, Tally(), views)


def _report(name: str, function: Callable, arguments: tuple[Any, ...]) -> None:
    began = time.perf_counter()
    kernels = (compile_for_gpu(function, *arguments).as_text() or "").count("__gpu$xla.gpu.triton")
    print(f"{name}: {kernels} Pallas kernels, compiled in {time.perf_counter() - began:.1f} s", flush=True)


def main(_: list[str]) -> None:
    for name, cases in case.ops().items():
        if not flags.FLAGS.ops or name in flags.FLAGS.ops:
            compiled = set()
            for label, build in cases.CHECKS.items():
                example = build()
                function, arguments = kernels_of(example)
                if (signature := str((jax.tree.map(lambda x: x.shape, arguments), example.options))) not in compiled:
                    compiled.add(signature)
                    _report(f"{name}/{label}", function, arguments)
    if not flags.FLAGS.ops:
        for method_type in methods.BUILT_IN:
            _report(f"{method_type.name} training step", *training_step(method_type))


if __name__ == "__main__":
    flags.DEFINE_multi_enum("ops", None, list(case.ops()), "Compile only these ops.")
    app.run(main)
