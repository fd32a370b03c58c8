"""Gathers runs into a table's rows. Runs share a row only if they differ in nothing but their seeds."""

import collections
import dataclasses
import os
import statistics
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

from nerfjax.data.posing.unposed import named_as_source
from nerfjax.studies.results import Result
from nerfjax.studies.sweep import scene_names

_Item = TypeVar("_Item")
NO_SOURCE = "from arrays"


class Measure(NamedTuple):
    """A column of figures. `key` heads it in CSV, where values are not divided by `unit`."""

    key: str
    heading: str
    digits: int
    read: Callable[[Result], float | None]
    unit: float = 1


def _metric(*keys: str) -> Callable[[Result], float | None]:
    def read(result: Result) -> Any:
        value: Any = result.metrics
        for key in keys:
            value = (value or {}).get(key)
        return value

    return read


def _splats(run: Result) -> int | None:
    return next((entry["splats"] for entry in reversed(run.log) if "splats" in entry), None) if run.metrics else None


MEASURES = (
    Measure("psnr", "PSNR (dB)", 2, _metric("psnr")),
    Measure("ssim", "SSIM", 4, _metric("ssim")),
    Measure("lpips", "LPIPS", 4, _metric("lpips")),
    Measure("actors_psnr", "Actors (dB)", 2, _metric("regions", "actors", "psnr")),
    Measure("moving_actors_psnr", "Moving actors (dB)", 2, _metric("regions", "moving_actors", "psnr")),
    Measure("median_depth_error", "LiDAR error (m)", 3, _metric("lidar", "median_depth_error")),
    Measure("training_seconds", "Training (s)", 1, _metric("training_seconds")),
    Measure("splats", "Splats", 0, _splats),
    Measure("peak_device_bytes", "Peak memory (GiB)", 2, _metric("peak_device_bytes"), unit=2**30),
)
_ALWAYS_SHOWN = {"psnr", "ssim", "training_seconds", "splats", "peak_device_bytes"}


class Figure(NamedTuple):
    """A mean over seeds, and their sample standard deviation if there are several."""

    mean: float
    spread: float | None


@dataclasses.dataclass(frozen=True)
class Row:
    """`seeds` holds each seed's runs: one, or in a mean over scenes, one of each scene."""

    labels: dict[str, str]
    seeds: list[list[Result]]

    def figure(self, measure: Measure) -> Figure | None:
        """None unless every run has it."""
        values: list[list[Any]] = [[measure.read(run) for run in runs] for runs in self.seeds]
        if any(None in of_seed for of_seed in values):
            return None
        means = [statistics.fmean(of_seed) for of_seed in values]
        return Figure(statistics.fmean(means), statistics.stdev(means) if means[1:] else None)


@dataclasses.dataclass(frozen=True)
class Table:
    """`scenes` has each scene's rows by its name, and `means` those over all scenes."""

    scenes: dict[str, list[Row]]
    means: list[Row]
    notes: list[str]

    @classmethod
    def of(cls, results: Sequence[Result], notes: Sequence[str] = ()) -> Self:
        differing = _differing(results)
        scenes = {name: _rows(name, runs, differing) for name, runs in _by_scene(results).items()}
        notes = [*notes, *(_standing(run) for run in results if run.status)]
        for name, rows in scenes.items():
            if len({run.protocol for row in rows for (run,) in row.seeds if run.metrics}) > 1:
                notes.append(f"The scores of {name} do not all compare: their views, sizes or backgrounds differ.")
        return cls(scenes, _means(list(scenes.values())), notes)

    @property
    def rows(self) -> list[Row]:
        return [row for rows in (*self.scenes.values(), self.means) for row in rows]

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.labels))

    @property
    def measures(self) -> list[Measure]:
        return [x for x in MEASURES if x.key in _ALWAYS_SHOWN or any(row.figure(x) for row in self.rows)]


def grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _differing(results: Sequence[Result]) -> list[str]:
    """One method's setting does not differ just because another method lacks it."""
    names = dict.fromkeys(name for run in results for name in run.settings)
    return [name for name in names if len({repr(run.settings[name]) for run in results if name in run.settings}) > 1]


def _by_scene(results: Sequence[Result]) -> dict[str, list[Result]]:
    """The path counts too, since copies with the same photos and cameras may differ in seed points or labels."""

    def capture(run: Result) -> Hashable:
        known = {x.photos for x in results if x.photos and (x.source, x.cameras) == (run.source, run.cameras)}
        photos = run.photos or (known.pop() if run.source and len(known) == 1 else None)
        return run.source, run.cameras, photos or run.source or run.folder

    def source(runs: list[Result]) -> str:
        return named_as_source(runs[0].source or NO_SOURCE)

    captures = grouped(results, capture)
    names, scenes = scene_names(map(source, captures)), {}
    for namesakes in grouped(captures, source):
        for number, runs in enumerate(namesakes, 1):
            scenes[names[source(runs)] + f" ({number})" * (len(namesakes) > 1)] = runs
    return scenes


def _rows(scene: str, runs: Sequence[Result], differing: Sequence[str]) -> list[Row]:
    rows = []
    for alike in grouped(runs, lambda run: (repr(sorted(run.settings.items())), run.protocol, run.status)):
        first, by_seed = alike[0], grouped(sorted(alike, key=lambda run: run.seed), lambda run: run.seed)
        labels = {"Scene": scene} | {name: _text(first.settings[name]) for name in differing if name in first.settings}
        labels |= {"Status": first.status} if first.status else {}
        for turn in range(max(map(len, by_seed))):  # A seed that was run twice says nothing of the spread over seeds.
            rows.append(Row(dict(labels), [[repeats[turn]] for repeats in by_seed if repeats[turn:]]))
    for lookalikes in grouped(rows, lambda row: repr(row.labels)):
        for row in lookalikes if lookalikes[1:] else ():
            row.labels["Runs"] = ", ".join(os.fspath(run.folder) for (run,) in row.seeds)
    return sorted(rows, key=lambda row: [_order(row.seeds[0][0].settings.get(name)) for name in differing])


def _means(scenes: Sequence[Sequence[Row]]) -> list[Row]:
    """For each choice of settings that every scene has finished, with the same seeds."""
    varied = {name for rows in scenes for name in _differing([row.seeds[0][0] for row in rows])}

    def choice(row: Row) -> str:
        run = row.seeds[0][0]
        chosen = sorted(item for item in run.settings.items() if item[0] not in run.by_capture - varied)
        return repr([chosen, [run.seed for (run,) in row.seeds]])

    means = []
    for rows in grouped((row for scene in scenes for row in scene if "Status" not in row.labels), choice):
        if 1 < len(scenes) == len(rows) == len({row.labels["Scene"] for row in rows}):
            shared = {name: x for name, x in rows[0].labels.items() if all(row.labels.get(name) == x for row in rows)}
            seeds = [[run for (run,) in runs] for runs in zip(*(row.seeds for row in rows), strict=True)]
            means.append(Row({"Scene": f"Mean of {len(scenes)} scenes"} | shared, seeds))
    return means


def _standing(run: Result) -> str:
    if run.status == "not scored":
        return f"{run.folder} is trained, but not scored: `nerfjax eval` scores it."
    return f"{run.folder} is at step {run.log[-1]['step'] if run.log else 0:,} of {run.settings['steps']:,}."


def _text(value: Any) -> str:
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _order(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (0, str(value))
