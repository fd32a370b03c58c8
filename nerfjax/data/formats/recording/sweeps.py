"""From sweeps that were de-skewed into the world, back to what the LiDAR measured, and when."""

import dataclasses
import functools
from collections.abc import Callable, Container, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from nerfjax.data.drive import Returns, Rig, Sweep, is_held_out, spread
from nerfjax.data.formats.blame import blaming
from nerfjax.data.formats.drive_log import frame_numbers
from nerfjax.data.lidar_grid import measured, spin_of
from nerfjax.geometry import poses
from nerfjax.geometry.arrays import Values
from nerfjax.geometry.lidar import Lidar
from nerfjax.geometry.trajectory import Trajectory

_NO_RETURN = 0.2  # metres. nuScenes puts a ray that did not come back at the LiDAR itself


class Cloud(NamedTuple):
    """Points in the world, intensities from 0 to 255, and if known, seconds after its stamp and each point's beam."""

    points: np.ndarray
    intensities: np.ndarray
    offsets: np.ndarray | None = None
    rings: np.ndarray | None = None


class Turn(NamedTuple):
    """`stamp` is the time that the log gives it, and its boxes. Its file may be missing."""

    file: Path
    stamp: float
    read: Callable[[], Cloud]


class LidarLog(NamedTuple):
    """A turn without times is taken to be clockwise, and to end at its stamp, facing back."""

    ego_from_lidar: np.ndarray
    period: float
    turns: Sequence[Turn]

    def keeping(self, files: Container[Path]) -> Self:
        return self._replace(turns=sorted((x for x in self.turns if x.file in files), key=lambda x: x.stamp))


@dataclasses.dataclass(frozen=True)
class MeasuredLidar:
    """`lidar` is in the ego frame, and turned so that it faces x halfway through a turn: `lag` after the stamp."""

    lidar: Lidar
    lag: float
    ego: Trajectory
    turns: Sequence[Turn]
    numbers: Sequence[int]

    @classmethod
    def of(cls, name: str, log: LidarLog, ego: Trajectory, start: float, notes: list[str]) -> Self | None:
        """From a few training sweeps. None if they have no points."""
        numbers = frame_numbers(np.array([turn.stamp for turn in log.turns]), start)
        training = [turn for turn, number in zip(log.turns, numbers, strict=True) if not is_held_out(number)]
        clouds = [(turn.stamp, cloud) for turn in spread(training) if len((cloud := _read(turn)).points)]
        if not clouds:
            return None
        middles = [-log.period / 2 if x.offsets is None else (x.offsets.min() + x.offsets.max()) / 2 for _, x in clouds]
        lidar, lag = Lidar(log.ego_from_lidar, period=log.period), float(np.median(middles))
        sample = [_as_measured(cloud, lidar, ego, stamp, lag) for stamp, cloud in clouds]
        is_timed = all(cloud.offsets is not None for _, cloud in clouds)
        if not (spin := spin_of(max(sample, key=lambda x: len(x.points)), log.period) if is_timed else (True, 0.0)):
            notes.append(f"The times of {name}'s rays are not those of one turn. It is simulated as if they were.")
        clockwise, heading = spin or (True, 0.0)
        turned = poses.compose(log.ego_from_lidar, poses.mount((0, 0, 0), (0, 0, heading)))
        lidar = measured(dataclasses.replace(lidar, world_from_lidar=turned, clockwise=clockwise), sample)
        return cls(dataclasses.replace(lidar, elevations=-np.sort(-lidar.elevations)), lag, ego, log.turns, numbers)

    def sweeps(self, rig: Rig, name: str) -> list[Sweep]:
        return [
            Sweep(
                f"{name}/{turn.file.name}",
                rig.lidar(name, self.ego, turn.stamp + self.lag),
                functools.partial(self._returns, turn),
                is_held_out(number),
                number,
            )
            for turn, number in zip(self.turns, self.numbers, strict=True)
        ]

    def passing(self, stamps: np.ndarray, points: np.ndarray) -> np.ndarray:
        """When it faces each of `points` in the world, in the turn that has that stamp."""
        world_from_lidar = poses.compose(self.ego.at(stamps + self.lag), self.lidar.world_from_lidar)
        return stamps + self.lag + _implied_delays(self.lidar, poses.transform(poses.invert(world_from_lidar), points))

    def _returns(self, turn: Turn) -> Returns:
        return _as_measured(_read(turn), self.lidar, self.ego, turn.stamp, self.lag)._replace(beams=None)


def _read(turn: Turn) -> Cloud:
    with blaming(turn.file):
        cloud = turn.read()
    real = np.all([np.isfinite(x) for x in (*cloud.points.T, *cloud[1:]) if x is not None], axis=0)
    return cloud if real.all() else Cloud._make(None if x is None else x[real] for x in cloud)


def _as_measured(cloud: Cloud, mounted: Lidar, ego: Trajectory, stamp: float, lag: float) -> Returns:
    """`Sweep.scan` puts each point back where the log has it."""
    time, mount = stamp + lag, mounted.world_from_lidar
    if cloud.offsets is None:
        at_middle = poses.transform(poses.invert(poses.compose(ego.at(time), mount)), cloud.points)
        delays = _implied_delays(mounted, at_middle)
    else:
        delays = cloud.offsets - lag
    points = ego.carry(cloud.points, time + delays, mount, back=True).astype(np.float32)
    returns = Returns(points, (cloud.intensities / 255).astype(np.float32), delays, cloud.rings)
    return returns.subset(np.vecdot(points, points) > _NO_RETURN**2)


def _implied_delays(lidar: Lidar, points: Values) -> np.ndarray:
    return np.asarray(lidar.delays(np.arctan2(points[:, 1], points[:, 0])))
