"""What a KITTI label says of a box in one camera: its outline, and its levels of truncation and occlusion."""

import itertools

import numpy as np

from nerfjax.data.drive import Actor
from nerfjax.geometry import poses
from nerfjax.geometry.boxes import crossing
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.lens import project

UNSEEN = 3
"""KITTI's "unknown", which its evaluators neither ask for nor count against a detector."""

_STEPS = np.linspace(-0.5, 0.5, 9)
_GRID = np.array([*itertools.product(_STEPS, repeat=3)])
_EDGES = _GRID[(np.abs(_GRID) == 0.5).sum(axis=1) >= 2]
_BODY = 0.85  # of a box's size, which leaves out its empty corners and the road
_CLEAR_METRES, _CLEAR_SHARE = 0.2, 0.03  # how far before a box a surface must be to hide it, since depth is rough
_PARTLY, _LARGELY = 0.1, 0.5


def outlines(camera: Camera, size: np.ndarray, world_from_box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For [n, 4, 4] poses of a box: its truncation from 0 to 2, and its left, top, right and bottom, or else -1.

    Points along the edges stand in for cutting a box that is partly behind the camera.
    """
    pixels, _ = project(camera, np.asarray(poses.transform(world_from_box[:, None], _EDGES * size)))
    whole = np.stack([np.fmin.reduce(pixels, axis=1), np.fmax.reduce(pixels, axis=1)], axis=1)
    shown = whole.clip(0, (camera.width, camera.height))
    in_view = (shown[:, 1] > shown[:, 0]).all(axis=1)
    areas = [np.where(in_view, (x[:, 1] - x[:, 0]).prod(axis=1), 1) for x in (shown, whole)]
    share = in_view * np.minimum(areas[0] / areas[1], np.isfinite(pixels[..., 0]).mean(axis=1))
    corners = (shown - 0.5).clip(0, (camera.width - 1, camera.height - 1))  # KITTI's pixel centres are whole numbers
    return (share < 0.99).astype(int) + (share < 0.5), np.where(in_view[:, None], corners.reshape(-1, 4), -1.0)


def occlusion(camera: Camera, actor: Actor, depth: np.ndarray, instances: np.ndarray) -> int:
    """From 0 to 2, by how much of the part of its box that is in the picture lies behind something else."""
    world_from_box, bounds = np.asarray(actor.trajectory.at(camera.time)), np.outer((-0.5, 0.5), _BODY * actor.size)
    points = _GRID * _BODY * actor.size
    pixels, depths = project(camera, np.asarray(poses.transform(world_from_box, points)))
    inside = ((pixels >= 0) & (pixels < (camera.width, camera.height))).all(axis=1)
    columns, rows = pixels[inside].astype(int).T
    own, surface = instances[rows, columns] == actor.instance, depth[rows, columns]
    if not own.any():
        return 2 if inside.any() and (instances == actor.instance).any() else UNSEEN
    origin = np.asarray(poses.transform(poses.invert(world_from_box), camera.position))
    front = depths[inside] * np.nan_to_num(crossing(bounds, origin, points[inside])[0], nan=1)
    hidden = np.mean(~own & (surface > 0) & (surface < (1 - _CLEAR_SHARE) * front - _CLEAR_METRES))
    return int(hidden > _PARTLY) + int(hidden > _LARGELY)
