"""Sparse Adam as an optax transformation. `project_adam` runs the same maths on the same state."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

from pallas_kernels.project_adam.maths import Adam, adam, dither, unbiasing

COOLING, COLDEST = 0.3, 0.02


def cooling(step: Array, steps: int) -> Array:
    """A factor on a rate, which falls evenly to `COLDEST` over the last `COOLING` of the run."""
    return jnp.clip((1 - step / steps) / COOLING, COLDEST, 1)


class SparseAdam(optax.GradientTransformation):
    """Adam that leaves a value, and its running means, alone while its gradient is zero.

    `rate` is a number, or a function of how many steps have been taken. The running means may be bfloat16.
    """

    rate: Callable[[Array], Any]

    def __new__(cls, rate: Any) -> Self:
        schedule = rate if callable(rate) else lambda _: rate

        def update(gradient: Any, old: Any, params: Any = None) -> tuple[Any, optax.ScaleByAdamState]:
            still, count = Adam(jax.tree.map(jnp.zeros_like, gradient), old.mu, old.nu), old.count + 1
            change, mu, nu = adam(still, gradient, schedule(old.count), unbiasing(count), dither(count))
            return change, optax.ScaleByAdamState(count, mu, nu)

        self = super().__new__(cls, optax.scale_by_adam().init, update)  # type: ignore[arg-type]
        self.rate = schedule
        return self
