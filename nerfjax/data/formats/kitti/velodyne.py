"""KITTI's sweeps: float32 x, y, z and reflectance, beam after beam, with neither times nor a beam table."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nerfjax.data.checks import LENIENT
from nerfjax.data.drive import Returns, is_return
from nerfjax.data.drive_checks import elevations_of
from nerfjax.data.formats.blame import blaming
from nerfjax.runtime.errors import InputError

COLUMNS = 2000  # the HDL-64E fires every 0.18 degrees
MAX_RANGE = 80.0
LEAST_IN_BEAM = 100

_POINT_BYTES = 16
_NOMINAL_DEGREES = np.concatenate([np.linspace(2, -8.33, 32), np.linspace(-8.83, -24.33, 32)])
_IN_ORDER = -0.9  # the correlation of elevation with place in the file
_HALF_A_BEAM = np.radians(0.25)


class Beams(NamedTuple):
    """Their elevations, and how far above the file's origin they leave the sensor."""

    elevations: np.ndarray = np.radians(_NOMINAL_DEGREES)
    height: float = 0.0


def check_size(file: Path, points: int = 1) -> None:
    """Refuses a sweep that ends within a point, or has fewer than so many."""
    size = file.stat().st_size
    if size % _POINT_BYTES or not size:
        raise _cut_short(file, f"{size} bytes, where each point takes {_POINT_BYTES}")
    if size < points * _POINT_BYTES:
        raise _cut_short(file, f"{size // _POINT_BYTES:,} points, where {points:,} were written")


def check_whole(files: Collection[Path]) -> None:
    """A file states no count. But one that was cut between two points lacks the beams with which the others end."""
    sizes = {file: file.stat().st_size // _POINT_BYTES for file in files}
    if not sizes or LENIENT.get():
        return
    usual, ends = np.median([*sizes.values()]), {file: _last_elevation(file, size) for file, size in sizes.items()}
    end, most = np.median([*ends.values()]), _last_beam_in_order(_rows(max(sizes, key=sizes.__getitem__)))
    for file, size in sizes.items():
        if usual >= LEAST_IN_BEAM and size < usual / 4:
            raise _cut_short(file, f"{size:,} points, where the others have about {usual:,.0f}")
        if most and ends[file] > end + _HALF_A_BEAM:
            rows = _rows(file)
            if (last := _beam_numbers(rows).max(initial=0)) < most and elevations_of(rows).min() > end + _HALF_A_BEAM:
                raise _cut_short(file, f"it ends in beam {last + 1} of {most + 1}")


def read_returns(file: Path, height: float = 0.0) -> Returns:
    """Relative to a point `height` above the file's origin."""
    rows = _rows(file)
    beams = _beam_numbers(rows)
    in_order = beams.max(initial=0) + 1 == len(_NOMINAL_DEGREES)
    points = rows[:, :3] - np.array([0, 0, height], np.float32)
    return Returns(points, rows[:, 3], beams=beams if in_order else None)


def measure_beams(file: Path) -> Beams:
    """Each beam's points lie on a cone. A sweep that does not keep them in order gets the data sheet's table."""
    points, _, _, beams = read_returns(file)
    if beams is None or np.bincount(beams).min() < LEAST_IN_BEAM:
        return Beams()
    cones = [(np.hypot(x, y), z) for x, y, z in (points[beams == beam].T.astype(float) for beam in np.unique(beams))]
    apexes = [np.linalg.lstsq(np.vander(radius, 2), z)[0][1] for radius, z in cones]
    # The lower 32 beams start 8 cm below the upper. They see mostly road, and parallax shows only at outlines.
    height = float(np.mean(apexes[: len(apexes) // 2]))
    return Beams(np.array([np.median(np.arctan2(z - height, radius)) for radius, z in cones]), height)


def _rows(file: Path, skipped: int = 0) -> np.ndarray:
    with blaming(file):
        rows = np.fromfile(file, "<f4", offset=skipped * _POINT_BYTES).reshape(-1, 4)
    return rows.compress(is_return(rows[:, :3], rows[:, 3]), axis=0)


def _beam_numbers(rows: np.ndarray) -> np.ndarray:
    """A beam's points run anticlockwise from straight ahead, so the next beam begins where the azimuth falls."""
    azimuths = np.arctan2(rows[:, 1], rows[:, 0])
    azimuths[azimuths < 0] += 2 * np.pi
    return np.cumsum(np.diff(azimuths, prepend=0) < -np.pi)


def _last_beam_in_order(rows: np.ndarray) -> int:
    """0 unless the beams follow one another downwards, as they need not once a log has been filtered or converted."""
    elevations = elevations_of(rows)
    if len(rows) < LEAST_IN_BEAM or not np.ptp(elevations):
        return 0
    return int(_beam_numbers(rows)[-1]) if np.corrcoef(np.arange(len(rows)), elevations)[0, 1] < _IN_ORDER else 0


def _last_elevation(file: Path, size: int) -> float:
    return float(elevations_of(_rows(file, max(size - LEAST_IN_BEAM, 0))).min(initial=np.pi / 2))


def _cut_short(file: Path, evidence: str) -> InputError:
    return InputError(f"{file}: the sweep is cut short: {evidence}. Replace it, or remove it to go without")
