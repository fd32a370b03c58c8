"""Is the report right about programs that know nothing of nerfjax? Profiles each with its fault and without.

    python -m experiments.ordinary_programs --out=DIR [--only=sampler] [--scale=8]

Each times its own loop, with and without the profiler. It takes Flax, Diffrax and PyTorch, and a GPU needs
`--scale=8` to be busy. A CPU shows neither `host_control_flow` nor `tensor_cores_unused`, nor profiles PyTorch.
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from absl import app, flags

FAULTS = {
    "transformer": "periodic_stall",
    "conv_net": "data_starvation",
    "ode_solver": "host_control_flow",
    "sampler": "recompilation",
    "rnn": "host_callback",
    "product": "tensor_cores_unused",
    "torch_net": "data_starvation",
    "classifier": "periodic_stall",
    "neural_ode": "host_callback",
    "decoder": "device_copies",
}
LEAST_ATTRIBUTED, CLOCK_TOLERANCE, SAVING_TOLERANCE = 0.9, 0.05, 0.2

OUT = flags.DEFINE_string("out", None, "An empty folder for the captures.", required=True)
ONLY = flags.DEFINE_multi_enum("only", list(FAULTS), list(FAULTS), "Check only these.")
SCALE = flags.DEFINE_integer("scale", 1, "How much larger to make each program.")

Check = tuple[bool, str]


def own_figures(command: list[str]) -> dict[str, float]:
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return {name: float(value) for name, value in re.findall(r"^(seconds|flops) a \w+: (\S+)$", printed, re.MULTILINE)}


def measure(name: str, has_fault: bool) -> tuple[dict[str, Any], dict[str, float], float]:
    """The report, what the program said under the profiler, and its step without one."""
    script, out = Path(__file__).parent / "ordinary" / f"{name}.py", Path(OUT.value) / (name + "_fault" * has_fault)
    program = [sys.executable, str(script), f"--scale={SCALE.value}", *["--fault"] * has_fault]
    own = own_figures([sys.executable, "-m", "nerfjax", "profile", f"--out={out}", "--", *program])
    return json.loads((out / "report.json").read_bytes()), own, own_figures(program)["seconds"]


def near(what: str, reported: float | None, true: float, tolerance: float) -> Check:
    return abs((reported or 0) - true) <= tolerance * true, f"{what}: {reported or 0:.3g} for {true:.3g}"


def checks(name: str) -> Iterator[Check]:
    (faulty, faulty_own, slow), (cured, cured_own, quick) = (measure(name, fault) for fault in (True, False))
    for report, own, which in (faulty, faulty_own, "with the fault"), (cured, cured_own, "cured"):
        yield near(f"step, {which}", report["step_seconds"], own["seconds"], CLOCK_TOLERANCE)
        if not name.startswith("torch"):
            share = report["attributed_fraction"]
            yield share >= LEAST_ATTRIBUTED, f"attributed, {which}: {share:.1%}"
    if "flops" in cured_own:
        yield near("FLOP/s", cured["products"][0]["flops_per_second"], cured_own["flops"], CLOCK_TOLERANCE)
    found, alarms = ([finding["kind"] for finding in report["findings"]] for report in (faulty, cured))
    yield found[:1] == [FAULTS[name]], f"findings, with the fault: {found}"
    yield not alarms, f"findings, cured: {alarms}"
    if found:
        yield near("saving", faulty["findings"][0]["saving"], 1 - quick / slow, SAVING_TOLERANCE)


def main(_: list[str]) -> bool:
    misses = 0
    for name in ONLY.value:
        for holds, words in checks(name):
            misses += not holds
            print(f"{'ok' if holds else 'MISSED':<8}{name:<13}{words}", flush=True)
    return misses > 0


if __name__ == "__main__":
    app.run(main)
