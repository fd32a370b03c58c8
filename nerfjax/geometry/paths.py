"""Smooth camera paths for fly-throughs."""

import dataclasses
import statistics
from collections.abc import Sequence

import numpy as np

from nerfjax.geometry.camera import ROUNDING, Camera, Values
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.geometry.up import AXES, find_up, upright_turns

_LEAST_AXIS_SPREAD = np.radians(5)  # optical axes that differ by less meet wherever noise puts them
_LARGEST_ORBIT_GAP = np.radians(90)  # a wider gap between cameras is a side that nobody saw
_LEAST_ARC = np.radians(45)  # cameras on a shorter arc are treated as facing forward
_ALIKE_ANGLE = np.radians(30)  # a loop keeps to the cameras that face this close to its own way
_ARC_SMOOTHING = np.radians(20)
_STEEP = np.radians(70)
_ORBIT_ELEVATION = np.radians(20)
_ORBIT_SIZE = (960, 720)
_ORBIT_FOCAL = 800.0


def focus_point(cameras: Sequence[Camera]) -> np.ndarray | None:
    """The point nearest to all optical axes; None if they are nearly parallel or it is not ahead of the cameras."""
    poses = _poses(cameras)
    positions, forwards = poses[:, :3, 3], _unit(poses[:, :3, 2])
    across_axis = np.eye(3) - forwards[:, :, None] * forwards[:, None, :]
    normal_matrix = across_axis.mean(axis=0)
    if np.linalg.eigvalsh(normal_matrix)[0] < np.sin(_LEAST_AXIS_SPREAD) ** 2:
        return None
    centre = positions.mean(axis=0)
    offset = np.linalg.solve(normal_matrix, np.einsum("nij,nj->i", across_axis, positions - centre) / len(poses))
    depths = np.einsum("ni,ni->n", offset - (positions - centre), forwards)
    return centre + offset if np.median(depths) > ROUNDING else None


def fly_through(cameras: Sequence[Camera], frames: int = 120, up: np.ndarray | None = None) -> list[Camera]:
    """A closed path of upright pinhole cameras that stays where `cameras` were, with a typical one's size and zoom.

    Around an object it is an orbit, or a swing along the arc that was photographed; otherwise a small loop.
    The cameras of a drive give the drive again instead, as its first camera saw it, with time passing.
    """
    if cameras[0].sensor >= 0:
        return _replay([camera for camera in cameras if camera.sensor == cameras[0].sensor], frames)
    up = find_up(cameras).direction if up is None else up
    cameras = [camera.turned(upright_turns(camera, up)) for camera in cameras]
    poses, focus = _poses(cameras), focus_point(cameras)
    phases = np.linspace(0, 2 * np.pi, frames, endpoint=False)
    path = None if focus is None else _circle_the_focus(poses, focus, phases, up)
    if path is None:
        path = _loop_among(poses, focus, phases, up)
    size = statistics.mode((camera.width, camera.height) for camera in cameras)
    first = next(camera for camera in cameras if (camera.width, camera.height) == size)
    fx, fy, _, _ = np.asarray(first.intrinsics, np.float64)
    intrinsics = np.array([fx, fy, first.width / 2, first.height / 2])
    return [Camera(pose, intrinsics, first.width, first.height) for pose in path]


def orbit_around(points: Values, frames: int = 120, up: np.ndarray = AXES["-y"]) -> list[Camera]:
    """An orbit that frames the bulk of `points` [n, 3] and ignores stray ones."""
    points = np.asarray(points, np.float64)
    points = points[np.isfinite(points).all(axis=1)]
    if not len(points):
        points = np.zeros((1, 3))
    centre = np.percentile(points, [10, 90], axis=0).mean(axis=0)
    radius = np.percentile(np.linalg.norm(points - centre, axis=1), 85) or 1.0
    width, height = _ORBIT_SIZE
    distance = 1.2 * radius / np.sin(np.arctan(height / 2 / _ORBIT_FOCAL))
    azimuths = np.linspace(0, 2 * np.pi, frames, endpoint=False)
    right = _unit(np.cross(AXES["+z" if abs(up[2]) < 0.9 else "+y"], up))
    level = np.outer(np.sin(azimuths), right) + np.outer(np.cos(azimuths), np.cross(right, up))
    outward = _unit(level + np.tan(_ORBIT_ELEVATION) * up)
    intrinsics = np.array([_ORBIT_FOCAL, _ORBIT_FOCAL, width / 2, height / 2])
    poses = _look_along(centre + distance * outward, -outward, up)
    return [Camera(pose, intrinsics, width, height) for pose in poses]


