"""Splits splats where the picture is wrong, and prunes those that add next to nothing to it.

Both are measured in every step's backward pass, from the blend weights. MCMC's penalties and noise fade the floaters.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import logit

from nerfjax.gaussians.pool import MIN_OPACITY, GaussianPool, Slots
from nerfjax.gaussians.strategies.mcmc import Mcmc
from nerfjax.gaussians.strategies.relocation import give_free_slots
from pallas_kernels.project.maths import rotation_columns
from pallas_kernels.project_adam.maths import Prior

MEMORY = 0.1
"""The share of the run over which weights and errors fade by e."""
LEAST_WEIGHT, PRUNE_FROM = 0.02, 0.25
"""As a share of the mean weight, and of the run."""
LEAST_ERROR = 1 / 255
"""A splat whose pixels are this right on average is not split, so a simple scene stays under the cap."""
OFFSET, SHRINK, DIM = 0.8, 0.6, 0.65
"""Of the two halves, against their parent. The first two keep its variance."""
ERROR_INHERITED = 0.3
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
        alive |= pool.used & (pool.node_sums(alive.astype(int)) == 0)  # Faint ones may yet recover.

        # Gumbel's noise makes the top of the order a draw in proportion to the score, with no splat twice.
        wanting = alive & (error > LEAST_ERROR * weight)
        priority = jnp.where(wanting, jnp.log(error * pool.opacities) + jax.random.gumbel(key, error.shape), -jnp.inf)
        slot, (first, end) = jnp.arange(pool.size), pool.node_bounds()
        free = ~alive & (slot - first < self.open_share(pool, step) * (end - first))
        source = give_free_slots(pool, priority, wanting, free)

        split = (jnp.bincount(source, length=pool.size) > 1)[source]
        pool = _halved(pool.killed(~alive).copied(source), split, source != slot).without_moments(split)
        fade, notes = math.exp(-self.interval / (MEMORY * self.setup.steps)), pool.notes
        return pool.noted(
            blend_weight=notes["blend_weight"] * fade * jnp.where(split, 0.5, 1),
            blend_error=notes["blend_error"] * fade * jnp.where(split, ERROR_INHERITED, 1),
        )


def _halved(pool: GaussianPool, which: Array, is_second: Array) -> GaussianPool:
    """Makes each pair of copies the two halves of their splat, along its longest axis."""
    means, quats, log_scales, logits = pool.slots[:4]
    longest = which & (jnp.arange(3)[:, None] == log_scales.argmax(axis=0))
    axes = jnp.array(rotation_columns(jnp.unstack(quats)))
    reach = (axes * (longest * jnp.exp(log_scales))[:, None]).sum(axis=0)
    return pool.updated(
        means=means + jnp.where(is_second, OFFSET, -OFFSET) * reach,
        log_scales=log_scales + longest * math.log(SHRINK),
        opacity_logits=jnp.where(which, logit(jnp.maximum(DIM * pool.opacities, 2 * MIN_OPACITY)), logits),
    )
