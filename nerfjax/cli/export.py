"""Write a run's splats to a file that other tools open."""

from absl import flags as absl_flags

from nerfjax.cli import common
from nerfjax.training.run import Run


def define_flags(flags: absl_flags.FlagValues) -> None:
    common.define_run(flags)
    absl_flags.DEFINE_string("out", None, "NAME.ply, .splat, .spz or .usdz.", flag_values=flags, required=True)


def run(flags: absl_flags.FlagValues) -> None:
    Run(flags.run).export(flags.out)
    print(f"Wrote {flags.out}.")
