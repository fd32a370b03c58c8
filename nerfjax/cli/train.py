"""Fit a scene to a capture, then score it on the held-out views."""

import contextlib
import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from absl import flags as absl_flags

from nerfjax import methods
from nerfjax.cli import common, config_flags, importing, process
from nerfjax.cli.poses import showing_progress
from nerfjax.data.capture import Capture
from nerfjax.data.load import find_unposed, load_capture
from nerfjax.data.posing.poses import kept_poses
from nerfjax.profiling.capture.window import Window, WindowConfig
from nerfjax.runtime import cluster, environment
from nerfjax.runtime.environment import programs
from nerfjax.runtime.errors import InputError
from nerfjax.training import plan
from nerfjax.training.checkpoint import Checkpoints
from nerfjax.training.config import TrainConfig, choose_implementation
from nerfjax.training.profile_window import TrainingWindow
from nerfjax.training.run import Run
from nerfjax.training.train import train
from nerfjax.training.trainer import Trainer
from nerfjax.viewer.server import serving


def define_flags(flags: absl_flags.FlagValues) -> None:
    names = [method.name for method in methods.offered()]
    help_text = "A video, a folder of photos, or a posed capture's folder or file. Default: demo."
    absl_flags.DEFINE_string("data", None, help_text, flag_values=flags)
    absl_flags.DEFINE_string("out", None, "The run's folder.", flag_values=flags, required=True)
    help_text = "What to fit. Default: drive if the capture has LiDAR, and else splat."
    absl_flags.DEFINE_enum("method", None, names, help_text, flag_values=flags)
    absl_flags.DEFINE_bool("resume", False, "Go on from the last checkpoint in --out, if any.", flag_values=flags)
    absl_flags.DEFINE_bool("view", False, "Show the run in the browser as it trains.", flag_values=flags)
    common.define_address(flags)
    importing.define_flag(flags)
    config_flags.define(flags, TrainConfig)
    config_flags.define(flags, cluster.ClusterConfig, "cluster")
    config_flags.define(flags, WindowConfig, "window")
    for method in methods.offered():
        config_flags.define(flags, method.config_type, method.name)


def run(flags: absl_flags.FlagValues) -> None:
    processes = config_flags.parse(flags, cluster.ClusterConfig, "cluster")
    if flags.view and processes.size > 1:
        raise InputError("--view needs a run of one process. Watch its checkpoints with `nerfjax view --run`")
    if not flags.view:
        common.warn_if_given(flags, "host|port", "without --view")
    posed = _pose_if_needed(flags)  # before the processes join, since they would not wait so long for each other
    if flags["import"].value or flags.view or processes.size > 1:
        process.is_ours = False
    scores: dict[str, Any] = {}
    with cluster.joining(processes):
        cluster.check_alike(data=posed and zlib.crc32((posed / "sparse/0/images.bin").read_bytes()))
        trained, capture = _train(flags, posed or flags.data, scores)
    if processes.number == 0:
        common.print_scores(scores or trained.evaluate(capture), trained.folder)


def _pose_if_needed(flags: absl_flags.FlagValues) -> Path | None:
    """The capture that is made of a video or of photos without poses. That takes long, so flags are checked first."""
    if not (flags.data and (unposed := find_unposed(flags.data))):
        return None
    if not unposed.kept():
        out = Path(flags.out).expanduser()
        if plan.earlier_record(out, flags.resume) and Checkpoints(out).latest() is not None:
            raise InputError(
                f"{flags.data}: has no poses, so it is not what {flags.out} was trained on, or has changed since. "
                "Resume without --data, or train into another folder"
            )
        method = methods.named(flags.method or "splat")
        _refuse_other_methods_flags(flags, method.name)
        config_flags.parse(flags, method.config_type, method.name)
        config_flags.parse(flags, TrainConfig)
    with showing_progress() as report:
        return kept_poses(unposed, report)


def _train(flags: absl_flags.FlagValues, data: str | Path | None, scores: dict[str, Any]) -> tuple[Run, Capture]:
    """Fills `scores` too, unless other processes would have to wait for that."""
    with cluster.together():
        window = Window.requested(config_flags.parse(flags, WindowConfig, "window"))
        if window and flags.view:
            raise InputError("--view would be profiled too. Leave it out")
        out, resume = (window.stand_in, True) if window and window.is_replay else (Path(flags.out), flags.resume)
        earlier = plan.earlier_record(out.expanduser(), resume)
        config = config_flags.parse(flags, TrainConfig)
        choose_implementation(config.implementation)  # It is refused before a capture is read, which can take long.

        cache = environment.enable_compilation_cache()
        process.is_ours &= not window
        if process.is_ours and jax.default_backend() == "gpu" and jax.config.values["jax_enable_compilation_cache"]:
            programs.enable(cache)
        source = data or (earlier and earlier.find_data()) or "demo"
        goes_on = Checkpoints(out.expanduser()).latest() is not None
        capture = earlier.load_capture(source) if earlier and goes_on else load_capture(source)
    if flags.method:
        method = methods.named(flags.method)
    else:
        method = earlier.method if earlier else methods.default_for(capture)
    _refuse_other_methods_flags(flags, method.name)
    method_config: object = config_flags.parse(flags, method.config_type, method.name)
    if not window:
        common.warn_if_given(flags, r"window\..*", "without --window.out or `nerfjax profile`")
    if not earlier:
        strategy = flags["splat.strategy"].value
        idle = "mcmc" if strategy == "classic" else "classic"
        common.warn_if_given(flags, rf"splat\.{idle}\..*", f"with --splat.strategy={strategy}")
    watch = TrainingWindow(window) if window else None
    on_start: Callable[[Trainer], None] | None = watch
    given = {name for name in flags if flags[name].present}
    with contextlib.ExitStack() as stack:
        if flags.view:
            from nerfjax.viewer.viewer import train_in_view  # It takes a while to import.

            on_start = functools.partial(train_in_view, stack.enter_context(serving(flags.host, flags.port)), out)
        on_end = (lambda run: scores.update(run.evaluate(capture))) if cluster.is_alone() and not window else None
        trained = train(
            capture, out, config, method_config, resume=resume, on_start=on_start, on_end=on_end, explicit=given
        )
    if watch and not watch.was_reached:
        raise InputError(
            f"{out}: this run is finished, so no step is left to profile. Train into a new --out, or resume a "
            f"copy of it with more --steps than its {trained.step:,}"
        )
    return trained, capture


def _refuse_other_methods_flags(flags: absl_flags.FlagValues, chosen: str) -> None:
    others = {method.name for method in methods.offered()} - {chosen}
    for name in flags:
        owner = name.partition(".")[0]
        if owner in others and flags[name].present:
            raise InputError(f"--{name} has no effect on a {chosen} run. Leave it out, or train with --method={owner}")
