"""How fast does a run of a drive re-simulate? Times cameras alone, LiDARs alone, and many variants to disk.

python -m experiments.simulation_speed --run=runs/kitti --scratch=path/with/room
"""

import json
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
from absl import app, flags

from nerfjax.runtime import environment
from nerfjax.simulation.output.dataset import write_dataset
from nerfjax.simulation.simulator import Simulator

_RUN = flags.DEFINE_string("run", None, "Of the drive method.", required=True)
_VARIANTS = flags.DEFINE_integer("variants", 100, "How many to write.")
_PASSES = flags.DEFINE_integer("passes", 5, "Of the drive, for each rate.")
_SCRATCH = flags.DEFINE_string("scratch", None, "Where they are written, and then deleted. Default: the system's.")

VARIED = {
    "ego": {"shift": {"min": -1, "max": 1}, "speed": {"min": 0.8, "max": 1}},
    "obstacles": [{"shape": "box", "at": [{"min": 15, "max": 40}, {"min": -3, "max": -2}]}],
    "weather": {"visibility": {"min": 40, "max": 1000}, "rain": {"min": 0, "max": 20}},
    "light": {"dusk": {"min": 0, "max": 0.6}},
}


def per_second(simulator: Simulator, sensors: Sequence[str], *, posed: bool = False) -> float:
    """Through `step`, as a policy calls it: each result is complete, on the device, before the next is asked for."""
    times, egos = simulator.times.tolist(), simulator.ego.at(simulator.times)
    actors = [{x.id: x.trajectory.at(moment) for x in simulator.actors if x.is_present(moment)} for moment in times]

    def drive_once() -> None:
        for moment, ego, boxes in zip(times, egos, actors, strict=True):
            seen = simulator.step(moment, ego if posed else None, sensors=sensors, actors=boxes if posed else None)
            jax.block_until_ready([x[1:] for x in (*seen.cameras.values(), *seen.lidars.values())])

    drive_once()  # compiles, and grows the buffers
    began = time.perf_counter()
    for _ in range(_PASSES.value):
        drive_once()
    return _PASSES.value * len(simulator.times) * len(sensors) / (time.perf_counter() - began)


def to_disk() -> dict[str, Any]:
    """From opening the run, so checking the variants and compiling count too."""
    with tempfile.TemporaryDirectory(dir=_SCRATCH.value) as out:
        began = time.perf_counter()
        write_dataset(Simulator(_RUN.value, VARIED | {"variants": _VARIANTS.value}), out)
        seconds = time.perf_counter() - began
        sizes = [file.stat().st_size for file in Path(out).rglob("*.*")]
    return {"variants": _VARIANTS.value, "seconds": seconds, "files": len(sizes), "gigabytes": sum(sizes) / 1e9}


def main(_: list[str]) -> None:
    simulator = Simulator(_RUN.value)
    rig = simulator.rig
    rates = {
        "device": environment.device_name(),
        "cameras": [f"{camera.width}x{camera.height}" for camera in rig.cameras.values()],
        "lidars": [f"{lidar.beams}x{lidar.columns}" for lidar in rig.lidars.values()],
        "frames_per_second": per_second(simulator, [*rig.cameras]),
        "frames_per_second_all_posed": per_second(simulator, [*rig.cameras], posed=True),
        "sweeps_per_second": per_second(simulator, [*rig.lidars]),
    }
    print(json.dumps(rates), flush=True)
    print(json.dumps(to_disk()))


if __name__ == "__main__":
    app.run(main)
