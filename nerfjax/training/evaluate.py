"""Scores renders against held-out photos, and draws them side by side."""

import collections
import math
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from nerfjax import losses, metrics
from nerfjax.capacity import ImageSizes
from nerfjax.data.capture import Capture
from nerfjax.data.images import load_views
from nerfjax.data.pictures import picture_names, picture_writer
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.padding import padded_image
from nerfjax.method import Rendering
from nerfjax.tracing import Stage, stage


def score_views(
    render: Callable[[Camera], Rendering],
    capture: Capture,
    downscale: int,
    background: tuple[float, float, float],
    pictures: Path,
    regions: Callable[[Camera], dict[str, np.ndarray]],
) -> dict[str, Any]:
    """Means are None where no view has a score. Each picture is the photo, then the render."""
    frames = capture.held_out_frames
    names = picture_names([frame.name for frame in frames])
    pictures.mkdir(exist_ok=True)
    per_view: list[dict[str, Any]] = []
    by_region: dict[str, list[dict[str, Any]]] = collections.defaultdict(list)
    sizes = ImageSizes()
    with stage(Stage.EVALUATE), picture_writer() as save:
        for frame, name, view in zip(frames, names, load_views(frames, downscale), strict=True):
            # A NaN counts as black, as in the picture; left in, it would drop its view from the mean.
            image = np.nan_to_num(render(view.camera).rgb)
            target = losses.over(view.rgba, np.array(background, np.float32))
            mask = np.ones(target.shape[:2], bool) if view.mask is None else view.mask
            per_view.append({"image": frame.name} | _scores(sizes, image, target, mask))
            for region, within in regions(view.camera).items():
                by_region[region] += [_scores(sizes, image, target, mask & within)] if (mask & within).any() else []
            save(pictures / name, np.concatenate([target, image], axis=1))

    cameras = [frame.camera.downscaled(downscale) for frame in frames]
    protocol = {
        "split": "held-out",
        "downscale": downscale,
        "sizes": sorted({f"{camera.width}x{camera.height}" for camera in cameras}),
        "background": background,
        "undistorted": any(camera.lens != "pinhole" for camera in cameras),
        "pixels": "valid and unmasked; renders clamped to [0, 1]; scores averaged per image",
        "ssim": "11x11 Gaussian window, sigma 1.5, wholly on valid pixels",
    }
    if capture.rig:
        protocol["cameras"] = [name for i, name in enumerate(capture.rig.cameras) if i in {x.sensor for x in cameras}]
    apart = {"regions": {region: _means(scores) for region, scores in by_region.items()}} if by_region else {}
    return _means(per_view) | apart | {"protocol": protocol, "per_view": per_view}


def _scores(sizes: ImageSizes, image: np.ndarray, target: np.ndarray, mask: np.ndarray) -> dict[str, float | None]:
    size = sizes.holding(mask.shape[1], mask.shape[0])
    image, target, mask = (padded_image(x, *size) for x in (image, target, mask))
    return {"psnr": _number(metrics.psnr(image, target, mask)), "ssim": _number(metrics.ssim(image, target, mask))}


def _means(views: list[dict[str, Any]]) -> dict[str, Any]:
    return {key: _mean([scores[key] for scores in views]) for key in ("psnr", "ssim")} | {"views": len(views)}


def _number(score: Any) -> float | None:
    """A view that is all masked has no score, and JSON has no NaN."""
    return None if math.isnan(score) else float(score)


def _mean(scores: list[Any]) -> float | None:
    known = [score for score in scores if score is not None]
    return statistics.fmean(known) if known else None
