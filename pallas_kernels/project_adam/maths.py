"""A step of sparse Adam, and the prior on splats, as elementwise maths shared by the kernel and the XLA reference."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels.project.maths import Planes, Vector, dot, rotation_columns, sigmoid

MEAN_DECAY, SQUARE_DECAY, EPSILON = 0.9, 0.999, 1e-15
NARROW = jnp.bfloat16
"""Of the harmonics' running means, in training."""
EMPTY_LOGIT = -30.0
"""The opacity of an unused slot: too faint to be drawn, and left alone by the prior."""
FAINT = 0.005
"""Noise moves splats whose opacity is near this or under it."""


class Adam(NamedTuple):
    """Parameters, and the running means of their gradients and of their squares."""

    value: Any
    mean: Any
    square: Any


class Prior(NamedTuple):
    """What acts on each splat, in view or not, beside the loss (Kheradmand et al. 2024).

    Attributes:
        opacity_penalty: the loss gains this much of the splat's opacity.
        scale_penalty: and this much of the mean of its scales.
        noise: after the step, a faint splat moves by this much of its covariance times a normal vector.
        seed: a whole number under 2^24.
    """

    opacity_penalty: Any = 0.0
    scale_penalty: Any = 0.0
    noise: Any = 0.0
    seed: Any = 0


class Settings(NamedTuple):
    """The scalars of one step. The harmonics have a rate for each coefficient. If `count` is 0, nothing changes."""

    rates: Planes
    count: Any
    prior: Prior


def adam(old: Adam, gradient: Any, rate: Array, unbiasing: tuple[Array, Array], dither: Any = 0) -> Adam:
    """One step on an array, or on nested lists of them. What has no gradient stays as it is.

    Running means in bfloat16 stay so, and need the step's `dither`.
    """

    def sparsely(update: Callable[..., Array], *operands: Any) -> Any:
        return jax.tree.map(lambda g, x, *rest: jnp.where(moves(g), update(g, x, *rest), x), gradient, *operands)

    def descend(_: Array, value: Array, mean: Array, square: Array) -> Array:
        return value - rate * unbiasing[0] * mean / (jnp.sqrt(square * unbiasing[1]) + EPSILON)

    mean, square = jax.tree.map(lambda x: x.astype(jnp.float32) if x.dtype == NARROW else x, (old.mean, old.square))
    mean = sparsely(lambda g, x: MEAN_DECAY * x + (1 - MEAN_DECAY) * g, mean)
    square = sparsely(lambda g, x: SQUARE_DECAY * x + (1 - SQUARE_DECAY) * g * g, square)
    return Adam(
        sparsely(descend, old.value, mean, square),
        jax.tree.map(lambda x, like: x.astype(NARROW) if like.dtype == NARROW else x, mean, old.mean),
        jax.tree.map(lambda x, like: _dithered(x, dither) if like.dtype == NARROW else x, square, old.square),
    )


def dither(count: Array) -> Array:
    """The bits that bfloat16 lacks. Multiples of the golden ratio cover their range evenly, in any span of steps."""
    return (jnp.asarray(count).astype(jnp.int32) * 40503) & 0xFFFF


def unbiasing(count: Array) -> tuple[Array, Array]:
    return 1 / (1 - MEAN_DECAY**count), 1 / (1 - SQUARE_DECAY**count)


def moves(gradient: Array) -> Array:
    return (gradient != 0) & (jnp.abs(gradient) < jnp.inf)


def penalty(log_scale: Vector, opacity_logit: Array, prior: Prior) -> Array:
    scales = sum(jnp.exp(x) for x in log_scale)
    amount = prior.opacity_penalty * sigmoid(opacity_logit) + prior.scale_penalty / 3 * scales
    return jnp.where(opacity_logit > EMPTY_LOGIT, amount, 0.0)


def wander(quat: Vector, log_scale: Vector, opacity_logit: Array, slot: Array, prior: Prior) -> Vector:
    """How far the noise moves each splat."""
    strength = prior.noise * sigmoid(100 * (FAINT - sigmoid(opacity_logit)))
    key = _scramble(jnp.asarray(prior.seed).astype(jnp.int32))
    normal = [_normal(_scramble(key + 3 * slot + axis)) for axis in range(3)]
    axes = rotation_columns(quat)
    amounts = [strength * jnp.exp(2 * s) * dot(axis, normal) for axis, s in zip(axes, log_scale, strict=True)]
    return [dot(amounts, row) for row in zip(*axes, strict=True)]


def _dithered(square: Array, dither: Array) -> Array:
    """Rounds up or down, so as to be right on average. A step's decay is less than rounding to nearest would undo."""
    bits = lax.bitcast_convert_type(square, jnp.int32) + jnp.asarray(dither).astype(jnp.int32)
    return lax.bitcast_convert_type(bits & -(2**16), jnp.float32).astype(NARROW)


def _scramble(bits: Array) -> Array:
    """MurmurHash3's finaliser. JAX's own generator takes ten times the instructions."""
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35):
        bits = (bits ^ lax.shift_right_logical(bits, jnp.full_like(bits, shift))) * (factor - 2**32)
    return bits ^ lax.shift_right_logical(bits, jnp.full_like(bits, 16))


def _normal(bits: Array) -> Array:
    return 2**0.5 * lax.erf_inv(((bits >> 12).astype(jnp.float32) + 0.5) / 2**19)
