"""Write sensor data and labels for an edited drive."""

import time
from pathlib import Path

from absl import flags as absl_flags

from nerfjax.cli import common
from nerfjax.simulation.dataset import check_empty, write_dataset
from nerfjax.simulation.simulator import Simulator
from nerfjax.training.config import choose_implementation
from nerfjax.training.run import Run


def define_flags(flags: absl_flags.FlagValues) -> None:
    common.define_run(flags)
    absl_flags.DEFINE_string("scenario", None, "A TOML file of edits. Default: the drive as it was.", flag_values=flags)
    absl_flags.DEFINE_string("out", None, "A new or empty folder.", flag_values=flags, required=True)
    common.define_implementation(flags)


def run(flags: absl_flags.FlagValues) -> None:
    out, implementation, began = Path(flags.out).expanduser(), choose_implementation(flags.implementation), time.time()
    check_empty(out)
    simulator = Simulator(Run(flags.run, implementation=implementation), flags.scenario)
    write_dataset(simulator, out)
    variants, seconds = f"{simulator.variants} variant" + "s" * (simulator.variants > 1), time.time() - began
    print(f"Wrote {variants} to {out / 'training'} in {seconds:.1f} s, with the {implementation} implementation.")
    print(f"Videos are in {out / 'preview'}.")
