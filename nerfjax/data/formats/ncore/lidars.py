"""NCore's LiDARs, whose rays each have a direction, a time and a distance."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nerfjax.data.drive import Returns
from nerfjax.geometry import poses
from nerfjax.geometry.lidar import Lidar

_LEAST_COHERENCE = 0.9  # of azimuth with time, for a LiDAR to count as spinning
_BEAM_GAP = np.radians(0.05)
_MOST_BEAMS, _GUESSED_BEAMS = 256, 64


def read_lidar(sensor: Any) -> tuple[Lidar, Callable[[int], Returns]]:
    """In the ego frame, turned so that it faces x halfway through a sweep; and what reads a sweep."""
    period = float(np.median(np.diff(sensor.frames_timestamps_us.astype(np.int64)))) / 1e6
    first = _read_returns(sensor, np.eye(4), 0)
    x, y, z = first.points[np.isfinite(first.points).all(axis=1)].T
    clockwise, heading = _spin(first, period)
    elevations, columns = _grid(sensor.model_parameters, np.arctan2(z, np.hypot(x, y)))
    turn = poses.mount((0, 0, 0), (0, 0, heading))
    farthest = float(np.ceil(np.linalg.norm([x, y, z], axis=0).max(initial=0)))
    pose = poses.compose(np.asarray(sensor.T_sensor_rig, np.float64), turn)
    lidar = Lidar(pose, elevations, columns, period, clockwise, max_range=max(farthest, Lidar.max_range))
    return lidar, functools.partial(_read_returns, sensor, turn.T)


def _read_returns(sensor: Any, turn: np.ndarray, index: int) -> Returns:
    """Each ray's first."""
    points = (
        sensor.get_frame_ray_bundle_direction(index) * sensor.get_frame_ray_bundle_return_distance_m(index)[:, None]
    )
    points[~sensor.get_frame_ray_bundle_return_valid_mask(index)] = np.nan
    delays = (sensor.get_frame_ray_bundle_timestamp_us(index) - sensor.frames_timestamps_us[index].mean()) / 1e6
    cells = sensor.get_frame_ray_bundle_model_element(index) if sensor.model_parameters else None
    intensities = sensor.get_frame_ray_bundle_return_intensity(index)
    beams = None if cells is None else cells[:, 0].astype(int)
    return Returns(np.asarray(poses.rotate(turn, points)), intensities, delays, beams)


def _spin(returns: Returns, period: float) -> tuple[bool, float]:
    """Whether it turns clockwise, and its azimuth halfway through the sweep."""
    azimuths = np.arctan2(returns.points[:, 1], returns.points[:, 0])
    turned = 2 * np.pi * np.asarray(returns.delays) / (period or np.inf)
    for clockwise, headings in ((True, azimuths + turned), (False, azimuths - turned)):
        mean = np.nansum(np.exp(1j * headings)) / max(np.isfinite(headings).sum(), 1)
        if abs(mean) > _LEAST_COHERENCE and turned.any():
            return clockwise, float(np.angle(mean))
    return True, 0.0


def _grid(model: Any, elevations: np.ndarray) -> tuple[np.ndarray, int]:
    """Beams and columns. Without a model, beams are the clusters of a sweep's elevations, or else equal shares."""
    if hasattr(model, "row_elevations_rad"):
        return model.row_elevations_rad.astype(np.float64), model.n_columns
    ordered = np.sort(elevations.astype(np.float64))[::-1] if len(elevations) else np.zeros(1)
    beams = np.split(ordered, 1 + np.flatnonzero(-np.diff(ordered) > _BEAM_GAP))
    if len(beams) > _MOST_BEAMS or max(map(np.ptp, beams)) > 4 * _BEAM_GAP:
        beams = np.array_split(ordered, min(_GUESSED_BEAMS, len(ordered)))
    return np.array([*map(np.median, beams)]), max(map(len, beams))
