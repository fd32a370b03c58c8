"""Gives each piece of work on the device its stage.

A kernel's name is not enough: names repeat across programs, identical fusions share one kernel, libraries name
their own, and copies and memsets have none. So the launches are aligned, in order, with the programs' schedules,
by a beam search for the reading that skips the fewest operations.
"""

import functools
import heapq
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from nerfjax.profiling.hlo import UNATTRIBUTED, Label, Operation, Program
from nerfjax.profiling.timeline import Activity, Kind, Span, Timeline, is_collective
from nerfjax.stages import Stage

TRANSFERS, EXCHANGE = Label("transfers"), Label(Stage.EXCHANGE.value)

_BEAM = 4
# Costs, in operations skipped. Three launches in a row that fit a schedule are worth a jump to it; one is not.
_JUMP = 8.0
_STRANGER = 3.5
_GUESS = 0.25


class _Place(NamedTuple):
    program: int
    position: int


class _Move(NamedTuple):
    cost: float
    place: _Place | None
    label: Label


class _Reading(NamedTuple):
    cost: float
    label: Label
    before: "_Reading | None"


def attribute(timeline: Timeline, programs: Sequence[Program]) -> list[Label]:
    """A label for each activity: its stage if the programs name stages, or else the range it was launched in."""
    work = sorted((a for a in timeline.activities if not a.is_transfer), key=_launch_order)
    if not names_stages(programs):
        labels = _by_range(work, timeline.ranges)
    elif timeline.on_gpu:
        # Collectives run on streams of their own, out of the schedule's order.
        aligned = iter(_by_alignment([activity for activity in work if not activity.is_collective], programs))
        labels = [EXCHANGE if activity.is_collective else next(aligned) for activity in work]
    else:
        named = {(program.name, op.name): op.label for program in programs for op in program.operations}
        labels = [EXCHANGE if x.is_collective else named.get((x.module, x.name), UNATTRIBUTED) for x in work]
    found = dict(zip(work, labels, strict=True))
    return [found.get(activity, TRANSFERS) for activity in timeline.activities]


def names_stages(programs: Sequence[Program]) -> bool:
    return any(operation.label != UNATTRIBUTED for program in programs for operation in program.operations)


def _launch_order(activity: Activity) -> tuple[int, int]:
    return (activity.launch or activity).start, activity.start


def _by_range(work: Sequence[Activity], ranges: Sequence[Span]) -> list[Label]:
    """The innermost range open at each launch: on the launching thread, or, as JAX hands work on, on any."""
    upcoming = list(reversed(ranges))
    open_ranges: list[Span] = []
    labels = []
    for activity in work:
        time, _ = _launch_order(activity)
        while upcoming and upcoming[-1].start <= time:
            open_ranges.append(upcoming.pop())
        open_ranges = [span for span in open_ranges if span.end >= time]
        own = [span for span in open_ranges if activity.launch and span.thread == activity.launch.thread]
        labels.append(Label((own or open_ranges)[-1].name) if open_ranges else UNATTRIBUTED)
    return labels


def _by_alignment(work: Sequence[Activity], programs: Sequence[Program]) -> list[Label]:
    moves = functools.cache(_Schedules(programs).moves)
    beam: dict[_Place | None, _Reading] = {None: _Reading(0, UNATTRIBUTED, None)}
    for activity in work:
        extended: dict[_Place | None, _Reading] = {}
        for place, reading in beam.items():
            for move in moves(place, activity.name, activity.kind):
                cost = reading.cost + move.cost
                if move.place not in extended or cost < extended[move.place].cost:
                    extended[move.place] = _Reading(cost, move.label, reading)
        beam = dict(heapq.nsmallest(_BEAM, extended.items(), key=lambda item: item[1].cost))

    labels, best = [], next(iter(beam.values()))
    while best.before:
        labels.append(best.label)
        best = best.before
    return labels[::-1]


class _Schedules:
    def __init__(self, programs: Sequence[Program]) -> None:
        self._operations = [[op for op in x.operations if not is_collective(op.opcode)] for x in programs]
        self._families: dict[str | None, list[_Place]] = defaultdict(list)
        for number, operations in enumerate(self._operations):
            for position, operation in enumerate(operations):
                self._families[operation.kernel and _family(operation.kernel)].append(_Place(number, position))

    def moves(self, place: _Place | None, name: str, kind: Kind) -> list[_Move]:
        """The likeliest operations to have launched `name` after the one at `place`, and none as a last resort."""
        moves = [
            _Move(self._distance(place, candidate) + doubt, candidate, self._at(candidate).label)
            for candidate, doubt in self._candidates(name, kind)
        ]
        return [*heapq.nsmallest(_BEAM, moves), _Move(_STRANGER, place, UNATTRIBUTED)]

    def _candidates(self, name: str, kind: Kind) -> list[tuple[_Place, float]]:
        if kind is Kind.GRAPH:
            return []
        if kind is not Kind.KERNEL:  # Libraries copy and clear, and XLA turns the simplest fusions into either.
            expected = "copy" if kind is Kind.DEVICE_COPY else "custom-call"
            places = [place for family in self._families.values() for place in family]
            return [(place, 0 if self._at(place).opcode == expected else 1) for place in places]
        family = self._families.get(_family(name))
        if not family:
            return [(place, 0) for place in self._families[None]]
        # A fusion may use the kernel of an identical one, in the same program, whose name differs only by number.
        owners = {place.program for place in family if self._at(place).kernel == name}
        return [
            (place, 0 if self._at(place).kernel == name else _GUESS)
            for place in family
            if place.program in owners or not owners
        ]

    def _distance(self, start: _Place | None, end: _Place) -> float:
        if start is None:
            return min(end.position, _JUMP)
        if start == end:  # One call into a library may launch many kernels.
            return _GUESS if self._at(end).kernel is None else 1
        by_restarting = len(self._operations[start.program]) - start.position - 1 + end.position
        directly = abs(end.position - start.position - 1) if start.program == end.program else math.inf
        return min(by_restarting, directly, _JUMP)

    def _at(self, place: _Place) -> Operation:
        return self._operations[place.program][place.position]


def _family(kernel: str) -> str:
    return re.sub(r"(_+\d+)+$", "", kernel)
