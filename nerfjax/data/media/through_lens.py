"""What a lens did to a photo: where its image ends, and what a pinhole would have seen."""

import dataclasses
import functools

import jax
import numpy as np
import scipy.sparse

from nerfjax.geometry import lens
from nerfjax.geometry.camera import Camera

_CACHED_LENSES = 8  # each takes 37 bytes a pixel
_BLACK = 20
_NARROWEST_CIRCLE = 1.0  # in focal lengths, so about 57 degrees


def may_lose_pixels(camera: Camera, keep_lens: bool) -> bool:
    """To `outside_image_circle` if the lens is kept, and else to `undistorted`."""
    return not lens.is_ideal(camera) and (not keep_lens or lens.has_fisheye(camera) or not lens.fills_image(camera))


def outside_image_circle(camera: Camera, rgba: np.ndarray) -> np.ndarray:
    """The pixels that no ray reaches. A fisheye's calibration seldom says which, but black all round it does."""
    positions = np.asarray(lens.pixel_centres(camera), np.float32)
    outside = ~np.asarray(lens.has_ray(camera, positions))
    has_black_corners = rgba[[0, 0, -1, -1], [0, -1, 0, -1], :3].max() < _BLACK
    if lens.has_fisheye(camera) and has_black_corners and not outside.any():
        rings = (np.hypot(positions[..., 0], positions[..., 1]) * camera.intrinsics[0]).astype(int)
        lit = np.bincount(rings.ravel(), (rgba[..., :3] >= _BLACK).any(axis=-1).ravel())
        rim = np.flatnonzero(lit > 0.05 * np.bincount(rings.ravel())).max(initial=0) - 1  # The last rings are mixed.
        if _NARROWEST_CIRCLE * camera.intrinsics[0] < rim < len(lit) - 3:
            outside |= rings >= rim
    return outside


def undistorted(camera: Camera, rgba: np.ndarray, masked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both as a pinhole with the same intrinsics and size would have them."""
    weights, has_source = _remap(_LensOf(camera))
    rgba = np.rint(weights @ rgba.reshape(-1, 4)).astype(np.uint8).reshape(rgba.shape)
    return rgba, (weights @ masked.ravel() > 0).reshape(masked.shape) | ~has_source


@dataclasses.dataclass(frozen=True, eq=False)
class _LensOf:
    """A key that is equal for cameras which differ only in where and when they are."""

    camera: Camera

    def __hash__(self) -> int:
        return hash(self._numbers())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _LensOf) and self._numbers() == other._numbers()

    def _numbers(self) -> tuple[object, ...]:
        camera, (model, numbers) = self.camera, lens.packed(self.camera)
        return model, camera.width, camera.height, *np.hstack([camera.intrinsics, camera.max_angle, numbers]).tolist()


@functools.lru_cache(_CACHED_LENSES)
def _remap(key: _LensOf) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """The bilinear weights that take a photo's pixels to the pinhole's, and which of those have a source."""
    camera, width, height = jax.device_get(key.camera), key.camera.width, key.camera.height
    positions, seen = lens.distort(camera, np.dstack([lens.pixel_centres(camera), np.ones((height, width))]))
    x, y = np.moveaxis(positions * camera.intrinsics[:2] + camera.intrinsics[2:], -1, 0)
    has_source = np.asarray(seen) & (x >= 0) & (x <= width) & (y >= 0) & (y <= height)

    columns, column_weights = _linear_taps(x[has_source], width)
    rows, row_weights = _linear_taps(y[has_source], height)
    sources = np.stack([row * width + column for row in rows for column in columns], axis=-1)
    weights = np.stack([down * across for down in row_weights for across in column_weights], axis=-1)
    row_starts = np.append(0, 4 * np.cumsum(has_source)).astype(np.int32)
    shape = width * height, width * height
    return scipy.sparse.csr_array((weights.ravel(), sources.ravel(), row_starts), shape), has_source


def _linear_taps(position: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The two pixels whose centres flank each position, and their weights: both [2, n]."""
    index = (position - 0.5).clip(0, size - 1).astype(np.float32)
    lower = np.floor(index)
    pixels = np.stack([lower, np.minimum(lower + 1, size - 1)]).astype(np.int32)
    return pixels, np.stack([lower + 1 - index, index - lower])
