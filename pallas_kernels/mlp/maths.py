"""The network and its gradients on a block of rows, shared by the kernels and their XLA reference."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike


def forward(x: Array, weights: list[Array], half: bool) -> Array:
    return _product(_layer_inputs(x, weights, half)[-1], weights[-1], _value_type(half))


def backward(
    x: Array, weights: list[Array], cotangent: Array, half: bool, *, round_early: bool = False
) -> tuple[Array, list[Array]]:
    """Returns the gradients of `x` and of the weights. `round_early` changes no bit, but XLA then stores less."""
    dtype, gradients = jnp.bfloat16 if half else jnp.float32, []
    for layer, inputs in reversed(list(enumerate(_layer_inputs(x, weights, half)))):
        gradients.append(_product(inputs.T, cotangent, dtype))
        cotangent = _product(cotangent, weights[layer].T, dtype)
        if layer:
            cotangent = jnp.where(inputs > 0, cotangent.astype(dtype) if round_early else cotangent, 0.0)
    return cotangent, gradients[::-1]


def _layer_inputs(x: Array, weights: list[Array], half: bool) -> list[Array]:
    inputs = [x]
    for matrix in weights[:-1]:
        inputs.append(jnp.maximum(_product(inputs[-1], matrix, _value_type(half)), 0.0).astype(_value_type(half)))
    return inputs


def _value_type(half: bool) -> DTypeLike:
    return jnp.float16 if half else jnp.float32


def _product(a: Array, b: Array, dtype: DTypeLike) -> Array:
    # There is no direct conversion between the two 16-bit types.
    a, b = (x if x.dtype == dtype else x.astype(jnp.float32).astype(dtype) for x in (a, b))
    precision = lax.Precision.HIGHEST if dtype == jnp.float32 else None
    return jnp.dot(a, b, precision=precision, preferred_element_type=jnp.float32)
