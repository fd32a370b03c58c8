"""Writes every variant of a scenario to disk, encoding in threads while the next frames render."""

import dataclasses
import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from nerfjax.data.background import background_jobs
from nerfjax.data.formats.kitti.writer import TrackingWriter
from nerfjax.errors import InputError
from nerfjax.simulation import preview
from nerfjax.simulation.simulator import Observation, Simulator


def check_empty(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out}: is not an empty folder, and sequences would mix. Choose another --out")


def write_dataset(simulator: Simulator, out: str | os.PathLike[str], *, show_progress: bool = True) -> None:
    """Variant N becomes sequence N of `out/training`, in KITTI's tracking layout. `out` must be new or empty."""
    out = Path(out).expanduser()
    make_folders(out)
    write_variants(simulator, out, range(simulator.variants), show_progress=show_progress)


def make_folders(out: Path) -> None:
    check_empty(out)
    for folder in ("training", "preview", "variants"):
        (out / folder).mkdir(parents=True)  # of two commands that start together, one fails here


def write_variants(simulator: Simulator, out: Path, variants: range, *, show_progress: bool) -> None:
    """No two variants share a file, so processes may each write some."""
    console = Console(stderr=True)
    with background_jobs() as submit:
        for variant in track(variants, "Simulating", console=console, transient=True, disable=not show_progress):
            simulator.reset(variant)
            _write_variant(simulator, out, variant, submit)


def _write_variant(simulator: Simulator, out: Path, variant: int, submit: Callable[..., Future[Any]]) -> None:
    edits, times, ego, actors = simulator.edits, simulator.times, simulator.ego, simulator.actors
    writer = TrackingWriter(out / "training", variant, simulator.rig, edits.image_format)

    def write_frame(number: int, seen: Observation) -> Any:
        for sensor, photo in enumerate(seen.cameras.values()):
            writer.photo(sensor, number, photo.rgb)
            writer.truth(sensor, number, photo.depth, photo.instances)
        for sensor, turn in enumerate(seen.lidars.values()):
            writer.sweep(sensor, number, turn.ranges, turn.intensities)
        return preview.thumbnail(seen)

    def finish(frames: Sequence[Future[Any]]) -> None:
        """Jobs start in order, so those it waits for are under way. It describes only a sequence that is whole."""
        thumbnails = [frame.result() for frame in frames]
        writer.describe(times, ego, actors)
        values = dataclasses.asdict(
            edits, dict_factory=lambda items: {k: x for k, x in items if x not in (None, np.inf)}
        )
        (out / "variants" / f"{variant:04}.json").write_text(json.dumps(values, indent=2) + "\n")
        preview.save_video(out / "preview" / f"{variant:04}.webp", thumbnails, times)

    submit(finish, [submit(write_frame, number, simulator.step(time)) for number, time in enumerate(times.tolist())])
