"""KITTI's GPS/IMU records: latitude and longitude in degrees, altitude, then roll, pitch and yaw in radians."""

import numpy as np

from nerfjax.errors import InputError
from nerfjax.geometry import poses

POSE_COLUMNS = 6

_EARTH_RADIUS = 6378137.0


def to_poses(records: np.ndarray) -> np.ndarray:
    """[n, 4, 4] world from IMU. The world's axes are east, north and up, and its origin is the first record."""
    if np.abs(records[:, 0]).max() >= 90:
        raise InputError("a latitude is not between -90 and 90. Is this an oxts file?")
    latitude, longitude = np.radians(records[:, :2].T)
    radius = _EARTH_RADIUS * np.cos(latitude[0])
    mercator = np.column_stack([radius * longitude, radius * np.arcsinh(np.tan(latitude)), records[:, 2]])
    return poses.mount(mercator - mercator[0], records[:, 3:])
