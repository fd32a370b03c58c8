"""The hash field's optimiser: Adam for the table, and Muon (Jordan et al. 2024) for the networks' matrices."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from nerfjax.method import Arrays
from pallas_kernels.hash_encode import Pyramid

EPSILON = 1e-15
MATRIX_STEP = 2.0
"""The singular values of a matrix's change, over the learning rate."""
NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.775, 2.0315), 5


def hash_field_optimizer(
    schedule: optax.Schedule, b1: float, b2: float, pyramid: Pyramid, decay: float
) -> optax.GradientTransformation:
    """Its state is Adam's. Passing over the table takes much of a step, so the table's moments start in 16 bits.

    Args:
        decay: the weight, as a loss, of each level's mean square (Barron et al. 2023).
    """
    adam = optax.scale_by_adam(b1, b2, eps=EPSILON)

    def start(params: Arrays) -> Any:
        return adam.init(params | {"table": params["table"].astype(jnp.bfloat16)})

    def update(gradients: Arrays, state: Any, params: Arrays) -> tuple[Any, Any]:
        if decay:
            gradients = gradients | {
                "table": gradients["table"] + decay * _mean_squares_slope(params["table"], pyramid)
            }
        wide = state._replace(mu=optax.tree.cast(state.mu, jnp.float32), nu=optax.tree.cast(state.nu, jnp.float32))
        results: tuple[Any, Any] = adam.update(gradients, wide)
        change, wide = results
        ahead = jax.tree.map(lambda mean, gradient: b1 * mean + (1 - b1) * gradient, wide.mu, gradients)
        matrices, structure = jax.tree.flatten({name: x for name, x in ahead.items() if name != "table"})
        change |= jax.tree.unflatten(structure, [MATRIX_STEP * x for x in orthogonalized(matrices)])
        return change, jax.tree.map(lambda new, old: new.astype(old.dtype), wide, state)

    direction = optax.GradientTransformation(start, update)  # type: ignore[arg-type]
    return optax.chain(direction, optax.scale_by_learning_rate(schedule))


def _mean_squares_slope(table: Array, pyramid: Pyramid) -> Array:
    """Elementwise, so that it joins Adam's pass over the table."""
    row, factor, first = jnp.arange(len(table))[:, None], jnp.float32(0), 0
    for size in pyramid.sizes():
        factor, first = jnp.where(row >= first, 2 / (size * table.shape[1]), factor), first + size
    return factor * table


def orthogonalized(matrices: list[Array]) -> list[Array]:
    """Brings singular values near to 1. Padded to one size, all share each product's launch, as optax's would not."""
    side, (a, b, c) = max(max(x.shape) for x in matrices), NEWTON_SCHULZ
    stack = jnp.stack([jnp.pad(x, [(0, side - size) for size in x.shape]) for x in matrices])
    stack /= jnp.sqrt(jnp.square(stack).sum(axis=(1, 2), keepdims=True)) + EPSILON
    for _ in range(ITERATIONS):
        gram = stack @ stack.mT
        stack = a * stack + (b * gram + c * gram @ gram) @ stack
    return [x[: len(given), : given.shape[1]] for x, given in zip(stack, matrices, strict=True)]
