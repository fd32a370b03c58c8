"""Score a run on its held-out views."""

from absl import flags as absl_flags

from nerfjax.cli import common
from nerfjax.training.run import Run


def define_flags(flags: absl_flags.FlagValues) -> None:
    common.define_run(flags)
    absl_flags.DEFINE_string("data", None, "The run's capture, if it has moved.", flag_values=flags)
    absl_flags.DEFINE_bool("lpips", False, "Also score LPIPS. The first use downloads VGG-16.", flag_values=flags)
    absl_flags.DEFINE_string("lpips_weights", None, "Score LPIPS with the weights in this folder.", flag_values=flags)
    common.define_implementation(flags)


def run(flags: absl_flags.FlagValues) -> None:
    trained = Run(flags.run, implementation=flags.implementation)
    common.print_scores(trained.evaluate(flags.data, lpips=flags.lpips_weights or flags.lpips), trained.folder)
