"""What a drive is scored on besides whole photos: its actors' pixels, a camera held out, and its held-out sweeps."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.spatial
from PIL import Image, ImageDraw

from nerfjax.data.capture import Capture
from nerfjax.data.drive import Actor, Sweep, mean_speed
from nerfjax.geometry import lens
from nerfjax.geometry.camera import Camera
from nerfjax.method import Rendering
from nerfjax.methods.drive.start.backdrop import nearest_depths
from nerfjax.methods.drive.start.traffic import CLEARLY_MOVING
from nerfjax.methods.drive.sweeps import as_rendered
from nerfjax.methods.drive.trained import Drive

SAME_MOMENT = 0.06
"""Seconds. A photo is scored against a sweep if their middles are this close."""


def actor_regions(capture: Capture, camera: Camera) -> dict[str, np.ndarray]:
    """The pixels within the log's own boxes, so that they do not depend on what was learned."""
    if not capture.actors:
        return {}
    present = [actor for actor in capture.actors if actor.is_present(camera.time)]
    moving = [actor for actor in present if actor.deforming or mean_speed(actor) > CLEARLY_MOVING]
    return {"actors": _within(present, camera), "moving_actors": _within(moving, camera)}


def unseen_camera(capture: Capture, camera: Camera) -> dict[str, np.ndarray]:
    """The whole photo, if its camera was never trained on."""
    if any(frame.camera.sensor == camera.sensor for frame in capture.training_frames):
        return {}
    return {"held_out_camera": np.ones((camera.height, camera.width), bool)}


def depth_scores(
    drive: Drive, capture: Capture, render: Callable[[Camera], Rendering], downscale: int
) -> dict[str, Any] | None:
    """Against the nearest held-out return in each pixel. A pixel with no depth is wrong by all of the return's."""

    @functools.lru_cache(1)
    def points_of(sweep: Sweep) -> np.ndarray:
        return dataclasses.replace(sweep, lidar=drive.refined(sweep.lidar)).scan(drive.ego).points

    pairs = [np.zeros((2, 0))]
    for sweep, frame in itertools.product(capture.held_out_sweeps, capture.held_out_frames):
        if abs(float(sweep.lidar.time - frame.camera.time)) < SAME_MOMENT:
            camera = frame.camera.downscaled(downscale).without_lens()
            true, drawn = nearest_depths(drive.refined(camera), points_of(sweep)), render(camera)
            depth = np.where(np.asarray(drawn.alpha) > 0.5, np.asarray(drawn.depth), 0)
            pairs.append(np.array([depth, true])[:, np.isfinite(true)])
    ours, true = np.hstack(pairs)
    if not len(true):
        return None
    return {
        "within_5_percent": float(np.mean(np.abs(ours - true) < 0.05 * true)),
        "median_error": float(np.median(np.abs(ours - true))),
        "without_depth": float(np.mean(ours == 0)),
        "returns": len(true),
    }


def lidar_scores(drive: Drive, capture: Capture) -> dict[str, Any] | None:
    """Follows the ray of every held-out return. One that meets nothing is as wrong as `max_range` makes it."""
    assert capture.ego is not None
    range_errors, intensity_errors = [np.zeros(0)], [np.zeros(0)]
    for sweep in capture.held_out_sweeps:
        points, intensities, *_ = as_rendered(sweep, capture.ego)
        batch = 2 * sweep.lidar.beams * sweep.lidar.columns  # One size, and so one compilation.
        directions = np.resize(points.astype(np.float32), (batch * max(-(-len(points) // batch), 1), 3))
        echoes = drive.scan(drive.refined(sweep.lidar), directions=directions)
        range_errors.append(np.asarray(echoes.ranges)[: len(points)] - np.linalg.norm(points, axis=1))
        intensity_errors.append(np.asarray(echoes.intensities)[: len(points)] - intensities)
    errors = np.abs(np.concatenate(range_errors))
    if not len(errors):
        return None
    return {
        "median_depth_error": float(np.median(errors)),
        "mean_depth_error": float(errors.mean()),
        "intensity_rmse": float(np.sqrt(np.square(np.concatenate(intensity_errors)).mean())),
        "sweeps": len(capture.held_out_sweeps),
        "returns": len(errors),
    }


def _within(actors: list[Actor], camera: Camera) -> np.ndarray:
    mask, along = Image.new("1", (camera.width, camera.height)), np.linspace(0, 1, 16)[:, None]
    for actor in actors:
        # Points along its edges stand in for cutting a box that is partly behind the camera.
        pairs = itertools.combinations(actor.corners(float(camera.time)), 2)
        pixels, depths = lens.project(camera, np.vstack([a + along * (b - a) for a, b in pairs]))
        if len(pixels := pixels[np.isfinite(pixels[:, 0]) & ((depths > 0.3) | lens.has_fisheye(camera))]) >= 4:
            outline = pixels[scipy.spatial.ConvexHull(pixels, qhull_options="QJ").vertices] - 0.5
            ImageDraw.Draw(mask).polygon(outline.round().ravel().tolist(), fill=1)
    return np.asarray(mask)
