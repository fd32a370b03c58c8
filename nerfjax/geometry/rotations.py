"""Rotations as unit quaternions (w, x, y, z), in NumPy or JAX, with finite gradients at the identity."""

from nerfjax.geometry.arrays import Values, namespace

_TINY = 1e-18


def to_matrix(quats_wxyz: Values) -> Values:
    """[..., 4], normalised on use, to [..., 3, 3]."""
    xp = namespace(quats_wxyz)
    w, x, y, z = xp.moveaxis(quats_wxyz / _norm(quats_wxyz), -1, 0)
    rows = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
        [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
        [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
    ]
    return xp.stack([xp.stack(row, axis=-1) for row in rows], axis=-2)


def from_matrix(matrix: Values) -> Values:
    """[..., 3, 3] to [..., 4]. Each candidate is the quaternion times one of its entries; the largest is safest."""
    xp = namespace(matrix)
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = xp.moveaxis(matrix, (-2, -1), (0, 1))
    rows = [
        [1 + xx + yy + zz, zy - yz, xz - zx, yx - xy],
        [zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx],
        [xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy],
        [yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz],
    ]
    candidates = xp.stack([xp.stack(row, axis=-1) for row in rows], axis=-2)
    largest = xp.diagonal(candidates, axis1=-2, axis2=-1).argmax(axis=-1)
    best = xp.take_along_axis(candidates, largest[..., None, None], axis=-2)[..., 0, :]
    return best / _norm(best)


def from_vector(vector: Values) -> Values:
    """[..., 3], an axis times an angle in radians, to [..., 4]."""
    xp, angle = namespace(vector), _norm(vector)
    return xp.concatenate([xp.cos(angle / 2), vector * (xp.sin(angle / 2) / angle)], axis=-1)


def to_vector(quats_wxyz: Values) -> Values:
    """[..., 4] to [..., 3]: the axis times the angle, the short way round."""
    xp = namespace(quats_wxyz)
    quats_wxyz = xp.where(quats_wxyz[..., :1] < 0, -quats_wxyz, quats_wxyz)
    sine = _norm(quats_wxyz[..., 1:])
    return quats_wxyz[..., 1:] * (2 * xp.arctan2(sine, quats_wxyz[..., :1]) / sine)


def multiply(second: Values, first: Values) -> Values:
    """The rotation `first`, then `second`."""
    xp = namespace(second, first)
    (a, b, c, d), (w, x, y, z) = xp.moveaxis(second, -1, 0), xp.moveaxis(first, -1, 0)
    scalar = a * w - b * x - c * y - d * z
    vector = [a * x + b * w + c * z - d * y, a * y - b * z + c * w + d * x, a * z + b * y - c * x + d * w]
    return xp.stack([scalar, *vector], axis=-1)


def inverse(quats_wxyz: Values) -> Values:
    return namespace(quats_wxyz).concatenate([quats_wxyz[..., :1], -quats_wxyz[..., 1:]], axis=-1)


def _norm(vectors: Values) -> Values:
    return namespace(vectors).sqrt((vectors * vectors).sum(axis=-1, keepdims=True) + _TINY)
