"""What the ray ops agree on: where a ray's steps lie, and the space that grids cover.

Lengths are in volume units, in which the scene's box is [-1, 1]^3. A ray is walked in steps that start at
`min_step` and, once `growth` times the distance is more, grow with it. Both directions have a closed form,
so any step of any ray can be found without those before it.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

STEPS_PER_WORD = 32


class Rays(NamedTuple):
    """Step `k` of a ray is step number `first + k` of the lattice, and exists if that is under `last`."""

    origins: Any
    """[3, rays]"""
    directions: Any
    """[3, rays], of unit length."""
    first: Any
    last: Any


class Occupied(NamedTuple):
    """Which steps lie in occupied cells: bit `b` of `words[ray, w]` is step 32 w + b."""

    words: Any
    totals: Any
    """[rays, words]: how many bits are set in that word and those before it."""


class Lattice(NamedTuple):
    """`contracted` squeezes all of space into twice the box (Barron et al. 2022, with the maximum norm)."""

    steps: int
    min_step: float
    growth: float = 0.0
    contracted: bool = False

    @property
    def fineness(self) -> int:
        """How many of its steps make one of the 1,024 for which thresholds are given. Coarser ones count as those."""
        return max(self.steps // 1024, 1)

    def distance(self, step: Array) -> Array:
        if not self.growth:
            return step * self.min_step
        grown = (self.min_step / self.growth) * jnp.exp(self.growth * step - 1)
        return jnp.where(step < 1 / self.growth, step * self.min_step, grown)

    def step_at(self, distance: Array) -> Array:
        step = distance / self.min_step
        if not self.growth:
            return step
        return jnp.where(step < 1 / self.growth, step, (jnp.log(step * self.growth) + 1) / self.growth)

    def step_length(self, distance: Array) -> Array:
        return jnp.maximum(self.growth * distance, self.min_step)

    def to_unit_cube(self, point: Sequence[Array]) -> list[Array]:
        """Where grids look a point up."""
        scale: Array | float = 0.5
        if self.contracted:
            inverse_norm = 1 / functools.reduce(jnp.maximum, map(jnp.abs, point), jnp.float32(1))
            scale = 0.25 * (2 - inverse_norm) * inverse_norm
        return [jnp.clip(x * scale + 0.5, 0.0, 1 - 1e-6) for x in point]

    def locate(self, rays: Rays, ray: Array, step: Array) -> tuple[Array, list[Array]]:
        """How far out those steps of those rays are, and where in the unit cube. `rays` may be a kernel's refs."""
        distance = self.distance(rays.first[ray] + step.astype(jnp.float32))
        point = [rays.origins[axis, ray] + distance * rays.directions[axis, ray] for axis in range(3)]
        return distance, self.to_unit_cube(point)

    def cell(self, origin: Sequence[Array], direction: Sequence[Array], step: Array, resolution: int) -> Array:
        """The index, in a flattened [z, y, x] grid, of the cell that holds a step."""
        axes, half = list(zip(origin, direction, strict=True)), resolution / 2
        if self.contracted or self.growth:
            distance = self.distance(step)
            point = [x * resolution for x in self.to_unit_cube([o + distance * d for o, d in axes])]
        else:  # The same, with all that does not depend on the step in terms of its own.
            point = [jnp.clip((o + 1) * half + step * (d * (half * self.min_step)), 0, resolution - 1) for o, d in axes]
        x, y, z = (x.astype(jnp.int32) for x in point)
        return (z * resolution + y) * resolution + x
