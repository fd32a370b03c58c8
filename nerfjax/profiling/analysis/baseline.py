"""Sets a report beside an earlier one."""

import dataclasses
import json
import math
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nerfjax.profiling.analysis.diagnosis.findings import Cause
from nerfjax.profiling.analysis.diagnosis.kernels import WORTH_FIXING
from nerfjax.profiling.analysis.facts import Analysis
from nerfjax.profiling.readers.scopes import Label
from nerfjax.profiling.readers.timeline import function_name
from nerfjax.profiling.units import duration, percent
from nerfjax.runtime.errors import InputError

_KERNELS_SHOWN = 10
_LEAST_IN_COMMON = 0.5
_STANDARD_ERRORS = 2


@dataclasses.dataclass(frozen=True)
class Change:
    """Seconds before and after. None where the stage or kernel did not run."""

    name: str
    before: float | None
    after: float | None

    @property
    def fraction(self) -> float | None:
        return self.after / self.before - 1 if self.before and self.after is not None else None


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Times are for one step if both captures have steps, or else for the whole of each.

    Attributes:
        warnings: how the conditions of the two captures differ.
        gone: the titles of the findings that only the baseline has, but for those that this capture could not show.
        noise: how far the change in time could be chance, as a share of the earlier time.
        failure: why this capture does not pass the gate, if there is one.
    """

    per_step: bool
    time: Change
    gpu_busy_fraction_before: float | None
    stages: list[Change]
    kernels: list[Change]
    gone: list[str]
    warnings: list[str]
    noise: float
    failure: str | None


def baseline_file(baseline: Path) -> Path:
    return baseline / "report.json" if baseline.is_dir() else baseline


def compare_with(baseline: Path, analysis: Analysis, tolerance: float | None = None) -> Comparison:
    """`baseline` is an earlier report's folder, or its `report.json`. A `tolerance` turns the gate on."""
    path = baseline_file(baseline)
    fix = "Give --baseline the --out folder of an earlier `nerfjax profile` or `nerfjax report`."
    if not path.is_file():
        raise InputError(f"{path}: no such file. {fix}")
    after = dataclasses.asdict(analysis)
    try:
        return _compare(json.loads(path.read_bytes()), after, tolerance)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path}: not a whole report. {fix}") from None


def _compare(before: dict[str, Any], after: dict[str, Any], tolerance: float | None) -> Comparison:
    per_step = bool(before["steps"] and after["steps"])

    def changes(key: str) -> list[Change]:
        old, new = (_seconds_by_name(report[key], report["steps"] if per_step else None) for report in (before, after))
        rows = [Change(name, old.get(name), new.get(name)) for name in new | old]
        return sorted(rows, key=lambda row: -abs((row.after or 0) - (row.before or 0)))

    key = "step_seconds" if per_step else "seconds"
    time = Change("step" if per_step else "capture", float(before[key]), after[key])
    errors = (report.get("step_noise_seconds") or 0 for report in (before, after))
    paused = after["idle_seconds"].get(Cause.HOST_PAUSE, 0)
    noise = (_STANDARD_ERRORS * math.hypot(*errors) + paused / after["steps"]) / before[key] if per_step else 0

    gone, unchecked = _absent_findings(before, after)
    mismatch = _mismatch(before, after)
    warnings = [*filter(None, [mismatch]), *_differences(before["conditions"], after["conditions"]), *unchecked]
    if not per_step:
        warnings.append("These are whole captures, not warm steps, so they compare only if both did the same work.")

    failure = None
    if tolerance is not None and (mismatch or before["device"] != after["device"]):
        failure = f"the baseline cannot be a gate. {mismatch or warnings[0]}"
    elif tolerance is not None and (time.fraction or 0) > tolerance + noise:
        failure = (
            f"slower than the baseline: the {time.name} went from {duration(time.before)} to {duration(time.after)}, "
            f"by {percent(time.fraction)}. The tolerance is {percent(tolerance)}, and the noise {percent(noise)}."
        )
    busy = before["gpu_busy_fraction"] and float(before["gpu_busy_fraction"])
    kernels = changes("kernels")[:_KERNELS_SHOWN]
    return Comparison(per_step, time, busy, changes("stages"), kernels, gone, warnings, noise, failure)


def _absent_findings(before: dict[str, Any], after: dict[str, Any]) -> tuple[list[str], list[str]]:
    """The titles of those that are gone, and a warning for each that this capture could not have shown."""
    remaining = {(finding["kind"], finding["kernel"]) for finding in after["findings"]}
    absent = [finding for finding in before["findings"] if (finding["kind"], finding["kernel"]) not in remaining]
    unmeasured = {
        function_name(k["name"]) for k in after["kernels"] if k["share"] >= WORTH_FIXING and not k["counters"]
    }
    lost_its_gpu = after["gpu_busy_fraction"] is None and before["gpu_busy_fraction"] is not None
    unknown = [finding for finding in absent if lost_its_gpu or function_name(finding["kernel"] or "") in unmeasured]
    lacking = "a GPU" if lost_its_gpu else "counters"
    warnings = [f"Without {lacking}, this finding cannot be checked: {finding['title']}." for finding in unknown]
    return [finding["title"] for finding in absent if finding not in unknown], warnings


def _mismatch(before: dict[str, Any], after: dict[str, Any]) -> str | None:
    """Two captures are of one program if most of either's time goes to Python functions, or kernels, of both."""
    key = "lines" if before.get("lines") and after["lines"] else "kernels"

    def in_common(rows: list[dict[str, Any]], others: list[dict[str, Any]]) -> float:
        names = {function_name(row["name"]) for row in others}
        shared = sum(row["share"] for row in rows if function_name(row["name"]) in names)
        return shared / (sum(row["share"] for row in rows) or 1)

    if before[key] and max(in_common(before[key], after[key]), in_common(after[key], before[key])) < _LEAST_IN_COMMON:
        compared = "functions" if key == "lines" else key
        return f"The baseline seems to be of another program: the two have few {compared} in common."
    units = [report.get("step_is") or "" for report in (before, after)]
    if all(units) and ("a turn" in units[0]) != ("a turn" in units[1]):
        return f"A step was {units[0]}, and is now {units[1]}."
    return None


def _seconds_by_name(rows: list[dict[str, Any]], steps: int | None) -> dict[str, float]:
    seconds: dict[str, float] = {}
    for row in rows:
        name = function_name(row["name"]) if "stage" in row else str(Label(row["name"], row["backward"]))
        if time := row.get("step_seconds", row["seconds"] / steps) if steps else row["seconds"]:
            seconds[name] = seconds.get(name, 0) + time
    return seconds


def _differences(before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    for name in before:
        if name in after and before[name] != after[name]:
            yield f"{name} was {before[name]!r} and is now {after[name]!r}."
    if lone := sorted(before.keys() ^ after.keys()):
        yield f"Only one of the two records {textwrap.shorten(', '.join(lone), 100, placeholder=' and more')}."
