"""Lets one formula run in NumPy, in float64, on the host, and in JAX under `jit` and `grad`."""

from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

Values = jax.Array | np.ndarray


def namespace(*arrays: object) -> ModuleType:
    """`jax.numpy` if any of them is a JAX array, else `numpy`."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np
