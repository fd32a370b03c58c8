"""Lines through boxes that are aligned with the axes."""

import numpy as np


def crossing(bounds: np.ndarray, origins: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each line enters and leaves a box, in shares of the way to its end. One that misses leaves first.

    `bounds` is [2, axes]: the lowest corner and the highest.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = np.array([(corner - origins) / (ends - origins) for corner in bounds])
    return shares.min(axis=0).max(axis=-1), shares.max(axis=0).min(axis=-1)
