"""Which entries a point reads, and with what weights: maths shared by the kernels and their XLA reference."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

PRIMES = 2654435761, 805459861
ALIGNMENT = 8


@dataclasses.dataclass(frozen=True)
class Pyramid:
    """Each level's cells along an axis, and the most entries that one may have, a power of two."""

    resolutions: tuple[int, ...]
    max_entries: int

    def __post_init__(self) -> None:
        if self.max_entries < ALIGNMENT or self.max_entries & (self.max_entries - 1):
            raise ValueError(f"max_entries must be a power of two from {ALIGNMENT}, not {self.max_entries}")

    @property
    def entries(self) -> int:
        return sum(self.sizes())

    def levels(self) -> np.ndarray:
        """[fields of `Level`, levels]."""
        rows, offset = [], 0
        for resolution, size in zip(self.resolutions, self.sizes(), strict=True):
            side = resolution + 1
            hashed = side**3 > self.max_entries
            rows.append([resolution, offset, hashed, *(PRIMES if hashed else (side, side**2)), self.max_entries - 1])
            offset += size
        return np.array(rows, np.uint32).view(np.int32).T

    def sizes(self) -> list[int]:
        vertices = ((resolution + 1) ** 3 for resolution in self.resolutions)
        return [min(count + -count % ALIGNMENT, self.max_entries) for count in vertices]


class Level(NamedTuple):
    resolution: Array
    offset: Array
    hashed: Array
    y_stride: Array
    z_stride: Array
    mask: Array


def corner(point: Sequence[Array], level: Level, sides: Sequence[Array | int]) -> tuple[Array, Array]:
    """The table entry and the weight of the cell's corner that lies on side 0 or 1 of each axis.

    The hash leaves x alone, so two corners that differ only in x mostly share a cache line.
    """
    vertex, weight = [], jnp.float32(1)
    for coordinate, side in zip(point, sides, strict=True):
        position = jnp.clip(coordinate, 0.0, 1 - 1e-6) * level.resolution.astype(jnp.float32)
        cell = jnp.floor(position)
        vertex.append(cell.astype(jnp.int32) + side)
        weight *= jnp.where(side == 1, position - cell, 1 - (position - cell))
    x, y, z = vertex[0], vertex[1] * level.y_stride, vertex[2] * level.z_stride
    return level.offset + (jnp.where(level.hashed == 1, x ^ y ^ z, x + y + z) & level.mask), weight
