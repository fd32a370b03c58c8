"""One row per splat, holding all that a pixel needs of it, so that a gather touches few cache lines.

A row is x, y, a, b, c, log_opacity and the channels, padded to 16 bytes. With (dx, dy) from the pixel
to the centre, alpha = 2 ** (a dx^2 + b dx dy + c dy^2 + log_opacity): base 2 is what the hardware has.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from pallas_kernels.splatting import TileGrid

SHAPE_FIELDS = 6
LOG_OPACITY = 5
LEAST_OPACITY = 1e-20
INVISIBLE = -1e3
"""A log_opacity that pads a list without changing the image."""


class Layout(NamedTuple):
    """After the `channels` come `blank` ones, which have a gradient but no place in a row."""

    grid: TileGrid
    channels: int
    blank: int = 0

    @property
    def fields(self) -> int:
        return SHAPE_FIELDS + self.channels

    @property
    def columns(self) -> int:
        return self.fields + -self.fields % 4

    @property
    def of_gradient(self) -> "Layout":
        return Layout(self.grid, self.channels + self.blank)


class Rows(NamedTuple):
    """Splats, with the splat's index last: as arrays, kernel refs or lists of rows."""

    centres: Any
    conics: Any
    opacities: Any
    channels: Any


def record(rows: Rows) -> list[Array]:
    a, b, c = (x * (-0.5 / math.log(2)) for x in rows.conics)
    fields = [*rows.centres, a, 2 * b, c, jnp.log2(jnp.maximum(rows.opacities, LEAST_OPACITY)), *rows.channels]
    return fields + [jnp.zeros_like(a)] * (-len(fields) % 4)


def gradient_from_moments(conic: Sequence[Array], opacity: Array, moments: Sequence[Array]) -> Rows:
    """Finishes the backward pass, once per splat, from sums over its pixels.

    With q = alpha * dL/dalpha, `moments` holds the sums of q dx, q dy, q dx^2, q dx dy, q dy^2 and q, and then
    the channels' gradients.
    """
    (a, b, c), (qx, qy, qxx, qxy, qyy, q, *channels) = conic, moments
    by_centre, by_conic = [-(a * qx + b * qy), -(b * qx + c * qy)], [-0.5 * qxx, -qxy, -0.5 * qyy]
    return Rows(by_centre, by_conic, q / jnp.maximum(opacity, LEAST_OPACITY), channels)
