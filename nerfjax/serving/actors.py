"""A scene's actors as clients name, pose and replace them."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from nerfjax.data.checks import check_trajectory, check_unique, checking
from nerfjax.data.drive import Actor, ActorId
from nerfjax.geometry import poses
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.methods.drive.export.local import LocalDrive, Track
from nerfjax.runtime.errors import InputError
from nerfjax.serving.protocol import Refusal, read_poses
from nerfjax.simulation.motion import advanced, twist
from nerfjax.simulation.posing import Posed

MAX_COPIES = 8
"""Actors of a scene that are replaced or inserted."""
SUNK = 50.0
"""Metres under its own track, below which an actor is hidden. AlpaSim hides one by sending it 100 m down."""

_LARGEST = 100


class Frame(NamedTuple):
    """From `start` on the log's clock, for so many `seconds`. It is drawn as of its middle, and moving."""

    start: float
    seconds: float

    @property
    def middle(self) -> float:
        return self.start + self.seconds / 2

    def motion(self, local: LocalDrive, pairs: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """The pose halfway through each `PosePair`, and its twist, in the log's world. With no time, its start."""
        given = local.log_from_world @ read_poses(x for pair in pairs for x in (pair.start_pose, pair.end_pose))
        twists = twist(given[::2], given[1::2], self.seconds) if self.seconds else np.zeros((len(pairs), 6))
        return advanced(given[::2], twists, self.seconds / 2), twists


class Actors:
    """It never changes, so that a request sees one state of the scene however it is edited meanwhile.

    Attributes:
        recorded: by id. These are the assets too.
        tracks: by id, those that a client is told of.
        looks: by id, the asset that stands in for one that was replaced or inserted.
    """

    def __init__(self, local: LocalDrive) -> None:
        self.recorded = {str(x.id): x for x in local.drive.actors}
        self.tracks = local.tracks
        self.looks: dict[str, Actor] = {}
        self._local, self._all = local, self.recorded
        self._up = local.world_from_log[2, :3]

    def edited(self, replacements: Sequence[Any], insertions: Sequence[Any]) -> Self:
        if len({*self.looks, *(x.original_id for x in replacements)}) + len(insertions) > MAX_COPIES:
            raise Refusal("RESOURCE_EXHAUSTED", f"at most {MAX_COPIES} actors of a scene can be replaced or inserted")
        edited = copy.copy(self)
        edited.looks, edited.tracks, edited._all = dict(self.looks), dict(self.tracks), dict(self._all)
        for replacement in replacements:
            edited.looks[self._known(replacement.original_id)] = self._asset(replacement.replacement_id)
        for insertion in insertions:
            if insertion.id in edited._all:
                raise Refusal("ALREADY_EXISTS", f"there is a track {insertion.id!r} already")
            edited.looks[insertion.id] = self._asset(insertion.asset_id)
            edited.tracks[insertion.id] = track = self._track(insertion)
            edited._all[insertion.id] = track.actor
        return edited

    def posed(self, objects: Sequence[Any], frame: Frame) -> dict[ActorId, Posed | None]:
        """For the simulator. With no `DynamicObject` all follow their tracks, and otherwise only those are drawn."""
        states = self._listed(objects, frame) if objects else self._replayed(frame.middle)
        hidden = [x for name, x in self.recorded.items() if name in self.looks or (objects and name not in states)]
        posed: dict[ActorId, Posed | None] = dict.fromkeys(x.id for x in hidden)
        posed |= {self.recorded[name].id: state for name, state in states.items() if name not in self.looks}
        free_id = max((x.instance for x in self.recorded.values()), default=0)
        for number, (name, asset) in enumerate(self.looks.items(), free_id):
            if state := states.get(name):  # It keeps its own size, and stands where the box does.
                lift = poses.mount((0, 0, (asset.size[2] - self._all[name].size[2]) / 2))
                posed[number] = Posed(state.world_from_box @ lift, state.velocity, asset.id)
        return posed

    def _listed(self, objects: Sequence[Any], frame: Frame) -> dict[str, Posed]:
        check_unique(names := [self._known(x.track_id) for x in objects], "track")
        places, twists = frame.motion(self._local, [x.pose_pair for x in objects])
        return {
            name: Posed(place, velocity)
            for name, place, velocity in zip(names, places, twists, strict=True)
            if ((place[:3, 3] - self._all[name].trajectory.positions) @ self._up).max() > -SUNK
        }

    def _replayed(self, time: float) -> dict[str, Posed]:
        paths = {name: self._all[name].trajectory for name in self.looks if self._all[name].is_present(time)}
        return {name: Posed(x.at(time), np.concatenate(x.velocity(time))) for name, x in paths.items()}

    def _known(self, track_id: str) -> str:
        for name in (track_id, track_id.partition("@")[0]):  # NuRec's ids may end in their source.
            if name in self._all:
                return name
        raise InputError(f"there is no track {track_id!r}; there are {', '.join(self._all) or 'none'}")

    def _asset(self, name: str) -> Actor:
        if name not in self.recorded:
            known = ", ".join(self.recorded) or "none"
            raise Refusal("NOT_FOUND", f"there is no asset {name!r}. Assets are the scene's own actors: {known}")
        return self.recorded[name]

    def _track(self, insertion: Any) -> Track:
        asset, box, steps = self.recorded[insertion.asset_id], insertion.object_size, insertion.trajectory.poses
        with checking(f"track {insertion.id!r}"):
            microseconds, places = [x.timestamp_us for x in steps], read_poses(x.pose for x in steps)
            times = np.array([self._local.seconds(x) for x in microseconds])
            check_trajectory(path := Trajectory.from_poses(times, self._local.log_from_world @ places))
            size = np.array([box.size_x, box.size_y, box.size_z]) if box.ListFields() else asset.size
            if not ((size > 0) & (size <= _LARGEST)).all():
                raise InputError(f"each side of object_size must be over 0 and at most {_LARGEST} metres")
        return Track(Actor(insertion.id, asset.label, size, path), insertion.semantic_class, microseconds, places)
