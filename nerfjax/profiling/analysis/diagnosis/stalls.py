"""Tells the stall of a few steps, as for a checkpoint, from a wait that every step has."""

import bisect
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from nerfjax.profiling.analysis.diagnosis.findings import Cause
from nerfjax.profiling.analysis.diagnosis.gaps import Gap
from nerfjax.profiling.readers.host import Doing, Host

SHORTEST_STALL = 1_000_000
"""In nanoseconds, beyond what an ordinary step idles. It must also be a quarter of an ordinary step."""

_ON_THE_HOST = (Cause.DATA_STARVATION, Cause.SYNC_BLOCKING, Cause.TRANSFER_BOUND, Cause.HOST_PAUSE)


def with_stalls(gaps: list[Gap], bounds: Sequence[int], host: Host) -> list[Gap]:
    """The longest gaps of each stalled step get its period, and unless a loader is at fault, a stall's cause."""
    by_step: list[list[int]] = [[] for _ in bounds[1:]]
    for number, gap in enumerate(gaps):
        if gap.cause in _ON_THE_HOST and 0 <= (step := bisect.bisect(bounds, gap.start) - 1) < len(by_step):
            by_step[step].append(number)
    if not by_step:
        return gaps
    idle = np.array([sum(gaps[number].duration for number in numbers) for numbers in by_step])
    usual = int(np.percentile(idle, 40, method="lower"))  # Below the median, in case every second step stalls.
    excess = idle - usual
    least = max(SHORTEST_STALL, 2 * usual, np.percentile(np.diff(bounds), 40) / 4)

    def mostly(steps: Iterable[int]) -> Doing | None:
        spent = host.during((gaps[number].start, gaps[number].end) for step in steps for number in by_step[step])
        return max(spent, key=spent.__getitem__, default=None)

    by_function: dict[Hashable, list[int]] = defaultdict(list)
    for step in np.flatnonzero(excess > least).tolist():
        doing = mostly([step])
        by_function[doing and doing.where and (doing.where.file, doing.where.function)].append(step)

    gaps = list(gaps)
    for steps in by_function.values():
        typical = statistics.median(sorted(excess[steps])[-3:])
        stalled = [step for step in steps if excess[step] > typical / 4]  # The rest is jitter.
        period, doing = _period(stalled, len(by_step)), mostly(stalled)
        is_loader = doing is not None and doing.role == "loading"
        is_rare = len(stalled) <= len(by_step) / 4 and (doing is None or doing.role == "working")
        cause = Cause.DATA_STARVATION if is_loader else Cause.PERIODIC_STALL if period else Cause.OCCASIONAL_STALL
        for step in stalled:
            numbers = sorted(by_step[step], key=lambda number: -gaps[number].duration)
            if is_loader or period or (is_rare and gaps[numbers[0]].cause is Cause.DATA_STARVATION):
                left = int(excess[step])  # An evaluation spreads it over the gaps between its batches.
                while left > 0:
                    gap = gaps[number := numbers.pop(0)]
                    left -= gap.duration
                    gaps[number] = gap._replace(cause=cause, usual=0 if is_loader else max(-left, 0), period=period)
    return gaps


def _period(steps: list[int], total: int) -> int | None:
    """The number of steps between these, if it is nearly always the same. One on a timer wavers by a step or so."""
    spaces = np.diff(steps)
    period = statistics.median_low(spaces.tolist() or [0])
    if period <= 1 or (len(steps) == 2 and total > 3 * period):  # Any two are evenly spaced, but a third was due.
        return None
    return period if np.mean(abs(spaces - period) <= period // 10) >= 0.75 else None
