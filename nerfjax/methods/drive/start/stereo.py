"""What photos say of depth, by agreeing with one another: a plane sweep, smoothed by semi-global matching."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.ndimage

from nerfjax.data.media.images import View
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.lens import pixel_centres

NEAREST, FARTHEST, MOST_PLANES = 3.0, 250.0, 56
BASELINES, LONG_BASELINES = (0.7, 2.5), (2.0, 6.0)
"""Metres. Short ones find depth, and long ones tell what is far from the sky."""
LEAST_OVERLAP = 0.7
"""The cosine between the axes of two views that are compared."""
MISMATCH = 0.1
"""A mean difference in colour. Any more is as likely to be something in the way."""
PARALLAX = 0.08
"""A difference in colour that a change of exposure does not explain."""
SMALL_STEP, LARGE_STEP = 0.02, 0.3
"""What it costs to be one plane from the next pixel, and any more, where their colours are the same."""
TOLERANCE = 0.1
"""Of the logarithm of depths that agree."""


class PlaneSweep(NamedTuple):
    """The `costs` of each of the `planes`, as [planes, height, width], at every `stride`th pixel of the view."""

    view: View
    stride: int
    planes: np.ndarray
    costs: np.ndarray

    def depths(self) -> np.ndarray:
        """For every pixel. Call it outside a thread pool, where its many small steps would wait for Python's lock."""
        (view, stride, planes, costs), camera = self, self.view.camera
        colors = view.rgba[::stride, ::stride, :3].astype(np.int16)
        down, across = (
            _smoothed(costs.transpose(1, 0, 2), colors),
            _smoothed(costs.transpose(2, 0, 1), colors.swapaxes(0, 1)),
        )
        depths = planes[(down + across.T).argmin(axis=1)].repeat(stride, axis=0).repeat(stride, axis=1)
        return depths[: camera.height, : camera.width]


def neighbours(view: View, views: Sequence[View], baselines: Sequence[float]) -> list[list[View]]:
    """Those that look the same way from about so far off: the earlier, and the later."""
    own, all_poses = np.asarray(view.camera.world_from_camera), np.array([x.camera.world_from_camera for x in views])
    distances, overlaps = np.linalg.norm(all_poses[:, :3, 3] - own[:3, 3], axis=1), all_poses[:, :3, 2] @ own[:3, 2]
    later = np.array([x.camera.time > view.camera.time for x in views])
    misfits = np.abs(np.log(np.maximum(distances, 1e-3) / np.array(baselines)[:, None])) + 5 * (1 - overlaps)
    usable = (overlaps > LEAST_OVERLAP) & (distances > min(baselines) / 5)
    sides = [side for side in (usable & ~later, usable & later) if side.any()]
    return [[views[i] for i in np.unique(np.where(side, misfits, np.inf).argmin(axis=1))] for side in sides]


def has_parallax(view: View, rays: np.ndarray, views: Sequence[View]) -> np.ndarray:
    """Which pixels have another colour in their direction, both before and after. The sky is hidden only one way."""
    colors = view.rgba[..., :3].astype(np.int16)
    sides = [
        np.fmax.reduce([_differences(colors, rays, view.camera, other, np.zeros(1))[0] for other in side])
        for side in neighbours(view, views, LONG_BASELINES)
    ]
    return np.fmin.reduce(sides) > PARALLAX if sides else np.zeros(colors.shape[:2], bool)


def plane_sweep(view: View, rays: np.ndarray, views: Sequence[View], known: np.ndarray) -> PlaneSweep:
    """The finite depths of `known` lend theirs to plain surfaces."""
    stride = 2 if view.camera.intrinsics[0] > 150 else 1
    rays, colors, known = (x[::stride, ::stride] for x in (rays, view.rgba[..., :3], known))
    colors = colors.astype(np.int16)
    planes = np.geomspace(NEAREST, FARTHEST, int(np.clip(view.camera.intrinsics[0] / 2, 16, MOST_PLANES)), dtype="f4")
    total, count = np.zeros((2, len(planes), *known.shape), np.float32)
    for other in itertools.chain(*neighbours(view, views, BASELINES)):
        differences = _differences(colors, rays, view.camera, other, 1 / planes)
        total += np.fmin(differences, MISMATCH) * (compared := np.isfinite(differences))
        count += compared
    costs = scipy.ndimage.uniform_filter((total + MISMATCH / 8) / (count + 0.25), (1, 3, 3))
    measured = np.isfinite(known)
    ratios = planes[:, None] / known[measured]
    errors = np.abs(np.log(ratios)) / TOLERANCE
    costs[:, measured] = MISMATCH * errors.clip(max=3)
    return PlaneSweep(view, stride, planes, costs)


