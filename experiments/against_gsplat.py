"""How much faster than gsplat are our rendering and our training step, on one trained scene and one GPU?

    pip install ".[cuda,gsplat]"
    python -m experiments.against_gsplat --data=lego --steps=12000 --out=runs/lego-gsplat

It trains, which gives our time to a quality. Then both engines take the trained splats, under the same two timers:
the host's clock around calls that are queued back to back, and the time for which the GPU ran their kernels.
gsplat is timed under each of its fast settings, and its best time counts.
"""

import functools
import itertools
import os
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.25")  # PyTorch needs room too.

import jax
import jax.numpy as jnp
import numpy as np
from absl import app, flags, logging

import nerfjax
from experiments import gsplat_peer
from experiments.gsplat_peer import ADAMS, RENDER_SETTINGS, Call, Peer
from nerfjax.benchmark.timing import Seconds, launches_of
from nerfjax.gaussians.pool import GaussianPool, Slots
from nerfjax.methods.splat.method import FINAL_RATE
from nerfjax.profiling.intervals import Coverage
from nerfjax.profiling.readers.timeline import SECOND
from nerfjax.render import rasterize
from nerfjax.render.camera import Optics
from nerfjax.runtime import environment
from nerfjax.runtime.capacity import capacity_for
from nerfjax.scene.camera_model import CorrectionsConfig
from nerfjax.scene.graph import Snapshot
from nerfjax.training.trainer import Trainer
from pallas_kernels.project import as_planes

LIKE_GSPLAT = nerfjax.SplatConfig(
    strategy="mcmc", corrections=CorrectionsConfig(poses=False, focal=False, exposure=False, falloff=False)
)

DATA = flags.DEFINE_string("data", "demo", "The capture to train on.")
STEPS = flags.DEFINE_integer("steps", 12_000, "Steps of training.")
OUT = flags.DEFINE_string("out", None, "A folder for the run.", required=True)

VIEWS, STEPS_A_TURN, TURNS = 20, 100, 3
"""A turn is one pass over that many views, or that many steps, of which one densifies."""


class Timing(NamedTuple):
    wall: Seconds
    kernels: float

    def __str__(self) -> str:
        return f"{self.wall.median * 1e3:.3f} ms ±{self.wall.spread:.0%}, of which kernels {self.kernels * 1e3:.3f}"


def wall_time(call: Call, wait: Callable, count: int, turns: int = TURNS) -> Seconds:
    """After one turn to warm up."""
    samples = []
    for turn in range(1 + turns):
        began = time.perf_counter()
        one_turn(call, wait, count, turn)
        samples.append((time.perf_counter() - began) / count)
    return Seconds.of(samples[1:])


def one_turn(call: Call, wait: Callable, count: int, turn: int) -> None:
    for number in range(count):
        result = call(number + turn * count)
    wait(result)


def timing(call: Call, wait: Callable, count: int) -> Timing:
    wall = wall_time(call, wait, count)
    return Timing(wall, Coverage(launches_of(lambda: one_turn(call, wait, count, 1))).total / SECOND / count)


def fastest(build: Callable[[Any], Call], choices: list[Any], count: int) -> Any:
    """The settings under which gsplat does best."""
    times = {choice: wall_time(build(choice), gsplat_peer.wait, count, turns=1).median for choice in choices}
    return min(times, key=times.__getitem__)


def report(title: str, ours: Timing, theirs: Timing) -> None:
    ratios = f"{theirs.wall.median / ours.wall.median:.2f}x, and {theirs.kernels / ours.kernels:.2f}x in kernel time"
    print(f"{title}: {ratios}\n  nerfjax {ours}\n  gsplat  {theirs}", flush=True)


