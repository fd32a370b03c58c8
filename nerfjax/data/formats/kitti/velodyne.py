"""KITTI's sweeps: float32 x, y, z and reflectance, beam after beam, with neither times nor a beam table."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from nerfjax.data.drive import Returns
from nerfjax.data.formats.blame import blaming
from nerfjax.errors import InputError

COLUMNS = 2000  # the HDL-64E fires every 0.18 degrees
MAX_RANGE = 80.0

_POINT_BYTES = 16
_NOMINAL_DEGREES = np.concatenate([np.linspace(2, -8.33, 32), np.linspace(-8.83, -24.33, 32)])
_LEAST_IN_BEAM = 100


class Beams(NamedTuple):
    """Their elevations, and how far above the file's origin they leave the sensor."""

    elevations: np.ndarray = np.radians(_NOMINAL_DEGREES)
    height: float = 0.0


def check_whole(file: Path) -> None:
    size = file.stat().st_size
    if not size or size % _POINT_BYTES:
        raise InputError(
            f"{file}: the sweep is cut short: {size} bytes, where each point takes {_POINT_BYTES}. "
            "Replace it, or remove it to go without"
        )


def read_returns(file: Path, height: float = 0.0) -> Returns:
    """Relative to a point `height` above the file's origin."""
    with blaming(file):
        rows = np.fromfile(file, "<f4").reshape(-1, 4)
    rows = rows[np.isfinite(rows).all(axis=1) & rows[:, :3].any(axis=1)]
    # A beam's points run anticlockwise from straight ahead, so the next beam begins where the azimuth falls.
    azimuths = np.arctan2(rows[:, 1], rows[:, 0]) % (2 * np.pi)
    beams = np.cumsum(np.diff(azimuths, prepend=0) < -np.pi)
    in_order = beams.max(initial=0) + 1 == len(_NOMINAL_DEGREES)
    return Returns(rows[:, :3] - np.array([0, 0, height], np.float32), rows[:, 3], beams=beams if in_order else None)


def measure_beams(file: Path) -> Beams:
    """Each beam's points lie on a cone. A sweep that does not keep them in order gets the data sheet's table."""
    points, _, _, beams = read_returns(file)
    if beams is None or np.bincount(beams).min() < _LEAST_IN_BEAM:
        return Beams()
    cones = [(np.hypot(x, y), z) for x, y, z in (points[beams == beam].T.astype(float) for beam in np.unique(beams))]
    apexes = [np.linalg.lstsq(np.vander(radius, 2), z)[0][1] for radius, z in cones]
    height = float(np.mean(apexes))
    return Beams(np.array([np.median(np.arctan2(z - height, radius)) for radius, z in cones]), height)
