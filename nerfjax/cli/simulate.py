"""Write sensor data and labels for an edited drive."""

import time
from pathlib import Path

from absl import flags as absl_flags

from nerfjax import cluster
from nerfjax.cli import common, config_flags
from nerfjax.simulation.dataset import check_empty, make_folders, write_variants
from nerfjax.simulation.simulator import Simulator
from nerfjax.training.config import choose_implementation
from nerfjax.training.run import Run


def define_flags(flags: absl_flags.FlagValues) -> None:
    common.define_run(flags)
    absl_flags.DEFINE_string("scenario", None, "A TOML file of edits. Default: the drive as it was.", flag_values=flags)
    absl_flags.DEFINE_string("out", None, "A new or empty folder.", flag_values=flags, required=True)
    common.define_implementation(flags)
    config_flags.define(flags, cluster.ClusterConfig, "cluster")


def run(flags: absl_flags.FlagValues) -> None:
    out, began = Path(flags.out).expanduser(), time.time()
    processes = config_flags.parse(flags, cluster.ClusterConfig, "cluster")
    with cluster.joining(processes):
        cluster.check_alike(run=str(Path(flags.run).expanduser().resolve()), out=str(out.resolve()))
        with cluster.together():
            implementation = choose_implementation(flags.implementation)
            check_empty(out)
            simulator = Simulator(Run(flags.run, implementation=implementation), flags.scenario)
        with cluster.together():
            if cluster.is_leader():
                make_folders(out)

    variants = range(processes.number, simulator.variants, processes.size)
    write_variants(simulator, out, variants, show_progress=processes.number == 0)
    share = f"{len(variants)} of " * (processes.size > 1)
    written, seconds = f"{share}{simulator.variants} variant" + "s" * (simulator.variants > 1), time.time() - began
    print(f"Wrote {written} to {out / 'training'} in {seconds:.1f} s, with the {implementation} implementation.")
    print(f"Videos are in {out / 'preview'}.")
