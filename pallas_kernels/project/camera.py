"""A camera, which may have a lens, and may move during a rolling shutter's readout and during its exposure.

A splat that crosses the image at a steady velocity stays a Gaussian under both. The shutter shears it, and the
exposure adds the variance of its travel to its covariance.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels.lenses import Lens
from pallas_kernels.project import lens, maths
from pallas_kernels.project.maths import Footprint, Vector, View, cross, dot, limited, normalized, rotation_columns
from pallas_kernels.splatting import MIN_ALPHA

LOW_PASS = 0.3
"""Added to the diagonal of the 2D covariance, so that no splat is much thinner than a pixel."""
GUARD_BAND = 0.15
"""Farther outside the image than this share of its size, the perspective's slope stops growing."""
FAR_OFF_CENTRE = 1.5
"""In image sizes."""
MAX_CHASE = 0.5
"""A splat is taken to move at no more than this share of the shutter's own speed."""


class Pinhole(NamedTuple):
    """`appearance` is harmonics, [coefficients, 3] for each Gaussian, and the features are colours.

    `calibration` is fx, fy, cx, cy. With a twist there follow, in seconds, the readout from left to right, the readout
    from top to bottom, and the exposure. The pose is that of the middle of both.

    Attributes:
        antialiased: dims each splat by as much as the low-pass filter widens it.
        tight_frustum: leaves out splats whose centres are `FAR_OFF_CENTRE`. A camera on a vehicle passes close by
            things whose linearised splats would cover the image.
        lens: in front of the pinhole. `lens.linearised` says what it adds to `calibration`. Through a fisheye, depths
            are distances.
    """

    width: int
    height: int
    near: float = 0.01
    antialiased: bool = False
    tight_frustum: bool = False
    lens: Lens | None = None

    @property
    def channels(self) -> int:
        return 3

    def footprint(self, geometry: Sequence[Any], view: View) -> tuple[Footprint, Array]:
        mean, quat, log_scale, opacity_logit = geometry
        offset, velocity = self.caught(mean, view)
        splat, seen = self._at_rest(offset, quat, log_scale, opacity_logit, view)
        if self.tight_frustum:
            (x, y), _ = self._off_centre(start := maths.offset_of(mean, view), start, view)
            seen &= (jnp.abs(x) < FAR_OFF_CENTRE * self.width) & (jnp.abs(y) < FAR_OFF_CENTRE * self.height)
        if not velocity:
            return splat, seen
        (opacity, direction), (conic, dimming) = splat.shading, _blurred(splat.conic, velocity, view.calibration[6])
        conic = _sheared(conic, velocity, self._delay_per_pixel(view))
        return splat._replace(conic=conic, shading=(opacity * dimming, direction)), seen

    def shade(self, shading: Any, appearance: Any) -> tuple[Array, Vector]:
        opacity, direction = shading
        basis = maths.sh_basis(direction, len(appearance))
        if isinstance(appearance, list):
            return opacity, [_color(dot(basis, channel)) for channel in zip(*appearance, strict=True)]
        return opacity, _color((jnp.stack(basis)[:, None] * appearance).sum(axis=0))  # type: ignore[return-value]

    def caught(self, point: Vector, view: View) -> tuple[Vector, Vector]:
        """A point's offset from the camera as the shutter meets it, and its velocity in pixels a second, if any."""
        offset = maths.offset_of(point, view)
        if not view.twist:
            return offset, []
        drift = maths.drift_at(offset, view)
        places, velocity = self._off_centre(offset, drift, view)
        delay_per_pixel = self._delay_per_pixel(view)
        slowing = 1 / jnp.maximum(jnp.abs(dot(delay_per_pixel, velocity)) / MAX_CHASE, 1.0)
        velocity = [v * slowing for v in velocity]
        moment = dot(delay_per_pixel, places) / (1 - dot(delay_per_pixel, velocity))
        return maths.advanced(offset, drift, moment), velocity

    def _at_rest(
        self, offset: Vector, quat: Vector, log_scale: Vector, opacity_logit: Array, view: View
    ) -> tuple[Footprint, Array]:
        (x, y), moved, depth, in_front = self._linearised(offset, view)
        axes = [[x * jnp.exp(s) for x in axis] for axis, s in zip(rotation_columns(quat), log_scale, strict=True)]
        reach_x, reach_y = zip(*map(moved, axes), strict=True)
        xx, xy, yy = dot(reach_x, reach_x) + LOW_PASS, dot(reach_x, reach_y), dot(reach_y, reach_y) + LOW_PASS
        # By Lagrange's identity, since xx * yy - xy^2 cancels to noise for a long, thin splat.
        normal = cross(reach_x, reach_y)
        sharp_determinant = dot(normal, normal)
        inverse_determinant = 1 / (sharp_determinant + LOW_PASS * (xx + yy - LOW_PASS))

        opacity = maths.sigmoid(opacity_logit)
        if self.antialiased:
            opacity *= jnp.sqrt(jnp.maximum(sharp_determinant * inverse_determinant, 1e-12))

        radius_squared = 2 * jnp.log(opacity / MIN_ALPHA)
        outside_x, outside_y = _distance_outside(x, self.width), _distance_outside(y, self.height)
        on_image = (outside_x * outside_x < radius_squared * xx) & (outside_y * outside_y < radius_squared * yy)
        conic = [yy * inverse_determinant, -xy * inverse_determinant, xx * inverse_determinant]
        return Footprint([x, y], conic, depth, (opacity, normalized(offset))), in_front & on_image

    def _linearised(self, offset: Vector, view: View) -> tuple[Vector, Callable[[Vector], Vector], Array, Array]:
        """A point's pixel; what a small move of it adds to that; its depth; and whether it is in front."""
        (*image_axes, forward), focals, principals = (
            maths.sensor_axes(view),
            view.calibration[:2],
            view.calibration[2:4],
        )
        bands = [
            ((-GUARD_BAND * size - principal) / focal, ((1 + GUARD_BAND) * size - principal) / focal)
            for size, focal, principal in zip(self[:2], focals, principals, strict=True)
        ]
        if self.lens:
            return lens.linearised(self.lens, offset, view, self.near, bands)
        depth, pixel, jacobian = dot(forward, offset), [], []
        in_front = depth > self.near
        inverse_depth = 1 / jnp.where(in_front, depth, 1.0)
        for axis, focal, principal, band in zip(image_axes, focals, principals, bands, strict=True):
            slope = dot(axis, offset) * inverse_depth
            guarded = limited(slope, *band)
            pixel.append(focal * slope + principal)
            jacobian.append([focal * inverse_depth * (a - guarded * f) for a, f in zip(axis, forward, strict=True)])
        return pixel, lambda step: [dot(row, step) for row in jacobian], depth, in_front

    def _off_centre(self, offset: Vector, drift: Vector, view: View) -> tuple[Vector, Vector]:
        """A point's place in pixels from the image's centre, up to `FAR_OFF_CENTRE`, and how fast `drift` moves it."""

        def bounded(place: Array, size: int) -> Array:
            return limited(place, -FAR_OFF_CENTRE * size, FAR_OFF_CENTRE * size)

        if self.lens:
            pixel, moved, *_ = self._linearised(offset, view)
            return [bounded(x - size / 2, size) for x, size in zip(pixel, self[:2], strict=True)], moved(drift)
        (*image_axes, forward), places, velocity = maths.sensor_axes(view), [], []
        inverse_depth, receding = 1 / jnp.maximum(dot(forward, offset), self.near), dot(forward, drift)
        for i, (axis, size) in enumerate(zip(image_axes, self[:2], strict=True)):
            focal, principal = view.calibration[i], view.calibration[2 + i] - size / 2
            places.append(bounded(focal * dot(axis, offset) * inverse_depth + principal, size))
            velocity.append(inverse_depth * (focal * dot(axis, drift) - (places[i] - principal) * receding))
        return places, velocity

    def _delay_per_pixel(self, view: View) -> Vector:
        return [view.calibration[4] / self.width, view.calibration[5] / self.height]


def _color(total: Array) -> Array:
    return jnp.where(total < -0.5, 0.0, total + 0.5)


def _distance_outside(position: Array, size: int) -> Array:
    return jnp.maximum(jnp.maximum(-position, position - size), 0.0)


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
