"""The ground: a picture on a height field. Like the sky it lies behind the splats, and shows where they leave a gap."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from nerfjax.geometry.arrays import Values

STATIONS = np.array([0, *np.geomspace(3, 200, 10), 10_000], np.float32)
"""Metres along a ray at which its height over the ground is found. Between two, the ground is taken to be a plane."""


class Ground(NamedTuple):
    """In the level axes. Beyond its grid it goes on as at the edge.

    Attributes:
        heights: [x, y] metres.
        colors: [x, y, 3].
        corner: [2] the x and y of the first cell's centre.
        spacing: metres from one cell to the next.
        intensity, reach: of a LiDAR's returns from it, and the range beyond which it sends none.
    """

    heights: Any
    colors: Any
    corner: Any
    spacing: Any
    intensity: Any
    reach: Any

    def nearness(self, origin: Values, rays: Values) -> Array:
        """One over the multiple of each of `rays` [..., 3] at which it meets the ground, and 0 if it never does."""
        points = origin + STATIONS[:, None] * rays[..., None, :]
        clearances = points[..., 2] - self._look_up(self.heights[..., None], points)[..., 0]
        before, after = clearances[..., :-1], clearances[..., 1:]
        crosses = (before > 0) & (after <= 0)
        places = STATIONS[:-1] + np.diff(STATIONS) * before / jnp.where(crosses, before - after, 1)
        return jnp.where(crosses, 1 / places, 0).max(axis=-1)

    def color_at(self, points: Values) -> Array:
        return self._look_up(self.colors, points)

    def _look_up(self, grid: Array, points: Values) -> Array:
        row, column = jnp.unstack((points[..., :2] - self.corner) / self.spacing, axis=-1)
        return bilinear(grid, row, jnp.clip(column, 0, grid.shape[1] - 1))


def bilinear(grid: Array, row: Array, column: Array) -> Array:
    """From [rows, columns, channels]. Rows stop at the edge, and columns wrap round."""
    rows, columns, channels = grid.shape
    (row, up), (column, along) = (jnp.divmod(x[..., None], 1) for x in (jnp.clip(row, 0, rows - 1), column))
    above, beside = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])
    weights = jnp.where(above, up, 1 - up) * jnp.where(beside, along, 1 - along)
    cells = jnp.minimum(row.astype(int) + above, rows - 1) * columns + (column.astype(int) + beside) % columns
    return (weights[..., None] * jnp.reshape(grid, (-1, channels))[cells]).sum(axis=-2)
