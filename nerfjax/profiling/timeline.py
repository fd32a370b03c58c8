"""What a profiler saw, whichever profiler it was: work on the device, and calls and ranges on the host.

Times are whole nanoseconds on the capture's own clock.
"""

import dataclasses
import enum
import functools
import re
from collections import Counter
from typing import NamedTuple

SECOND = 1e9
_COLLECTIVE = re.compile(
    r"(nccl|AllReduceKernel|MultiGpuBarrier).*"
    r"|(all.reduce|all.gather|all.to.all|reduce.scatter|collective.permute|p(sum|max|min|permute))"
    r"([-_](start|done|invariant))?[.\d]*"
)


class Kind(enum.StrEnum):
    KERNEL = "kernel"
    GRAPH = "graph"  # A whole CUDA graph, in a capture that did not trace its nodes.
    MEMSET = "memset"
    DEVICE_COPY = "copy on the device"
    UPLOAD = "copy to the device"
    DOWNLOAD = "copy to the host"


class Span(NamedTuple):
    """A stretch of one host thread's time: a named range, or a call into CUDA."""

    name: str
    start: int
    end: int
    thread: int = 0


class Activity(NamedTuple):
    """One piece of work on the device.

    Attributes:
        launch: the host call that queued it. All the nodes of a CUDA graph share one.
        size: the bytes that a copy or memset moved.
        module: its XLA program, if the profiler said.
    """

    name: str
    start: int
    end: int
    kind: Kind = Kind.KERNEL
    launch: Span | None = None
    size: int = 0
    module: str = ""

    @property
    def duration(self) -> int:
        return self.end - self.start

    @property
    def is_transfer(self) -> bool:
        return self.kind in (Kind.UPLOAD, Kind.DOWNLOAD)

    @property
    def is_collective(self) -> bool:
        return is_collective(self.name)


class KernelTotal(NamedTuple):
    name: str
    launches: int
    seconds: float


@dataclasses.dataclass(frozen=True)
class Timeline:
    """A capture. Each list is in order of start.

    Attributes:
        missing: sentences on what this capture cannot show, each with its fix.
    """

    activities: list[Activity]
    ranges: list[Span] = dataclasses.field(default_factory=list)
    calls: list[Span] = dataclasses.field(default_factory=list)
    device: str = "GPU"
    on_gpu: bool = True
    missing: tuple[str, ...] = ()

    @property
    def start(self) -> int:
        return self.activities[0].start

    @functools.cached_property
    def duration(self) -> int:
        """From the start of the device's first work to the end of its last."""
        return max(activity.end for activity in self.activities) - self.start

    def between(self, start: int, end: int) -> "Timeline":
        """With only the device's work that starts between these times."""
        return dataclasses.replace(self, activities=[a for a in self.activities if start <= a.start <= end])

    def kernel_totals(self) -> list[KernelTotal]:
        """Launches and time by kernel, longest first, as `nsys stats` gives them."""
        launches, nanoseconds = Counter[str](), Counter[str]()
        for activity in self.activities:
            if activity.kind is Kind.KERNEL:
                launches[activity.name] += 1
                nanoseconds[activity.name] += activity.duration
        return [KernelTotal(name, launches[name], total / SECOND) for name, total in nanoseconds.most_common()]


@functools.cache
def is_collective(name: str) -> bool:
    """Of NCCL's kernels and XLA's own, and of the operations that run them."""
    return bool(_COLLECTIVE.fullmatch(function_name(name)))


def function_name(kernel: str) -> str:
    """`Sort` for `void cub::Sort<int>(int*)`: the part that nsys and ncu spell alike, and that `ncu -k` matches."""
    match = re.match(r"(?:void )?(?:(?:\w+|\(anonymous namespace\)|<unnamed>)::)*(\w+)(?:<.*>)?\(.*\)$", kernel)
    return match[1] if match else kernel
