"""Continues the road where nothing saw it: under parked cars, behind them, and to the sides."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from nerfjax.data.drive import Actor
from nerfjax.geometry import poses
from nerfjax.scene.ground import Ground

CELLS = 384
"""Along each side."""
MARGIN = 50.0
"""Metres round the cameras."""
CAMERA_HEIGHT, ASPHALT = 1.6, 0.35
"""For a log with no returns from the road."""
TRACE_MARGIN, UNDERSIDE_MARGIN, SHADOW_MARGIN = 0.25, 0.8, 2.0
"""Metres from its box within which a parked actor colours anything, what is low, and what is low and in shade."""
LOW, SHADE = 0.3, 0.6
"""Metres above the bottom of a box; and a share of the ground's brightness."""


def fitted_ground(
    road: np.ndarray, colors: np.ndarray, returns: np.ndarray, cameras: np.ndarray, level_from_world: np.ndarray
) -> Ground:
    """From points on the `road`, their colours or NaN, and their intensities and ranges [2, points]."""
    road, cameras = road @ level_from_world.T, cameras @ level_from_world.T
    intensity, reach = (np.median(returns[0]), np.quantile(returns[1], 0.99)) if len(road) else (ASPHALT, MARGIN)
    if not len(road):
        road, colors = cameras - (0, 0, CAMERA_HEIGHT), np.full(cameras.shape, np.nan)
    corner, extent = cameras[:, :2].min(axis=0) - MARGIN, np.ptp(cameras[:, :2], axis=0) + 2 * MARGIN
    spacing, shape = extent.max() / CELLS, (CELLS, CELLS)
    cells = np.ravel_multi_index(np.round((road[:, :2] - corner) / spacing).astype(int).T, shape, mode="clip")

    def sums(values: np.ndarray) -> np.ndarray:
        return np.dstack([np.bincount(cells, x, CELLS**2).reshape(shape) for x in values.T])

    # What is continued is the departure from a plane, so that a hill goes on up.
    across = np.column_stack([road[:, :2] - corner, np.ones(len(road))])
    middle = across.mean(axis=0) * (1, 1, 0)
    plane = np.linalg.lstsq(across - middle, road[:, 2], rcond=1e-2)[0]
    of_cells = (np.dstack([*spacing * np.indices(shape), np.ones(shape)]) - middle) @ plane
    totals = sums(np.column_stack([road[:, 2] - (across - middle) @ plane, np.ones(len(road))]))
    heights = of_cells + inpainted(totals[..., :1], totals[..., 1])[..., 0]

    totals = sums(np.column_stack([np.nan_to_num(colors), known := np.isfinite(colors[:, 0])]))
    picture = inpainted(totals[..., :3], totals[..., 3]) if known.any() else np.full((*shape, 3), ASPHALT)
    return Ground(heights, picture, corner, spacing, intensity, reach)


def colors_on(ground: Ground, points: np.ndarray) -> np.ndarray:
    """`points` are in the level axes."""
    places = ((points[:, :2] - ground.corner) / ground.spacing).T
    return np.array([ndimage.map_coordinates(x, places, order=1, mode="nearest") for x in ground.colors.T.mT]).T


def in_shade(ground: Ground, points: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """Which are much darker than the ground, whose picture leaves out wherever a parked actor's shadow may fall."""
    return colors.sum(axis=1) < SHADE * colors_on(ground, points).sum(axis=1)


def traces(points: np.ndarray, parked: Sequence[Actor], shaded: np.ndarray) -> np.ndarray:
    """For each of the street's points, 1 more than the index of the nearest parked actor that colours it, or else 0."""
    owners, nearest = np.zeros(len(points), np.int32), np.full(len(points), np.inf)
    for number, actor in enumerate(parked, start=1):
        pose, half = np.asarray(actor.trajectory.poses[0]), np.asarray(actor.size) / 2
        near = np.flatnonzero(np.abs(points[:, 0] - pose[0, 3]) < np.linalg.norm(half + SHADOW_MARGIN))
        local = np.asarray(poses.transform(poses.invert(pose), points[near]))
        gaps, if_low = (np.abs(local) - half).max(axis=1), np.where(shaded[near], SHADOW_MARGIN, UNDERSIDE_MARGIN)
        own = gaps < np.minimum(np.where(local[:, 2] < LOW - half[2], if_low, TRACE_MARGIN), nearest[near])
        owners[near[own]], nearest[near[own]] = number, gaps[own]
    return owners


def inpainted(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The means in [rows, columns, channels]. An empty cell gets that of a coarser grid, so gaps close smoothly."""
    rows, columns = counts.shape
    means = sums / np.maximum(counts, 1e-9)[..., None]
    if counts.all() or counts.size == 1:
        return means
    filled = np.pad(np.dstack([means, counts > 0]), [(0, rows % 2), (0, columns % 2), (0, 0)])
    filled = filled.reshape(len(filled) // 2, 2, -1, 2, filled.shape[-1]).sum(axis=(1, 3))
    coarse = inpainted(filled[..., :-1], filled[..., -1]).repeat(2, axis=0).repeat(2, axis=1)[:rows, :columns]
    return np.where(counts[..., None] > 0, means, ndimage.uniform_filter(coarse, (3, 3, 1), mode="nearest"))
