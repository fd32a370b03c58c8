"""`nerfjax profile`'s passes: a timeline, then counters for its hot kernels. Or `jax.profiler`, failing nsys."""

import itertools
import json
import logging
import os
import shutil
import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nerfjax.profiling.analysis.steps import find_steps
from nerfjax.profiling.capture import nsight, probe, window
from nerfjax.profiling.capture.nsight import NoCountersError, Span
from nerfjax.profiling.readers.folder import read_capture
from nerfjax.profiling.readers.timeline import Timeline, function_name, is_collective
from nerfjax.profiling.tools import find_ncu, find_nsys
from nerfjax.runtime import outputs
from nerfjax.runtime.errors import InputError

logger = logging.getLogger(__name__)

HOT_KERNELS = 8
LEAST_HOT_SHARE = 0.01
_MARKING_COMMANDS = {"train", "render"}
_ALONE_ONLY = "ncu holds up one GPU at a time, and the others would wait for it. Profile one process, with --devices=1."
_NO_PROBE = (
    "The command imported no JAX or PyTorch, or kept the probe out: by `python -I` or `-E`, or by setting PYTHONPATH "
    "without what that held."
)


class Captured(NamedTuple):
    timeline: Path
    counters: Path | None


def marks_its_window(command: Sequence[str]) -> bool:
    """Of nerfjax's own commands that do. They describe their programs too, and can be run again harmlessly."""
    return _nerfjax_command(command) in _MARKING_COMMANDS


def capture(command: Sequence[str], out: Path, span: Span, kernels: int = 0, *, alone: bool = True) -> Captured:
    """Fills `out` with all that a report needs. Its `context.json` says what could not be captured."""
    if not shutil.which(command[0]):
        raise InputError(f"{command[0]}: no such program. Give the command as you would type it, after `--`")
    if span.marked and (span.delay or span.duration):
        raise InputError("this command marks its own window. Use its --window.start, not --delay or --duration")
    with outputs.growing(out, "profile"):
        nsys, obstacle = find_nsys(), _obstacle_to_nsys()
        loads = nsight.gpu_loads() if alone and nsight.has_gpu() else []
        if nsys and not obstacle:
            captured, missing = _capture_with_nsys(nsys, command, out, span, kernels, alone)
            if _probe(command, out, span) and not (out / "host").exists():
                missing.append(f"There are no scopes, lines or samples of Python. {_NO_PROBE}")
        else:
            logger.info(f"Using jax.profiler in place of nsys and ncu, because {obstacle}")
            captured = _capture_with_jax(command, out, span, f"nsys cannot run because {obstacle}")
            missing = [f"This is jax.profiler's timeline, without kernel counters, because {obstacle}"]
        _add_to_context(out, missing, loads)
    return captured


def _capture_with_nsys(
    nsys: Path, command: Sequence[str], out: Path, span: Span, kernels: int, alone: bool
) -> tuple[Captured, list[str]]:
    with tempfile.TemporaryDirectory(prefix="nerfjax-") as folder:
        scratch = Path(folder) if kernels and alone else None
        variables = window.request("nsys", out, scratch) if span.marked else {}
        timeline = nsight.record_timeline(nsys, command, out, span, variables | _probe(command, out, span))
        try:
            if not alone:
                raise NoCountersError(_ALONE_ONLY)
            if not scratch:
                raise NoCountersError(f"--kernels is 0. Give --kernels={HOT_KERNELS} for a second run under ncu.")
            counters = _capture_counters(command, out, span, kernels, scratch)
        except NoCountersError as error:
            return Captured(timeline, None), [f"There are no kernel counters, because {error}"]
    return Captured(timeline, counters), []


def _probe(command: Sequence[str], out: Path, span: Span, **settings: Any) -> dict[str, str]:
    return {} if span.marked and marks_its_window(command) else probe.variables(out, **settings)


def _nerfjax_command(command: Sequence[str]) -> str | None:
    """`train` for `nerfjax train`, `python -m nerfjax train` and `uv run nerfjax train` alike."""
    return next((name for word, name in itertools.pairwise(command) if Path(word).name == "nerfjax"), None)


def _obstacle_to_nsys() -> str | None:
    if not nsight.has_gpu():
        return "no NVIDIA GPU is in use. `nerfjax doctor` says why."
    if find_nsys() is None:
        return f"nsys was not found. {nsight.INSTALL}"
    if not nsight.has_libdw():
        return "nsys cannot write a report without libdw. On Debian and Ubuntu, `apt install libdw1 libcap2`."
    return None


def _hottest(timeline: Timeline, count: int) -> list[str]:
    """Of the warm part, as XLA tries out many kernels while it compiles."""
    steps = find_steps(timeline)
    totals = (timeline if timeline.recording else timeline.between(steps.start, steps.end)).kernel_totals()
    if any(is_collective(kernel.name) for kernel in totals):
        raise NoCountersError(_ALONE_ONLY)
    least = LEAST_HOT_SHARE * sum(kernel.seconds for kernel in totals)
    return list(dict.fromkeys(function_name(kernel.name) for kernel in totals[:count] if kernel.seconds >= least))


def _capture_counters(command: Sequence[str], out: Path, span: Span, count: int, scratch: Path) -> Path:
    if not (kernels := _hottest(read_capture(out / "timeline.sqlite").timeline, count)):
        raise NoCountersError("no kernel takes 1% of the time.")
    if (ncu := find_ncu()) is None:
        raise NoCountersError(f"ncu was not found. {nsight.INSTALL}")
    logger.info(f"Running the command again under ncu, for {', '.join(kernels)}.")
    variables = window.request("ncu", out, scratch) if span.marked else {}
    return nsight.record_counters(ncu, command, out, span, kernels, variables)


def _capture_with_jax(command: Sequence[str], out: Path, span: Span, obstacle: str) -> Captured:
    variables = window.request("jax", out) if span.marked else {}
    variables |= _probe(command, out, span, trace=not span.marked, delay=span.delay, duration=span.duration)
    status, was_interrupted = nsight.run(command, {**os.environ, **variables})
    traces = sorted(out.glob("trace/**/*.xplane.pb"), key=lambda path: path.stat().st_size)
    timed_out = span.duration and status in (-signal.SIGTERM, 128 + signal.SIGTERM)
    if was_interrupted and (span.marked or not traces):
        raise KeyboardInterrupt
    if status and not (timed_out or was_interrupted):
        raise nsight.failure(command, status, traces[-1] if traces else None)
    if not traces:
        if not (span.marked or (out / "host").exists()):
            raise InputError(f"{out}: there is no trace. {_NO_PROBE} Also, {obstacle}")
        cause = "marked no window" if span.marked else "ran no JAX program, or ended before --delay"
        raise InputError(f"{out}: jax.profiler has no trace, as the command {cause}; and {obstacle}")
    if traces[1:]:
        _add_to_context(out, [f"{len(traces)} processes ran JAX. This is the busiest; trace/ has the others."], [])
    return Captured(traces[-1], None)


def _add_to_context(out: Path, missing: list[str], loads: list[float]) -> None:
    path = out / "context.json"
    context = json.loads(path.read_bytes()) if path.exists() else {}
    context["missing"] = [*context.get("missing", []), *missing]
    context["host_load"] = os.getloadavg()[0] / (os.cpu_count() or 1)
    outputs.write_json(path, context | ({"loads_before": loads} if loads else {}), indent=None)
