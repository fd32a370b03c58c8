"""Joins a timeline, its stages and its counters into the facts that a report states."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from nerfjax.profiling.attribution import TRANSFERS
from nerfjax.profiling.context import Context
from nerfjax.profiling.diagnosis.findings import Finding
from nerfjax.profiling.diagnosis.gaps import Gap
from nerfjax.profiling.diagnosis.kernels import diagnose_kernel
from nerfjax.profiling.diagnosis.waiting import diagnose_waiting
from nerfjax.profiling.hlo import MIXED, UNATTRIBUTED, Label
from nerfjax.profiling.intervals import Coverage
from nerfjax.profiling.ncu import Counters
from nerfjax.profiling.timeline import SECOND, KernelTotal, Kind, Timeline, function_name
from nerfjax.profiling.units import percent
from nerfjax.stages import Stage

_HOUR = 3600
# As shares of the step.
_HOT = 0.05
_NOTABLE = 0.15


@dataclasses.dataclass(frozen=True)
class StageTime:
    """`share` is of all the device's work: kernels, copies and memsets."""

    name: str
    backward: bool
    launches: int
    seconds: float
    share: float

    @property
    def label(self) -> Label:
        return Label(self.name, self.backward)


@dataclasses.dataclass(frozen=True)
class KernelTime:
    """`stage` is the one in which the kernel spends the most time."""

    name: str
    launches: int
    seconds: float
    share: float
    stage: str
    backward: bool
    counters: Counters | None

    @property
    def label(self) -> Label:
        return Label(self.stage, self.backward)


@dataclasses.dataclass(frozen=True)
class Analysis:
    """What `report.json` holds. docs/report.md describes each key."""

    verdict: str
    device: str
    seconds: float
    start_up_seconds: float
    steps: int | None
    step_seconds: float | None
    gpu_busy_fraction: float | None
    gpu_computing_fraction: float | None
    idle_seconds: dict[str, float]
    transfer_seconds: float
    transfer_overlap_fraction: float | None
    collective_seconds: float
    collective_overlap_fraction: float | None
    stages_from: Literal["hlo", "ranges"]
    attributed_fraction: float
    cost_per_scene: float | None
    findings: list[Finding]
    stages: list[StageTime]
    kernels: list[KernelTime]
    conditions: dict[str, Any]
    workload: dict[str, float | list[float]]
    missing: list[str]


def analyse(
    timeline: Timeline,
    *,
    warm: Timeline,
    labels: Sequence[Label],
    from_programs: bool,
    gaps: Sequence[Gap],
    counters: Sequence[Counters],
    context: Context,
    price_per_hour: float | None,
) -> Analysis:
    """Totals cover all of `timeline`. Findings and the time of a step cover `warm`, its part after start-up."""
    stages = _stages(timeline, labels)
    kernels = list(_kernels(timeline, labels, counters))
    findings = sorted([*diagnose_waiting(warm, gaps), *_kernel_findings(warm, kernels)], key=lambda f: -f.saving)
    steps = context.steps or sum(span.name == Stage.STEP and span.end > warm.start for span in warm.ranges) or None
    step_seconds = warm.duration / SECOND / steps if steps else None
    missing = [*context.missing, *timeline.missing]

    cost = None
    if price_per_hour is not None and step_seconds and context.total_steps:
        cost = price_per_hour * step_seconds * context.total_steps / _HOUR
    elif price_per_hour is not None:
        missing.append('There is no cost per scene without "steps" and "total_steps" in context.json.')
    if counters and not any(kernel.counters for kernel in kernels):
        missing.append("The counters are of kernels that are not in this timeline. Capture both from one program.")

    idle = Counter[str]()
    for gap in gaps:
        idle[gap.cause] += gap.end - gap.start
    busy = Coverage(timeline.activities).total
    computing = Coverage(activity for activity in timeline.activities if not activity.is_transfer).total
    copying = Coverage(activity for activity in timeline.activities if activity.is_transfer).total
    exchanging = Coverage(activity for activity in timeline.activities if activity.is_collective).total
    working = Coverage(a for a in timeline.activities if not (a.is_transfer or a.is_collective)).total
    return Analysis(
        verdict=_verdict(timeline, warm, findings, kernels, stages),
        device=context.conditions.get("device", timeline.device),
        seconds=timeline.duration / SECOND,
        start_up_seconds=(warm.start - timeline.start) / SECOND,
        steps=steps,
        step_seconds=step_seconds,
        gpu_busy_fraction=busy / timeline.duration if timeline.on_gpu else None,
        gpu_computing_fraction=computing / timeline.duration if timeline.on_gpu else None,
        idle_seconds={cause: total / SECOND for cause, total in idle.most_common()},
        transfer_seconds=copying / SECOND,
        transfer_overlap_fraction=(copying + computing - busy) / copying if copying else None,
        collective_seconds=exchanging / SECOND,
        collective_overlap_fraction=(exchanging + working - computing) / exchanging if exchanging else None,
        stages_from="hlo" if from_programs else "ranges",
        attributed_fraction=_attributed_fraction(stages),
        cost_per_scene=cost,
        findings=findings,
        stages=stages,
        kernels=kernels,
        conditions={"device": timeline.device, **context.conditions},
        workload=context.workload,
        missing=missing,
    )


