"""What the street's surfaces look like. Patterns are soft enough for 160 pixels to resolve."""

import enum
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nerfjax.data.demo.textures import edge, linear, wave
from nerfjax.data.demo.vector import Vector

LANE_WIDTH = 3.5
RIGHT_KERB, LEFT_KERB = -4.2, 9.0


class Material(enum.IntEnum):
    GROUND = 0
    FACADE = 1
    MOTTLED = 2
    BODYWORK = 3
    CABIN = 4
    PLASTER = 5


class Daylight(NamedTuple):
    """The sky's colours low down, high up and in its clouds; and the light of the sun and of the sky on a surface."""

    horizon: Vector
    zenith: Vector
    cloud: Vector
    sun: Vector
    ambient: Vector

    @classmethod
    @functools.cache
    def named(cls, sky: str) -> "Daylight":
        horizon, zenith, cloud, sun, ambient = SKIES[sky]
        return cls(linear(horizon), linear(zenith), linear(cloud), Vector.of(sun), Vector.of(ambient))


SKIES: dict[str, tuple[Any, ...]] = {
    "clear": ("#cfe0ee", "#5b93d6", "#f6f6f4", (0.5, 0.5, 0.5), (0.6, 0.6, 0.6)),
    "overcast": ("#d4d6d8", "#eeeff0", "#b4b6bb", (0.1, 0.1, 0.1), (0.6, 0.6, 0.6)),
    "evening": ("#f08a3c", "#7a3040", "#e0533a", (0.6, 0.25, 0.1), (0.3, 0.2, 0.2)),
}


class Spot(NamedTuple):
    """A place on a solid, on its unit shape and in metres from its centre, with the solid's two colours."""

    unit: Vector
    metres: Vector
    color: Vector
    trim: Vector


class Finish(NamedTuple):
    """`glass` goes from 0 to 1. It sends no LiDAR ray back."""

    color: Vector
    glass: Array


def finish(material: Array, spot: Spot) -> Finish:
    candidates = [pattern(spot) for pattern in (_ground, _facade, _mottled, _bodywork, _cabin, _plaster)]
    return jax.tree.map(functools.partial(jax.lax.select_n, material), *candidates)


def sky(direction: Vector, daylight: Daylight) -> Vector:
    x, y, z = direction
    clear = _mix(daylight.horizon, daylight.zenith, jnp.clip(2.2 * z, 0, 1))
    billows = wave(1.3 * x + 2.9 * z + 0.2 * wave(2.1 * y)) * wave(1.7 * y - 1.1 * z + 0.3)
    return _mix(clear, daylight.cloud, jnp.clip(billows - 0.2, 0, 1) * jnp.clip(6 * z, 0, 1))


def _ground(spot: Spot) -> Finish:
    """Three lanes, the first about y = 0, between paved footways. It is centred on the world's origin."""
    x, y, _ = spot.metres
    wear = wave(0.23 * x + 0.3 * wave(0.31 * y)) * wave(0.43 * y + 0.3 * wave(0.11 * x))
    road = spot.color * (1 + 0.3 * wear)
    dashes = _band(y - LANE_WIDTH / 2, 0.1) * edge(2 * wave(x / 5))
    road = _mix(road, linear("#eeeeea"), dashes + _band(y + LANE_WIDTH / 2, 0.1))
    road = _mix(road, linear("#e8c040"), _band(y - 1.5 * LANE_WIDTH, 0.12))
    paving = spot.trim * (1 + 0.3 * wave(x / 2.4) * wave(y / 2.4))
    footway = edge(3 * jnp.maximum(RIGHT_KERB - y, y - LEFT_KERB))
    return Finish(_mix(road, paving, footway), jnp.zeros_like(x))


def _facade(spot: Spot) -> Finish:
    x, y, z = spot.metres
    along = jnp.where(jnp.abs(spot.unit.y) > jnp.abs(spot.unit.x), x, y)
    across, up = wave(along / 2.6 + 0.25), wave(z / 3)
    wall = spot.color * (1 + 0.12 * wave(z / 0.75) + 0.1 * wave(0.17 * along + 0.13 * z))
    framed = _mix(wall, spot.trim, edge(2 * across + 0.3) * edge(2 * up + 0.5))
    pane = edge(2 * across - 0.7) * edge(2 * up - 0.5)
    return Finish(_mix(framed, linear("#35506b") * (1 + 0.5 * wave(0.09 * along + 0.2 * z)), pane), pane)


def _mottled(spot: Spot) -> Finish:
    x, y, z = spot.unit
    share = 0.5 + 0.5 * wave(0.9 * z + 0.2 * wave(0.6 * x)) * wave(0.5 * y + 0.4 * x + 0.2)
    return Finish(_mix(spot.color, spot.trim, share), jnp.zeros_like(x))


def _bodywork(spot: Spot) -> Finish:
    """Paint with a stripe down each side, a dark bumper, and lamps: red at the back and white at the front."""
    x, y, z = spot.unit
    end = jnp.abs(x) > 0.995
    paint = _mix(spot.color, spot.trim, _band(z - 0.25, 0.2) * ~end + _band(y, 0.28) * _band(z, 0.25) * end)
    lamp = _mix(linear("#e0201a"), linear("#fff6d8"), edge(x))
    paint = _mix(paint, lamp, _band(jnp.abs(y) - 0.7, 0.2) * _band(z - 0.4, 0.3) * end)
    return Finish(_mix(paint, linear("#2a2b2e"), edge(-2 * z - 1.2)), jnp.zeros_like(x))


def _cabin(spot: Spot) -> Finish:
    x, y, z = spot.unit
    pane = _band(z + 0.05, 0.6) * jnp.maximum(_band(y, 0.75), _band(jnp.abs(x) - 0.45, 0.35))
    return Finish(_mix(spot.color, linear("#27394a"), pane), pane)


def _plaster(spot: Spot) -> Finish:
    return Finish(spot.color, jnp.zeros_like(spot.color.x))


def _band(offset: Array, half_width: float) -> Array:
    return edge((1 - jnp.abs(offset) / half_width) * 0.75)


def _mix(first: Vector, second: Vector, share: Array) -> Vector:
    return first * (1 - share) + second * share
