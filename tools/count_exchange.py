"""Counts the bytes that a splat training step exchanges, in the program compiled for several H100s. It needs no GPU.

    pip install ".[cuda]"
    JAX_PLATFORMS=cpu python -m tools.count_exchange --step_ms=2.63

From those and one GPU's step time it predicts the speed-up. docs/scaling.md gives the model.
"""

import math
import re
from collections import Counter
from typing import Any

import jax
import numpy as np
from absl import app, flags

from nerfjax.data.feed import Views
from nerfjax.gaussians.pool import Slots
from nerfjax.geometry.camera import Camera
from nerfjax.method import Setup
from nerfjax.methods.engine.batch import Extras
from nerfjax.methods.engine.state import Aux, Params
from nerfjax.methods.splat.config import SplatConfig
from nerfjax.methods.splat.method import SplatMethod
from tools.compile_for_gpu import lower_training

_SPLATS = flags.DEFINE_integer("splats", 1_000_000, "The cap.")
_CAPACITY = flags.DEFINE_integer("capacity", 6 * 2**20, "Of the pair buffer, as in a run's log.jsonl.")
_DEVICES = flags.DEFINE_multi_integer("devices", [8, 64], "How many GPUs.")
_STEP_MS = flags.DEFINE_float("step_ms", None, "One GPU's step on this scene.", required=True)
_PER_HOST = flags.DEFINE_integer("per_host", 8, "GPUs in a host.")
_LINK = flags.DEFINE_float("link", 450, "GB/s from a GPU to the others in its host. NVLink 4's peak.")
_NETWORK = flags.DEFINE_float("network", 50, "GB/s from a GPU to other hosts. A 400 Gb/s adapter's peak.")
_MEMORY = flags.DEFINE_float("memory", 3350, "GB/s of a GPU's memory. An H100's peak.")

WIDTH, HEIGHT = 1920, 1080
PASSES_OF_ADAM = 8
"""The gradient is written and read. The parameters and both moments are read and written."""
_COLLECTIVE = re.compile(r"= (.*?) (all-reduce|all-gather|all-to-all|reduce-scatter)(?:-done)?\(")


def buffers(hlo: str) -> Counter[str]:
    """The bytes in the results of each kind of collective. One that is asynchronous has its result when it is done."""
    found = Counter[str]()
    for shapes, kind in _COLLECTIVE.findall(hlo):
        for bits, sides in re.findall(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]", shapes):
            found[kind] += int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", sides)))
    return found


def sent(found: Counter[str], devices: int) -> float:
    """By each GPU. A ring all-reduce passes its buffer round twice."""
    return (found.total() + found["all-reduce"]) * (devices - 1) / devices


def seconds_on_the_wire(found: Counter[str], devices: int) -> float:
    """An all-reduce is summed within each host first, so each GPU takes only its part of it across the network."""
    near = min(devices, _PER_HOST.value)
    reduced, others, far_share = 2 * found["all-reduce"], found.total() - found["all-reduce"], 1 - near / devices
    on_links = reduced * (near - 1) / near + others * (near - 1) / devices
    return (on_links / _LINK.value + (reduced / near + others) * far_share / _NETWORK.value) / 1e9


def blank(*shape: int, dtype: type = np.float32) -> np.ndarray:
    return np.broadcast_to(np.zeros((), dtype), shape)


def report(devices: int, sharded: bool) -> None:
    n, setup = _SPLATS.value, Setup(30_000 // devices, "pallas", (0, 0, 0), devices=devices, sharded=sharded)
    method = SplatMethod(SplatConfig(max_splats=n), setup)
    params = Params(Slots(blank(3, n), blank(4, n), blank(3, n), blank(n), blank(16, 3, n)))
    camera = jax.tree.map(lambda x: blank(1, *np.shape(x)), Camera(np.eye(4), np.ones(4), WIDTH, HEIGHT))
    views = camera, blank(1, HEIGHT, WIDTH, 4, dtype=np.uint8), None, *[blank(1, dtype=np.int32)] * 2
    lowered = lower_training(method, _CAPACITY.value, params, Aux(), Views._make([*views, Extras(blank(), {}, None)]))
    step, refinement = (x.compile() for x in lowered)
    each_step, each_refinement = (buffers(x.as_text() or "") for x in (step, refinement))

    interval = method.strategy.interval
    wire = seconds_on_the_wire(each_step, devices) + seconds_on_the_wire(each_refinement, devices) / interval
    held = sum(x.nbytes for x in jax.tree.leaves(params)) / (devices if sharded else 1)
    unfused = PASSES_OF_ADAM * held / _MEMORY.value / 1e9
    ms = _STEP_MS.value + 1e3 * (wire + unfused)
    memory: Any = step.memory_analysis()
    print(
        f"{devices} GPUs, {'sharded' if sharded else 'copies'}: each sends {sent(each_step, devices) / 1e6:,.0f} MB a "
        f"step, and {sent(each_refinement, devices) / 1e6:,.0f} MB every {interval} steps to refine. It holds "
        f"{memory.alias_size_in_bytes / 2**30:.2f} GiB of state and {memory.temp_size_in_bytes / 2**30:.2f} GiB of "
        f"scratch. Predicted: {ms:.1f} ms a step, {devices * _STEP_MS.value / ms:.1f} times one GPU's views a second.",
        flush=True,
    )


def main(_: list[str]) -> None:
    for devices in _DEVICES.value:
        for sharded in (False, True):
            report(devices, sharded)


if __name__ == "__main__":
    app.run(main)