def _stages(timeline: Timeline, labels: Sequence[Label]) -> list[StageTime]:
    launches, times = Counter(labels), Counter[Label]()
    for activity, label in zip(timeline.activities, labels, strict=True):
        times[label] += activity.duration
    total = times.total()
    return [StageTime(*label, launches[label], time / SECOND, time / total) for label, time in times.most_common()]


def _attributed_fraction(stages: Sequence[StageTime]) -> float:
    work = {stage.label: stage.seconds for stage in stages if stage.label != TRANSFERS}
    return sum(seconds for label, seconds in work.items() if label not in (MIXED, UNATTRIBUTED)) / sum(work.values())


def _kernels(timeline: Timeline, labels: Sequence[Label], counters: Sequence[Counters]) -> Iterator[KernelTime]:
    times: dict[str, Counter[Label]] = defaultdict(Counter)
    for activity, label in zip(timeline.activities, labels, strict=True):
        times[activity.name][label] += activity.duration
    all_seconds = sum(activity.duration for activity in timeline.activities) / SECOND
    for kernel in timeline.kernel_totals():
        [(label, _)] = times[kernel.name].most_common(1)
        yield KernelTime(*kernel, kernel.seconds / all_seconds, *label, _typical_launch(kernel, counters))


def _typical_launch(kernel: KernelTotal, counters: Sequence[Counters]) -> Counters | None:
    """Of the launches that ncu saw under this name, the one nearest in length to the timeline's average."""
    name, mean = function_name(kernel.name), kernel.seconds / kernel.launches
    namesakes = (launch for launch in counters if launch.name == name)
    return min(namesakes, key=lambda launch: abs((launch.seconds or 0) - mean), default=None)


def _shares_of_the_step(warm: Timeline) -> dict[str, float]:
    return {kernel.name: kernel.seconds * SECOND / warm.duration for kernel in warm.kernel_totals()}


def _kernel_findings(warm: Timeline, kernels: Sequence[KernelTime]) -> Iterator[Finding]:
    shares = _shares_of_the_step(warm)
    for kernel in kernels:
        if kernel.counters and kernel.name in shares:
            yield from diagnose_kernel(kernel.counters, min(shares[kernel.name], 1))


def _verdict(
    whole: Timeline, warm: Timeline, findings: list[Finding], kernels: list[KernelTime], stages: list[StageTime]
) -> str:
    if not warm.calls:
        largest = kernels[0] if stages[0].label == UNATTRIBUTED and kernels else stages[0]
        name = largest.name if isinstance(largest, KernelTime) else largest.label
        return f"The most time, {percent(largest.share)}, goes to {name}."
    idle = 1 - Coverage(activity for activity in warm.activities if not activity.is_transfer).total / warm.duration
    subject = "After start-up, the GPU" if warm.start > whole.start else "The GPU"
    state = f"{subject} is kept busy." if idle < _NOTABLE else f"{subject} idles {percent(idle)} of the time."
    if findings:
        worst = findings[0]
        if worst.kernel and worst.saving < _NOTABLE:
            return f"{state} The most to gain, up to {percent(worst.saving)}, is in {worst.kernel}."
        return f"{worst.title}. Fixing that could save up to {percent(worst.saving)}."
    shares = _shares_of_the_step(warm)
    unexamined = [kernel for kernel in kernels if not kernel.counters and shares.get(kernel.name, 0) >= _HOT]
    if unexamined:
        return f"{state} To go further, capture counters for {function_name(unexamined[0].name)}."
    if any(activity.kind is Kind.GRAPH for activity in warm.activities):
        return f"{state} To go further, trace the kernels inside its CUDA graphs."
    return f"{state} No single fix is worth more than a few percent: stop here."
