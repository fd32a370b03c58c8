"""Projection as elementwise maths, shared by the kernel and its twin.

A vector is a list of arrays, one per component, and each array holds that component for many Gaussians.
There are no matrix products, which a GPU would round to TF32.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from pallas_kernels.splatting import MIN_ALPHA

LOW_PASS = 0.3
"""Added to the diagonal of the 2D covariance, so that no splat is much thinner than a pixel."""
GUARD_BAND = 0.15
"""Farther outside the image than this share of its size, the perspective's slope stops growing."""

Vector = Sequence[Array]


class Options(NamedTuple):
    width: int
    height: int
    near: float
    antialiased: bool


class Planes(NamedTuple):
    """Gaussians, with the Gaussian's index last: as arrays, kernel refs or nested lists of rows."""

    means: Any
    quats_wxyz: Any
    log_scales: Any
    opacity_logits: Any
    sh: Any


class Footprint(NamedTuple):
    centre: Vector
    conic: Vector
    opacity: Array
    depth: Array
    direction: Vector
    """Unit vector from the camera to the Gaussian."""


def packed_camera(world_from_camera: ArrayLike, intrinsics: ArrayLike) -> Array:
    """The top three rows of the pose, then fx, fy, cx, cy."""
    return jnp.append(jnp.asarray(world_from_camera)[:3], jnp.asarray(intrinsics)).astype(jnp.float32)


def footprint(
    mean: Vector, quat: Vector, log_scale: Vector, opacity_logit: Array, camera: Vector, options: Options
) -> tuple[Footprint, Array]:
    """Returns the Gaussian on the image, and whether it is seen; if not, the numbers are merely finite."""
    right, down, forward, eye = (camera[column:12:4] for column in range(4))
    fx, fy, cx, cy = camera[12:]

    offset = [m - e for m, e in zip(mean, eye, strict=True)]
    depth = dot(forward, offset)
    in_front = depth > options.near
    inverse_depth = 1 / jnp.where(in_front, depth, 1.0)
    axes = [[x * jnp.exp(s) for x in axis] for axis, s in zip(rotation_columns(quat), log_scale, strict=True)]

    def along(image_axis: Vector, focal: Array, principal: Array, size: int) -> tuple[Array, Vector]:
        """The pixel coordinate on one image axis, and how far each of the Gaussian's axes reaches on it."""
        slope = dot(image_axis, offset) * inverse_depth
        lowest, highest = (
            (-GUARD_BAND * size - principal) / focal,
            ((1 + GUARD_BAND) * size - principal) / focal,
        )
        limited = jnp.where(slope < lowest, lowest, jnp.where(slope > highest, highest, slope))
        jacobian = [focal * inverse_depth * (a - limited * f) for a, f in zip(image_axis, forward, strict=True)]
        return focal * slope + principal, [dot(jacobian, axis) for axis in axes]

    x, reach_x = along(right, fx, cx, options.width)
    y, reach_y = along(down, fy, cy, options.height)
    xx, xy, yy = dot(reach_x, reach_x) + LOW_PASS, dot(reach_x, reach_y), dot(reach_y, reach_y) + LOW_PASS
    # By Lagrange's identity, since xx * yy - xy^2 cancels to noise for a long, thin splat.
    normal = cross(reach_x, reach_y)
    sharp_determinant = dot(normal, normal)
    inverse_determinant = 1 / (sharp_determinant + LOW_PASS * (xx + yy - LOW_PASS))

    opacity = 1 / (1 + jnp.exp(-jnp.maximum(opacity_logit, -30.0)))
    if options.antialiased:
        opacity *= jnp.sqrt(jnp.maximum(sharp_determinant * inverse_determinant, 1e-12))

    radius_squared = 2 * jnp.log(opacity / MIN_ALPHA)
    outside_x, outside_y = _distance_outside(x, options.width), _distance_outside(y, options.height)
    on_image = (outside_x * outside_x < radius_squared * xx) & (outside_y * outside_y < radius_squared * yy)
    conic = [yy * inverse_determinant, -xy * inverse_determinant, xx * inverse_determinant]
    return Footprint([x, y], conic, opacity, depth, normalized(offset)), in_front & on_image


def sh_basis(direction: Vector, coefficients: int) -> list[Array]:
    """Real spherical harmonics, with the signs that splat files assume."""
    x, y, z = direction
    xx, yy, zz = x * x, y * y, z * z
    return [
        jnp.full_like(x, 0.28209479177387814),
        -0.4886025119029199 * y,
        0.4886025119029199 * z,
        -0.4886025119029199 * x,
        1.0925484305920792 * x * y,
        -1.0925484305920792 * y * z,
        0.31539156525252005 * (3 * zz - 1),
        -1.0925484305920792 * x * z,
        0.5462742152960396 * (xx - yy),
        -0.5900435899266435 * y * (3 * xx - yy),
        2.890611442640554 * x * y * z,
        -0.4570457994644658 * y * (5 * zz - 1),
        0.3731763325901154 * z * (5 * zz - 3),
        -0.4570457994644658 * x * (5 * zz - 1),
        1.445305721320277 * z * (xx - yy),
        -0.5900435899266435 * x * (xx - 3 * yy),
    ][:coefficients]


def color_from_sh(total: Array) -> Array:
    return jnp.where(total < -0.5, 0.0, total + 0.5)


def dot(a: Vector, b: Vector) -> Array:
    first, *rest = (x * y for x, y in zip(a, b, strict=True))
    return sum(rest, first)


def cross(a: Vector, b: Vector) -> Vector:
    return [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]


def normalized(vector: Vector) -> Vector:
    inverse_length = lax.rsqrt(dot(vector, vector) + 1e-20)
    return [x * inverse_length for x in vector]


def rotation_columns(quat: Vector) -> list[Vector]:
    w, x, y, z = normalized(quat)
    return [
        [1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)],
        [2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)],
        [2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)],
    ]


def _distance_outside(position: Array, size: int) -> Array:
    return jnp.maximum(jnp.maximum(-position, position - size), 0.0)
