"""NCore's LiDARs, whose rays each have a direction, a time and a distance."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nerfjax.data.drive import Returns, spread
from nerfjax.data.lidar_grid import holding, measured, spin_of
from nerfjax.geometry import poses
from nerfjax.geometry.lidar import Lidar


def read_lidar(sensor: Any, training: Sequence[int], notes: list[str]) -> tuple[Lidar, Callable[[int], Returns]]:
    """In the ego frame, turned so that it faces x halfway through a sweep; and what reads a sweep.

    It is measured from the sweeps with the indices `training`.
    """
    name, model, indices = sensor.sensor_id, sensor.model_parameters, spread(training) or [0]
    period = float(np.median(np.diff(sensor.frames_timestamps_us.astype(np.int64)))) / 1e6
    first = _read_returns(sensor, np.eye(4), indices[0])
    if not (spin := spin_of(first, period)):
        notes.append(f"The times of {name}'s rays are not those of one turn. It is simulated as if they were.")
    if sensor.get_frame_ray_bundle_return_count(indices[0]) > 1:
        notes.append(f"Not used: the later returns of {name}'s rays.")
    clockwise, heading = spin or (True, 0.0)
    turn = poses.mount((0, 0, 0), (0, 0, heading))
    pose = poses.compose(np.asarray(sensor.T_sensor_rig, np.float64), turn)
    read = functools.partial(_read_returns, sensor, turn.T)
    lidar, sample = Lidar(pose, period=period, clockwise=clockwise), [*map(read, indices)]
    if not hasattr(model, "row_elevations_rad"):
        return measured(lidar, sample), read
    elevations = model.row_elevations_rad.astype(np.float64)
    return holding(dataclasses.replace(lidar, elevations=elevations, columns=model.n_columns), sample), read


def _read_returns(sensor: Any, turn: np.ndarray, index: int) -> Returns:
    """Each ray's first."""
    points = (
        sensor.get_frame_ray_bundle_direction(index) * sensor.get_frame_ray_bundle_return_distance_m(index)[:, None]
    )
    valid = sensor.get_frame_ray_bundle_return_valid_mask(index) & np.isfinite(points).all(axis=1) & points.any(axis=1)
    delays = (sensor.get_frame_ray_bundle_timestamp_us(index) - sensor.frames_timestamps_us[index].mean()) / 1e6
    cells = sensor.get_frame_ray_bundle_model_element(index) if sensor.model_parameters else None
    intensities = sensor.get_frame_ray_bundle_return_intensity(index)
    beams = None if cells is None else cells[valid, 0].astype(int)
    return Returns(np.asarray(poses.rotate(turn, points[valid])), intensities[valid], delays[valid], beams)
