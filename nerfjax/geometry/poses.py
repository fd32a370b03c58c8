"""Rigid transforms as [..., 4, 4] matrices, in NumPy or JAX. Leading axes broadcast.

Products are written out, because a GPU runs a float32 matrix product as TF32, which bends geometry.
"""

import functools
from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from nerfjax.geometry.arrays import Values, namespace

BODY_FROM_CAMERA = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
"""A camera that faces along a body's x, where y is left and z is up."""


def from_parts(rotation: Values, translation: Values) -> Values:
    """From [..., 3, 3] and [..., 3], with the same leading axes."""
    xp = namespace(rotation, translation)
    top = xp.concatenate([rotation, translation[..., None]], axis=-1)
    bottom = xp.broadcast_to(xp.asarray([0, 0, 0, 1], top.dtype), (*top.shape[:-2], 1, 4))
    return xp.concatenate([top, bottom], axis=-2)


def mount(
    position: Sequence[float] | np.ndarray, roll_pitch_yaw: Sequence[float] | np.ndarray = (0, 0, 0)
) -> np.ndarray:
    """Turned about x, then y, then z, in radians. On the host only."""
    return np.asarray(from_parts(Rotation.from_euler("xyz", roll_pitch_yaw).as_matrix(), np.asarray(position, float)))


def compose(*chain: Values) -> Values:
    """`compose(a_from_b, b_from_c)` is `a_from_c`."""
    return functools.reduce(lambda a, b: (a[..., :, :, None] * b[..., None, :, :]).sum(axis=-2), chain)


def invert(pose: Values) -> Values:
    rotation = pose[..., :3, :3].swapaxes(-1, -2)
    return from_parts(rotation, -rotate(rotation, pose[..., :3, 3]))


def rotate(pose: Values, vectors: Values) -> Values:
    """Turns directions [..., 3] by a pose or a rotation matrix."""
    x, y, z = (pose[..., :3, k] * vectors[..., k, None] for k in range(3))
    return x + y + z


def transform(pose: Values, points: Values) -> Values:
    return rotate(pose, points) + pose[..., :3, 3]
