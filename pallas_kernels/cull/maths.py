"""A step's chance of being kept: maths shared by the kernel and its XLA reference."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from pallas_kernels.integrate import OPAQUE
from pallas_kernels.marching import Occupied, Rays

CHANCE_BITS = 8
CERTAIN = 1 << CHANCE_BITS
"""Chances are whole parts of this, so that their sums are exact in any order."""
MAX_LOG_DENSITY = 12.0


class Rule(NamedTuple):
    """A step's chance is its weight over `sure_weight`, at least `min_chance`, and 0 once the ray is opaque."""

    sure_weight: float
    min_chance: float
    min_transmittance: float

    def chance(self, thickness: Array, transmittance: Array) -> Array:
        share = jnp.clip(thickness * transmittance * (1 / self.sure_weight), self.min_chance, 1)
        return jnp.where(transmittance > self.min_transmittance, jnp.ceil(share * CERTAIN), 0).astype(jnp.int32)


class Field(NamedTuple):
    table: Any
    weights: list[Any]


class Candidates(NamedTuple):
    """For each ray, how many occupied steps come before its own, how many it has, and where its chances start."""

    rays: Rays
    occupied: Occupied
    starts: Any
    counts: Any
    draws: Any


def log_to_density(log_density: Array) -> Array:
    return jnp.exp(jnp.minimum(log_density.astype(jnp.float32), MAX_LOG_DENSITY))


def thickness_of(log_density: Array, length: Array) -> Array:
    return jnp.minimum(log_to_density(log_density) * length, OPAQUE)


def is_kept(total: Array, chance: Array) -> Array:
    """`total` is the ray's draw and its chances so far, with this one."""
    return (total & (CERTAIN - 1)) < chance


def pack(step: Array, chance: Array) -> Array:
    return (step << CHANCE_BITS) + (chance - 1)


def unpack(packed: Array) -> tuple[Array, Array]:
    return packed >> CHANCE_BITS, ((packed & (CERTAIN - 1)) + 1) / CERTAIN
