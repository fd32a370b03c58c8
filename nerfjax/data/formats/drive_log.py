"""What a driving log's files say, and the steps from there to a `Capture` that all such formats share."""

import collections
import dataclasses
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nerfjax.data.capture import Capture, Frame
from nerfjax.data.drive import Actor, ActorId, Rig, Sweep, seed_points
from nerfjax.data.formats.blame import blaming
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.trajectory import Trajectory

_DEFORMING = re.compile("pedestrian|person|cyclist|rider|animal|stroller|^dog$|^official_signaler$", re.IGNORECASE)
_LEAST_SIZE = 0.01
_MOST_LISTED = 4


class Box(NamedTuple):
    """One label. `size` is length, width and height, and the pose is that of the box's centre."""

    track: ActorId
    label: str
    time: float
    world_from_box: np.ndarray
    size: Sequence[float] | np.ndarray


def actors_of(boxes: Sequence[Box], notes: list[str]) -> list[Actor]:
    """One for each track, in the order of their ids."""
    tracks: dict[ActorId, dict[float, Box]] = collections.defaultdict(dict)
    doubled = []
    for box in boxes:
        if box.time in tracks[box.track]:
            doubled.append(box)
        tracks[box.track][box.time] = box
    for box in doubled[:1]:
        notes.append(
            f"Track {box.track} has two boxes at {box.time:.3f} s. Wherever that is so, only the last is used."
        )
    actors = []
    for track, id_ in _ids(tracks).items():
        _, labels, times, places, sizes = zip(*(box for _, box in sorted(tracks[track].items())), strict=True)
        path, size = Trajectory.from_poses(np.array(times), np.array(places)), np.median(sizes, axis=0)
        deforming = bool(_DEFORMING.search(labels[0]))
        actors.append(Actor(id_, labels[0], np.where(size, size, _LEAST_SIZE), path, deforming))
    return actors


def _ids(tracks: Collection[ActorId]) -> dict[ActorId, ActorId]:
    """Names become numbers if all of them are, and fit a 16-bit mask."""
    numbers = {x: int(x) for x in tracks if not isinstance(x, str) or (x.isdecimal() and int(x) < 2**16 - 1)}
    if len({*numbers.values()}) < len(tracks):
        return {name: "_".join(name.split()) for name in sorted(map(str, tracks))}
    return dict(sorted(numbers.items(), key=lambda item: item[1]))


def first_few(items: Sequence[object]) -> str:
    return ", ".join(map(str, items[:_MOST_LISTED])) + ", ..." * (len(items) > _MOST_LISTED)


def frame_numbers(times: np.ndarray, start: float) -> list[int]:
    """They count the frames that a sensor missed since `start`, so that splits stay level."""
    period = np.median(np.diff(times)) if len(times) > 1 else np.inf
    steps = np.rint(np.diff(times, prepend=start) / (period or np.inf)).astype(int)
    return np.cumsum([*steps[:1].clip(0), *steps[1:].clip(1)]).tolist()


@dataclasses.dataclass(frozen=True)
class DriveLog:
    """The counterpart of `Listing`. `place` is what to name if something is wrong, and `files` what is read."""

    format: str
    place: Path
    ego: Trajectory
    rig: Rig
    frames: Sequence[Frame]
    sweeps: Sequence[Sweep]
    actors: Sequence[Actor]
    skipped: Sequence[str] = ()
    notes: Sequence[str] = ()
    files: tuple[Path, ...] = ()

    def cameras(self) -> dict[str, Camera]:
        return {frame.name: frame.camera for frame in self.frames}

    def capture(self, source: str) -> Capture:
        notes = list(self.notes)
        if self.skipped:
            notes.append(f"Skipped {len(self.skipped)} frames, which have no image or no pose.")
        if not self.sweeps:
            notes.append("Found no LiDAR sweeps.")
        if not self.actors:
            notes.append("Found no boxes.")
        points = seed_points(self.sweeps, self.ego)
        with blaming(self.place):
            return Capture(
                self.frames,
                points,
                format=self.format,
                source=source,
                skipped=tuple(self.skipped),
                notes=tuple(notes),
                ego=self.ego,
                rig=self.rig,
                sweeps=self.sweeps,
                actors=self.actors,
                files=self.files,
            )
