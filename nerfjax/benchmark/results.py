"""What a comparison found."""

import dataclasses
import enum

from nerfjax.benchmark.timing import DeviceTime, Seconds
from nerfjax.runtime.errors import InputError


class Passes(enum.StrEnum):
    FORWARD = "forward"
    FORWARD_BACKWARD = "forward + backward"


@dataclasses.dataclass(frozen=True)
class Agreement:
    """`errors` holds the relative L2 distance from the reference, for each result and gradient."""

    errors: dict[str, float]
    tolerance: float

    @property
    def worst(self) -> str:
        return max(self.errors, key=self.errors.__getitem__)

    @property
    def error(self) -> float:
        return self.errors[self.worst]

    @property
    def holds(self) -> bool:
        return self.error <= self.tolerance


@dataclasses.dataclass(frozen=True)
class Totals:
    """ncu's counters over all the kernels of one call. Occupancy and the load on each pipe are means over time."""

    kernels: int
    dram_bytes: float
    achieved_occupancy: float
    pipes: dict[str, float]


@dataclasses.dataclass(frozen=True)
class Cost:
    """One call of one implementation. Without a GPU there is only the host's clock."""

    wall: Seconds
    device: DeviceTime | None
    peak_bytes: int
    counters: Totals | None

    @property
    def time(self) -> Seconds:
        return self.device.busy if self.device else self.wall


@dataclasses.dataclass(frozen=True)
class Entry:
    """One implementation on one input. It has no cost if it failed, disagrees or was interpreted.

    Attributes:
        agreement: None for the reference.
        failure: why it could not be run, or its result not be compared.
        baseline: its time in an earlier comparison.
    """

    name: str
    agreement: Agreement | None = None
    failure: str | None = None
    cost: Cost | None = None
    baseline: Seconds | None = None

    @property
    def fault(self) -> str | None:
        if not self.agreement or self.agreement.holds:
            return self.failure
        worst, error, tolerance = self.agreement.worst, self.agreement.error, self.agreement.tolerance
        return f"its {worst} differs from the reference's by {error:.1e}, where {tolerance:g} is allowed"

    @property
    def change(self) -> float | None:
        """In time since the baseline, as a share of that."""
        return self.cost.time.median / self.baseline.median - 1 if self.cost and self.baseline else None

    def has_slowed(self, tolerance: float) -> bool:
        """Beyond the noise: even its quicker calls, against the baseline's slower ones."""
        return bool(self.cost and self.baseline and self.cost.time.low > self.baseline.high * (1 + tolerance))


@dataclasses.dataclass(frozen=True)
class Row:
    """An op on one input. The first entry is the reference."""

    op: str
    inputs: str
    passes: Passes
    least_flops: float
    least_bytes: float
    entries: list[Entry]

    @property
    def label(self) -> str:
        return f"{self.op} on {self.inputs}, {self.passes}"

    @property
    def times(self) -> dict[str, Seconds]:
        return {entry.name: entry.cost.time for entry in self.entries if entry.cost}

    def speedup(self, name: str) -> float | None:
        times, reference = self.times, self.entries[0].name
        return times[reference].median / times[name].median if {reference, name} <= times.keys() else None

    @property
    def winner(self) -> str | None:
        """The first of those whose quartiles overlap the fastest's. None if the reference is level with another."""
        if len(times := self.times) < 2:
            return None
        fastest = min(times.values(), key=lambda time: time.median)
        first, *level = (name for name, time in times.items() if time.low <= fastest.high)
        return None if level and first == next(iter(times)) else first

    @property
    def lead(self) -> tuple[str, float]:
        """Whom the winner is held against, and how many times as fast it is: the reference, or else the runner-up."""
        assert self.winner
        others = {name: time.median for name, time in self.times.items() if name != self.winner}
        rival = self.entries[0].name if self.entries[0].name in others else min(others, key=others.__getitem__)
        return rival, others[rival] / self.times[self.winner].median


@dataclasses.dataclass(frozen=True)
class Roofs:
    flops_per_second: float
    bytes_per_second: float
    bfloat16_flops_per_second: float


@dataclasses.dataclass(frozen=True)
class Comparison:
    """`missing` says what could not be measured, and why. `tolerance` is the slowdown that is allowed."""

    device: str
    versions: dict[str, str]
    ceilings: Roofs | None
    missing: list[str]
    rows: list[Row]
    tolerance: float | None = None

    @property
    def faults(self) -> list[str]:
        """Of a forward pass that is at fault, the backward one is not worth naming."""
        first: dict[tuple[str, str, str], str] = {}
        for row in self.rows:
            for entry in filter(lambda entry: entry.fault, row.entries):
                first.setdefault((row.op, row.inputs, entry.name), f"{row.label}: {entry.name}: {entry.fault}")
        return list(first.values())

    @property
    def slowdowns(self) -> list[str]:
        return [
            f"{row.label}: {entry.name} is {entry.change:.0%} slower than in the baseline"
            for row in self.rows
            for entry in row.entries
            if self.tolerance is not None and entry.has_slowed(self.tolerance)
        ]

    def check(self) -> None:
        """Raises InputError on a failure, a disagreement, or a slowdown beyond the tolerance."""
        if problems := self.faults + self.slowdowns:
            raise InputError("\n".join(problems))
        if self.tolerance is not None and all(x.change is None for row in self.rows for x in row.entries):
            raise InputError("nothing that was timed is in the baseline. Make that from the same ops and inputs")
