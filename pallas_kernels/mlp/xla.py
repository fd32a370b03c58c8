"""The network in plain JAX: a matrix product per layer, each with its activation fused in."""

from jax import Array

from pallas_kernels.mlp import maths


def forward(x: Array, weights: list[Array], half: bool) -> Array:
    return maths.forward(x, weights, half).astype(x.dtype)


def backward(x: Array, weights: list[Array], cotangent: Array, half: bool) -> tuple[Array, list[Array]]:
    by_x, by_weights = maths.backward(x, weights, cotangent, half, round_early=True)
    return by_x.astype(x.dtype), by_weights
