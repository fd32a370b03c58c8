"""The distortion loss, which draws a pixel's splats to one depth and so fades floaters. It blends two channels."""

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels.splatting import Splats

TOLERANCE = 0.05
"""Of the logarithm of depth. Splats' centres on one surface differ by about this much."""


def depth_moments(splats: Splats) -> Array:
    """[slots, 2] to blend, for `distortion`."""
    log_depths = jnp.log(jnp.where(splats.opacities > 0, splats.depths, 1))
    return jnp.stack([log_depths, log_depths**2]).T


def distortion(moments: Array, alpha: Array, known: Array | float = 0.0) -> Array:
    """The RMS distance of a pixel's splats from its `known` depth if that is positive, or else from their own mean.

    A mean alone would let a floater and something far behind make up for each other.
    """
    mean, square = jnp.unstack(moments / jnp.maximum(alpha, 1e-3)[..., None], axis=-1)
    bias = jnp.where(known > 0, mean - jnp.log(jnp.maximum(known, 1e-3)), 0)
    spread = jnp.sqrt(jnp.maximum(square - mean**2, 0) + bias**2 + TOLERANCE**2) - TOLERANCE
    return jax.lax.stop_gradient(alpha) * spread
