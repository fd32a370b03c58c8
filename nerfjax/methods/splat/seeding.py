"""The Gaussians that training starts from."""

import logging
from collections.abc import Sequence

import numpy as np
import scipy.spatial
import scipy.special

from nerfjax.data.capture import Capture
from nerfjax.data.feed import shown_pixels
from nerfjax.data.media.images import View
from nerfjax.gaussians import SH_DC, Gaussians
from nerfjax.gaussians.strategies import Strategy
from nerfjax.geometry import lens, poses
from nerfjax.geometry.paths import focus_point

logger = logging.getLogger(__name__)

MIN_POINTS = 16
SEED_SHARE, RANDOM_SHARE = 0.5, 0.2
"""Shares of the cap: the most that seed points may take, and what a random start takes."""
SPACING_TO_SCALE = 0.5
SCALE_RANGE = 1e-4, 0.1


def seed_gaussians(capture: Capture, samples: Sequence[View], *, cap: int, strategy: Strategy, seed: int) -> Gaussians:
    """Round Gaussians, in scene coordinates, at the capture's points or else at random in its views."""
    rng, opacity = np.random.default_rng(seed), strategy.initial_opacity
    if len(capture.points) >= MIN_POINTS:
        chosen = rng.choice(len(capture.points), min(len(capture.points), int(SEED_SHARE * cap) + 1), replace=False)
        means = capture.normalization.points(capture.points[chosen])
        colors = np.full(means.shape, 0.5) if capture.point_colors is None else capture.point_colors[chosen] / 255
    else:
        means, colors = _scatter_in_views(samples, _depth_range(capture, samples), int(RANDOM_SHARE * cap) + 1, rng)
        opacity = strategy.random_opacity or opacity
        logger.info(
            f"The capture has too few points ({len(capture.points)}): starting from {len(means):,} random ones."
        )

    distances, _ = scipy.spatial.KDTree(means).query(means, k=[2, 3, 4], workers=-1)
    scales = np.clip(SPACING_TO_SCALE * np.sqrt(np.square(distances).mean(axis=1)), *SCALE_RANGE)
    return Gaussians(
        means=means,
        quats_wxyz=rng.normal(size=(len(means), 4)) / 2,
        log_scales=np.log(scales)[:, None].repeat(3, axis=1),
        opacity_logits=np.full(len(means), scipy.special.logit(opacity)),
        sh=(colors[:, None] - 0.5) / SH_DC,
    )


def _depth_range(capture: Capture, samples: Sequence[View]) -> tuple[float, float]:
    if capture.depth_range:
        near, far = capture.depth_range
        return near * capture.normalization.scale, far * capture.normalization.scale
    focus = focus_point([view.camera for view in samples])
    if focus is None:
        return 0.5, 10.0
    distance = float(np.median([np.linalg.norm(view.camera.position - focus) for view in samples]))
    return 0.6 * distance, 1.6 * distance


def _scatter_in_views(
    views: Sequence[View], depth_range: tuple[float, float], count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Points behind random pixels that show something, with those pixels' colours."""
    points, colors = [], []
    log_near, log_far = np.log(depth_range)
    for view in views:
        rows, columns = np.nonzero(shown_pixels(view))
        if len(rows):
            chosen = rng.integers(len(rows), size=-(-count // len(views)))
            pixels = np.stack([columns[chosen], rows[chosen]], axis=1) + rng.random((len(chosen), 2))
            rays = lens.host_rays(view.camera, pixels)
            depths = np.exp(rng.uniform(log_near, log_far, (len(chosen), 1)))
            rgba = view.rgba[rows[chosen], columns[chosen]]
            points.append(poses.transform(view.camera.world_from_camera, rays * depths))
            colors.append(rgba[:, :3] / rgba[:, 3:])
    return np.concatenate(points)[:count], np.concatenate(colors)[:count]
