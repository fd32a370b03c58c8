"""Actors that change shape. A lattice in each one's box moves and fades the splats within it, smoothly in time."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nerfjax.gaussians.pool import GaussianPool, in_blocks
from nerfjax.geometry.arrays import Values
from nerfjax.scene.splines import control_points, spline_weights

LATTICE = (4, 4, 6)
SPACING = 0.12
"""Seconds between control points: a stride has eight."""
FADE_PER_METRE = 15.0
"""Lets one learning rate serve both a vertex's shift and its opacity's logit."""


class Deformation(NamedTuple):
    """Of the last nodes, whose slots are the last too.

    Attributes:
        starts: [actors] when each one's spline begins.
        sizes: [actors, 3] of their boxes.
        actor_of_block: [blocks] which of them each of the last blocks belongs to.
        lattices: [actors, control points, vertices, 4]: a shift, and a fade.
    """

    starts: Any
    sizes: Any
    actor_of_block: Any
    lattices: Any = None

    def apply(self, pool: GaussianPool, time: Values | float) -> GaussianPool:
        """`time` is one number, or one for each node."""
        slots, (actors, count) = pool.slots, self.lattices.shape[:2]
        weights = spline_weights(jnp.atleast_1d(time)[-actors:] - self.starts, SPACING, count)
        vertices = (weights[..., None, None] * self.lattices).sum(axis=1)[self.actor_of_block]

        means = jax.lax.stop_gradient(in_blocks(slots.means, last=len(self.actor_of_block)))
        places = jnp.clip(means / self.sizes[self.actor_of_block].T[..., None] + 0.5, 0, 1)
        x, y, z = (
            jnp.maximum(1 - jnp.abs(place[..., None] * (size - 1) - np.arange(size)), 0)
            for place, size in zip(places, LATTICE, strict=True)
        )
        shares = (x[..., None, None] * y[..., None, :, None] * z[..., None, None, :]).reshape(*x.shape[:2], -1)
        changes = (shares * jnp.moveaxis(vertices, -1, 0)[:, :, None]).sum(axis=-1).reshape(4, -1)
        changes = jnp.pad(changes, [(0, 0), (pool.size - changes.shape[1], 0)])
        return pool.updated(
            means=slots.means + changes[:3], opacity_logits=slots.opacity_logits + FADE_PER_METRE * changes[3]
        )


def still_lattices(lifetimes: np.ndarray) -> np.ndarray:
    count = control_points(np.ptp(lifetimes, axis=1).max(), SPACING)
    return np.zeros((len(lifetimes), count, math.prod(LATTICE), 4), np.float32)
