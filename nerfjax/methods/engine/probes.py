"""What strategies measure of each splat comes out of the backward pass, as the gradient of an array of zeros."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

PROBES = "screen", "blend"
"""Their names in `Slots`."""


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
    return _plus_nothing(loss, blended, jax.lax.stop_gradient(jnp.dstack([mask, mask * error(image, photo)])))


def error(image: Array, photo: Array) -> Array:
    return jnp.abs(image - photo).mean(axis=-1)


@jax.custom_vjp
def _plus_nothing(loss: Array, blended: Array, maps: Array) -> Array:
    return loss


_plus_nothing.defvjp(lambda loss, _, maps: (loss, maps), lambda maps, by_loss: (by_loss, maps, None))
