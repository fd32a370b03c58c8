"""Tells what moves by free space: at another time, the LiDAR saw right through the place where a return lies."""

from typing import NamedTuple

import numpy as np
import scipy.ndimage

from nerfjax.geometry import poses
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.methods.drive.start.surfaces import voxel_keys
from nerfjax.methods.drive.sweeps import Measured

VOXEL = 0.4
MOST_COLUMNS = 900
"""Wider cells forgive the poses' errors."""
MARGIN, MARGIN_SHARE = 0.25, 0.005
"""In metres and as a share of the range: a return this near a point is from the same surface."""
WELL_BEHIND = 1.5


class FreeSpace(NamedTuple):
    """How far one sweep saw.

    Attributes:
        ranges: [beams + 1, columns] the least range of the rays around each direction, with a row for each gap
            between beams. It is 0 where the beam above or below had no return.
        elevations: of the beams, increasing.
        voxels: those that hold a return, as sorted keys. Most rays pass a fence or a bush, but some do not.
        velocity, turn: how far the LiDAR moves in its own axes, and turns, for each radian that its beams sweep.
        time, pace: when they face forward, and the seconds that each radian takes.
    """

    ranges: np.ndarray
    elevations: np.ndarray
    voxels: np.ndarray
    lidar_from_world: np.ndarray
    velocity: np.ndarray
    turn: float
    time: float
    pace: float

    @classmethod
    def of(cls, sweep: Measured, ego: Trajectory, placed: np.ndarray) -> "FreeSpace":
        """`placed` are its points in the world, and may be thinned."""
        elevations, columns = np.sort(sweep.lidar.elevations).astype(np.float32), min(sweep.lidar.columns, MOST_COLUMNS)
        azimuths, heights, ranges = _spherical(np.ascontiguousarray(sweep.points.T, np.float32))
        beams = np.searchsorted((elevations[1:] + elevations[:-1]) / 2, heights)
        image = np.full((len(elevations) + 2, columns), np.inf, np.float32)
        np.minimum.at(image.ravel(), (beams + 1) * columns + _column(azimuths, columns), ranges)
        image = np.nan_to_num(scipy.ndimage.minimum_filter1d(image, 3, mode="wrap"), posinf=0)

        world_from_lidar = poses.compose(ego.at(sweep.time + sweep.lidar.delays(np.arange(2))), sweep.ego_from_lidar)
        lidar_from_world = np.asarray(poses.invert(world_from_lidar[0]))
        moved = lidar_from_world @ world_from_lidar[1]
        image, keys = np.minimum(image[1:], image[:-1]), np.sort(voxel_keys(placed, VOXEL))
        voxels = keys[np.diff(keys, prepend=keys[:1] - 1) > 0]
        return cls(
            image,
            elevations,
            voxels,
            lidar_from_world,
            moved[:3, 3],
            float(moved[1, 0]),
            sweep.time,
            float(sweep.lidar.delays(np.ones(()))),
        )

    def time_at(self, point: np.ndarray) -> float:
        """When the beams passed there."""
        x, y, _ = poses.transform(self.lidar_from_world, point)
        return float(self.time + self.pace * np.arctan2(y, x))

    def test(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of `points` [n, 3] the rays passed, and at which they ended. The others were hidden or not swept."""
        ranges, seen = self._along_rays(points)
        beyond = seen - ranges
        ended = np.abs(beyond) <= MARGIN + MARGIN_SHARE * ranges
        keys = voxel_keys(points.compress(~ended, axis=0), VOXEL)
        ended[~ended] = self.voxels.take(np.searchsorted(self.voxels, keys), mode="clip") == keys
        return (beyond > 0) & ~ended, ended

    def hidden(self, points: np.ndarray) -> np.ndarray:
        """Which lie well behind something."""
        ranges, seen = self._along_rays(points)
        return (seen > 0) & (seen < ranges - WELL_BEHIND)

    def _along_rays(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their ranges, and those of the rays towards them."""
        pose = self.lidar_from_world[:3].astype(np.float32)
        local = np.einsum("ij,nj->in", pose[:, :3], points.astype(np.float32, copy=False), order="C") + pose[:, 3:]
        local -= self.velocity.astype(np.float32)[:, None] * np.arctan2(local[1], local[0])
        azimuths, heights, ranges = _spherical(local)
        rows = np.searchsorted(self.elevations, heights)
        return ranges, self.ranges[rows, _column(azimuths / (1 + self.turn), self.ranges.shape[1])]


def _spherical(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Azimuths, elevations and ranges, from [3, n]."""
    x, y, z = points
    level = x * x + y * y
    return np.arctan2(y, x), np.arctan2(z, np.sqrt(level)), np.sqrt(level + z * z)


def _column(azimuths: np.ndarray, columns: int) -> np.ndarray:
    return ((azimuths / (2 * np.pi) + 1.5) * columns).astype(np.int32) % columns
