"""Poses in time."""

import dataclasses

import jax
import numpy as np

from nerfjax.geometry import poses, rotations
from nerfjax.geometry.arrays import Values, namespace

_BLEND_SECONDS = 0.001


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Trajectory:
    """A pytree of timed poses. Between two it moves and turns at a steady rate, and past the ends it carries on so.

    It computes in float64 if it and the times asked for are NumPy's, and is safe under `jit` and `grad`.

    Attributes:
        times: [n] seconds, increasing.
        positions: [n, 3].
        quats_wxyz: [n, 4], world from body.
    """

    times: Values
    positions: Values
    quats_wxyz: Values

    @classmethod
    def from_poses(cls, times: Values, world_from_body: Values) -> "Trajectory":
        """From [n] seconds and [n, 4, 4] rigid transforms."""
        xp = namespace(times, world_from_body)
        matrices = xp.asarray(world_from_body, float)
        return cls(xp.asarray(times, float), matrices[..., :3, 3], rotations.from_matrix(matrices[..., :3, :3]))

    @property
    def poses(self) -> Values:
        return poses.from_parts(rotations.to_matrix(self.quats_wxyz), self.positions)

    def at(self, time: Values | float) -> Values:
        """World from body, [..., 4, 4], at times of any shape."""
        return self.resampled(time).poses

    def resampled(self, times: Values | float) -> "Trajectory":
        elapsed, position, quat, velocity, spin = self._leg(times)
        turned = rotations.multiply(rotations.from_vector(elapsed * spin), quat)
        return Trajectory(namespace(elapsed).asarray(times), position + elapsed * velocity, turned)

    def positions_at(self, times: np.ndarray) -> np.ndarray:
        """[n, 3], on the host, without the work of rotations."""
        leg = (np.searchsorted(self.times, times) - 1).clip(0, max(len(self.times) - 2, 0))
        end = np.minimum(leg + 1, len(self.times) - 1)
        began, ended = np.asarray(self.times[leg]), np.asarray(self.times[end])
        share = (times - began) / (ended - began).clip(1e-9)
        return np.asarray(self.positions[leg] + share[:, None] * (self.positions[end] - self.positions[leg]))

    def velocity(self, time: Values | float) -> tuple[Values, Values]:
        """Linear and angular (an axis times radians a second), each [..., 3] in the world's axes."""
        return self._leg(time)[3:]

    def carry(
        self, points: np.ndarray, times: Values, mount: Values | None = None, *, back: bool = False
    ) -> np.ndarray:
        """Takes `points` [n, 3] from the body to the world, or `back`, each at its own time within one sweep.

        With a `mount`, they are in the axes of a sensor that has that pose on the body. On the host only. Poses are
        sampled and blended, which is far quicker than `at`, and right to 0.1 mm.
        """
        if not len(times):
            return np.zeros((0, 3))
        first, last = float(times.min()), float(times.max())
        inner = np.asarray(self.times)[(self.times > first) & (self.times < last)]
        moments = np.sort(np.append(np.linspace(first, last, int((last - first) / _BLEND_SECONDS) + 2), inner))
        sampled = np.asarray(self.at(moments) if mount is None else self.at(moments) @ mount)
        sampled = np.asarray(poses.invert(sampled) if back else sampled)[:, :3].transpose(1, 2, 0)
        place, (x, y, z) = np.interp(times, moments, np.arange(len(moments))), np.array(points.T, float, order="C")
        leg, carried = place.astype(int), []
        share = place - leg
        for starts, steps in zip(sampled, np.diff(sampled, append=sampled[..., -1:]), strict=True):
            a, b, c, shift = (start[leg] + share * step[leg] for start, step in zip(starts, steps, strict=True))
            carried.append(a * x + b * y + c * z + shift)
        return np.array(carried).T

    def mounted(self, body_from_sensor: Values) -> "Trajectory":
        """The path of something fixed to the body."""
        return self.from_poses(self.times, poses.compose(self.poses, body_from_sensor))

    def _leg(self, time: Values | float) -> tuple[Values, Values, Values, Values, Values]:
        """The time since the leg that holds `time` began, the position and rotation then, and their rates."""
        xp = namespace(self.times, self.positions, self.quats_wxyz, time)
        times, positions, quats = map(xp.asarray, (self.times, self.positions, self.quats_wxyz))
        last = len(times) - 1
        leg = xp.clip(xp.searchsorted(times, xp.asarray(time), side="right") - 1, 0, max(last - 1, 0))
        end = xp.minimum(leg + 1, last)
        duration = xp.maximum(times[end] - times[leg], 1e-9)[..., None]  # a lone pose stands still
        velocity = (positions[end] - positions[leg]) / duration
        spin = rotations.to_vector(rotations.multiply(quats[end], rotations.inverse(quats[leg]))) / duration
        return xp.asarray(time - times[leg])[..., None], positions[leg], quats[leg], velocity, spin
