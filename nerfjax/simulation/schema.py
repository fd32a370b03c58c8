"""Reads TOML's tables into dataclasses. A mistake names its key and what is allowed, and any number may be a range."""

import dataclasses
import difflib
import types
import typing
import zlib
from collections.abc import Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from nerfjax.runtime.errors import InputError

Table = TypeVar("Table")

LARGEST = 1e7  # metres or seconds: far beyond any drive, and far within float32


@dataclasses.dataclass(frozen=True)
class _Bounds:
    low: float = -LARGEST
    high: float = LARGEST
    unit: str = ""
    varies: bool = True

    def describe(self, kind: type) -> str:
        span = f" from {self.low:,.10g} to {self.high:,.10g}" if self.high < LARGEST else f", {self.low:g} or more"
        number = ("a whole number" if kind is int else "a number") + (f" of {self.unit}" if self.unit else "")
        return number + span * (self.low > -LARGEST) + ", or a range of them: { min = ..., max = ... }" * self.varies


def number(default: Any, low: float = -LARGEST, high: float = LARGEST, unit: str = "", *, varies: bool = True) -> Any:
    """A field that holds a number, or lists of them, each within these bounds."""
    return dataclasses.field(default=default, metadata={"bounds": _Bounds(low, high, unit, varies)})


def read_table(kind: type[Table], table: object, entropy: Sequence[int], key: str = "") -> Table:
    """Each range's value follows from `entropy` and its own key, so adding a setting changes no other."""
    fields = {field.name: field for field in dataclasses.fields(typing.cast(Any, kind))}
    if not isinstance(table, dict):
        raise InputError(f"{key or 'a scenario'} must be a table of {', '.join(fields)}; not {_spelt(table)}")
    hints, prefix, values = typing.get_type_hints(kind), f"{key}." if key else "", {}
    for name, value in table.items():
        if name not in fields:
            guess = "".join(f" (did you mean {x}?)" for x in difflib.get_close_matches(str(name), fields, 1))
            raise InputError(f"{prefix}{name} is not a setting{guess}. The keys here are {', '.join(fields)}")
        values[name] = _read(hints[name], value, fields[name].metadata.get("bounds", _Bounds()), entropy, prefix + name)
    for name, field in fields.items():
        if name not in values and field.default is field.default_factory is dataclasses.MISSING:
            raise InputError(f"{prefix}{name} is missing")
    try:
        return kind(**values)
    except InputError as error:
        raise InputError(f"{key}: {error}" if key else str(error)) from None


def _read(kind: Any, value: object, bounds: _Bounds, entropy: Sequence[int], key: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # TOML has no None
        return _read(str if str in arguments and isinstance(value, str) else arguments[0], value, bounds, entropy, key)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return read_table(kind, value, entropy, key)
    if origin is dict:
        if not isinstance(value, dict):
            raise InputError(f"{key} must hold tables by name, each headed [{key}.NAME]; not {_spelt(value)}")
        return {name: _read(arguments[1], x, bounds, entropy, f"{key}.{name}") for name, x in value.items()}
    if origin is tuple:
        length = None if arguments[-1] is ... else len(arguments)
        if not isinstance(value, list | tuple) or length not in (None, len(value)):
            items = f"tables, each headed [[{key}]]" if dataclasses.is_dataclass(arguments[0]) else "numbers"
            items = "rows of numbers" if typing.get_origin(arguments[0]) else items
            raise InputError(f"{key} must be a list of {f'{length} ' if length else ''}{items}; not {_spelt(value)}")
        return tuple(_read(arguments[0], x, bounds, entropy, f"{key}[{i}]") for i, x in enumerate(value))
    if kind in (int, float):
        return _read_number(kind, value, bounds, entropy, key)
    allowed = arguments if origin is Literal else (True, False) if kind is bool else ()
    if not isinstance(value, str if origin is Literal else kind) or (allowed and value not in allowed):
        raise InputError(f"{key} must be {' or '.join(map(_spelt, allowed)) or 'text in quotes'}; not {_spelt(value)}")
    return value


def _read_number(kind: type, value: object, bounds: _Bounds, entropy: Sequence[int], key: str) -> float:
    def checked(x: Any) -> Any:
        is_number = isinstance(x, int | np.integer | (int if kind is int else float | np.floating))
        if isinstance(x, bool) or not is_number or not bounds.low <= x <= bounds.high:
            raise InputError(f"{key} must be {bounds.describe(kind)}; not {_spelt(x)}")
        return kind(x)

    if not (isinstance(value, dict) and bounds.varies and value.keys() == {"min", "max"}):
        return checked(value)
    low, high = checked(value["min"]), checked(value["max"])
    if low > high:
        raise InputError(f"{key}: min must be at most max, and {low} is more than {high}")
    random = np.random.default_rng([*entropy, zlib.crc32(key.encode())])
    return kind(random.integers(low, high + 1) if kind is int else random.uniform(low, high))


def _spelt(value: object) -> str:
    if isinstance(value, dict):
        return f"a table of {', '.join(map(str, value)) or 'nothing'}"
    if isinstance(value, list | tuple):
        return f"a list of {len(value)}"
    return str(value).lower() if isinstance(value, bool) else f'"{value}"' if isinstance(value, str) else str(value)
