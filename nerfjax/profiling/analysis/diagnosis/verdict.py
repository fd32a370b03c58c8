"""Gathers the findings of every device, and sums them up in a sentence."""

import dataclasses
from collections.abc import Mapping, Sequence

from nerfjax.profiling.analysis.diagnosis.busy import computing, diagnose_collectives, diagnose_device
from nerfjax.profiling.analysis.diagnosis.findings import Cause, Finding
from nerfjax.profiling.analysis.diagnosis.gaps import Gap
from nerfjax.profiling.analysis.diagnosis.kernels import diagnose_kernel
from nerfjax.profiling.analysis.diagnosis.tensor_cores import diagnose_products
from nerfjax.profiling.analysis.diagnosis.waiting import diagnose_waiting
from nerfjax.profiling.analysis.products import ProductTime
from nerfjax.profiling.analysis.tables import KernelTime, StageTime
from nerfjax.profiling.readers.scopes import UNATTRIBUTED
from nerfjax.profiling.readers.timeline import SECOND, Kind, Timeline, function_name, is_collective
from nerfjax.profiling.units import percent

# As shares of the step.
HOT = 0.05
NOTABLE = 0.15
EXAMINED = 0.8
"""To say that nothing is left to gain, the counters must cover this much."""


def diagnose(
    warm: Timeline,
    gaps: Mapping[int, Sequence[Gap]],
    kernels: Sequence[KernelTime],
    products: Sequence[ProductTime],
    loads_before: Sequence[float],
) -> list[Finding]:
    """Worst first. A cause that several devices have is given once, for the one that it costs the most."""
    loads = dict(enumerate(loads_before if warm.on_gpu else []))
    own = {
        x.index: [*diagnose_waiting(x, gaps[x.index]), *diagnose_device(x, loads.get(x.index, 0))] for x in warm.devices
    }
    findings = {found.kind: found for found in diagnose_collectives(warm, own)}
    # A device that is given next to nothing holds nobody up, unless they meet in a collective.
    used = [x.index for x in warm.devices if findings or computing(x) >= HOT * computing(warm.devices[0])]
    for index, found in sorted(((x, found) for x in used for found in own[x]), key=lambda item: -item[1].saving):
        evidence = f"On device {index}: {found.evidence}" if warm.others else found.evidence
        findings.setdefault(found.kind, dataclasses.replace(found, evidence=evidence))
    shares = _shares_of_the_step(warm)
    within_kernels = [
        found
        for kernel in kernels
        if kernel.counters and kernel.name in shares
        for found in diagnose_kernel(kernel.counters, min(shares[kernel.name], 1))
    ]
    found_in_all = [*findings.values(), *diagnose_products(warm, products, kernels), *within_kernels]
    return sorted(found_in_all, key=lambda found: -found.saving)


def verdict(
    warm: Timeline,
    findings: list[Finding],
    kernels: list[KernelTime],
    stages: list[StageTime],
    *,
    had_start_up: bool,
    paused: float,
) -> str:
    """`paused` is the share of the time that went to pauses of the host."""
    idle = 1 - computing(warm) / warm.duration
    subject = "After start-up, the GPU" if had_start_up else "The GPU"
    state = f"{subject} is kept busy." if idle < NOTABLE else f"{subject} computes {percent(1 - idle)} of the time."
    if findings:
        worst = findings[0]
        waits = (x for x in findings if x.kind is Cause.COLLECTIVE_WAIT and x.saving > worst.saving / 2)
        worst = next(waits, worst)  # It tells of the device that is waited for too.
        if worst.kernel and worst.saving < NOTABLE:
            return f"{state} The most to gain, up to {percent(worst.saving)}, is in {worst.kernel}."
        where = f", at {worst.where}" if worst.where else ""
        return f"{worst.title}{where}. Fixing that could save up to {percent(worst.saving)}."
    if not warm.on_gpu:
        largest = kernels[0] if stages[0].label == UNATTRIBUTED and kernels else stages[0]
        name = largest.name if isinstance(largest, KernelTime) else largest.label
        return f"The most time, {percent(largest.share)}, goes to {name}."
    if idle >= NOTABLE and paused > idle / 2:
        return f"{state} The rest goes mostly to pauses of the host, as on a busy machine: capture again."
    if idle >= NOTABLE:
        return f"{state} No one cause stands out, and why is not known."
    return f"{state} {_next_move(warm, kernels)}"


def _next_move(warm: Timeline, kernels: list[KernelTime]) -> str:
    """For a busy GPU with no finding."""
    shares = _shares_of_the_step(warm)
    examined = {x.name for x in kernels if x.counters and None not in x.counters.throughputs}
    unexamined = [name for name in shares if name not in examined and not is_collective(name)]
    if unexamined and shares[unexamined[0]] >= HOT:
        return f"To go further, capture counters for {function_name(unexamined[0])}."
    if any(activity.kind is Kind.GRAPH for activity in warm.activities):
        return "To go further, trace the kernels inside its CUDA graphs."
    if (share := sum(shares.get(name, 0) for name in examined)) < EXAMINED:
        return f"Its time is spread over many kernels, and the counters cover {percent(share)} of it."
    return "No single fix is worth more than a few percent: stop here."


def _shares_of_the_step(warm: Timeline) -> dict[str, float]:
    return {x.name: x.seconds * SECOND / warm.duration / len(warm.devices) for x in warm.kernel_totals()}
