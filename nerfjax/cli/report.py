"""Turn a profiler's capture into a report."""

import math
from pathlib import Path

from absl import flags as absl_flags

from nerfjax.errors import InputError
from nerfjax.profiling.report import write_report


def define_flags(flags: absl_flags.FlagValues) -> None:
    timeline = "The timeline: a .nsys-rep, its .sqlite export, or a jax.profiler .xplane.pb."
    absl_flags.DEFINE_string("nsys", None, timeline, required=True, flag_values=flags)
    absl_flags.DEFINE_string("ncu", None, "Kernel counters: a .ncu-rep or its .csv export.", flag_values=flags)
    absl_flags.DEFINE_string("baseline", None, "An earlier report's folder, to compare with.", flag_values=flags)
    define_price(flags)
    absl_flags.DEFINE_string("out", None, "The folder for report.html and .json.", required=True, flag_values=flags)


def run(flags: absl_flags.FlagValues) -> None:
    summary = write_report(
        Path(flags.nsys).expanduser(),
        Path(flags.out).expanduser(),
        counters=Path(flags.ncu).expanduser() if flags.ncu else None,
        baseline=Path(flags.baseline).expanduser() if flags.baseline else None,
        price_per_hour=read_price(flags),
    )
    print(summary)


def define_price(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_float("price_per_hour", None, "The GPU's price, for the cost per scene.", flag_values=flags)


def read_price(flags: absl_flags.FlagValues) -> float | None:
    if flags.price_per_hour is not None and not 0 <= flags.price_per_hour < math.inf:
        raise InputError(f"--price_per_hour must be 0 or more, not {flags.price_per_hour}.")
    return flags.price_per_hour
