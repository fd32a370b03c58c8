"""The Gaussians that training starts from, when they come from a splat file."""

import logging
import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree
from scipy.special import log_expit

from nerfjax.data.capture import Capture
from nerfjax.data.media.images import View
from nerfjax.gaussians import Gaussians
from nerfjax.gaussians.files import read_splats
from nerfjax.gaussians.formats.stored import unit_quats
from nerfjax.geometry import lens
from nerfjax.methods.splat.seeding import MIN_POINTS
from nerfjax.runtime.errors import InputError

logger = logging.getLogger(__name__)

SAMPLE = 2_000
FAR_APART = 0.1
"""As a share of how far the capture's points lie from their middle."""
LEAST_SCALE = 1e-9
"""Of a file's flat splats, whose thickness would otherwise square to 0 in float32."""
_FIX = "Export it without --upright, from the same poses. An .spz may need converting with --spz_axes=rdf"


def start_from_file(path: str, capture: Capture, samples: Sequence[View], *, cap: int, sh_degree: int) -> Gaussians:
    """In scene coordinates. If there are over `cap`, the most prominent."""
    gaussians, normalization = read_splats(path).gaussians, capture.normalization
    if not (count := len(gaussians.means)):
        raise InputError(f"{path}: this file holds no splats to start from")
    logger.info(f"Starting from the {count:,} splats of {path}.")
    if capture.held_out_frames:
        logger.warning(f"{path}: if it was trained on views that are now held out, their scores will be too high.")
    if count > cap:
        logger.warning(f"{path}: max_splats leaves room for only the {cap:,} most prominent of its splats.")
        log_areas = np.sort(gaussians.log_scales, axis=1)[:, 1:].sum(axis=1)
        gaussians = gaussians.subset(np.argsort(-log_areas - log_expit(gaussians.opacity_logits))[:cap])
    if gaussians.sh_degree > sh_degree:
        logger.warning(f"{path}: its harmonics above sh_degree, {sh_degree}, are not used.")

    means = normalization.points(np.asarray(gaussians.means, np.float64))
    _check_frame(path, means, capture, samples)
    log_scales = np.maximum(gaussians.log_scales + math.log(normalization.scale), math.log(LEAST_SCALE))
    return gaussians._replace(
        means=means, quats_wxyz=unit_quats(np.asarray(gaussians.quats_wxyz)), log_scales=log_scales
    )


def _check_frame(path: str, means: np.ndarray, capture: Capture, samples: Sequence[View]) -> None:
    """A file does not say whose frame it is in, but splats in the right one are in view, and on the points."""
    if not any(_in_view(_sample(means), view).any() for view in samples):
        raise InputError(f"{path}: the cameras see none of its splats, so it is not in the capture's frame. {_FIX}")
    if len(capture.points) >= MIN_POINTS:
        points = capture.normalization.points(capture.points)
        # Either may cover only a part of the other.
        gap = min(np.median(KDTree(a).query(_sample(b))[0]) for a, b in ((means, points), (points, means)))
        if gap > FAR_APART * np.median(np.linalg.norm(points - np.median(points, axis=0), axis=1)):
            logger.warning(f"{path}: its splats are far from the capture's points, as if in another frame. {_FIX}.")


def _sample(points: np.ndarray) -> np.ndarray:
    return points[:: -(-len(points) // SAMPLE)]


def _in_view(points: np.ndarray, view: View) -> np.ndarray:
    pixels, _ = lens.project(view.camera, points)
    return ((pixels > 0) & (pixels < (view.camera.width, view.camera.height))).all(axis=1)
