"""Work that keeps a device busy and gets nothing done: copies, waits in collectives, and time given to others."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from nerfjax.profiling.analysis.diagnosis.findings import Cause, Finding, finding
from nerfjax.profiling.analysis.diagnosis.gaps import SHORTEST_TIME_SLICE
from nerfjax.profiling.intervals import Coverage
from nerfjax.profiling.readers.hlo import CALLBACK
from nerfjax.profiling.readers.timeline import Activity, Kind, Timeline, longest
from nerfjax.profiling.units import count, nanoseconds, percent, quantity

WORTH_FIXING = 0.1
"""As a share of the time. Some copying and exchange is needed, so this is higher than for a gap."""
SHARED_LOAD = 0.1
"""A GPU that worked for this share of its time before the command began has another user."""
MANY_KERNELS = 8
"""A few kernels may be slow now and then for their data's sake, but not this many."""


def diagnose_device(warm: Timeline, load_before: float) -> Iterator[Finding]:
    copies = [activity for activity in warm.activities if activity.is_device_copy]
    if (time := alone(copies, warm)) >= WORTH_FIXING * warm.duration:
        size, where = sum(copy.size for copy in copies), _place(copies)
        moving = f" {quantity(size, 'B')} in all" if size else ""
        evidence = f"{count(len(copies), 'copy', 'copies')} move{moving or ' data'} while nothing is computed."
        evidence += f" The most time goes to those for {where}." if where else ""
        figures = {"time": nanoseconds(time), "whole": nanoseconds(warm.duration)}
        variant = "in a loop" if longest(copies, lambda copy: copy.operation.depth) else ""
        yield finding(Cause.DEVICE_COPIES, evidence, time / warm.duration, where=where, variant=variant, **figures)

    callbacks = [activity for activity in warm.activities if activity.operation.opcode == CALLBACK]
    if (time := alone(callbacks, warm)) >= WORTH_FIXING * warm.duration:
        where = _place(callbacks)
        evidence = f"{count(len(callbacks), 'call')} into Python take {nanoseconds(time)}, most of it from {where}."
        yield finding(Cause.HOST_CALLBACK, evidence, time / warm.duration, where=where)

    if load_before >= SHARED_LOAD:
        evidence = (
            f"It was working {percent(load_before)} of the time before this command began. The two take turns, "
            "and the other's turns count as this program's kernels or gaps."
        )
        yield finding(Cause.SHARED_GPU, evidence, load_before / (1 + load_before), variant="seen")
    elif warm.on_gpu:
        yield from _interruptions(warm)


def _interruptions(warm: Timeline) -> Iterator[Finding]:
    """Another process's turn on the GPU looks like a long run of whichever kernel it interrupts."""
    lengths = defaultdict(list)
    for x in warm.activities:
        if x.kind is Kind.KERNEL and not x.is_collective:
            lengths[x.name, x.operation.file, x.operation.name, x.blocks].append(x.duration)
    delays = defaultdict(list)
    for (name, *_), times in lengths.items():
        usual = statistics.median_low(times)
        for time in times:
            if time - usual > max(SHORTEST_TIME_SLICE, 2 * usual):
                delays[name].append(time - usual)
    lost, times_lost = sum(map(sum, delays.values())), sum(map(len, delays.values()))
    if len(delays) >= MANY_KERNELS and lost >= WORTH_FIXING * warm.duration:
        evidence = (
            f"{times_lost:,} launches, of {len(delays)} different kernels, each take about "
            f"{nanoseconds(lost / times_lost)} longer than they usually do."
        )
        yield finding(Cause.SHARED_GPU, evidence, lost / warm.duration)


def diagnose_collectives(warm: Timeline, own: Mapping[int, Sequence[Finding]]) -> Iterator[Finding]:
    """`own` has each device's other findings. The one that spends the least in collectives is the last to arrive."""
    times = {x.index: alone([a for a in x.activities if a.is_collective], x) for x in warm.devices}
    first, last = (pick(warm.devices, key=lambda device: times[device.index]) for pick in (max, min))
    share, least = times[first.index] / warm.duration, times[last.index] / warm.duration
    if share < WORTH_FIXING or (least > share / 2 and not warm.on_gpu):  # A CPU's devices take turns on its cores.
        return
    name = "GPU" if warm.on_gpu else "device"
    evidence = f"{name} {first.index} spends {percent(share)} of the time in collectives, with no other work beside."
    if least > share / 2:
        others = "So do the others." if warm.others else "The others are not in this capture."
        variant = "" if warm.others else "unknown"
        yield finding(Cause.COLLECTIVE_BOUND, f"{evidence} {others}", share, variant=variant, share=percent(share))
        return

    idle = 1 - Coverage(last.activities).total / warm.duration
    loads = " and ".join(f"{name} {x.index} for {percent(computing(x) / warm.duration)}" for x in (first, last))
    evidence += f" {name} {last.index} arrives last, and idles {percent(idle)} of the time. They compute: {loads}."
    reason = max(own[last.index], key=lambda found: found.saving, default=None)
    is_idle = idle >= (share - least) / 2
    yield finding(
        Cause.COLLECTIVE_WAIT,
        f"{evidence} There: {reason.evidence}" if is_idle and reason else evidence,
        share - least,
        where=reason.where if is_idle and reason else None,
        variant="idle" if is_idle else "",
        device=name,
        first=first.index,
        share=percent(share),
        last=f"{last.index}, which {f'idles {percent(idle)}' if is_idle else 'has more work'}",
    )


def computing(timeline: Timeline) -> int:
    """The nanoseconds of one device's work, without copies and collectives."""
    return Coverage(x for x in timeline.activities if not (x.is_transfer or x.is_collective or x.is_device_copy)).total


def alone(some: Sequence[Activity], timeline: Timeline) -> int:
    """The nanoseconds in which a device does this work and no other."""
    chosen = set(map(id, some))
    work = [activity for activity in timeline.activities if not activity.is_transfer]
    return Coverage(work).total - Coverage(x for x in work if id(x) not in chosen).total if some else 0


def _place(activities: Sequence[Activity]) -> str | None:
    return longest(activities, lambda activity: activity.operation.source and str(activity.operation.source))
