"""What strategies measure of each splat comes out of the backward pass, as the gradient of an array of zeros."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels.splatting import Splats

PROBES = "screen", "blend"
"""Their names in `Slots`."""
LEAST_SHOWN, LARGEST_AREA = 0.03, 0.002
"""A photo shows a splat if this share of it gets through what is in front, or of so much of the photo."""


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def with_screen_gradient(centres: Array, screen: Array, size: tuple[int, int]) -> Array:
    """The centres. Their own gradient would cancel over views, so `screen` gets its length, and a count."""
    return centres


def _screen_gradient(size: tuple[int, int], _: None, by_centres: Array) -> tuple[Array, Array]:
    length = jnp.hypot(by_centres[:, 0] * (size[0] / 2), by_centres[:, 1] * (size[1] / 2))
    return by_centres, jnp.stack([length, length > 0])


with_screen_gradient.defvjp(lambda centres, *_: (centres, None), _screen_gradient)


def with_blend_gradient(loss: Array, blended: Array, image: Array, photo: Array, mask: Array) -> Array:
    """The loss. `blended` is the image of the zeros, and its gradient becomes 1 and the error at each pixel."""
    error = jnp.abs(image - photo).mean(axis=-1)
    return with_gradient(loss, blended, jax.lax.stop_gradient(jnp.dstack([mask, mask * error])))


def with_visibility_gradient(
    colors: Array, visibility: Array | None, splats: Splats, size: tuple[int, int]
) -> tuple[Array, Array | None]:
    """The colours, and [slots, 1] zeros to blend and add up, whose gradient is then the pixels that each splat fills.

    Adam would magnify what little reaches a hidden splat, and paint it like whatever hides it. So only those that
    the photo shows get a gradient for their colour, and for those `visibility` gets one of 1.
    """
    if visibility is None:
        return colors, None
    a, b, c = splats.conics.T
    areas = 2 * jnp.pi * splats.opacities * jax.lax.rsqrt(jnp.maximum(a * c - b * b, 1e-12))
    return _if_shown(colors, visibility, jax.lax.stop_gradient(jnp.minimum(areas, LARGEST_AREA * size[0] * size[1])))


@jax.custom_vjp
def _if_shown(colors: Array, visibility: Array, areas: Array) -> tuple[Array, Array]:
    return colors, jnp.zeros_like(visibility)[:, None]


def _if_shown_gradient(areas: Array, gradients: tuple[Array, Array]) -> tuple[Array, Array, None]:
    by_colors, filled = gradients
    shown = filled[:, 0] > LEAST_SHOWN * areas
    return jnp.where(shown[:, None], by_colors, 0), shown.astype(float), None


_if_shown.defvjp(lambda *inputs: (_if_shown(*inputs), inputs[2]), _if_shown_gradient)


@jax.custom_vjp
def with_gradient(loss: Array, probe: Array, gradient: Array) -> Array:
    """The loss. It adds `gradient` to that of `probe`, however the loss is then scaled."""
    return loss


with_gradient.defvjp(lambda loss, _, gradient: (loss, gradient), lambda gradient, by_loss: (by_loss, gradient, None))
