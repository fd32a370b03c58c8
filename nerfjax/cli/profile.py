"""Run a command under nsys and ncu, and report where its time goes and why."""

from pathlib import Path

from absl import flags as absl_flags

from nerfjax.cli.report import define_price, read_price
from nerfjax.errors import InputError
from nerfjax.profiling.capture import HOT_KERNELS, capture
from nerfjax.profiling.nsight import Span
from nerfjax.profiling.report import write_report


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
    if baseline and not (baseline / "report.json").is_file():  # Better said now than after the run.
        raise InputError(f"{baseline}: holds no report.json. Give the --out of an earlier `profile` or `report`")
    price = read_price(flags)
    timeline, counters = capture(command, out, Span(flags.marked, flags.delay, flags.duration), flags.kernels)
    print(write_report(timeline, out, counters=counters, baseline=baseline, price_per_hour=price))
