"""What a driving log's files say, and the steps from there to a `Capture` that all such formats share."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from nerfjax.data.capture import Capture, Frame
from nerfjax.data.drive import Actor, ActorId, Rig, Sweep, seed_points
from nerfjax.data.formats.blame import blaming
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.trajectory import Trajectory

_DEFORMING = re.compile("pedestrian|person|cyclist|rider|animal|stroller", re.IGNORECASE)


def deforms(label: str) -> bool:
    """Whether a class's members change shape as they move."""
    return bool(_DEFORMING.search(label))


def frame_numbers(times: np.ndarray, start: float) -> list[int]:
    """They count the frames that a sensor missed since `start`, so that splits stay level."""
    period = np.median(np.diff(times)) if len(times) > 1 else np.inf
    steps = np.rint(np.diff(times, prepend=start) / (period or np.inf)).astype(int)
    return np.cumsum([*steps[:1].clip(0), *steps[1:].clip(1)]).tolist()


def actor_ids(tracks: Collection[str]) -> Mapping[str, ActorId]:
    """By name, in order. They are numbers if all the names are, and fit a 16-bit mask."""
    numbers = {name: int(name) for name in tracks if name.isdecimal() and int(name) < 2**16 - 1}
    if len({*numbers.values()}) < len(tracks):
        return {name: "_".join(name.split()) for name in sorted(tracks)}
    return dict(sorted(numbers.items(), key=lambda item: item[1]))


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
