"""Adaptive density control (Kerbl et al. 2023): clone or split where the screen-space gradient is large, and prune."""

import dataclasses
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logit

from nerfjax.gaussians.pool import MIN_OPACITY, GaussianPool, Slots
from nerfjax.gaussians.strategies import Strategy
from nerfjax.gaussians.strategies.relocation import give_free_slots
from nerfjax.method import Setup

SPLIT_SHRINK = 1.6
REFINEMENTS_PER_RESET = 30
RESET_OPACITY = 0.01


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassicConfig:
    min_gradient: Annotated[float, "Mean screen gradient, in half-images, above which a splat divides."] = 2e-4
    split_scale: Annotated[float, "Splats larger than this are split, and smaller ones cloned."] = 0.01
    prune_scale: Annotated[float, "Splats larger than this are removed."] = 0.2


class Classic(Strategy):
    initial_opacity = 0.1
    settle_at = 0.5
    notes = "screen_gradient", "sightings"
    gradients = ("screen",)

    def __init__(self, config: ClassicConfig, setup: Setup) -> None:
        super().__init__(setup)
        self.config = config

    def observe(self, pool: GaussianPool, gradients: Slots) -> GaussianPool:
        (length, seen), notes = gradients.screen, pool.notes
        return pool.noted(screen_gradient=notes["screen_gradient"] + length, sightings=notes["sightings"] + seen)

    def refine(self, pool: GaussianPool, step: Array, key: Array) -> GaussianPool:
        reset_interval, size = REFINEMENTS_PER_RESET * self.interval, jnp.exp(pool.slots.log_scales.max(axis=0))
        kept = (pool.opacities > MIN_OPACITY) & ~((size > self.config.prune_scale) & (step > reset_interval))

        gradient = jnp.where(kept, pool.notes["screen_gradient"] / jnp.maximum(pool.notes["sightings"], 1), 0)
        source = give_free_slots(pool, gradient, gradient > self.config.min_gradient, ~kept)
        split = ((jnp.bincount(source, length=pool.size) > 1) & (size > self.config.split_scale))[source]

        pool = pool.killed(~kept).copied(source)
        slots, offsets = pool.slots, pool.stretched(jax.random.normal(key, pool.slots.means.shape))
        ceiling = jnp.where(step % reset_interval == 0, logit(RESET_OPACITY), jnp.inf)
        pool = pool.updated(
            means=slots.means + jnp.where(split, offsets, 0),
            log_scales=slots.log_scales - jnp.where(split, np.log(SPLIT_SHRINK), 0),
            opacity_logits=jnp.minimum(slots.opacity_logits, ceiling),
        )
        zeros = jnp.zeros(pool.size)
        return pool.noted(screen_gradient=zeros, sightings=zeros).without_moments(split | ~kept)
