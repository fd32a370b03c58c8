"""3D Gaussian splatting: the engine, on a graph of one static node."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from nerfjax.data.capture import Capture, Normalization
from nerfjax.data.feed import Views
from nerfjax.data.media.images import View
from nerfjax.gaussians import Gaussians
from nerfjax.gaussians.files import read_quietly, sources
from nerfjax.gaussians.formats.stored import SplatFile
from nerfjax.gaussians.motion import MovingSplats
from nerfjax.gaussians.optimizer import SparseAdam, cooling
from nerfjax.gaussians.pool import GaussianPool, Slots
from nerfjax.gaussians.strategies import Strategy
from nerfjax.gaussians.strategies.classic import Classic
from nerfjax.gaussians.strategies.guided import Guided
from nerfjax.gaussians.strategies.mcmc import Mcmc
from nerfjax.method import Footage, Setup, TrainState
from nerfjax.methods.engine.batch import Batch, Drawn
from nerfjax.methods.engine.distortion import depth_moments, distortion
from nerfjax.methods.engine.extension import TrainingView
from nerfjax.methods.engine.method import GaussianMethod
from nerfjax.methods.engine.state import Aux, Model, Params
from nerfjax.methods.splat.config import DISTORTION_WEIGHT, L2_WEIGHT, SplatConfig
from nerfjax.methods.splat.seeding import seed_gaussians
from nerfjax.methods.splat.warm_start import start_from_file
from nerfjax.render.camera import Optics
from nerfjax.render.world import to_world
from nerfjax.scene.graph import SceneGraph
from nerfjax.tracing import Stage, stage
from pallas_kernels.splatting import Splats

SH_DEGREE_EVERY = 1 / 30
"""The share of the run after which the next degree of harmonics starts to learn."""
FINAL_RATE = 0.01
"""Of those that decay, as a share of the first."""


class SplatMethod(GaussianMethod):
    name = "splat"
    config_type = SplatConfig
    can_be_deterministic = True
    config: SplatConfig

    def __init__(self, config: SplatConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        self.optics, self.corrections = Optics(antialiased=bool(config.antialiased)), config.corrections

    @classmethod
    def default_steps(cls, footage: Footage) -> int:
        if jax.default_backend() == "cpu":
            return int(np.clip(13 * footage.views, 500, 3_000))
        return int(np.clip(100 * footage.views, 7_000, 30_000))

    @classmethod
    def complete(cls, config: SplatConfig, footage: Footage) -> SplatConfig:
        """More pixels mostly show the same things again, so the cap grows with their square root."""
        factor = 10 if jax.default_backend() == "cpu" else 70 if config.strategy == "guided" else 100
        splats = factor * math.sqrt(footage.pixels)
        cap, antialiased = max(100, int(float(f"{splats:.1g}"))), False
        # A resumed run has both settings, and so needs no file.
        if config.start_from and None in (config.max_splats, config.antialiased):
            start = read_quietly(config.start_from)
            cap, antialiased = max(cap, len(start.gaussians.means)), start.antialiased
        antialiased = antialiased if config.antialiased is None else config.antialiased
        cap, corrections = config.max_splats or cap, config.corrections.for_views(footage.views)
        for name, weight in ("l2_weight", L2_WEIGHT), ("distortion_weight", DISTORTION_WEIGHT):
            if getattr(config, name) is None:
                config = dataclasses.replace(config, **dict[str, Any]({name: weight * (config.strategy == "guided")}))
        return dataclasses.replace(config, max_splats=cap, antialiased=antialiased, corrections=corrections)

    def make_strategy(self) -> Strategy:
        if self.config.strategy == "classic":
            return Classic(self.config.classic, self.setup)
        return (Guided if self.config.strategy == "guided" else Mcmc)(self.config.mcmc, self.setup)

    def start(self, capture: Capture, samples: Sequence[View], seed: int) -> tuple[Params, Aux]:
        config, cap = self.config, self._cap
        if config.start_from:
            seeds = start_from_file(config.start_from, capture, samples, cap=cap, sh_degree=config.sh_degree)
        else:
            seeds = seed_gaussians(capture, samples, cap=cap, strategy=self.strategy, seed=seed)
        return Params(GaussianPool(Slots.of(seeds, (config.sh_degree + 1) ** 2)).padded(cap).slots), Aux()

    def recipe_optimizers(self) -> dict[str, optax.GradientTransformation]:
        rates, cools = self.config.rates.for_run_of(self.setup.batches), isinstance(self.strategy, Guided)
        rates, steps = rates.before_cooling() if cools else rates, self.setup.steps
        degrees = np.sqrt(np.arange((self.config.sh_degree + 1) ** 2)).astype(int)[:, None, None]
        by_degree = np.where(degrees == 0, rates.color, rates.harmonics)

        def adam(rate: Callable[[Array], Any]) -> SparseAdam:
            return SparseAdam(lambda step: rate(step) * (cooling(step, steps) if cools else 1))

        return {
            "means": adam(lambda step: rates.means * self._decay(step)),
            "quats_wxyz": adam(lambda _: rates.quats),
            "log_scales": adam(lambda _: rates.scales),
            "opacity_logits": adam(lambda _: rates.opacities),
            "sh": adam(lambda step: by_degree * (step >= degrees * SH_DEGREE_EVERY * steps)),
        }

    def noise_rate(self, step: Array) -> Array:
        return self.config.rates.means * self._decay(step)

    def model(self, params: Params, aux: Aux, step: Array | None = None) -> Model:
        return Model(SceneGraph(GaussianPool(params.slots)))

    def sample_batch(self, views: Views, state: TrainState, key: Array) -> Batch:
        batch = super().sample_batch(views, state, key)
        background = jax.random.uniform(key, (3,)) if self.config.random_background else batch.background
        return batch._replace(background=background)

    def recipe_features(self, splats: Splats, aux: Aux) -> Array | None:
        return depth_moments(splats) if self.config.distortion_weight else None

    def recipe_loss(
        self, params: Params, aux: Aux, model: Model, batch: Batch, view: TrainingView, drawn: Drawn, capacity: int
    ) -> tuple[Any, Any]:
        if not (weight := self.config.distortion_weight):
            return 0.0, 0
        with stage(Stage.LOSS):
            return weight * (view.mask * distortion(drawn.features, view.alpha)).mean(), 0

    def scene(self, params: Params, aux: Aux, normalization: Normalization) -> Gaussians:
        pool = GaussianPool(params.slots)
        return to_world(pool.gaussians.subset(pool.used), normalization)

    def splats(self, scene: Gaussians) -> tuple[SplatFile, list[MovingSplats]]:
        return SplatFile(scene, self.optics.antialiased), []

    def inputs(self) -> list[Path]:
        return sources(self.config.start_from) if self.config.start_from else []

    def _decay(self, step: Array) -> Any:
        return FINAL_RATE ** (step / self.setup.steps)

    @property
    def _cap(self) -> int:
        assert self.config.max_splats is not None, "complete() sets it"
        return self.config.max_splats
