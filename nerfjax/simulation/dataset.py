"""Writes every variant of a scenario to disk, encoding in threads while the next frames render."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from nerfjax.data.formats.kitti.labels import occlusion
from nerfjax.data.formats.kitti.writer import TrackingWriter, track_ids
from nerfjax.data.media.background import background_jobs
from nerfjax.runtime import outputs
from nerfjax.simulation.observation import Observation
from nerfjax.simulation.preview import Video, thumbnail
from nerfjax.simulation.simulator import Simulator


def write_dataset(simulator: Simulator, out: str | os.PathLike[str], *, show_progress: bool = True) -> None:
    """Variant N becomes sequence N of `out/training`, in KITTI's tracking layout. It goes on where it was stopped."""
    out = outputs.as_path(out, "out")
    with holding(simulator, out):
        write_variants(simulator, out, unfinished(out, range(simulator.variants)), show_progress=show_progress)


def holding(simulator: Simulator, out: Path) -> contextlib.AbstractContextManager[None]:
    """`out` must be new or empty, or have been begun with the same run, scenario and seed."""
    return outputs.growing(out, "simulate", simulator.fingerprint())


def unfinished(out: Path, variants: Iterable[int]) -> list[int]:
    """Writing one again replaces whatever an earlier try left of it, since its files have the same names."""
    return [variant for variant in variants if not _values_file(out, variant).exists()]


def write_variants(simulator: Simulator, out: Path, variants: Sequence[int], *, show_progress: bool) -> None:
    """No two variants share a file, so processes may each write some."""
    console = Console(stderr=True)
    with background_jobs() as submit:
        for variant in track(variants, "Simulating", console=console, transient=True, disable=not show_progress):
            simulator.reset(variant)
            _write_variant(simulator, out, variant, submit)


def _write_variant(simulator: Simulator, out: Path, variant: int, submit: Callable[..., Future[Any]]) -> None:
    edits, times, ego, actors = simulator.edits, simulator.times, simulator.ego, simulator.actors
    origins = {actor.id: simulator.origins(actor.id, times) for actor in actors}
    writer = TrackingWriter(out / "training", variant, simulator.rig, edits.image_format, track_ids(actors))
    video = Video(out / "preview" / f"{variant:04}.webp", times)

    def write_frame(number: int, seen: Observation) -> dict[int | str, int]:
        for sensor, photo in enumerate(seen.cameras.values()):
            writer.photo(sensor, number, photo.rgb)
            writer.truth(sensor, number, photo.depth, photo.instances)
        for sensor, turn in enumerate(seen.lidars.values()):
            writer.sweep(sensor, number, turn.ranges, turn.intensities)
        video.add(number, thumbnail(seen))
        camera, _, depth, instances = next(iter(seen.cameras.values()))
        return {x.id: occlusion(camera, x, np.asarray(depth), np.asarray(instances)) for x in seen.actors}

    def finish(frames: Sequence[Future[Any]]) -> None:
        """Jobs start in order, so those it waits for are under way. It describes only a sequence that is whole."""
        occlusions = [frame.result() for frame in frames]
        video.finish()
        writer.describe(times, ego, actors, occlusions, origins)
        values = dataclasses.asdict(
            edits, dict_factory=lambda items: {k: x for k, x in items if x not in (None, np.inf)}
        )
        outputs.write_json(_values_file(out, variant), values)

    submit(finish, [submit(write_frame, number, simulator.step(time)) for number, time in enumerate(times.tolist())])


def _values_file(out: Path, variant: int) -> Path:
    """The last that is written of a variant."""
    return out / "variants" / f"{variant:04}.json"
