"""Draws LiDAR and boxes over a photo. Where calibration or timing is wrong, they miss what the photo shows."""

import colorsys
import itertools

import numpy as np
from PIL import Image, ImageDraw

from nerfjax.data.capture import Capture, Frame
from nerfjax.data.drive import Actor
from nerfjax.data.media.images import load_view
from nerfjax.geometry import poses
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.lens import project

_LEAST_WIDTH = 900
_RAMP = np.array([(255, 40, 40), (255, 220, 0), (40, 255, 90), (0, 200, 255), (190, 90, 255)])  # near to far
_EDGES = [(a, b) for a, b in itertools.combinations(range(8), 2) if (a ^ b).bit_count() == 1] + [(4, 7), (5, 6)]
_POINTS_ON_EDGE = 24  # a lens bends edges, and some pass behind the camera
_BOX_MARGIN = 0.1


def draw_overlay(capture: Capture, frame: Frame) -> Image.Image:
    """The nearest sweep of each LiDAR, or else the seed points, coloured by depth. A box's front has a cross."""
    zoom = -(-_LEAST_WIDTH // frame.camera.width)
    camera = frame.camera.resized(zoom * frame.camera.width, zoom * frame.camera.height)
    pixels = load_view(frame, keep_lens=True).rgba[..., :3].repeat(zoom, axis=0).repeat(zoom, axis=1)
    uv, depths = _project(capture, camera, _points_at(capture, float(camera.time)))
    _draw_points(pixels, uv, depths, size=2 + camera.width // 2000)
    image = Image.fromarray(pixels)
    for actor in capture.actors:
        if actor.is_present(camera.time):
            _draw_box(ImageDraw.Draw(image), capture, camera, actor)
    return image


def depth_colors(depths: np.ndarray, near: float, far: float) -> np.ndarray:
    """[..., 3] uint8, from red to violet on a log scale."""
    levels, stops = np.log(depths), np.linspace(np.log(near), np.log(far), len(_RAMP))
    return np.stack([np.interp(levels, stops, channel) for channel in _RAMP.T], axis=-1).astype(np.uint8)


def _points_at(capture: Capture, time: float) -> np.ndarray:
    """Points on an actor are carried along with it, from their own time to this one."""
    if not (capture.ego and capture.sweeps):
        return capture.points
    by_nearness = sorted(capture.sweeps, key=lambda sweep: -abs(float(sweep.lidar.time) - time))
    clouds = []
    for sweep in {int(sweep.lidar.sensor): sweep for sweep in by_nearness}.values():
        _, points, times, *_ = sweep.scan(capture.ego)
        for actor in capture.actors:
            reach = np.linalg.norm(actor.size) + 2
            near = np.flatnonzero(np.linalg.norm(points - actor.trajectory.at(sweep.lidar.time)[:3, 3], axis=1) < reach)
            on_it = near[actor.contains(points[near], times[near], _BOX_MARGIN)]
            carried = poses.compose(actor.trajectory.at(time), poses.invert(actor.trajectory.at(times[on_it])))
            points[on_it] = poses.transform(carried, points[on_it])
        clouds.append(points)
    return np.vstack(clouds)


def _project(capture: Capture, camera: Camera, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `project`, with each point seen from where the camera was when its row was read."""
    uv, depths = project(camera, points)
    if capture.ego and np.any(camera.readout):
        delays = (np.nan_to_num(uv / (camera.width, camera.height), nan=0.5).clip(0, 1) - 0.5) @ camera.readout
        undo_motion = poses.compose(capture.ego.at(camera.time), poses.invert(capture.ego.at(camera.time + delays)))
        return project(camera, np.asarray(poses.transform(undo_motion, points)))
    return uv, depths


def _draw_points(pixels: np.ndarray, uv: np.ndarray, depths: np.ndarray, size: int) -> None:
    height, width, _ = pixels.shape
    shown = np.flatnonzero(((uv >= 0) & (uv < (width, height))).all(axis=1))
    if not len(shown):
        return
    shown = shown[np.argsort(-depths[shown])]
    near, far = np.percentile(depths[shown], [1, 99])
    colors = depth_colors(depths[shown], near, far)
    for offset in itertools.product(np.arange(size) - (size - 1) / 2, repeat=2):
        columns, rows = (uv[shown] + offset).astype(int).clip(0, (width - 1, height - 1)).T
        pixels[rows, columns] = colors


def _draw_box(draw: ImageDraw.ImageDraw, capture: Capture, camera: Camera, actor: Actor) -> None:
    red, green, blue = (round(255 * level) for level in colorsys.hsv_to_rgb(0.618 * (actor.instance - 1) % 1, 0.5, 1))
    starts, ends = actor.corners(float(camera.time))[np.transpose(_EDGES)]
    uv, _ = _project(capture, camera, np.linspace(starts, ends, _POINTS_ON_EDGE, axis=1).reshape(-1, 3))
    size = np.array([camera.width, camera.height])
    uv[(np.abs(uv - size / 2) > 4 * size).any(axis=1)] = np.nan
    for edge in uv.reshape(len(_EDGES), -1, 2):
        draw.line(edge[np.isfinite(edge[:, 0])].ravel().tolist(), (red, green, blue), width=2)
    if len(shown := uv[((uv >= 0) & (uv < size)).all(axis=1)]):
        corner = (shown.min(axis=0) - (0, 13)).clip(0).tolist()
        draw.text(corner, f"{actor.id} {actor.label}", (red, green, blue), stroke_width=1, stroke_fill="black")
