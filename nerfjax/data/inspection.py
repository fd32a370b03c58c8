"""What a capture holds, in words and in pictures."""

import collections
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nerfjax.data.capture import Capture, Frame
from nerfjax.data.drive import Actor
from nerfjax.data.media.overlay import draw_overlay
from nerfjax.data.media.pictures import picture_names
from nerfjax.data.sampling import evenly_spaced
from nerfjax.runtime import outputs
from nerfjax.runtime.errors import InputError

_MOST_LISTED = 5


def inspect(capture: Capture, out: str | os.PathLike[str] | None = None, *, frames: int = 8) -> None:
    """Prints a summary. Into the folder `out` go so many of each camera's photos, with LiDAR and boxes drawn on."""
    if frames < 1:
        raise InputError(f"frames must be 1 or more, not {frames}")
    drawn = None if out is None else write_overlays(capture, outputs.as_path(out, "out"), frames)
    Console().print(summary(capture, drawn))


def write_overlays(capture: Capture, out: Path, count: int) -> str:
    """Says how many it wrote, and where."""
    chosen = []
    for sensor in sorted({int(frame.camera.sensor) for frame in capture.frames}):
        frames = [frame for frame in capture.frames if frame.camera.sensor == sensor]
        chosen += [frames[i] for i in evenly_spaced(len(frames), count)]
    names = [f"overlay_{name}" for name in picture_names([frame.name for frame in chosen])]
    with outputs.files(out, "inspect", names, inputs=capture.files) as staged:
        for frame, name in zip(chosen, names, strict=True):
            overlay = draw_overlay(capture, frame).rotate(90 * frame.turns, expand=True)
            with outputs.writing(out / name):
                overlay.save(staged / name, compress_level=1)
    return f"{len(chosen)} in {out}"


def _drive_rows(capture: Capture) -> dict[str, str]:
    if not (capture.ego and capture.rig):
        return {}
    metres = np.linalg.norm(np.diff(capture.ego.positions, axis=0), axis=1).sum()
    lidars = [f"{name}: {lidar.beams} beams by {lidar.columns} columns" for name, lidar in capture.rig.lidars.items()]
    sweeps = (
        f"{len(capture.sweeps)}: {len(capture.training_sweeps)} for training, {len(capture.held_out_sweeps)} held out"
    )
    return {
        "Drive": f"{metres:.1f} m in {np.ptp(capture.ego.times):.1f} s, seen by {', '.join(capture.rig.cameras)}",
        "Sweeps": "\n".join([sweeps, *lidars]) if capture.sweeps else "none",
        "Actors": _describe_actors(capture.actors),
    }


def _describe_actors(actors: Sequence[Actor]) -> str:
    labels = collections.Counter(actor.label for actor in actors)
    travel = {actor: np.linalg.norm(np.ptp(actor.trajectory.positions, axis=0)) for actor in actors}
    farthest = sorted(actors, key=lambda actor: -travel[actor])
    lines = [f"id {actor.id}, {actor.label}, moves {travel[actor]:.1f} m" for actor in farthest]
    return (
        ", ".join(f"{count} {label}" for label, count in labels.most_common()) + "\n" + _first_few(lines)
        if actors
        else "none"
    )


def summary(capture: Capture, drawn: str | None) -> Table:
    training, held_out = len(capture.training_frames), len(capture.held_out_frames)
    masked = sum(frame.mask is not None for frame in capture.frames)
    turned = sum(frame.turns != 0 for frame in capture.frames)
    extent = np.ptp([frame.camera.position for frame in capture.frames], axis=0)
    cameras = collections.Counter(map(_describe_camera, capture.frames))
    rows = {
        "Source": capture.source,
        "Format": capture.format,
        "Frames": f"{len(capture.frames)}: {training} for training, {held_out} held out",
        "Cameras": _first_few([f"{count} of {camera}" for camera, count in cameras.most_common()]),
        "Camera spread": " x ".join(f"{side:.3g}" for side in extent),
        **_drive_rows(capture),
        "Masks": f"{masked} frames" if masked else None,
        "Turned": f"{turned} photos are shown upright, as their EXIF says" if turned else None,
        "Seed points": f"{len(capture.points):,}" if len(capture.points) else "none",
        "Depths": "{:.3g} to {:.3g}".format(*capture.depth_range) if capture.depth_range else None,
        "Skipped": _first_few(list(capture.skipped)),
        "Notes": "\n".join(capture.notes),
        "Overlays": drawn,
    }
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for label, value in rows.items():
        if value:
            table.add_row(label, Text(value))  # as Text, so that brackets in a file name are not markup
    return table


def _describe_camera(frame: Frame) -> str:
    camera = frame.camera
    fx, fy, cx, cy = camera.intrinsics
    return f"{camera.width}x{camera.height} {camera.lens}, f {fx:.1f} {fy:.1f}, centre {cx:.1f} {cy:.1f}"


def _first_few(lines: list[str]) -> str:
    rest = [f"and {len(lines) - _MOST_LISTED} more"] if len(lines) > _MOST_LISTED else []
    return "\n".join(lines[:_MOST_LISTED] + rest)
