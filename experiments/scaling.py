"""Do a splat step's time and memory grow faster than its work, from 100k to 10M splats and from 800x800 to 4K?

    python -m experiments.scaling

The scenes are random. Splats have one size in the world, so pairs grow both with their count and with the image.
"""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from absl import app, flags

from nerfjax import Camera, SplatConfig, render_gaussians
from nerfjax.benchmark.timing import wall_time
from nerfjax.data.feed import Views
from nerfjax.gaussians.pool import GaussianPool, Slots
from nerfjax.method import Setup, TrainState
from nerfjax.methods.engine.batch import Extras
from nerfjax.methods.engine.state import Aux, Params
from nerfjax.methods.splat.config import Rates
from nerfjax.methods.splat.method import SplatMethod
from nerfjax.runtime import environment
from nerfjax.runtime.capacity import capacity_for
from nerfjax.training.state import initial_state
from nerfjax.training.step import Tally, train_step
from pallas_kernels.dispatch import resolve

SIZES = flags.DEFINE_list(
    "sizes",
    "100000x800x800,1000000x800x800,10000000x800x800,1000000x1920x1080,1000000x3840x2160,10000000x3840x2160",
    "Each is splats x width x height.",
)
SPLAT_SIZE = 1e-3
"""A splat's typical deviation, as a share of the image's width."""
STILL = Rates(means=0, quats=0, scales=0, opacities=0, color=0, harmonics=0)
"""A step does the same work at any rate. At this one, so does the next."""


class Trial(NamedTuple):
    size: str
    pairs: int
    step: jax.stages.Compiled
    state: TrainState
    views: Views


@functools.partial(jax.jit, static_argnums=(0, 1))
def random_slots(count: int, aspect: float) -> Slots:
    """Splats that fill the view of a camera at the origin evenly."""
    keys = jax.random.split(jax.random.key(0), 5)
    x, y, z = jax.random.uniform(keys[0], (3, count), minval=-0.5, maxval=0.5)
    depth = 3 + 2 * z
    slots = Slots(
        means=jnp.stack([x * depth, y * aspect * depth, depth]),
        quats_wxyz=jax.random.normal(keys[1], (4, count)),
        log_scales=jnp.log(SPLAT_SIZE * depth) + 0.6 * jax.random.normal(keys[2], (3, count)),
        opacity_logits=2 * jax.random.normal(keys[3], (count,)) - 2,
        sh=0.3 * jax.random.normal(keys[4], (16, 3, count)),
    )
    return GaussianPool(slots).in_morton_order().slots


def prepare(size: str) -> Trial:
    count, width, height = map(int, size.split("x"))
    method = SplatMethod(SplatConfig(max_splats=count, rates=STILL), Setup(1000, resolve("auto"), (0, 0, 0)))
    state = initial_state(method, Params(random_slots(count, height / width)), Aux(), seed=0)
    camera = Camera(np.eye(4), np.array([width, width, width / 2, height / 2]), width, height)
    photo, first = (
        np.random.default_rng(0).integers(256, size=(1, height, width, 4), dtype=np.uint8),
        np.zeros(1, np.int32),
    )
    stacked = jax.tree.map(lambda x: np.array([x], np.float32), camera)
    views = Views._make(jax.device_put((stacked, photo, None, first, first, Extras(np.float32(1), {}, None))))

    @jax.jit
    def overflow(slots: Slots) -> jax.Array:
        return render_gaussians(GaussianPool(slots).gaussians, camera, capacity=1, implementation="xla").overflow

    pairs = 1 + int(overflow(state.params.slots))
    step = jax.jit(functools.partial(train_step, method, capacity_for(pairs)), donate_argnums=0)
    return Trial(size, pairs, step.lower(state, Tally(), views).compile(), state, views)


def measure(trial: Trial) -> str:
    state, tally = trial.state, jax.device_put(Tally())

    def step() -> Any:
        nonlocal state
        state, report = trial.step(state, tally, trial.views)
        return report

    seconds, memory = wall_time(step), trial.step.memory_analysis()
    assert memory and step().step > 1 and not step().tally.skipped, "the steps did not count"
    gib = (memory.argument_size_in_bytes + memory.temp_size_in_bytes) / 2**30
    return f"{trial.size}: {trial.pairs:,} pairs, {seconds.median * 1e3:.2f} ms ±{seconds.spread:.0%}, {gib:.2f} GiB"


def main(_: list[str]) -> None:
    environment.enable_compilation_cache()
    with ThreadPoolExecutor() as compilers:
        trials = list(compilers.map(prepare, SIZES.value))
    print(environment.device_name(), *map(measure, trials), sep="\n")


if __name__ == "__main__":
    app.run(main)
