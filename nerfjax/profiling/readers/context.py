"""`context.json`: what a program says about its own capture."""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any

from nerfjax.runtime.errors import InputError


@dataclasses.dataclass(frozen=True)
class Context:
    """Every part is optional.

    Attributes:
        steps: how many the capture holds, of the run's `total_steps`.
        conditions: whatever must be equal for two captures to be compared fairly.
        workload: numbers, or lists of them, that describe the data.
        loads_before: the share of its time that each GPU was working just before the command began.
        host_load: the machine's load average for each core, when the command ended.
        missing: sentences on what could not be captured, each with its fix.
    """

    steps: int | None = None
    total_steps: int | None = None
    conditions: dict[str, Any] = dataclasses.field(default_factory=dict)
    workload: dict[str, float | list[float]] = dataclasses.field(default_factory=dict)
    loads_before: list[float] = dataclasses.field(default_factory=list)
    host_load: float = 0
    missing: list[str] = dataclasses.field(default_factory=list)


def read_context(path: Path) -> Context:
    """The context at `path`, or an empty one if there is no such file."""
    if not path.exists():
        return Context()
    try:
        fields = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path}: not JSON ({error}). Correct it, or remove it.") from None
    if not isinstance(fields, dict):
        raise InputError(f"{path}: not a JSON object. Correct it, or remove it.")
    given = {key: fields[key] for key in _RULES if fields.get(key) is not None}
    for key, value in given.items():
        description, is_valid = _RULES[key]
        if not is_valid(value):
            raise InputError(f"{path}: {key!r} must be {description}. Correct it, or remove it.")
    return Context(**given)


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and value > 0


def _is_measure(value: Any) -> bool:
    numbers = value if isinstance(value, list) and value else [value]
    return all(isinstance(number, int | float) and math.isfinite(number) for number in numbers)


_RULES = {
    "steps": ("a positive whole number", _is_count),
    "total_steps": ("a positive whole number", _is_count),
    "conditions": ("an object", lambda value: isinstance(value, dict)),
    "workload": (
        "an object of numbers and lists of numbers",
        lambda value: isinstance(value, dict) and all(map(_is_measure, value.values())),
    ),
    "loads_before": ("a list of numbers", lambda value: isinstance(value, list) and _is_measure(value)),
    "host_load": ("a number", lambda value: isinstance(value, int | float)),
    "missing": ("a list of sentences", lambda value: isinstance(value, list)),
}
