"""A pinhole camera with a rolling shutter and an exposure time.

A splat that crosses the image at a steady velocity stays a Gaussian under both. The shutter shears it, and the
exposure adds the variance of its travel to its covariance.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels.project import maths as still
from pallas_kernels.project.maths import Vector, dot
from pallas_kernels.sense.maths import View, advanced

MAX_OFF_CENTRE = 1.5
"""In image sizes. A driving camera passes close by things, whose linearised splats would cover the image."""
MAX_CHASE = 0.5
"""A splat is taken to move at no more than this share of the shutter's own speed."""


@dataclasses.dataclass(frozen=True)
class Shutter:
    """`appearance` is harmonics, [n, coefficients, 3], and the features are colours.

    `calibration` is fx, fy, cx, cy, and then in seconds the readout from left to right, the readout from top to
    bottom, and the exposure. The pose is that of the middle of both.
    """

    width: int
    height: int
    near: float

    def __call__(self, gaussian: Sequence[Any], view: View) -> tuple[tuple[Any, ...], Array]:
        mean, quat, log_scale, opacity_logit, sh = gaussian
        intrinsics, (across, down, exposure) = view.calibration[:4], view.calibration[4:]
        delay_per_pixel = [across / self.width, down / self.height]
        offset, drift = view.offset_and_drift(mean)
        off_centre, velocity, nearby = self._track(offset, drift, view)

        slowing = 1 / jnp.maximum(jnp.abs(dot(delay_per_pixel, velocity)) / MAX_CHASE, 1.0)
        velocity = [v * slowing for v in velocity]
        caught_at = dot(delay_per_pixel, off_centre) / (1 - dot(delay_per_pixel, velocity))
        options = still.Options(self.width, self.height, self.near, antialiased=False)
        splat, seen = still.footprint(
            advanced(mean, drift, caught_at), quat, log_scale, opacity_logit, [*view.pose, *intrinsics], options
        )

        conic, dimming = _blurred(splat.conic, velocity, exposure)
        conic = _sheared(conic, velocity, delay_per_pixel)
        basis = still.sh_basis(splat.direction, len(sh))
        color = [still.color_from_sh(dot(basis, channel)) for channel in zip(*sh, strict=True)]
        return (splat.centre, conic, splat.opacity * dimming, splat.depth, color), seen & nearby

    def _track(self, offset: Vector, drift: Vector, view: View) -> tuple[Vector, Vector, Array]:
        """A point's place from the image's centre, its velocity in pixels a second, and whether it is in reach."""
        *image_axes, forward = view.axes
        inverse_depth, receding = 1 / jnp.maximum(dot(forward, offset), self.near), dot(forward, drift)
        places, velocities, nearby = [], [], []
        for i, (axis, size) in enumerate(zip(image_axes, (self.width, self.height), strict=True)):
            focal, shift = view.calibration[i], view.calibration[2 + i] - size / 2
            place = focal * dot(axis, offset) * inverse_depth + shift
            nearby.append(jnp.abs(place) < MAX_OFF_CENTRE * size)
            places.append(jnp.where(nearby[-1], place, 0.0))
            velocities.append(inverse_depth * (focal * dot(axis, drift) - (places[-1] - shift) * receding))
        return places, velocities, nearby[0] & nearby[1]


def _blurred(conic: Vector, velocity: Vector, exposure: Array) -> tuple[Vector, Array]:
    """Adds v v^T T^2 / 12 to the covariance, by Sherman and Morrison. The dimming keeps the splat's integral."""
    (a, b, c), variance = conic, exposure * exposure / 12
    x, y = _times(conic, velocity)
    dimming = lax.rsqrt(1 + variance * jnp.maximum(dot([x, y], velocity), 0.0))
    weight = variance * dimming * dimming
    return [a - weight * x * x, b - weight * x * y, c - weight * y * y], dimming


def _sheared(conic: Vector, velocity: Vector, delay_per_pixel: Vector) -> Vector:
    """A pixel at d from the centre is read k.d later, so it meets the splat at d - v (k.d)."""
    (a, b, c), (kx, ky) = conic, delay_per_pixel
    x, y = _times(conic, velocity)
    along = dot([x, y], velocity)
    return [a + kx * (along * kx - 2 * x), b + along * kx * ky - kx * y - ky * x, c + ky * (along * ky - 2 * y)]


def _times(conic: Vector, vector: Vector) -> Vector:
    return [dot(conic[:2], vector), dot(conic[1:], vector)]
