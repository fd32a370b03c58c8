"""False colour: the fringes that demosaicing gives fine detail, since each pixel measures only one colour.

They depend on a pixel's place in the mosaic, so they stay with the camera, and no scene can learn them.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from nerfjax.geometry.arrays import Values, namespace
from nerfjax.geometry.camera import Camera

DETAILS = 4
WEIGHT_STEP = 1 / 64
SAME_GRID = 0.01
"""Pixels."""


class FalseColor(NamedTuple):
    """In the cameras that have it, each channel of each pixel gains a weighted sum of the `details` there.

    Attributes:
        weights: [cameras, 3, DETAILS, height, width] int8, in `WEIGHT_STEP`s. Smaller photos are at the top left.
        intrinsics: [cameras, 4] of those photos. With other pixels there are no fringes; padding moves none.
        sensors: [cameras] their places in the rig.
    """

    weights: Any
    intrinsics: Any
    sensors: Any

    def apply(self, rgb: Array, camera: Camera) -> Array:
        matches, (*_, height, width) = jnp.asarray(self.sensors) == camera.sensor, self.weights.shape
        index = matches.argmax()
        offsets = jnp.asarray(self.intrinsics)[index] - camera.intrinsics
        whole = jnp.round(offsets) * np.array([0, 0, 1, 1])
        columns, rows = (
            jnp.arange(camera.width) + whole[2].astype(int),
            jnp.arange(camera.height) + whole[3].astype(int),
        )
        inside = ((rows >= 0) & (rows < height))[:, None] & (columns >= 0) & (columns < width)
        inside &= matches.any() & (jnp.abs(offsets - whole).max() < SAME_GRID)

        # By flat index, which XLA fuses into the sum.
        planes = 3 * DETAILS * index + jnp.arange(3 * DETAILS).reshape(3, DETAILS, 1, 1)
        weights = jnp.ravel(self.weights).take((planes * height + rows[:, None]) * width + columns, mode="clip")
        terms = details(jnp.minimum(rgb, 1).mean(axis=-1))  # A sensor saturates before it is demosaiced.
        fringes = sum(weights[:, i] * term for i, term in enumerate(terms))
        return rgb + jnp.moveaxis(WEIGHT_STEP * inside * fringes, 0, -1)


def details(brightness: Values) -> list[Any]:
    """The slopes of an image, across and down, and then how far it lies below its two neighbours each way."""
    padded = namespace(brightness).pad(brightness, 1, mode="edge")
    left, right, above, below = padded[1:-1, :-2], padded[1:-1, 2:], padded[:-2, 1:-1], padded[2:, 1:-1]
    return [(right - left) / 2, (below - above) / 2, (left + right) / 2 - brightness, (above + below) / 2 - brightness]