def _replay(cameras: Sequence[Camera], frames: int) -> list[Camera]:
    known, order = np.unique([camera.time for camera in cameras], return_index=True)
    times = np.linspace(known[0], known[-1], frames)
    path = Trajectory.from_poses(known, _poses(cameras)[order]).at(times)
    sharp = dataclasses.replace(cameras[0].without_lens(), readout=np.zeros(2), exposure_time=0.0)
    return [
        dataclasses.replace(sharp, world_from_camera=pose, time=time)
        for pose, time in zip(path, times.tolist(), strict=True)
    ]


def _circle_the_focus(poses: np.ndarray, focus: np.ndarray, phases: np.ndarray, up: np.ndarray) -> np.ndarray | None:
    """Goes round the up axis at the height and distance of the cameras nearby; None if their arc is short."""
    east, north = np.linalg.svd(up[None])[2][1:]
    offsets = poses[:, :3, 3] - focus
    azimuths = np.arctan2(offsets @ north, offsets @ east)
    start, arc = _covered_arc(azimuths)
    if arc < _LEAST_ARC:
        return None
    if arc > 2 * np.pi - _LARGEST_ORBIT_GAP:
        path_azimuths, rise = azimuths[0] + phases, np.zeros_like(phases)
    else:  # out along the upper cameras and back along the lower ones
        path_azimuths, rise = start + arc * (0.5 + 0.45 * np.sin(phases)), 0.5 * np.cos(phases)

    nearness = np.exp(np.cos(path_azimuths[:, None] - azimuths) / _ARC_SMOOTHING**2)
    weights = nearness / nearness.sum(axis=1, keepdims=True)
    elevations = np.arcsin(np.clip(_unit(offsets) @ up, -1, 1))
    elevation = weights @ elevations + rise * elevations.std()
    level = np.outer(np.cos(path_azimuths), east) + np.outer(np.sin(path_azimuths), north)
    outward = np.cos(elevation)[:, None] * level + np.outer(np.sin(elevation), up)
    distances = weights @ np.linalg.norm(offsets, axis=1)
    return _look_along(focus + distances[:, None] * outward, -outward, up)


def _covered_arc(azimuths: np.ndarray) -> tuple[float, float]:
    """The start and length of the shortest arc that holds every azimuth."""
    ordered = np.sort(azimuths)
    gaps_before = np.diff(ordered, prepend=ordered[-1] - 2 * np.pi)
    return ordered[gaps_before.argmax()], 2 * np.pi - gaps_before.max()


def _loop_among(poses: np.ndarray, focus: np.ndarray | None, phases: np.ndarray, up: np.ndarray) -> np.ndarray:
    """An ellipse in the plane where the cameras spread most, facing the focus or else the way most do."""
    forwards = poses[:, :3, 2]
    typical = (forwards @ forwards.mean(axis=0)).argmax()
    alike = poses[forwards @ forwards[typical] > np.cos(_ALIKE_ANGLE)]
    centre = alike[:, :3, 3].mean(axis=0)
    offsets = alike[:, :3, 3] - centre
    variances, axes = np.linalg.eigh(offsets.T @ offsets / len(alike))
    _, minor, major = (axes * np.sqrt(variances.clip(0))).T
    positions = centre + np.outer(np.cos(phases), major) + np.outer(np.sin(phases), minor)
    facing = np.tile(alike[:, :3, 2].mean(axis=0), (len(phases), 1)) if focus is None else focus - positions
    is_steep = np.abs(_unit(facing) @ up).max() > np.sin(_STEEP)  # where up says little about a picture's top
    return _look_along(positions, facing, -poses[typical, :3, 1] if is_steep else up)


def _look_along(positions: np.ndarray, directions: np.ndarray, up: np.ndarray) -> np.ndarray:
    forwards = _unit(directions)
    rights = _unit(np.cross(forwards, up))
    poses = np.tile(np.eye(4), (len(positions), 1, 1))
    poses[:, :3] = np.stack([rights, np.cross(forwards, rights), forwards, positions], axis=2)
    return poses


def _poses(cameras: Sequence[Camera]) -> np.ndarray:
    return np.array([camera.world_from_camera for camera in cameras], np.float64)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
