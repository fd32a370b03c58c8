"""Scores of one image against its photo. Renders are clamped to [0, 1] first."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels.ssim.maths import score, statistics
from pallas_kernels.ssim.xla import window_means

MAX_PSNR = 100.0


@jax.jit
def psnr(image: Array, target: Array, mask: Array) -> Array:
    error = jnp.square(jnp.clip(image, 0, 1) - target).mean(where=mask[..., None])
    return jnp.minimum(-10 * jnp.log10(error), MAX_PSNR)


@jax.jit
def psnr_color_aligned(image: Array, target: Array, mask: Array) -> Array:
    """After the gain and offset of each channel that best fit the photo. It forgives a wrong exposure."""
    mean = functools.partial(jnp.mean, axis=(0, 1), where=mask[..., None])
    image = jnp.clip(image, 0, 1)
    image -= mean(image)
    return psnr(mean(target) + image * mean(image * target) / (mean(image * image) + 1e-12), target, mask)


@jax.jit
def ssim(image: Array, target: Array, mask: Array) -> Array:
    """The mean over windows that hold no masked pixel; NaN if there is none."""
    image, target = (jnp.moveaxis(x, -1, 0) for x in (jnp.clip(image, 0, 1), target))
    *means, masked_share = window_means([*statistics(image, target), (~mask).astype(jnp.float32)])
    return score(means)[0].mean(where=masked_share == 0)
