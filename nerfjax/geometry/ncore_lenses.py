"""NVIDIA's f-theta lens and windshield, from NCore's numbers to those of a `Camera`."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.polynomial import polynomial as series

from nerfjax.runtime.errors import InputError

MAX_WINDSHIELD_ORDER = 7
_Numbers = Sequence[float] | np.ndarray


def ftheta(
    size: Sequence[int],
    principal_point: _Numbers,
    polynomial: _Numbers,
    is_backward: bool,
    max_angle: float,
    linear_cde: _Numbers = (1, 0, 0),
    tangential: _Numbers = (0, 0),
) -> tuple[np.ndarray, np.ndarray, float]:
    """Intrinsics, distortion, and their worst error in pixels.

    `polynomial` takes angles to pixels or, if it `is_backward`, pixels to angles. The inverse of that is fitted.
    """
    (c, d, e), terms, error = np.array(linear_cde, float), np.array(polynomial, float), 0.0
    centre = np.array(principal_point, float) + 0.5  # f-theta alone puts pixel centres at whole numbers
    if not (2 <= len(terms) <= 10 and np.isfinite(terms).all() and terms[1] > 0 and c > 0 and max_angle > 0):
        raise InputError(f"no f-theta lens has the polynomial {terms.tolist()}, c = {c} and max_angle = {max_angle}")
    if is_backward:
        radii = np.linspace(0, 1.06 * np.hypot(*np.maximum(centre, size - centre)) / min(c, 1), 512)
        angles = series.polyval(radii, terms)
        rising = np.logical_and.accumulate(np.diff(angles, prepend=-np.inf) > 0)
        seen = rising & (np.append(0, angles[:-1]) < min(max_angle, np.pi))
        if seen.sum() < 3:
            raise InputError(f"the f-theta polynomial {terms.tolist()} leaves hardly a pixel within max_angle")
        offset, terms = (
            abs(terms[0] / terms[1]),
            series.polyfit(angles[seen], radii[seen], [*range(1, min(10, seen.sum()))]),
        )
        error = max(offset, np.abs(series.polyval(angles[seen], terms) - radii[seen]).max())
    focal, radial = terms[1], np.pad(terms[2:], (0, 10 - len(terms)))
    distortion = np.array([*radial / focal, *np.divide(tangential, focal), d / c, e])
    return np.array([c * focal, focal, *centre]), distortion, float(max(error, abs(terms[0])))


def windshield(horizontal: _Numbers, vertical: _Numbers) -> np.ndarray:
    """NCore lists a polynomial's terms by the power of the vertical angle, and then by that of the horizontal."""
    orders = [(math.isqrt(8 * len(x) + 1) - 3) // 2 for x in (horizontal, vertical)]
    for order, terms in zip(orders, (horizontal, vertical), strict=True):
        if not (1 <= order <= MAX_WINDSHIELD_ORDER and len(terms) == (order + 1) * (order + 2) // 2):
            raise InputError(f"a windshield's polynomial has 3, 6, 10, 15, 21, 28 or 36 terms, not {len(terms)}")
    result = np.zeros((2, max(orders) + 1, max(orders) + 1))
    for matrix, order, terms in zip(result, orders, (horizontal, vertical), strict=True):
        down, total = np.triu_indices(order + 1)
        matrix[total - down, down] = terms
    return result
