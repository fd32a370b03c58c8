"""The step in plain JAX: the gradient of projection's reference, and then elementwise maths that XLA fuses with it."""

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels.project.maths import Options, Planes
from pallas_kernels.project.xla import project
from pallas_kernels.project_adam import maths
from pallas_kernels.project_adam.maths import Adam, Settings


def step(state: Adam, cotangents: tuple[Array, ...], numbers: Array, settings: Settings, options: Options) -> Adam:
    counts, prior, logits = settings.count > 0, settings.prior, state.value.opacity_logits

    def outputs(planes: Planes) -> tuple[tuple[Array, ...], Array]:
        rows = project(planes, numbers, options.counts, options.sensor)
        return rows, maths.penalty(planes.log_scales, planes.opacity_logits, prior)

    (gradients,) = jax.vjp(outputs, state.value)[1]((cotangents, jnp.ones_like(logits)))
    rates = settings.rates._replace(appearance=settings.rates.appearance[:, None, None])

    def advance(gradient: Array, rate: Array, *old: Array) -> Adam:
        if old[1] is None:
            return Adam(*old)
        gradient = jnp.where(counts, gradient, 0)
        return maths.adam(Adam(*old), gradient, rate, maths.unbiasing(settings.count), maths.dither(settings.count))

    value, mean, square = (Planes(*planes) for planes in zip(*map(advance, gradients, rates, *state), strict=True))
    if mean.means is None:
        return Adam(value, mean, square)
    walk = jnp.stack(maths.wander(*value[1:4], jnp.arange(len(logits)), prior))
    means = value.means + jnp.where(counts & maths.moves(gradients.opacity_logits), walk, 0)
    return Adam(value._replace(means=means), mean, square)
