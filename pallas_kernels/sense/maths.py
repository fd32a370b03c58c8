"""What the sensors' maths share. As in `project`, a vector is a list of arrays, one per component."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from pallas_kernels.project.maths import Vector, cross

BLOCK = 128


class View(NamedTuple):
    """The sensor, in the frame of a Gaussian's body. `pose` is the top three rows of body_from_sensor."""

    pose: Vector
    twist: Vector
    shown: Array
    calibration: Vector

    @property
    def axes(self) -> list[Vector]:
        return [self.pose[column::4] for column in range(3)]

    def offset_and_drift(self, point: Vector) -> tuple[Vector, Vector]:
        """Where a point of the body is from the sensor, and how it seems to move."""
        offset = [x - origin for x, origin in zip(point, self.pose[3::4], strict=True)]
        return offset, [-v - w for v, w in zip(self.twist[:3], cross(self.twist[3:], offset), strict=True)]


class Sensor(Protocol):
    def __call__(self, gaussian: Sequence[Any], view: View) -> tuple[tuple[Any, ...], Array]:
        """Returns centre, conic, opacity, depth and features, and whether they are seen or merely finite."""


def observe(sensor: Sensor, gaussian: Sequence[Any], view: Vector) -> tuple[Any, ...]:
    unpacked = View(view[:12], view[12:18], view[18], view[19:])
    rows, seen = sensor(gaussian, unpacked)
    seen &= unpacked.shown > 0
    return jax.tree.map(lambda x: jnp.where(seen, x, 0.0), rows)


def advanced(point: Vector, velocity: Vector, seconds: Array) -> Vector:
    return [x + v * seconds for x, v in zip(point, velocity, strict=True)]
