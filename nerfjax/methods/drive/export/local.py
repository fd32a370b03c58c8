"""A drive in the frames and on the clock of NuRec's clients, which its `.usdz` and the server share."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from nerfjax.data.drive import Actor
from nerfjax.data.labels import Kind
from nerfjax.gaussians.motion import turn_between
from nerfjax.geometry import poses
from nerfjax.geometry.arrays import Values
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.up import AXES
from nerfjax.methods.drive.export import ground
from nerfjax.methods.drive.start.surfaces import road_planes
from nerfjax.methods.drive.trained import Drive

SHUTTERS = {
    "GLOBAL": (0, 0),
    "ROLLING_TOP_TO_BOTTOM": (0, 1),
    "ROLLING_LEFT_TO_RIGHT": (1, 0),
    "ROLLING_BOTTOM_TO_TOP": (0, -1),
    "ROLLING_RIGHT_TO_LEFT": (-1, 0),
}
STEEPEST_ROAD = np.radians(20)
"""A world axis this near to the vehicle's mean up is taken to be the vertical."""
NEAR_ORIGIN = 500.0
"""Metres. Positions cross the wire in float32, so a drive that starts farther out is moved to the origin."""
ON_THE_GROUND = 0.15
"""Metres. An ego frame this near to the road is the rig's as it is."""

_FRAME = 0.1  # seconds


class Track(NamedTuple):
    """An actor's box from its first pose to its last. `kind` is its class in NuRec's words, if they have one."""

    actor: Actor
    kind: str
    microseconds: list[int]
    poses: np.ndarray


def vertical(drive: Drive) -> np.ndarray:
    """Up, in the log's world."""
    assert drive.model.graph.sky
    up = np.asarray(drive.model.graph.sky.level_from_world[2], np.float64)
    return next((axis for axis in AXES.values() if axis @ up > np.cos(STEEPEST_ROAD)), up)


def shutter(camera: Camera) -> str:
    return max(SHUTTERS, key=lambda name: np.dot(SHUTTERS[name], camera.readout))


class LocalDrive:
    """The world has z up and its origin near the drive, the rig stands on the ground, and times are not negative.

    Whatever of that holds in the log is kept as it is there.

    Attributes:
        times: of the frames, and of the last one's end, on the log's clock.
        span: the microseconds that may be rendered, which begin a frame early, for the first one's shutter.
        surfaces: [n, 3] points on the ground.
    """

    def __init__(self, drive: Drive) -> None:
        self.drive, self.times = drive, np.append(drive.times, drive.times[-1] + _FRAME)
        self._clock_shift = float(max(np.ceil(-self.times[0]), 0))
        first, last = self.microseconds(np.array([self.times[0] - _FRAME, self.times[-1]]))
        self.span = max(first, 0), last
        self.world_from_log = turn_between(vertical(drive), AXES["+z"]).round(12)
        if np.linalg.norm(start := (self.world_from_log @ drive.ego.at(self.times[0]))[:3, 3]) > NEAR_ORIGIN:
            self.world_from_log[:3, 3] = -start.round()
        self.log_from_world = np.asarray(poses.invert(self.world_from_log))

        ego = self.world_from_log @ np.asarray(drive.ego.at(self.times))
        self.surfaces = np.asarray(poses.transform(self.world_from_log, _on_the_ground(drive)))
        nearest = ego[KDTree(ego[:, :3, 3]).query(self.surfaces)[1]]
        height = ground.height_under(np.asarray(poses.transform(poses.invert(nearest), self.surfaces)))
        self.ego_from_rig = poses.mount((0, 0, height if abs(height) > ON_THE_GROUND else 0))
        self.rig_poses = ego @ self.ego_from_rig

    def microseconds(self, seconds: Values) -> list[int]:
        return [round(1e6 * (x + self._clock_shift)) for x in np.asarray(seconds).tolist()]

    def seconds(self, microseconds: int) -> float:
        return microseconds / 1e6 - self._clock_shift

    def ground_mesh(self) -> ground.Mesh:
        return ground.mesh(self.rig_poses[:, :3, 3], self.surfaces)

    @functools.cached_property
    def cameras(self) -> dict[str, Camera]:
        """In the rig's frame."""
        rig_from_ego, corrections = poses.invert(self.ego_from_rig), self.drive.model.corrections
        return {
            name: dataclasses.replace(
                corrections.with_shutter(x), world_from_camera=rig_from_ego @ np.asarray(x.world_from_camera), sensor=i
            )
            for i, (name, x) in enumerate(self.drive.rig.cameras.items())
        }

    @functools.cached_property
    def tracks(self) -> dict[str, Track]:
        """By id. Clients fit curves to a track, so one of a single pose is left out."""
        tracks = {}
        for actor in self.drive.actors:
            if len(times := self.times[actor.is_present(self.times)]) > 1:
                path = self.world_from_log @ np.asarray(actor.trajectory.at(times))
                tracks[str(actor.id)] = Track(actor, Kind.of(actor.label).nurec, self.microseconds(times), path)
        return tracks


def _on_the_ground(drive: Drive) -> np.ndarray:
    """In the log's world. A run of 0.1.0 has no ground, so it is found among its splats, as training finds it."""
    sky = drive.model.graph.sky
    if not (sky and sky.ground):
        street = drive.gaussians()
        points = np.asarray(street.means)[np.asarray(street.opacity_logits) > 0]
        return points[road_planes(points, drive.ego).any(axis=1)]
    heights, corner = np.asarray(sky.ground.heights), np.asarray(sky.ground.corner)
    level = np.column_stack([corner + float(sky.ground.spacing) * np.argwhere(np.ones_like(heights)), heights.ravel()])
    return drive.to_model.world_points(level @ np.asarray(sky.level_from_world))
