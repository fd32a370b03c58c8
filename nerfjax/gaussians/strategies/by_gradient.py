"""Spends each node's free slots on splitting the splats whose moving would change the loss most."""

import functools

import jax.numpy as jnp
from jax import Array

from nerfjax.gaussians.pool import MIN_OPACITY, GaussianPool, Slots
from nerfjax.gaussians.strategies import Strategy
from nerfjax.gaussians.strategies.splitting import SCORE_INHERITED, fade, split

FIRST_SHARE, FULL_AT = 0.3, 0.5
"""The share of each node's slots that is open at first, and the share of the run at which all are."""


class ByGradient(Strategy):
    settle_at = 0.8
    notes = ("position_gradient",)
    gradients = ("means",)

    @functools.cached_property
    def interval(self) -> int:
        return self.setup.steps_for(min(200, max(20, self.setup.batches // 50)))

    def observe(self, pool: GaussianPool, gradients: Slots) -> GaussianPool:
        """By how much the loss would change if each splat moved by its own size."""
        change = jnp.sqrt(sum(x * x for x in gradients.means)) * jnp.exp(pool.slots.log_scales.max(axis=0))
        return pool.noted(position_gradient=pool.notes["position_gradient"] + change)

    def refine(self, pool: GaussianPool, step: Array, key: Array) -> GaussianPool:
        open_share = FIRST_SHARE + (1 - FIRST_SHARE) * step / (FULL_AT * self.setup.steps)
        pool, halves = split(pool, pool.notes["position_gradient"], pool.opacities > MIN_OPACITY, open_share, key)
        kept = fade(self.interval, self.setup.steps) * jnp.where(halves, SCORE_INHERITED, 1)
        return pool.noted(position_gradient=pool.notes["position_gradient"] * kept)
