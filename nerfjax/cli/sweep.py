"""Train a grid of settings over scenes and seeds, one run to each free GPU, here or on Slurm."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from absl import flags as absl_flags

from nerfjax import methods
from nerfjax.cli import config_flags, parsing, table, train
from nerfjax.data.demo import street
from nerfjax.data.load import exists
from nerfjax.runtime import outputs
from nerfjax.runtime.errors import InputError
from nerfjax.studies.job import Job
from nerfjax.studies.local import Local
from nerfjax.studies.slurm import Slurm
from nerfjax.studies.sweep import MAX_RUNS, Launcher, run_name, scene_names, sweep
from nerfjax.training.config import TrainConfig

_NOT_PASSED_ON = {"data", "out", "seed", "resume", "devices", "shard", "view", "host", "port", "cluster", "window"}
_CURVE_POINTS = 10


def define_flags(flags: absl_flags.FlagValues) -> None:
    on: dict[str, Any] = {"flag_values": flags}
    absl_flags.DEFINE_string("out", None, "The sweep's folder. Give it again to go on.", required=True, **on)
    absl_flags.DEFINE_multi_string("data", None, "A capture. Repeat the flag for each. Default: demo.", **on)
    absl_flags.DEFINE_multi_string("vary", None, "FLAG=A,B: the values to try. Repeat it for a grid.", **on)
    absl_flags.DEFINE_string("seeds", "0", "Such as 0,1,2.", **on)
    absl_flags.DEFINE_list("gpus", None, "Use these, such as 0,1, even if others do. Default: the free ones.", **on)
    help_text = "The most runs at once. Default: one for each GPU, or 1 on the CPU."
    absl_flags.DEFINE_integer("parallel", None, help_text, lower_bound=1, **on)
    absl_flags.DEFINE_bool("slurm", False, "Submit each run as a Slurm job with one GPU.", **on)
    absl_flags.DEFINE_multi_string("sbatch", None, "An option of sbatch, such as partition=gpu. May be repeated.", **on)
    absl_flags.DEFINE_integer("minutes", 120, "A Slurm job's time limit.", lower_bound=3, **on)
    absl_flags.DEFINE_bool("dry_run", False, "Check the flags and print each run's command.", **on)
    training = _training_flags()
    for name in filter(_is_passed_on, training):
        flags[name] = training[name]


def run(flags: absl_flags.FlagValues) -> None:
    out = outputs.as_path(flags.out)
    jobs, launcher = _jobs(flags, out.resolve()), _launcher(flags)
    if flags.dry_run:
        print(*(job.command for job in jobs), sep="\n")
        return
    failed = sweep(jobs, launcher)
    if len(failed) < len(jobs):
        table.show([out], out)
    if failed:
        causes = "".join(f"\n  {job.name}: {job.failure()}\n    Its log is {job.log}" for job in failed)
        raise InputError(f"{len(failed)} of {len(jobs)} runs failed. The same command tries them again.{causes}")


def _training_flags() -> absl_flags.FlagValues:
    train.define_flags(flags := absl_flags.FlagValues())
    flags.set_default("evals", _CURVE_POINTS)
    flags.set_default("out", ".")
    return flags


def _is_passed_on(name: str) -> bool:
    return name.partition(".")[0] not in _NOT_PASSED_ON


def _launcher(flags: absl_flags.FlagValues) -> Launcher:
    for name in ("gpus",) if flags.slurm else ("sbatch", "minutes"):
        if flags[name].present:
            raise InputError(f"--{name} has no effect {'with' if flags.slurm else 'without'} --slurm")
    if not flags.slurm:
        return Local(flags.gpus or (), flags.parallel)
    options = (option.lstrip("-").partition("=") for option in flags.sbatch or ())
    return Slurm({name.replace("_", "-"): value or True for name, _, value in options}, flags.minutes, flags.parallel)


def _jobs(flags: absl_flags.FlagValues, out: Path) -> list[Job]:
    """Seeds come last, so that a sweep that is part of the way has tried the most settings."""
    axes, scenes = _axes(flags.vary or []), scene_names(map(_source, flags.data or ["demo"]))
    try:
        seeds = dict.fromkeys(TrainConfig(seed=int(seed)).seed for seed in flags.seeds.split(","))
    except ValueError:
        raise InputError(f"--seeds={flags.seeds}: give whole numbers from 0, as in --seeds=0,1,2") from None
    if (count := len(scenes) * len(seeds) * math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise InputError(f"{count:,} runs are over the limit of {MAX_RUNS:,}. Vary less")
    fixed = {name: flags[name].value for name in _training_flags() if _is_passed_on(name) and flags[name].present}
    points = list(_grid(fixed, axes))
    return [
        Job(out, run_name(scene, varied, seed), {"data": source, **settings, "seed": seed})
        for seed, (source, scene), (varied, settings) in itertools.product(seeds, scenes.items(), points)
    ]


def _source(data: str) -> str:
    if data == "demo":
        return data
    if data.partition(":")[0] == street.NAME:
        return street.StreetConfig.parse(data).source
    if not exists(path := outputs.as_path(data)):
        raise InputError(f"{data}: there is no such capture." + " For several, repeat --data." * ("," in data))
    return str(path.parent.resolve() / path.name if path.is_symlink() else path.resolve())


def _axes(varied: list[str]) -> dict[str, list[str]]:
    axes: dict[str, list[str]] = {}
    for text in varied:
        name, equals, values = text.lstrip("-").partition("=")
        if not equals:
            raise InputError(f"--vary={text}: give a flag and its values, as in --vary=splat.sh_degree=1,3")
        axes.setdefault(name, []).extend(value.strip() for value in values.split(","))
    return axes


def _grid(fixed: dict[str, Any], axes: dict[str, list[str]]) -> Iterator[tuple[dict[str, str], dict[str, Any]]]:
    """Each distinct point's varied flags, and all its settings. A method's flags go only to its own runs."""
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    parsed = [_settings(fixed | varied) for varied in points]
    owners, seen, used = {method.name for method in methods.offered()}, set(), set[str]()
    for varied, settings in zip(points, parsed, strict=True):
        # With no --method, the capture chooses between these two.
        others = owners - ({settings["method"]} if "method" in settings else {"splat", "drive"})
        settings = {name: x for name, x in settings.items() if name.partition(".")[0] not in others}
        used.update(settings)
        if (key := repr(sorted(settings.items()))) not in seen:
            seen.add(key)
            yield {name: x for name, x in varied.items() if name.partition(".")[0] not in others}, settings
    if unused := sorted({name for settings in parsed for name in settings} - used):
        raise InputError(f"--{unused[0]} has no effect on these runs. Add --method={unused[0].partition('.')[0]}")


def _settings(given: dict[str, Any]) -> dict[str, Any]:
    """As `train` will read them, with presets and flag files spelt out. Refuses what it would refuse."""
    parsing.parse(flags := _training_flags(), [f"--{name}={value}" for name, value in given.items()])
    if ours := [name for name in flags if flags[name].present and not _is_passed_on(name)]:
        raise InputError(f"--{ours[0]} cannot be varied. For scenes, repeat --data, and for seeds, give --seeds")
    config_flags.parse(flags, TrainConfig)
    for method in methods.offered():
        config_flags.parse(flags, method.config_type, method.name)
    return {name: flags[name].value for name in flags if flags[name].present or name == "evals"}
