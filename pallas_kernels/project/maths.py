"""What the sensors' projections share, as elementwise maths that the kernels and the XLA reference both run.

A vector is a list of arrays, one per component, and each array holds that component for many Gaussians.
There are no matrix products, which a GPU would round to TF32.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from pallas_kernels.dispatch import Implementation

BLOCK = 128
"""So many Gaussians in a row share a view."""

Vector = Sequence[Array]


class Planes(NamedTuple):
    """Gaussians, with the Gaussian's index last: as arrays, kernel refs or nested lists of rows."""

    means: Any
    quats_wxyz: Any
    log_scales: Any
    opacity_logits: Any
    appearance: Any


class View(NamedTuple):
    """A sensor, in the Gaussians' frame. It is one for all, or has a leading axis with an entry for each block.

    Attributes:
        pose: [4, 4], from the sensor's frame to theirs.
        calibration: as the sensor's class describes it, and the same for all blocks.
        twist: [6] its velocity against them, linear and then angular, in their axes. None if it stands still.
        shown: whether they are drawn. None if all are.
    """

    pose: Any
    calibration: Any
    twist: Any = None
    shown: Any = None

    def packed(self) -> tuple[Array, "View"]:
        """As one array, of [numbers] or [numbers, blocks]; and how many of the numbers each field has."""
        pose = jnp.asarray(self.pose)
        blocks = pose.shape[:-2]
        calibration = jnp.broadcast_to(jnp.asarray(self.calibration), (*blocks, len(self.calibration)))
        fields = pose[..., :3, :], calibration, *(jnp.zeros((*blocks, 0)) if x is None else x for x in self[2:])
        rows = [jnp.asarray(x, jnp.float32).reshape(*blocks, -1).T for x in fields]
        return jnp.concatenate(rows), View(*map(len, rows))

    def filled(self, numbers: Vector) -> "View":
        """Undoes `packed`, of which this is the counts. Every field becomes a vector, and `pose` lacks its last row."""
        remaining = iter(numbers)
        return View(*([next(remaining) for _ in range(count)] for count in self))


class Footprint(NamedTuple):
    """A Gaussian on a sensor's image. `shading` is what `Sensor.shade` needs of its geometry."""

    centre: Vector
    conic: Vector
    depth: Array
    shading: Any


class Sensor(Protocol):
    """Projects in two parts, so that a kernel need not load the appearance of a Gaussian that is out of view."""

    @property
    def channels(self) -> int: ...

    def footprint(self, geometry: Sequence[Any], view: View) -> tuple[Footprint, Array]:
        """From the first four of `Planes`. Also whether it is in view; if not, the numbers are merely finite."""

    def shade(self, shading: Any, appearance: Any) -> tuple[Array, Vector]:
        """Its opacity, and the features that are blended."""


class Options(NamedTuple):
    """What a kernel is compiled for. `counts` is from `View.packed`."""

    counts: View
    sensor: Sensor
    implementation: Implementation


def footprint(sensor: Sensor, geometry: Sequence[Any], view: View) -> tuple[Footprint, Array]:
    splat, seen = sensor.footprint(geometry, view)
    return splat, seen & (view.shown[0] > 0) if view.shown else seen


def sensor_axes(view: View) -> list[Vector]:
    return [view.pose[column::4] for column in range(3)]


def offset_of(point: Vector, view: View) -> Vector:
    """From the sensor, in the Gaussians' axes."""
    return [x - origin for x, origin in zip(point, view.pose[3::4], strict=True)]


def drift_at(offset: Vector, view: View) -> Vector:
    """How fast a point at that offset seems to move."""
    return [-v - w for v, w in zip(view.twist[:3], cross(view.twist[3:], offset), strict=True)]


def advanced(point: Vector, velocity: Vector, seconds: Array) -> Vector:
    return [x + v * seconds for x, v in zip(point, velocity, strict=True)]


def limited(value: Array, lowest: Any, highest: Any) -> Array:
    return jnp.where(value < lowest, lowest, jnp.where(value > highest, highest, value))


@jax.custom_jvp
def sigmoid(logit: Array) -> Array:
    return 1 / (1 + jnp.exp(-jnp.maximum(logit, -30.0)))


@sigmoid.defjvp
def _sigmoid_jvp(logits: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """One slope saves registers. As `value * (1 - value)` it would round to zero, and an opaque splat stay so."""
    (logit,), value = logits, sigmoid(*logits)
    return value, tangents[0] * jnp.where(logit > -30, jnp.exp(-jnp.maximum(logit, -30.0)) * value * value, 0.0)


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
