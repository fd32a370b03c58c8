"""Depth, normals and alpha as pictures, from any method's rendering."""

from typing import Literal, NamedTuple

import numpy as np

from nerfjax.geometry.camera import Camera, Values
from nerfjax.geometry.lens import has_fisheye, pixel_rays

SurfaceLayer = Literal["depth", "normals", "alpha"]


class Layered(NamedTuple):
    """A picture to look at, and the numbers behind it if it is not itself the data."""

    rgb: np.ndarray
    values: np.ndarray | None = None


class SurfacePainter:
    """Depth is white up to `near`, and darker beyond. By default the first view sets that, for the whole film."""

    def __init__(self, layer: SurfaceLayer, near: float | None = None) -> None:
        self._layer, self._near = layer, near

    def __call__(self, camera: Camera, depth: Values, alpha: Values) -> Layered:
        """Depth and normals are 0 where a pixel is mostly clear."""
        alpha = np.asarray(alpha, np.float32)
        depth = np.where(alpha > 0.5, depth, 0).astype(np.float32)
        if self._layer == "alpha":
            return Layered(np.dstack([alpha] * 3), alpha)
        if self._layer == "normals":
            normals = normals_of(camera, depth)
            return Layered((normals + 1) / 2 * normals.any(axis=-1, keepdims=True), normals)
        far = depth / np.asarray(pixel_rays(camera)[0])[..., 2] if has_fisheye(camera) else depth  # It may look back.
        if self._near is None and depth.any():
            self._near = 0.8 * float(np.percentile(far[far > 0], 2))
        near = self._near or 1.0
        return Layered(np.dstack([(far > 0) * np.sqrt(near / np.maximum(far, near))] * 3), depth)


def normals_of(camera: Camera, depth: np.ndarray) -> np.ndarray:
    """[height, width, 3] unit vectors in the world's axes, towards the camera, of the surface that `depth` traces."""
    rays, valid = map(np.asarray, pixel_rays(camera))
    points = rays * (np.where(valid & (depth != 0), depth, np.nan) / rays[..., 2])[..., None]
    normals = np.cross(_tangents(points, axis=0), _tangents(points, axis=1))
    with np.errstate(invalid="ignore"):
        normals /= np.linalg.norm(normals, axis=-1, keepdims=True)
    return np.nan_to_num(normals @ np.asarray(camera.world_from_camera)[:3, :3].T).astype(np.float32)


def _tangents(points: np.ndarray, axis: int) -> np.ndarray:
    """The step to the nearer of each pixel's two neighbours, so that none spans an object's edge."""
    before, after = np.diff(points, axis=axis, prepend=np.nan), np.diff(points, axis=axis, append=np.nan)
    takes_after = np.isnan(before[..., 2]) | (np.abs(after[..., 2]) < np.abs(before[..., 2]))
    return np.where(takes_after[..., None], after, before)
