"""Splits splats where the picture is wrong, and prunes those that add next to nothing to it.

Both are measured in every step's backward pass, from the blend weights. MCMC's penalties and noise fade the floaters.
"""

import jax.numpy as jnp
from jax import Array

from nerfjax.gaussians.pool import MIN_OPACITY, GaussianPool, Slots
from nerfjax.gaussians.strategies.mcmc import Mcmc
from nerfjax.gaussians.strategies.splitting import SCORE_INHERITED, fade, split
from pallas_kernels.project_adam.maths import Prior

LEAST_WEIGHT, PRUNE_FROM = 0.02, 0.25
"""As a share of the mean weight, and of the run."""
LEAST_ERROR = 1 / 255
"""A splat whose pixels are this right on average is not split, so a simple scene stays under the cap."""
SCALE_PENALTY_GAIN = 10


class Guided(Mcmc):
    random_opacity = 0.2
    notes = "blend_weight", "blend_error"
    gradients = ("blend",)

    def prior(self, pool: GaussianPool) -> Prior:
        prior = super().prior(pool)
        return prior._replace(scale_penalty=SCALE_PENALTY_GAIN * prior.scale_penalty)

    def observe(self, pool: GaussianPool, gradients: Slots) -> GaussianPool:
        (weight, error), notes = gradients.blend, pool.notes
        return pool.noted(blend_weight=notes["blend_weight"] + weight, blend_error=notes["blend_error"] + error)

    def refine(self, pool: GaussianPool, step: Array, key: Array) -> GaussianPool:
        weight, error = pool.notes["blend_weight"], pool.notes["blend_error"]
        usual = pool.node_sums(pool.used * weight) / jnp.maximum(pool.node_sums(pool.used.astype(int)), 1)
        # One with no weight at all may not have come into view yet.
        idle = (weight > 0) & (weight < LEAST_WEIGHT * usual) & (step > PRUNE_FROM * self.setup.steps)
        alive = (pool.opacities > MIN_OPACITY) & ~idle
        scores = jnp.where(error > LEAST_ERROR * weight, error, 0)
        pool, halves = split(pool, scores, alive, self.open_share(pool, step), key)
        kept, notes = fade(self.interval, self.setup.steps), pool.notes
        return pool.noted(
            blend_weight=notes["blend_weight"] * kept * jnp.where(halves, 0.5, 1),
            blend_error=notes["blend_error"] * kept * jnp.where(halves, SCORE_INHERITED, 1),
        )
