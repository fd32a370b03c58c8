"""Run any command under a profiler, and report where its time goes and why."""

import contextlib
from pathlib import Path

from absl import flags as absl_flags

from nerfjax.cli import config_flags, importing
from nerfjax.cli.report import define_shared_flags, read_shared_flags, report
from nerfjax.profiling.capture.nsight import Span
from nerfjax.profiling.capture.passes import HOT_KERNELS, capture, marks_its_window
from nerfjax.profiling.capture.window import rank_folder
from nerfjax.runtime.cluster import ClusterConfig
from nerfjax.runtime.errors import InputError


def define_flags(flags: absl_flags.FlagValues) -> None:
    def define_count(name: str, default: int | None, help_text: str) -> None:
        absl_flags.DEFINE_integer(name, default, help_text, lower_bound=0, flag_values=flags)

    absl_flags.DEFINE_string("out", None, "An empty folder for the capture.", flag_values=flags, required=True)
    define_shared_flags(flags)
    importing.define_flag(flags)
    kernels = f"How many hot kernels ncu measures, in a second run. Default: {HOT_KERNELS} for train and render, or 0."
    define_count("kernels", None, kernels)
    define_count("delay", 0, "Seconds of the command to leave out.")
    define_count("duration", 0, "Seconds to capture, after which the command is stopped. 0 waits for its end.")
    marked = "Capture only from cuProfilerStart to cuProfilerStop. The default for train and render: see --nomarked."
    absl_flags.DEFINE_bool("marked", None, marked, flag_values=flags)


def run(flags: absl_flags.FlagValues, command: list[str]) -> None:
    if module := flags["import"].value:
        if not marks_its_window(command):
            raise InputError("--import is passed on to `nerfjax train` and `render`. Give it to this command itself")
        command = [*command, f"--import={module}"]
    processes, options = _processes_of(command), read_shared_flags(flags)
    out = Path(flags.out).expanduser() / rank_folder(processes.number, processes.size)
    if options["baseline"]:  # A mistake is better said before the run.
        options["baseline"] = _report_folder(options["baseline"], processes.number)
    span = Span(marks_its_window(command) if flags.marked is None else flags.marked, flags.delay, flags.duration)
    by_default = HOT_KERNELS if span.marked and marks_its_window(command) else 0
    kernels = by_default if flags.kernels is None else flags.kernels
    timeline, counters = capture(command, out, span, kernels, alone=processes.size == 1)
    summary = report(timeline, out, counters=counters, **options)
    print(summary.splitlines()[-1] if processes.number else summary)


def _report_folder(baseline: Path, rank: int) -> Path:
    """Of a run of several processes, that of the same rank, or the first if it had fewer."""
    for folder in (baseline, baseline / f"rank-{rank}", baseline / "rank-0"):
        if (folder / "report.json").is_file():
            return folder
    raise InputError(f"{baseline}: holds no report.json. Give the --out of an earlier `profile` or `report`")


def _processes_of(command: list[str]) -> ClusterConfig:
    """By the command's own `--cluster` flags, or else by Slurm."""
    flags = absl_flags.FlagValues()
    config_flags.define(flags, ClusterConfig, "cluster")
    flags.set_gnu_getopt()
    with contextlib.suppress(absl_flags.Error):  # The command will name its own mistakes.
        flags(command, known_only=True)
    flags.mark_as_parsed()
    return config_flags.parse(flags, ClusterConfig, "cluster")
