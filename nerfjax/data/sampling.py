"""Picks a few of a capture's photos or sweeps to stand for all."""

import numpy as np


def evenly_spaced(total: int, count: int) -> np.ndarray:
    """Up to `count` different indices below `total`, from the first to the last."""
    indices: np.ndarray = np.linspace(0, total - 1, count).round()
    return np.unique(indices.astype(int))
