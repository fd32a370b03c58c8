"""Shapes that a ray can hit, each at unit size about the origin; `tracer.Solid` places them."""

import dataclasses
import functools
from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from nerfjax.data.demo.vector import Vector


class Shape(Protocol):
    def distance(self, origin: Vector, direction: Vector) -> Array:
        """How many `direction`s a ray from outside travels to the surface; infinite if it misses."""

    def normal(self, point: Vector) -> Vector:
        """An outward vector, of any length, at a point of the surface."""


@dataclasses.dataclass(frozen=True)
class Sphere:
    def distance(self, origin: Vector, direction: Vector) -> Array:
        return _within_radius(direction.dot(direction), origin.dot(direction), origin.dot(origin), 1).hit()

    def normal(self, point: Vector) -> Vector:
        return point


@dataclasses.dataclass(frozen=True)
class Box:
    def distance(self, origin: Vector, direction: Vector) -> Array:
        slabs = map(_within_slab, origin, direction)
        return functools.reduce(_Span.overlap, slabs).hit()

    def normal(self, point: Vector) -> Vector:
        return Vector(*map(_near_face, point))


@dataclasses.dataclass(frozen=True)
class Cylinder:
    """Along z. With a `bore`, the radius of a hole through it, it is a ring."""

    bore: float = 0.0

    def distance(self, origin: Vector, direction: Vector) -> Array:
        (x, y, z), (dx, dy, dz) = origin, direction
        within_radius = functools.partial(_within_radius, dx * dx + dy * dy, x * dx + y * dy, x * x + y * y)
        body = within_radius(1).overlap(_within_slab(z, dz))
        if not self.bore:
            return body.hit()
        hole = within_radius(self.bore)
        before_hole = _Span(body.start, jnp.minimum(body.end, hole.start))
        after_hole = _Span(jnp.maximum(body.start, hole.end), body.end)
        return jnp.minimum(before_hole.hit(), after_hole.hit())

    def normal(self, point: Vector) -> Vector:
        x, y, z = point
        radius = jnp.sqrt(x * x + y * y) + 1e-9
        across_wall = (2 * radius - 1 - self.bore) / (1 - self.bore) if self.bore else radius
        outward = _near_face(across_wall) / radius
        return Vector(x * outward, y * outward, _near_face(z))


def _near_face(coordinate: Array) -> Array:
    """Keeps -1 and 1, and falls to zero just inside them. As a normal, it makes edges look rounded."""
    return coordinate**31


class _Span(NamedTuple):
    """The stretch of a ray that lies inside a region; empty unless start < end."""

    start: Array
    end: Array

    def overlap(self, other: "_Span") -> "_Span":
        return _Span(jnp.maximum(self.start, other.start), jnp.minimum(self.end, other.end))

    def hit(self) -> Array:
        return jnp.where((self.start > 0) & (self.start < self.end), self.start, jnp.inf)


def _within_slab(origin: Array, direction: Array) -> _Span:
    """Where |origin + t direction| < 1, on one axis."""
    low, high = (-1 - origin) / direction, (1 - origin) / direction
    return _Span(jnp.minimum(low, high), jnp.maximum(low, high))


def _within_radius(a: Array, b: Array, c: Array, radius: float) -> _Span:
    """Where the squared distance a t^2 + 2 b t + c is under radius^2."""
    a = jnp.maximum(a, 1e-12)  # zero for a ray along a cylinder's axis
    half_chord = jnp.sqrt(jnp.maximum(b * b - a * (c - radius**2), 0))
    # A miss must end before it starts: two roots that are equal on paper can round apart.
    return _Span((-b - half_chord) / a, jnp.where(half_chord > 0, (-b + half_chord) / a, -jnp.inf))
