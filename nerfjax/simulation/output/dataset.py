"""Writes every variant of a scenario to disk, encoding in threads while the next frames render."""

import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Literal

import numpy as np
from rich.console import Console
from rich.progress import track

from nerfjax.data.drive import Rig
from nerfjax.data.formats.kitti.writer import TrackingWriter
from nerfjax.data.formats.nuscenes.writer import SceneWriter, gather
from nerfjax.data.formats.writing import LogWriter, track_ids
from nerfjax.data.labels import Labels
from nerfjax.data.media.background import background_jobs
from nerfjax.runtime import outputs
from nerfjax.runtime.errors import InputError
from nerfjax.simulation.observation import Observation
from nerfjax.simulation.output import report
from nerfjax.simulation.output.preview import Video, thumbnail
from nerfjax.simulation.rig import INSTANT
from nerfjax.simulation.simulator import Simulator

Layout = Literal["kitti", "nuscenes"]


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Variant N is sequence N of `out/training` in KITTI's tracking layout, or scene N of `out` in nuScenes'."""

    simulator: Simulator
    out: Path
    layout: Layout = "kitti"

    def __post_init__(self) -> None:
        for name, camera in self.simulator.edits.cameras.items():
            if self.layout == "nuscenes" and (camera.lens not in (None, "pinhole") or any(camera.distortion or ())):
                cause = "nuScenes' layout cannot describe a lens. Remove its lens and distortion, or use KITTI's layout"
                raise InputError(f"cameras.{name}: {cause}")

    @property
    def root(self) -> Path:
        return self.out / "training" if self.layout == "kitti" else self.out

    def holding(self) -> contextlib.AbstractContextManager[None]:
        """`out` must be new or empty, or have been begun with the same run, scenario, seed and layout."""
        return outputs.growing(self.out, "simulate", self.job)

    @functools.cached_property
    def job(self) -> dict[str, Any]:
        return self.simulator.fingerprint() | {"layout": self.layout}

    def unfinished(self, variants: Iterable[int]) -> list[int]:
        """Writing one again replaces whatever an earlier try left of it, since its files have the same names."""
        return [variant for variant in variants if not self._values_file(variant).exists()]

    def write(self, variants: Sequence[int], *, show_progress: bool) -> None:
        """No two variants share a file, so processes may each write some. The last to end joins nuScenes' tables."""
        console, every = Console(stderr=True), range(self.simulator.variants)
        with background_jobs() as submit:
            for variant in track(variants, "Simulating", console=console, transient=True, disable=not show_progress):
                self._write_variant(variant, submit)
        if self.layout == "nuscenes" and not self.unfinished(every):
            gather(self.out, every)

    def _write_variant(self, variant: int, submit: Callable[..., Future[Any]]) -> None:
        simulator = self.simulator
        simulator.reset(variant)
        if self.layout == "nuscenes":  # Its photos are undistorted.
            pinholes = {name: camera.without_lens() for name, camera in simulator.rig.cameras.items()}
            simulator.mount(Rig(pinholes, simulator.rig.lidars))
        edits, rig, (times, firings) = simulator.edits, simulator.rig, _timeline(simulator)
        writer, describe = self._writer(variant, times, firings)
        previewed = simulator.times[simulator.times > times[max(x[0] for x in firings)] - INSTANT]
        video = Video(self.out / "preview" / f"{variant:04}.webp", previewed)
        places = {number: place for place, number in enumerate(np.searchsorted(times, previewed).tolist())}

        def write_frame(number: int, seen: Observation, latest: Observation) -> tuple[Labels, dict[str, Any]]:
            for name, (_, rgb, *truth) in seen.cameras.items():
                writer.photo([*rig.cameras].index(name), number, rgb)
                writer.truth([*rig.cameras].index(name), number, *truth)
            for name, turn in seen.lidars.items():
                writer.sweep([*rig.lidars].index(name), number, *turn[1:])
            if number in places:
                video.add(places[number], thumbnail(latest))
            return seen.labels, report.row(seen, times[0])

        def finish(frames: Sequence[Future[Any]]) -> None:
            """Jobs start in order, so those it waits for are under way. It describes only a sequence that is whole."""
            labels, rows = zip(*(frame.result() for frame in frames), strict=True)
            video.finish()
            describe(labels)
            outputs.write_json(report.report_file(self.out, variant), rows, None)
            values = dataclasses.asdict(
                edits, dict_factory=lambda items: {k: x for k, x in items if x not in (None, np.inf)}
            )
            outputs.write_json(self._values_file(variant), values)

        frames = [submit(write_frame, *x) for x in _observe(simulator, times, firings)]
        submit(finish, frames)

    def _writer(
        self, variant: int, times: np.ndarray, firings: Sequence[np.ndarray]
    ) -> tuple[LogWriter, Callable[[Sequence[Labels]], None]]:
        """With what finishes the sequence."""
        ego, actors = self.simulator.ego, self.simulator.actors
        shared = self.root, variant, self.simulator.rig, self.simulator.edits.image_format, track_ids(actors)
        if self.layout == "kitti":
            sequence = TrackingWriter(*shared)
            return sequence, functools.partial(sequence.describe, times, ego, actors)
        scene = SceneWriter(*shared, times=times, ego=ego, firings=firings, salt=repr(self.job))
        return scene, scene.describe

    def _values_file(self, variant: int) -> Path:
        """The last that is written of a variant."""
        return self.out / "variants" / f"{variant:04}.json"


def write_dataset(
    simulator: Simulator, out: str | os.PathLike[str], layout: Layout = "kitti", *, show_progress: bool = True
) -> None:
    """It goes on where it was stopped."""
    dataset = Dataset(simulator, outputs.as_path(out, "out"), layout)
    with dataset.holding():
        dataset.write(dataset.unfinished(range(simulator.variants)), show_progress=show_progress)


def _timeline(simulator: Simulator) -> tuple[np.ndarray, list[np.ndarray]]:
    """The scenario's frames and the other times at which a sensor fires; and each sensor's places among those."""
    own, times = simulator.firing_times(), simulator.times
    for fired in own:
        nearest = np.searchsorted(times, fired - INSTANT).clip(max=len(times) - 1)
        times = np.union1d(times, fired[np.abs(times[nearest] - fired) > INSTANT])
    return times, [np.searchsorted(times, fired - INSTANT) for fired in own]


def _observe(
    simulator: Simulator, times: np.ndarray, firings: Sequence[np.ndarray]
) -> Iterable[tuple[int, Observation, Observation]]:
    """Each frame's number, the sensors that fire in it, and the same with the latest of every sensor."""
    rig, fires = simulator.rig, np.array([np.isin(np.arange(len(times)), numbers) for numbers in firings]).T
    photos: dict[str, Any] = dict.fromkeys(rig.cameras)
    turns: dict[str, Any] = dict.fromkeys(rig.lidars)
    for number, (time, due) in enumerate(zip(times.tolist(), fires, strict=True)):
        cameras, lidars = [*itertools.compress(photos, due)], [*itertools.compress(turns, due[len(photos) :])]
        seen = simulator.step(time, sensors=cameras + lidars)
        seen = dataclasses.replace(  # A camera and a LiDAR may share a name.
            seen, cameras={x: seen.cameras[x] for x in cameras}, lidars={x: seen.lidars[x] for x in lidars}
        )
        if not number:
            _ = seen.collisions  # Indexes the street once, which else every thread would do.
        photos, turns = photos | seen.cameras, turns | seen.lidars
        yield number, seen, dataclasses.replace(seen, cameras=photos, lidars=turns)
