"""Solid textures for the tracer, from sRGB hex colours. All are soft enough for 96 pixels to resolve."""

import jax.numpy as jnp
from jax import Array

from nerfjax.data.demo.tracer import Texture
from nerfjax.data.demo.vector import Vector


def plain(color: str) -> Texture:
    return lambda point: linear(color) * jnp.ones_like(point.x)


def marble(stone: str, vein: str) -> Texture:
    def texture(point: Vector) -> Vector:
        x, y, z = point
        swirl = 1.3 * wave(0.45 * y + 0.3 * z) + 0.9 * wave(0.7 * x - 0.55 * z + 0.2 * wave(0.6 * y))
        return _mix(stone, vein, (0.5 + 0.5 * wave(0.5 * x + 0.7 * z + 0.27 * swirl)) ** 3)

    return texture


def wood(early: str, late: str) -> Texture:
    """Growth rings about a trunk that runs, a little askew, along x."""

    def texture(point: Vector) -> Vector:
        x, y, z = point
        radius = jnp.sqrt((y - 0.5 + 0.25 * x) ** 2 + (z + 0.3) ** 2) + 0.06 * wave(0.5 * x + 0.4 * y)
        return _mix(early, late, 0.5 + 0.5 * wave(2 * radius))

    return texture


def bands(first: str, second: str, count: float) -> Texture:
    """`count` bands of each colour along z."""
    return lambda point: _mix(first, second, edge(wave(count * point.z / 2 + 0.25)))


def spiral(first: str, second: str, turns: float) -> Texture:
    """Two stripes of each colour that wind about z."""

    def texture(point: Vector) -> Vector:
        x, y, z = point
        return _mix(first, second, edge(wave(jnp.arctan2(y, x) / jnp.pi + turns * z)))

    return texture


def inlay(light: str, dark: str, border: str) -> Texture:
    """A chequered disc inside a plain border."""

    def texture(point: Vector) -> Vector:
        x, y, _ = point
        row, column = edge(wave(2 * x)), edge(wave(2 * y))
        tiles = _mix(light, dark, row * (1 - column) + column * (1 - row))
        return tiles + (linear(border) - tiles) * edge(20 * (x * x + y * y - 0.85))

    return texture


def wave(turns: Array) -> Array:
    """Close to sin(2 pi turns), from two parabolas: sines would be most of the tracer's time on a CPU."""
    phase = 2 * (turns - jnp.round(turns))
    return 4 * phase * (1 - jnp.abs(phase))


def edge(signed: Array) -> Array:
    """Goes from 0 to 1 over a short stretch about zero."""
    return jnp.clip(0.5 + 2 * signed, 0, 1)


def _mix(first: str, second: str, share: Array) -> Vector:
    return linear(first) * (1 - share) + linear(second) * share


def linear(color: str) -> Vector:
    red, green, blue = ((value / 255) ** 2.2 for value in bytes.fromhex(color.removeprefix("#")))
    return Vector.of((red, green, blue))
