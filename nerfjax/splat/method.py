"""3D Gaussian splatting as a `Method`."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from nerfjax import losses
from nerfjax.data.capture import Capture, Normalization
from nerfjax.data.feed import Views
from nerfjax.data.images import View
from nerfjax.geometry.camera import Camera
from nerfjax.method import Arrays, Footage, Measures, Method, Rendering, Setup, TrainState
from nerfjax.splat import slots
from nerfjax.splat.classic import Classic
from nerfjax.splat.config import SplatConfig
from nerfjax.splat.files import prepare_export, write_splats
from nerfjax.splat.gaussians import Gaussians
from nerfjax.splat.mcmc import Mcmc
from nerfjax.splat.render import rasterize, render_gaussians
from nerfjax.splat.seeding import seed_gaussians
from nerfjax.splat.world import to_world
from nerfjax.tracing import Stage, stage
from pallas_kernels.composite import Composite
from pallas_kernels.splatting import TileBins, TileGrid

SH_DEGREE_EVERY = 1 / 30
"""The share of the run after which the next degree of harmonics starts to learn."""


class Batch(NamedTuple):
    camera: Camera
    rgba: Array
    mask: Array | None
    background: Array


class SplatMethod(Method):
    name = "splat"
    config_type = SplatConfig
    config: SplatConfig

    def __init__(self, config: SplatConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        mcmc = config.strategy == "mcmc"
        self.strategy = Mcmc(config.mcmc, setup.steps) if mcmc else Classic(config.classic, setup.steps)

    @classmethod
    def default_steps(cls, footage: Footage) -> int:
        if jax.default_backend() == "cpu":
            return int(np.clip(20 * footage.views, 800, 3_000))
        return int(np.clip(100 * footage.views, 7_000, 30_000))

    @classmethod
    def complete(cls, config: SplatConfig, footage: Footage) -> SplatConfig:
        """More pixels mostly show the same things again, so the cap grows with their square root."""
        splats = (10 if jax.default_backend() == "cpu" else 100) * math.sqrt(footage.pixels)
        return dataclasses.replace(config, max_splats=config.max_splats or max(100, int(float(f"{splats:.1g}"))))

    def init(self, capture: Capture, samples: Sequence[View], seed: int) -> tuple[Arrays, Arrays]:
        opacity = self.strategy.initial_opacity
        seeds = seed_gaussians(
            capture, samples, cap=self._cap, sh_degree=self.config.sh_degree, opacity=opacity, seed=seed
        )
        params, used = slots.fill(seeds, self._cap)
        return self.strategy.init(params, {"used": used})

    def optimizers(self) -> dict[str, optax.GradientTransformation]:
        rates = self.config.rates.for_run_of(self.setup.steps)
        degree = np.sqrt(np.arange((self.config.sh_degree + 1) ** 2)).astype(int)[:, None, None]

        def sh_rates(step: Array) -> Array:
            learning = step >= degree * SH_DEGREE_EVERY * self.setup.steps
            return learning * np.where(degree == 0, rates.color, rates.harmonics)

        groups = {
            "means": self._decaying(rates.means),
            "quats_wxyz": rates.quats,
            "log_scales": rates.scales,
            "opacity_logits": rates.opacities,
            "sh": sh_rates,
        }
        return {name: optax.adam(rate, eps=1e-15) for name, rate in groups.items()} | {
            "screen_shift": optax.set_to_zero()
        }

    def initial_capacity(self, camera: Camera) -> int:
        # Spare room costs the kernels little, but the twin as much as real work.
        per_splat, per_tile = (7, 128) if self.setup.implementation == "pallas" else (3, 32)
        return per_splat * self._cap + per_tile * TileGrid.covering(camera.width, camera.height).size

    def sample_batch(self, views: Views, state: TrainState, key: Array) -> Batch:
        index = views.order[state.step % len(views.order)]
        camera, rgba, mask = jax.tree.map(lambda x: x[index], (views.cameras, views.images, views.masks))
        background = jax.random.uniform(key, (3,)) if self.config.random_background else self.setup.background
        return Batch(camera, rgba, mask, jnp.asarray(background))

    def loss(self, params: Arrays, aux: Arrays, batch: Batch, capacity: int) -> tuple[Array, Measures]:
        image, bins = self._rasterize(params, batch.camera, capacity)
        with stage(Stage.LOSS):
            rgb = image.features + (1 - image.alpha[..., None]) * batch.background
            target = losses.over(batch.rgba, batch.background)
            loss = losses.l1_ssim(rgb, target, batch.mask, self.config.ssim_weight, self.setup.implementation)
            return loss + self.strategy.penalty(params, aux), Measures(bins.demand, {"splats": aux["used"].sum()})

    def after_step(self, state: TrainState, grads: Arrays, key: Array) -> TrainState:
        means_rate = self._decaying(self.config.rates.means)(state.step)
        return self.strategy.after_step(state, grads, jnp.asarray(means_rate), key)

    def refine_steps(self) -> range:
        return self.strategy.refine_steps()

    def refine(self, state: TrainState, key: Array) -> TrainState:
        return self.strategy.refine(state, key)

    def render(self, params: Arrays, aux: Arrays, camera: Camera, capacity: int) -> Rendering:
        return render_gaussians(
            slots.as_gaussians(params),
            camera,
            background=self.setup.background,
            capacity=capacity,
            antialiased=self.config.antialiased,
            implementation=self.setup.implementation,
        )

    def workload(self, params: Arrays, aux: Arrays, batch: Batch, capacity: int) -> dict[str, Array]:
        _, bins = self._rasterize(params, batch.camera, capacity)
        return {"splats": aux["used"].sum(), "splats per tile": jnp.diff(bins.starts)}

    def scene(self, params: Arrays, aux: Arrays, normalization: Normalization) -> Gaussians:
        return to_world(Gaussians(*(x[aux["used"]] for x in slots.as_gaussians(params))), normalization)

    def export(self, scene: Gaussians, path: Path) -> None:
        prepare_export(path)
        write_splats(path, scene, antialiased=self.config.antialiased)

    def _rasterize(self, params: Arrays, camera: Camera, capacity: int) -> tuple[Composite, TileBins]:
        half_image = np.array([camera.width, camera.height], np.float32) / 2
        return rasterize(
            slots.as_gaussians(params),
            camera,
            capacity,
            antialiased=self.config.antialiased,
            implementation=self.setup.implementation,
            centre_shift=params["screen_shift"].T * half_image if "screen_shift" in params else None,
        )

    def _decaying(self, rate: float) -> optax.Schedule:
        return optax.exponential_decay(rate, self.setup.steps, 0.01)

    @property
    def _cap(self) -> int:
        assert self.config.max_splats is not None, "complete() sets it"
        return self.config.max_splats
