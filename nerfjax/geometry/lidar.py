"""A posed spinning LiDAR: x forward, y left, z up. Azimuth runs from x towards y, and a turn begins facing back."""

import dataclasses

import jax
import numpy as np

from nerfjax.geometry.arrays import Values, namespace


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Lidar:
    """A pytree, as `Camera` is. Its rays form a grid of beams by columns, with columns in the order they fire.

    Attributes:
        world_from_lidar: [4, 4] rigid transform.
        elevations: [beams] radians above the horizontal. If they are left out, a `Capture` measures them.
        columns: firings in a turn. The same holds.
        period: seconds a turn takes.
        clockwise: as seen from above.
        time: seconds, halfway through the turn, when it faces forward. The pose is that moment's.
        sensor: its place among the LiDARs of a drive's rig; -1 if it is none of them.
    """

    world_from_lidar: Values
    elevations: Values = dataclasses.field(default_factory=lambda: np.zeros(0))
    columns: int = dataclasses.field(default=0, metadata={"static": True})
    period: Values | float = 0.1
    clockwise: bool = dataclasses.field(default=True, metadata={"static": True})
    min_range: Values | float = 0.5
    max_range: Values | float = 120.0
    time: Values | float = 0.0
    sensor: Values | int = -1

    @property
    def position(self) -> Values:
        return self.world_from_lidar[..., :3, 3]

    @property
    def beams(self) -> int:
        return self.elevations.shape[-1]

    @property
    def azimuths(self) -> np.ndarray:
        """[columns] radians."""
        return self._turn * ((np.arange(self.columns) + 0.5) / self.columns - 0.5)

    def directions(self) -> Values:
        """[beams, columns, 3] unit vectors in its own axes."""
        xp, elevations = namespace(self.elevations), self.elevations[:, None]
        level, height = xp.cos(elevations), xp.sin(elevations) * np.ones(self.columns)
        return xp.stack([level * np.cos(self.azimuths), level * np.sin(self.azimuths), height], axis=-1)

    def delays(self, azimuths: Values) -> Values:
        """Seconds after `time` at which it faces these azimuths, from -pi to pi."""
        return azimuths / self._turn * self.period

    def cells(self, points: Values) -> tuple[Values, Values]:
        """The beam and the column nearest to each of `points` [..., 3], which are in its own axes."""
        xp = namespace(points, self.elevations)
        x, y, z = xp.moveaxis(points, -1, 0)
        order = xp.argsort(self.elevations)
        between = (self.elevations[order[1:]] + self.elevations[order[:-1]]) / 2
        beams = order[xp.searchsorted(between, xp.arctan2(z, xp.hypot(x, y)))]
        return beams, xp.floor((xp.arctan2(y, x) / self._turn + 0.5) * self.columns).astype(int) % self.columns

    @property
    def _turn(self) -> float:
        return -2 * np.pi if self.clockwise else 2 * np.pi
