"""Runs a command under nsys or ncu."""

import ctypes
import dataclasses
import logging
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from nerfjax.profiling.capture import launcher, redaction
from nerfjax.profiling.ncu import CSV_FLAGS, METRICS, supported
from nerfjax.runtime import outputs
from nerfjax.runtime.errors import InputError

logger = logging.getLogger(__name__)

NSYS_FLAGS = (
    "--trace=cuda,nvtx",
    "--sample=none",
    "--cpuctxsw=none",
    "--cuda-graph-trace=node",
    "--nvtx-domain-exclude=TSL",  # XLA's own ranges can make nsys drop every kernel, and still exit 0.
    "--export=sqlite",
)
LAUNCHES_A_KERNEL = 4
_LAST_LINES = 10
_NOT_IMPORTED = (
    "If it names VmTidToPidInfo, the machine gave one id to two threads meanwhile: capture again when fewer are being "
    "started. If not, run `nerfjax doctor`"
)
INSTALL = "`conda install -c conda-forge nsight-compute` brings both nsys and ncu."


@dataclasses.dataclass(frozen=True)
class Span:
    """What part of a command is captured: the window that it marks, a stretch of seconds, or all of it."""

    marked: bool = False
    delay: int = 0
    duration: int = 0


class NoCountersError(Exception):
    """Says why ncu measured nothing, and the fix. The timeline is still worth a report."""


def has_gpu() -> bool:
    """Asks the driver, since asking JAX would take the memory that the profiled command needs."""
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        return False
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def gpu_loads() -> list[float]:
    """The share of its time that each visible GPU is working now, and so for others. Empty if it is not known."""
    query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    query += [f"--id={visible}" for visible in [os.environ.get("CUDA_VISIBLE_DEVICES")] if visible]

    def loads() -> list[float]:
        answer = subprocess.run(query, capture_output=True, text=True, check=True, timeout=10)
        return [int(percent) / 100 for percent in answer.stdout.split()]

    try:
        if any(first := loads()):  # The figure lags by up to a second, and the user's last command may just have ended.
            time.sleep(1.5)
            return list(map(min, first, loads()))
    except (OSError, ValueError, subprocess.SubprocessError):
        return []
    return first


def has_libdw() -> bool:
    try:
        ctypes.CDLL("libdw.so.1")
    except OSError:
        return False
    return True


def record_timeline(nsys: Path, command: Sequence[str], out: Path, span: Span, variables: Mapping[str, str]) -> Path:
    """Writes `timeline.nsys-rep`, and returns its export."""
    if span.marked:
        extent = ["--capture-range=cudaProfilerApi", "--capture-range-end=stop"]
    else:
        extent = [f"--delay={span.delay}", f"--duration={span.duration}"]
    with tempfile.TemporaryDirectory(prefix="nerfjax-") as folder:  # Nothing reaches `out` before it is redacted.
        raw = Path(folder) / "timeline"
        said = raw.with_suffix(".log")  # Mostly its progress.
        with launcher.standing_in_for(command, {**os.environ, **variables}) as stand_in, said.open("wb") as log:
            arguments = [str(nsys), "profile", *NSYS_FLAGS, *extent, f"--output={_output(raw)}", *stand_in]
            status, was_interrupted = run(arguments, launcher.bare_environment(), stdout=log.fileno())
        was_imported = not raw.with_suffix(".qdstrm").exists()
        if raw.with_suffix(".sqlite").exists():
            _keep_timeline(nsys, raw, out)
        elif lines := [x for x in said.read_text(errors="replace").splitlines() if x.strip() and "%" not in x]:
            logger.warning("\n".join(["nsys said:", *lines[-_LAST_LINES:]]))

    export = out / "timeline.sqlite"
    timed_out = span.duration and status == 128 + signal.SIGTERM  # That is how nsys ends a timed capture.
    if was_interrupted and (span.marked or not export.exists()):
        raise KeyboardInterrupt
    if status and not (timed_out or was_interrupted):
        raise failure(command, status, export if export.exists() else None)
    if export.exists():
        return export
    if not was_imported:
        raise InputError(f"{out}: nsys could not import its own capture. {_NOT_IMPORTED}")
    cause = "never called cuProfilerStart. Leave out --marked" if span.marked else "ended too soon. Lower --delay"
    raise InputError(f"{out}: nsys captured nothing, as when the command {cause}")


