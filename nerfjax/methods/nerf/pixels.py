"""Which pixels a step trains on. Errors gather at edges and in texture, so those are drawn more often."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nerfjax.data.feed import Views
from nerfjax.runtime.trees import choose

CHOICES = 4
CONTRAST_FLOOR = 0.02
"""Added to every pixel's contrast, so that plain ones are drawn too."""
_AROUND = (1, 0), (-1, 0), (0, 1), (0, -1)


def draw_pixels(views: Views, view: Array, rounds: int, key: Array) -> tuple[Array, Array]:
    """Columns and rows [rounds, views, 2], and weights [rounds, views] that give the loss of an even draw on average.

    Each is one of a few even draws, chosen in proportion to its contrast. That needs no map of the photos.
    """
    height, width = views.images.shape[1:3]
    bits = jax.random.bits(key, (2 * CHOICES + 1, rounds, len(view)))
    columns, rows = (bits[:CHOICES] % width).astype(int), (bits[CHOICES:-1] % height).astype(int)
    # Without the barrier, XLA would gather again for each use.
    worths = jnp.unstack(lax.optimization_barrier(CONTRAST_FLOOR + _contrast(views, view, rows, columns)))
    total = sum(worths)
    left, chosen = bits[-1] * 2.0**-32 * total, (columns[0], rows[0], worths[0])
    for k in range(1, CHOICES):
        left -= worths[k - 1]
        chosen = choose(left >= 0, (columns[k], rows[k], worths[k]), chosen)
    return jnp.stack(chosen[:2], axis=-1), total / (CHOICES * chosen[2])


def _contrast(views: Views, view: Array, rows: Array, columns: Array) -> Array:
    """The mean difference from the four neighbours, over three channels, plus alpha's. Masked pixels have none."""
    words, (height, width) = lax.bitcast_convert_type(views.images, np.uint32), views.images.shape[1:3]

    def read(right: int, down: int) -> tuple[list[Array], Array | bool]:
        where = view, jnp.clip(rows + down, 0, height - 1), jnp.clip(columns + right, 0, width - 1)
        word, counts = words[where], True if views.masks is None else views.masks[where]
        return [((word >> shift) & 255).astype(jnp.float32) for shift in range(0, 32, 8)], counts

    (own, own_counts), total = read(0, 0), jnp.zeros(rows.shape)
    for other, counts in itertools.starmap(read, _AROUND):
        total += (own_counts & counts) * sum(abs(a - b) for a, b in zip(own, other, strict=True))
    return total / (255 * 3 * len(_AROUND))
