"""Where a photo shows the sky. It may have any colour: it is what is plain, open above, and has no parallax or echo."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

EDGE = 0.07
"""Of a colour, across three pixels. Clouds are softer."""
LIKENESS = 0.1
"""A pixel this close in colour to the nearest sky may be a gap in a tree."""
MOST_PARALLAX, MOST_WALL = 0.4, 0.5
"""Shares of a plain region."""
DEEP_SHADE = 0.35
"""Of the brightest tenth of what is above the horizon. Anything darker looks plain, whatever it is."""
LEAST_AREA = 0.002
"""Of the photo."""
_UPRIGHT = np.array([[0, 1, 0]] * 3)


class Skyline(NamedTuple):
    """Masks of a photo. What is neither `sky` nor `solid` is left to training."""

    sky: np.ndarray
    solid: np.ndarray
    like_sky: np.ndarray
    doubtful: np.ndarray


def skyline(
    colors: np.ndarray,
    shown: np.ndarray,
    rise: np.ndarray,
    returned: np.ndarray,
    topmost: np.ndarray,
    parallax: np.ndarray,
) -> Skyline:
    """Of an upright photo. All its arguments are by pixel.

    Args:
        rise: the sine of a ray's elevation.
        returned: whether any return lies there.
        topmost: whether that is as high as the beams reach, so that no ray passed over it and came back with nothing.
    """
    contrast = ndimage.maximum_filter(colors, (3, 3, 1)) - ndimage.minimum_filter(colors, (3, 3, 1))
    plain = (contrast.max(axis=-1) < 255 * EDGE) & shown

    # Walls are upright: a plain one goes on above the beams until there is an edge.
    runs = ndimage.label(plain, _UPRIGHT)[0]
    swept = plain & _any_above(returned & plain, runs) & (_sums(returned, runs) > 1)
    continued = plain & ~swept & (_sums(topmost & swept, runs) > 0)

    regions = ndimage.label(plain & ~swept & (rise > 0))[0]
    area, is_top = _sums(plain, regions), shown & (shown.cumsum(axis=0) == 1)
    is_open = (regions > 0) & (_sums(is_top, regions) > 0) & (area > LEAST_AREA * plain.size)
    levels = colors.max(axis=-1)
    is_open &= _sums(levels, regions) > DEEP_SHADE * np.quantile(levels[rise >= min(rise.max(), 0)], 0.9) * area
    is_wall = (regions > 0) & (_sums(continued, regions) > MOST_WALL * area)
    sky = is_open & ~is_wall & ~continued & (_sums(parallax, regions) < MOST_PARALLAX * area)

    like_sky = np.zeros_like(sky)
    if sky.any():
        nearest = ndimage.distance_transform_edt(~sky, return_distances=False, return_indices=True)
        like_sky = (np.abs(colors.astype(np.int16) - colors[*nearest]).max(axis=-1) < 255 * LIKENESS) & (rise > 0)
    walled = swept | (continued & is_wall)
    measured = ndimage.binary_erosion(ndimage.maximum_filter(returned, 3), iterations=2, border_value=1)
    doubtful = ndimage.maximum_filter(like_sky | (is_open & ~is_wall), 3)
    solid = walled | (measured & ~ndimage.maximum_filter(sky, 5)) | (parallax & ~doubtful)
    return Skyline(sky, solid, like_sky & ~walled, doubtful)


def _sums(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each pixel, the sum over all that share its label."""
    return np.bincount(labels.ravel(), values.ravel())[labels]


def _any_above(mask: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Whether the mask is set at each pixel, or higher in its run. Runs are numbered down the photo."""
    return np.maximum.accumulate(mask * runs, axis=0) == runs
