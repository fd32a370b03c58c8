"""What is learned about the recording and not the scene: where the cameras really were, and how they responded."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from nerfjax.geometry import poses, rotations
from nerfjax.geometry.arrays import Values, namespace
from nerfjax.geometry.camera import Camera
from nerfjax.scene.false_color import FalseColor
from nerfjax.scene.splines import control_points, spline_weights
from nerfjax.scene.tracks import Paths

DRIFT_SPACING = 0.25


class Exposure(NamedTuple):
    """Three log gains and three black levels: `steady` is [cameras, 6], and `drift` [cameras, control points, 6]."""

    steady: Any
    drift: Any = None

    @classmethod
    def neutral(cls, cameras: int, duration: float | None = None) -> "Exposure":
        steady = np.zeros((cameras, 6), np.float32)
        if duration is None:
            return cls(steady)
        return cls(steady, steady[:, None].repeat(control_points(duration, DRIFT_SPACING), axis=1))

    def apply(self, rgb: Array, camera: Camera) -> Array:
        response = self.steady
        if self.drift is not None:
            weights = spline_weights(camera.time, DRIFT_SPACING, self.drift.shape[1])
            response = response + (weights[:, None] * self.drift).sum(axis=1)
        response = ((jnp.arange(len(response)) == camera.sensor)[:, None] * response).sum(axis=0)
        return rgb * jnp.exp(response[:3]) + response[3:]


def with_rigid_mounts(mounts: Values, known: Values, ego_from_cameras: Values) -> Values:
    """The cameras that are not `known` move with the mean of those that are, as one body.

    A rig's cameras are calibrated to one another far better than to its LiDAR, which the scene follows.
    """
    xp, axes, places = namespace(mounts), ego_from_cameras[:, :3, :3], ego_from_cameras[:, :3, 3]
    shifts, turns = poses.rotate(axes, mounts[:, :3]), poses.rotate(axes, mounts[:, 3:])
    shift, turn = ((known[:, None] * x).sum(axis=0) / known.sum() for x in (shifts + xp.cross(places, turns), turns))
    carried = xp.hstack([poses.rotate(axes.mT, x) for x in (shift + xp.cross(turn, places), turn)])
    return xp.where(known[:, None], mounts, carried)


class Corrections(NamedTuple):
    """A camera's `sensor` says whose apply to it: one of a rig's cameras, or one photo. With -1 it gets none.

    Attributes:
        paths: as logged, and as refined. The first of each is the ego's.
        mounts: [cameras, 6] a shift and a rotation vector, in each camera's own axes.
        shutter: 1 if the cameras' readout and exposure times count, else 0.
    """

    paths: tuple[Paths, Paths] | None = None
    mounts: Any = None
    exposure: Exposure | None = None
    shutter: Any = 1.0
    false_color: FalseColor | None = None

    def on_board(self, logged: Values, time: Values | float) -> Values:
        """Where something on the ego really was, given where the log puts it."""
        if self.paths is None:
            return logged
        as_logged, refined = (x.at(time)[0][0] for x in self.paths)
        return poses.compose(refined, poses.invert(as_logged), logged)

    def mount(self, sensor: Any) -> Values:
        """[4, 4] where that camera really is, from where it is said to be."""
        shift_and_turn = namespace(sensor, self.mounts).asarray(self.mounts)[sensor]
        return poses.from_parts(rotations.to_matrix(rotations.from_vector(shift_and_turn[3:])), shift_and_turn[:3])

    def camera(self, logged: Camera) -> Camera:
        if self.mounts is None:
            return logged
        sensor = jnp.asarray(logged.sensor).astype(int)
        pose = poses.compose(self.on_board(logged.world_from_camera, logged.time), self.mount(sensor))
        return dataclasses.replace(
            self.with_shutter(logged), world_from_camera=jnp.where(sensor >= 0, pose, logged.world_from_camera)
        )

    def with_shutter(self, camera: Camera) -> Camera:
        """A scene that was trained without its shutters has their blur in its splats already."""
        readout, exposure_time = self.shutter * camera.readout, self.shutter * camera.exposure_time
        return dataclasses.replace(camera, readout=readout, exposure_time=exposure_time)

    def exposed(self, rgb: Array, camera: Camera) -> Array:
        return self.exposure.apply(rgb, camera) if self.exposure else rgb

    def colors(self, rgb: Array, camera: Camera) -> Array:
        """The photo that the camera makes of a picture of the scene."""
        rgb = self.exposed(rgb, camera)
        return self.false_color.apply(rgb, camera) if self.false_color else rgb
