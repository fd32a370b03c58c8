"""Densification as sampling (Kheradmand et al. 2024, "3D Gaussian Splatting as Markov Chain Monte Carlo").

Penalties fade the splats that do not help, noise lets faint ones wander, and dead or new slots become copies of
opaque splats.
"""

import dataclasses
from typing import Annotated

import jax.numpy as jnp
from jax import Array

from nerfjax.gaussians.pool import GaussianPool
from nerfjax.gaussians.strategies import Strategy
from nerfjax.gaussians.strategies.relocation import relocate
from nerfjax.method import Setup
from nerfjax.runtime import sharding
from pallas_kernels.project_adam.maths import Prior

FULL_AT = 0.4
"""The share of the run at which the count reaches its cap."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class McmcConfig:
    noise: Annotated[float, "Random walk of faint splats, as a multiple of the positions' rate."] = 5e5
    opacity_penalty: Annotated[float, "Weight of the mean opacity in the loss."] = 0.01
    scale_penalty: Annotated[float, "Weight of the mean scale in the loss."] = 0.01


class Mcmc(Strategy):
    def __init__(self, config: McmcConfig, setup: Setup) -> None:
        super().__init__(setup)
        self.config = config

    def prior(self, pool: GaussianPool) -> Prior:
        count = jnp.maximum(sharding.mean(pool.used.sum()) if self.setup.sharded else pool.used.sum(), 1)
        return Prior(self.config.opacity_penalty / count, self.config.scale_penalty / count, self.config.noise)

    def refine(self, pool: GaussianPool, step: Array, key: Array) -> GaussianPool:
        pool, changed = relocate(pool, self.open_share(pool, step), key)
        return pool.without_moments(changed)

    def open_share(self, pool: GaussianPool, step: Array) -> Array:
        """Of the slots. It grows by the same factor each time, to reach 1 on schedule whatever the run's length."""
        refinements_left = jnp.maximum((FULL_AT * self.setup.steps - step) / self.interval, 1)
        return pool.used.mean() ** (1 - 1 / refinements_left)
