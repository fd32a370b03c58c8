"""Run a command under nsys and ncu, and report where its time goes and why."""

import contextlib
from pathlib import Path

from absl import flags as absl_flags

from nerfjax.cli import config_flags
from nerfjax.cli.report import define_price, read_price
from nerfjax.cluster import ClusterConfig
from nerfjax.errors import InputError
from nerfjax.profiling.capture import HOT_KERNELS, capture
from nerfjax.profiling.nsight import Span
from nerfjax.profiling.report import write_report
from nerfjax.profiling.window import rank_folder


def define_flags(flags: absl_flags.FlagValues) -> None:
    def define_count(name: str, default: int, help_text: str) -> None:
        absl_flags.DEFINE_integer(name, default, help_text, lower_bound=0, flag_values=flags)

    absl_flags.DEFINE_string("out", None, "An empty folder for the capture.", flag_values=flags, required=True)
    absl_flags.DEFINE_string("baseline", None, "An earlier --out to compare with.", flag_values=flags)
    define_price(flags)
    define_count("kernels", HOT_KERNELS, "How many hot kernels ncu measures, in a second run. 0 skips that run.")
    define_count("delay", 0, "Seconds of the command to leave out.")
    define_count("duration", 0, "Seconds to capture, after which the command is stopped. 0 waits for its end.")
    marked = "Capture only between the command's calls of cuProfilerStart and cuProfilerStop."
    absl_flags.DEFINE_bool("marked", False, marked, flag_values=flags)


def run(flags: absl_flags.FlagValues, command: list[str]) -> None:
    out, baseline = Path(flags.out).expanduser(), flags.baseline and Path(flags.baseline).expanduser()
    processes = _processes_of(command)
    out = out / rank_folder(processes.number, processes.size)
    baseline = baseline and _report_folder(baseline, processes.number)  # A mistake is better said before the run.
    price = read_price(flags)
    span = Span(flags.marked, flags.delay, flags.duration)
    timeline, counters = capture(command, out, span, flags.kernels, alone=processes.size == 1)
    summary = write_report(timeline, out, counters=counters, baseline=baseline, price_per_hour=price)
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
