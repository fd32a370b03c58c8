"""Sensing in plain JAX: elementwise over [blocks, BLOCK], with each block's view broadcast along its row."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from pallas_kernels.sense.maths import BLOCK, Sensor, observe


def sense(planes: tuple[Array, ...], views: Array, sensor: Sensor) -> tuple[Array, ...]:
    rows = observe(sensor, [_by_block(x) for x in planes], jnp.unstack(views[..., None]))
    return tuple(jnp.stack(x).reshape(len(x), -1) if isinstance(x, list) else x.ravel() for x in rows)


def _by_block(plane: Array) -> Any:
    return [_by_block(row) for row in jnp.unstack(plane)] if plane.ndim > 1 else plane.reshape(-1, BLOCK)
