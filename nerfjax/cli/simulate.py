"""Write sensor data and labels for an edited drive."""

import contextlib
import time
import typing

from absl import flags as absl_flags

from nerfjax.cli import common, config_flags
from nerfjax.data.formats.nuscenes.writer import VERSION
from nerfjax.runtime import cluster, outputs
from nerfjax.simulation.output.dataset import Dataset, Layout
from nerfjax.simulation.output.report import warnings
from nerfjax.simulation.scenario import worked_scenarios
from nerfjax.simulation.simulator import Simulator
from nerfjax.training.config import choose_implementation
from nerfjax.training.run import Run


def define_flags(flags: absl_flags.FlagValues) -> None:
    common.define_run(flags)
    scenarios = f"A TOML file of edits, or one of {', '.join(worked_scenarios())}. Default: the drive as it was."
    absl_flags.DEFINE_string("scenario", None, scenarios, flag_values=flags)
    out = "A new or empty folder, or one that this command left unfinished."
    absl_flags.DEFINE_string("out", None, out, flag_values=flags, required=True)
    absl_flags.DEFINE_enum("layout", "kitti", typing.get_args(Layout), "Of the files.", flag_values=flags)
    common.define_implementation(flags)
    config_flags.define(flags, cluster.ClusterConfig, "cluster")


def run(flags: absl_flags.FlagValues) -> None:
    out, began = outputs.as_path(flags.out, "--out"), time.time()
    processes = config_flags.parse(flags, cluster.ClusterConfig, "cluster")
    with contextlib.ExitStack() as stack:
        with cluster.joining(processes):
            cluster.check_alike(run=str(outputs.as_path(flags.run, "--run").resolve()), out=str(out.resolve()))
            with cluster.together():
                implementation = choose_implementation(flags.implementation)
                simulator = Simulator(Run(flags.run, implementation=implementation), flags.scenario)
            dataset = Dataset(simulator, out, flags.layout)
            cluster.check_alike(scenario=dataset.job)
            with cluster.together():
                if cluster.is_leader():
                    stack.enter_context(dataset.holding())

        own = range(processes.number, simulator.variants, processes.size)
        variants = dataset.unfinished(own)
        dataset.write(variants, show_progress=processes.number == 0)
    share = f"{len(variants)} of " * (len(variants) < simulator.variants)
    written, seconds = f"{share}{simulator.variants} variant" + "s" * (simulator.variants > 1), time.time() - began
    print(f"Wrote {written} to {dataset.root} in {seconds:.1f} s, with the {implementation} implementation.")
    if earlier := len(own) - len(variants):
        print(f"{earlier} had been finished before.")
    if flags.layout == "nuscenes":
        print(f"Its tables are version {VERSION}. As in nuScenes, the photos are undistorted.")
    for line in warnings(out, own):
        print(line)
    print(f"Videos are in {out / 'preview'}, and each frame's collisions and support in {out / 'reports'}.")
