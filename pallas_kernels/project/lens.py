"""Projection through a lens, linearised at a point as a pinhole's is."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels.lenses import Lens
from pallas_kernels.project import maths
from pallas_kernels.project.maths import Vector, View, dot

BEHIND = -0.99
"""The cosine at which a fisheye's view ends. Straight behind it, a point is a whole circle."""


def linearised(
    lens: Lens, offset: Vector, view: View, near: float, guard_band: list[tuple[Array, Array]]
) -> tuple[Vector, Callable[[Vector], Vector], Array, Array]:
    """A point's pixel; what a small move of it adds to that; its depth; and whether the lens faces it.

    `calibration` ends with the lens's numbers, the ideal radius out to which they are trusted, and that over its
    radius in the image. `guard_band` is the least and greatest slope on each axis, without the lens.
    """
    *numbers, trusted, widening = view.calibration[-lens.size - 2 :]
    (fx, fy, cx, cy), axes = view.calibration[:4], maths.sensor_axes(view)
    x, y, z = (dot(axis, offset) for axis in axes)
    distance = jnp.sqrt(x * x + y * y + z * z + 1e-20)
    depth, faces = lens.choose(numbers, lambda: [distance, z > BEHIND * distance], lambda: [z, z > 0], jnp)
    faces &= depth > near
    x, y, z = jnp.where(faces, x, 0.0), jnp.where(faces, y, 0.0), jnp.where(faces, z, 1.0)

    def guarded() -> list[Array]:
        return [
            maths.limited(u, *(z * widening * slope for slope in band))
            for u, band in zip((x, y), guard_band, strict=True)
        ]

    def warp(u: Array, v: Array) -> list[Array]:
        """Past the image a polynomial runs wild, so there the lens magnifies as it does at the edge."""
        squared = u * u + v * v
        share = trusted * lax.rsqrt(jnp.where(squared > trusted * trusted, squared, trusted * trusted))
        return [
            w * (focal / share)
            for w, focal in zip(lens.warp(numbers, u * share, v * share, jnp), (fx, fy), strict=True)
        ]

    def ideal(x: Array, y: Array, z: Array) -> list[Array]:
        return lens.ideal(numbers, x, y, z, jnp)

    _, to_ideal = jax.linearize(ideal, *lens.choose(numbers, lambda: [x, y], guarded, jnp), z)
    (u, v), to_image = jax.linearize(warp, *ideal(x, y, z))

    def moved(step: Vector) -> Vector:
        return to_image(*to_ideal(*(dot(axis, step) for axis in axes)))

    return [u + cx, v + cy], moved, depth, faces