def compare_rendering(trainer: Trainer, peer: Peer) -> Any:
    """Returns gsplat's best settings with gradients."""
    stacked, planes = trainer.feed.views(0).cameras, trainer.state.params.slots
    chosen = np.linspace(0, len(stacked.intrinsics) - 1, VIEWS).astype(int).tolist()
    cameras = [jax.tree.map(lambda x, view=view: x[view], stacked) for view in chosen]
    cotangent = np.random.default_rng(0).normal(size=(stacked.height, stacked.width, 3)).astype(np.float32)

    def draw(scene: Any, camera: nerfjax.Camera, capacity: int) -> tuple[jax.Array, jax.Array]:
        pool = GaussianPool(scene if isinstance(scene, Slots) else Slots(*as_planes(scene, "auto")))
        sensor, viewpoint = Optics().of(camera, None)
        splats, colors = rasterize.project(Snapshot(pool), sensor, viewpoint, "auto")
        bins = rasterize.bin_splats(splats, sensor, capacity, "auto")
        return rasterize.blend(splats, colors, bins, sensor, "auto").features, bins.demand

    demand = jax.jit(lambda scene, camera: draw(scene, camera, 1)[1])
    capacity = capacity_for(max(int(demand(planes, camera)) for camera in cameras))
    render = jax.jit(lambda scene, camera: draw(scene, camera, capacity)[0])
    differentiate = jax.jit(lambda by_image, scene, camera: jax.vjp(lambda x: render(x, camera), scene)[1](by_image))
    layouts = {"as trained": planes, "a row for each Gaussian": GaussianPool(planes).gaussians}

    def by_view(call: Callable, views: list[Any]) -> Call:
        return lambda number: call(views[number % VIEWS])

    theirs = peer.renderer(RENDER_SETTINGS[0])
    errors = [
        np.square(render(planes, camera) - theirs(view).cpu().numpy()).mean()
        for camera, view in zip(cameras, chosen, strict=True)
    ]
    print(f"The images agree to {-10 * np.log10(max(errors)):.1f} dB or better.")

    with_gradients = functools.partial(differentiate, jnp.asarray(cotangent))
    for title, ours, by_image in ("Rendering", render, None), ("With gradients", with_gradients, cotangent):

        def build(settings: Any, by_image: Any = by_image) -> Call:
            return by_view(peer.renderer(settings, by_image), chosen)

        best = fastest(build, RENDER_SETTINGS, VIEWS)
        peers_time = timing(build(best), gsplat_peer.wait, VIEWS)
        for layout, scene in layouts.items():
            call = by_view(functools.partial(ours, scene), cameras)
            report(f"{title}, {layout}, against {best}", timing(call, jax.block_until_ready, VIEWS), peers_time)
    return best


def compare_steps(trainer: Trainer, peer: Peer, rendering: Any, our_memory: int) -> None:
    state = jax.tree.map(jnp.copy, trainer.state)
    refinement = trainer.method.refine_steps()[0] - 1

    def our_step(number: int) -> Any:
        nonlocal state
        state, _ = trainer.stepper(
            0 if number % STEPS_A_TURN else refinement, state, trainer.tally, trainer.feed.views(0)
        )
        return state

    ours = timing(our_step, jax.block_until_ready, STEPS_A_TURN)
    assert int(state.step) == trainer.total + (TURNS + 2) * STEPS_A_TURN, "a step overflowed, and so did less work"

    build = functools.partial(peer.trainer, config=trainer.method.config, decay=FINAL_RATE)
    choices = [rendering._replace(packed=packed, adam=adam) for packed, adam in itertools.product((False, True), ADAMS)]
    best = fastest(build, choices, VIEWS)
    gsplat_peer.peak_memory_since_last_asked()
    report(f"A step, against {best}", ours, timing(build(best), gsplat_peer.wait, STEPS_A_TURN))
    print(
        f"Peak memory: {our_memory / 2**30:.2f} GiB, against {gsplat_peer.peak_memory_since_last_asked() / 2**30:.2f}"
    )


def train_and_compare(trainer: Trainer) -> None:
    trainer.run_to(trainer.total)
    trainer.checkpoints.wait()
    our_memory, views = environment.peak_device_memory() or 0, trainer.feed.views(0)
    gaussians = GaussianPool(jax.device_get(trainer.state.params.slots)).gaussians
    peer = Peer(gaussians, jax.device_get(views), trainer.method.setup.background)
    print(f"{environment.device_name()}: {len(gaussians.means):,} splats, {views.cameras.width}x{views.cameras.height}")
    compare_steps(trainer, peer, compare_rendering(trainer, peer), our_memory)


def main(_: list[str]) -> None:
    if jax.default_backend() != "gpu":
        sys.exit("gsplat needs an NVIDIA GPU, and JAX has none. `nerfjax doctor` says why.")
    logging.set_verbosity(logging.WARNING)  # Orbax has much to say.
    capture, config = nerfjax.load_capture(DATA.value), nerfjax.TrainConfig(steps=STEPS.value, checkpoint_every=0)
    run = nerfjax.train(capture, OUT.value, config, LIKE_GSPLAT, show_progress=False, on_start=train_and_compare)
    scores = run.evaluate(capture)
    print(f"Training reached {scores['psnr']:.2f} dB in {scores['training_seconds']:.1f} s.")


if __name__ == "__main__":
    app.run(main)