def confirmed(camera: Camera, depths: np.ndarray, others: Sequence[tuple[Camera, np.ndarray]]) -> np.ndarray:
    """Which of a view's depths another view has found too."""
    rays, found = rays_of(camera), np.zeros(depths.shape, bool)
    for other, theirs in others:
        pixels, inside, stretch = _transferred(rays, camera, other, 1 / depths)
        found |= inside & (np.abs(np.log(theirs.ravel()[pixels] / (stretch * depths))) < TOLERANCE)
    return found


def rays_of(pinhole: Camera) -> np.ndarray:
    """[height, width, 3] in the world's axes, each to a depth of 1."""
    slopes, (right, down, forward) = pixel_centres(pinhole), np.asarray(pinhole.world_from_camera)[:3, :3].T
    return (slopes[:1, :, :1] * right + slopes[:, :1, 1:] * down + forward).astype(np.float32)


def _transferred(rays: np.ndarray, camera: Camera, other: Camera, nearness: np.ndarray) -> tuple[np.ndarray, ...]:
    """At these inverse depths: each point's flat pixel in `other`, whether it has one, and its depths' ratio."""
    (fx, fy, cx, cy), pose = other.intrinsics, np.asarray(other.world_from_camera)
    to_pixels = (np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]) @ pose[:3, :3].T).astype(np.float32)
    shift = (to_pixels @ (camera.position - other.position)).astype(np.float32)
    x, y, z = (a + b * nearness for a, b in zip(np.einsum("ij,yxj->iyx", to_pixels, rays), shift, strict=True))
    z = np.maximum(z, 1e-3)
    x, y = x / z, y / z
    inside = (z > 1e-3) & (x >= 0) & (y >= 0) & (x < other.width) & (y < other.height)
    return (y * inside).astype(np.int32) * other.width + (x * inside).astype(np.int32), inside, z


def _differences(colors: np.ndarray, rays: np.ndarray, camera: Camera, other: View, nearness: np.ndarray) -> np.ndarray:
    """[planes, height, width] from 0 to 1, if the pixels were at each inverse depth. NaN where `other` cannot say."""
    pixels, inside, _ = _transferred(rays, camera, other.camera, nearness.astype(np.float32)[:, None, None])
    theirs = np.ascontiguousarray(other.rgba).view(np.uint32).take(pixels)[..., None].view(np.uint8)
    inside &= True if other.mask is None else other.mask.take(pixels)
    total = sum(np.abs(theirs[..., i] - colors[..., i]) for i in range(3))
    return total * np.where(inside, np.float32(1 / 765), np.float32(np.nan))


def _smoothed(costs: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """The least cost of a path to each of [steps, planes, lines], from the one end plus from the other."""
    edges = np.abs(np.diff(colors, axis=0)).mean(axis=-1, dtype=np.float32)[:, None] / 255
    jumps = np.maximum(LARGE_STEP / (1 + 4 * edges / MISMATCH), SMALL_STEP)
    paths, jumps = (np.concatenate([x, x[::-1]], axis=-1) for x in (costs, jumps))
    for before, here, jump in zip(paths[:-1], paths[1:], jumps, strict=True):
        excess = before - before.min(axis=0)
        best, stepped = np.minimum(excess, jump), excess + SMALL_STEP
        np.minimum(best[1:], stepped[:-1], out=best[1:])
        np.minimum(best[:-1], stepped[1:], out=best[:-1])
        here += best
    forwards, backwards = np.split(paths, 2, axis=-1)
    return forwards + backwards[::-1]
