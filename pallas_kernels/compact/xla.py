"""Compaction in plain JAX."""

import jax.numpy as jnp
from jax import Array

from pallas_kernels.compact.maths import sample_in_slot
from pallas_kernels.marching import Occupied
from pallas_kernels.runs import owners


class _InBounds:
    """An array that is read as a kernel reads a ref. Checks and pairs of indices would each cost XLA time."""

    def __init__(self, array: Array) -> None:
        self.shape, self._flat = array.shape, jnp.ravel(array)

    def __getitem__(self, index: Array | tuple[Array, Array]) -> Array:
        flat = index[0] * self.shape[1] + index[1] if isinstance(index, tuple) else index
        return self._flat.at[flat].get(mode="promise_in_bounds", wrap_negative_indices=False)


def compact(occupied: Occupied, ends: Array, shifts: Array, budget: int) -> tuple[Array, Array]:
    slot, ray = jnp.arange(budget), owners(ends, budget)
    return sample_in_slot(slot, ray, Occupied(*map(_InBounds, occupied)), _InBounds(ends), _InBounds(shifts))