def _keep_timeline(nsys: Path, raw: Path, out: Path) -> None:
    export, report, check = (raw.with_suffix(suffix) for suffix in (".sqlite", ".nsys-rep", ".check"))
    redaction.redact_export(export)
    _keep(export, out)
    reading = [str(nsys), "export", "--type=sqlite", "--tables=StringIds", f"--output={_output(check)}", str(report)]
    try:
        redaction.redact_timeline(report)
        subprocess.run(reading, capture_output=True, check=True)
        is_clean = not redaction.redact_export(check)
    except (ValueError, subprocess.CalledProcessError):
        is_clean = False
    if is_clean:
        _keep(report, out)
    else:
        logger.warning(f"{report.name} is not kept: this nsys writes it in a way that hides where the environment is.")


def _keep(path: Path, out: Path) -> None:
    with outputs.file(out / path.name) as partial:
        shutil.copyfile(path, partial)


def record_counters(
    ncu: Path, command: Sequence[str], out: Path, span: Span, kernels: Sequence[str], variables: Mapping[str, str]
) -> Path:
    """Runs the command again to measure these kernels. Writes `counters.ncu-rep`, and returns its raw page."""
    launches = [
        f"--kernel-name=regex:^({'|'.join(map(re.escape, kernels))})$",
        f"--profile-from-start={'off' if span.marked else 'on'}",
    ]
    if span.duration:  # A command that had to be stopped the first time may never end.
        launches += [f"--launch-count={LAUNCHES_A_KERNEL * len(kernels)}", "--kill=yes"]
    else:
        launches += ["--launch-count=1", "--filter-mode=per-launch-config"]
    # Other people may share the GPU, and ncu's default is to change its clocks.
    measures = ["--clock-control", "none", "--set=basic", f"--metrics={','.join(supported(ncu, METRICS))}"]
    # Before each replay of a kernel, ncu restores all the memory that the process holds.
    variables = {**os.environ, **variables, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    report, page = out / "counters.ncu-rep", out / "counters.csv"
    with tempfile.TemporaryDirectory(prefix="nerfjax-") as folder:
        raw = Path(folder) / report.name
        arguments = [str(ncu), *measures, *launches, f"--export={_output(raw)}", *command]
        ended = subprocess.run(arguments, env=variables, stdin=subprocess.DEVNULL, capture_output=True)
        if raw.exists():
            redaction.redact_counters(raw)
            _keep(raw, out)
    # What the command prints is its own business, and may be secret.
    status, lines = ended.returncode, (ended.stdout + b"\n" + ended.stderr).decode(errors="replace").splitlines()
    said = "".join(f"{line}\n" for line in lines if re.match(r"==[A-Z]+==", line))
    with outputs.file(out / "counters.log") as partial:
        partial.write_text(said, encoding="utf-8")
    if status and not report.exists():
        logger.warning("\n".join(["The run under ncu ended with:", *lines[-_LAST_LINES:]]))

    if "ERR_NVGPUCTRPERM" in said:
        raise NoCountersError(
            "this user may not read the GPU's counters (ERR_NVGPUCTRPERM). Run as root, give the container "
            "CAP_SYS_ADMIN, or load the nvidia module with NVreg_RestrictProfilingToAdminUsers=0."
        )
    if not report.exists():
        errors = re.findall(r"^==ERROR== (.*)", said, re.MULTILINE) or [f"It exited with status {status}."]
        raise NoCountersError(f"ncu measured no kernel. {errors[0]} See counters.log.")
    export = [str(ncu), f"--import={report.absolute()}", *CSV_FLAGS]
    exported = subprocess.run(export, capture_output=True)
    if exported.returncode:
        raise NoCountersError("ncu could not read back counters.ncu-rep. See counters.log, and check the disk's space.")
    with outputs.file(page) as partial:
        partial.write_bytes(exported.stdout)
    return page


def run(command: Sequence[str], environment: Mapping[str, str], stdout: int | None = None) -> tuple[int, bool]:
    """The exit status, and whether Ctrl-C was pressed. That reaches the command too, which gets time to end."""
    with subprocess.Popen(command, env=environment, stdout=stdout) as process:
        try:
            return process.wait(), False
        except KeyboardInterrupt:
            return process.wait(), True


def failure(command: Sequence[str], status: int, timeline: Path | None) -> InputError:
    kept = (
        f". `nerfjax report --nsys={shlex.quote(str(timeline))} --out=DIR` reads what was captured" if timeline else ""
    )
    return InputError(f"`{shlex.join(command)}` failed with status {status}; see its own message above{kept}")


def _output(path: Path) -> str:
    """Both tools expand `%` in the names they write."""
    return str(path.absolute()).replace("%", "%%")
