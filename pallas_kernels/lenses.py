"""Lenses, as elementwise maths that runs in the kernels, in JAX and in NumPy: `xp` is `jax.numpy` or `numpy`.

An ideal lens puts a ray at (x, y) = (X / Z, Y / Z). An ideal fisheye, which can see behind itself, puts it as far
from the centre as its angle from the axis. A real lens warps that ideal plane.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

FISHEYES = "fisheye", "ftheta"
COEFFICIENTS = 12
"""The most that a model has."""
TINY = 1e-8
"""Under a square root, it keeps gradients finite on the axis."""


class Lens(NamedTuple):
    """What code is compiled for. Its `numbers` are `coefficients` for each model; then, if there are several models,
    1 for a fisheye and else 0; then the windshield's two polynomials.

    Attributes:
        models: as `nerfjax.Camera` describes them. Several serve a mix of cameras, since zeros make a model do nothing.
        windshield_terms: each polynomial has this many powers of each angle, row by row. All zeros mean no windshield.
    """

    models: tuple[str, ...]
    coefficients: int
    windshield_terms: int = 0

    @property
    def size(self) -> int:
        return len(self.models) * self.coefficients + (len(self.models) > 1) + 2 * self.windshield_terms**2

    def choose(self, numbers: Sequence[Any], if_fisheye: Any, otherwise: Any, xp: Any) -> list[Any]:
        """The values that one of two functions returns."""
        fisheyes = [model in FISHEYES for model in self.models]
        if all(fisheyes) or not any(fisheyes):
            return (if_fisheye if all(fisheyes) else otherwise)()
        is_fisheye = numbers[len(self.models) * self.coefficients] > 0
        return [xp.where(is_fisheye, a, b) for a, b in zip(if_fisheye(), otherwise(), strict=True)]

    def ideal(self, numbers: Sequence[Any], x: Any, y: Any, z: Any, xp: Any) -> list[Any]:
        """Where a ray meets the ideal plane. Unless that is a fisheye's, the ray must point forward."""

        def by_angle() -> list[Any]:
            across = xp.sqrt(x * x + y * y + TINY * z * z)
            return [xp.arctan2(across, z) / across]

        (scale,) = self.choose(numbers, by_angle, lambda: [1 / xp.maximum(z, TINY)], xp)
        return [x * scale, y * scale]

    def ray(self, numbers: Sequence[Any], x: Any, y: Any, xp: Any) -> list[Any]:
        """Undoes `ideal`. A fisheye's rays have length 1, and others' have z = 1."""
        r2 = x * x + y * y
        angle2 = xp.minimum(r2, math.pi**2)
        fisheye = lambda: [x * _sinc(angle2), y * _sinc(angle2), _cos(angle2)]  # noqa: E731
        return self.choose(numbers, fisheye, lambda: [x, y, xp.ones_like(x)], xp)

    def warp(self, numbers: Sequence[Any], x: Any, y: Any, xp: Any) -> list[Any]:
        """From the ideal plane to the image, in focal lengths from the principal point."""
        if self.windshield_terms:
            x, y = self._through_windshield(numbers, x, y, xp)
        for model, k in self._each(numbers):
            r2 = x * x + y * y
            gain, (dx, dy) = _radial_gain(model, k, r2, xp), _decentring(model, k, x, y, r2, xp)
            x, y = x * gain + dx, y * gain + dy
            if model == "ftheta":
                x, y = x + k[10] * y, y + k[11] * x
        return [x, y]

    def radial(self, numbers: Sequence[Any], radius: Any, xp: Any) -> Any:
        """The part of `warp` that is the same all round."""
        for model, k in self._each(numbers):
            radius = radius * _radial_gain(model, k, radius * radius, xp)
        return radius

    def _each(self, numbers: Sequence[Any]) -> list[tuple[str, Sequence[Any]]]:
        return [(x, numbers[i * self.coefficients :][: self.coefficients]) for i, x in enumerate(self.models)]

    def _through_windshield(self, numbers: Sequence[Any], x: Any, y: Any, xp: Any) -> list[Any]:
        """NCore's: the arcsines of a unit ray's x and y go through two polynomials."""
        n, (a, b, c) = self.windshield_terms, self.ray(numbers, x, y, xp)
        across, down = (xp.arctan2(u, xp.sqrt(v * v + c * c + TINY**2)) for u, v in ((a, b), (b, a)))
        rows = [numbers[-2 * n * n :][i * n : (i + 1) * n] for i in range(2 * n)]
        # Row i multiplies across^i, and the orders of a term add up to less than n.
        angles = [
            _horner([_horner(row[: n - i], down) for i, row in enumerate(m)], across) for m in (rows[:n], rows[n:])
        ]
        a, b = (angle * _sinc(xp.minimum(angle * angle, math.pi**2)) for angle in angles)
        forward = xp.sqrt(xp.maximum(1 - a * a - b * b, 1e-4))
        bent = self.ideal(numbers, a, b, xp.where(c < 0, -forward, forward), xp)
        return [xp.where(rows[1][0] == 0, old, new) for old, new in zip((x, y), bent, strict=True)]


def _radial_gain(model: str, k: Sequence[Any], r2: Any, xp: Any) -> Any:
    if model == "ftheta":
        return _horner([1, *k[:8]], xp.sqrt(r2 + TINY**2))
    if model == "fisheye":
        return _horner([1, *k[:4]], r2)
    if model == "brown":
        return _horner([1, *k[:2], *k[4:6]], r2)
    return _horner([1, *k[:2], k[4]], r2) / _horner([1, *k[5:8]], r2)


def _decentring(model: str, k: Sequence[Any], x: Any, y: Any, r2: Any, xp: Any) -> list[Any]:
    """Tangential and thin-prism distortion."""
    p1, p2 = {"fisheye": k[4:6], "ftheta": k[8:10]}.get(model, k[2:4])
    dx, dy = 2 * p1 * x * y + p2 * (r2 + 2 * x * x), 2 * p2 * x * y + p1 * (r2 + 2 * y * y)
    if model == "fisheye":
        return [dx + k[6] * r2, dy + k[7] * r2]
    if model == "ftheta":  # Its terms are in X / Z and Y / Z, so a lens that has them stops short of 90 degrees.
        angle2 = xp.minimum(r2, 1.55**2)
        return [shift * (_sinc(angle2) / _cos(angle2)) ** 2 for shift in (dx, dy)]
    if len(k) == COEFFICIENTS:
        return [dx + r2 * _horner(k[8:10], r2), dy + r2 * _horner(k[10:12], r2)]
    return [dx, dy]


def _horner(lowest_first: Sequence[Any], x: Any) -> Any:
    return functools.reduce(lambda total, coefficient: total * x + coefficient, lowest_first[::-1])


def _sinc(square: Any) -> Any:
    """sin(a) / a from a², up to pi. A series needs no root, and no sine in the kernels."""
    return _horner([(-1) ** n / math.factorial(2 * n + 1) for n in range(10)], square)


def _cos(square: Any) -> Any:
    return _horner([(-1) ** n / math.factorial(2 * n) for n in range(10)], square)
