"""Are splats that the photos seldom see worth their slots? This rule frees them, for MCMC to use elsewhere.

nerfjax train --import=experiments/methods/pruning.py --method=pruned --out=runs/pruned
"""

import dataclasses
from typing import Annotated, Any, Literal

import jax.numpy as jnp
from jax import Array

import nerfjax
from nerfjax.method import Setup


@dataclasses.dataclass(frozen=True, kw_only=True)
class PrunedConfig(nerfjax.SplatConfig):
    strategy: Literal["guided", "mcmc", "classic"] = "mcmc"  # for the cap of the baseline that it extends
    min_sightings: Annotated[int, "A splat must show in this many steps from one refinement to the next."] = 1


class SeldomSeen(nerfjax.Mcmc):
    notes = ("sightings",)
    gradients = ("screen",)

    def __init__(self, config: PrunedConfig, setup: Setup) -> None:
        super().__init__(config.mcmc, setup)
        self.least = config.min_sightings

    def observe(self, pool: nerfjax.GaussianPool, gradients: Any) -> nerfjax.GaussianPool:
        _, seen = gradients.screen
        return pool.noted(sightings=pool.notes["sightings"] + seen)

    def refine(self, pool: nerfjax.GaussianPool, step: Array, key: Array) -> nerfjax.GaussianPool:
        pool = super().refine(pool.killed(pool.notes["sightings"] < self.least), step, key)
        return pool.noted(sightings=jnp.zeros(pool.size))


class PrunedSplats(nerfjax.SplatMethod):
    name = "pruned"
    config_type = PrunedConfig
    config: PrunedConfig

    def make_strategy(self) -> nerfjax.Strategy:
        return SeldomSeen(self.config, self.setup)
