"""Reads the columns of a pickled pandas DataFrame, without pandas, and so that the file cannot run code.

Nothing that a pickle names is imported or called, not even of NumPy. Each name gives an inert class, whose instances
only keep what they were given. The columns are then built from those bytes and lists.
"""

import gzip
import io
import itertools
import pickle
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from nerfjax.runtime.errors import InputError

_MOST_BYTES = 2**28  # a sweep takes 8 MB
_PACKAGES = ("pandas", "numpy", "pyarrow")
_BUILT_IN = ("builtins.slice", "builtins.bytearray", "__builtin__.slice", "functools.partial", "_codecs.encode")
_DAMAGE = (pickle.UnpicklingError, EOFError, zlib.error, gzip.BadGzipFile, MemoryError, OverflowError, RecursionError)


class _Call:
    name: str
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any) -> Self:
        call = super().__new__(cls)
        call.arguments = arguments
        return call

    def __call__(self, *arguments: Any) -> "_Call":
        return type(self)(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if module.partition(".")[0] not in _PACKAGES and f"{module}.{name}" not in _BUILT_IN:
            raise InputError(f"it is no table: it asks to run {f'{module}.{name}'!r}, which was not done")
        return type("Call", (_Call,), {"name": name})


def read_columns(file: Path, names: Sequence[str], optional: Sequence[str] = ()) -> dict[str, np.ndarray]:
    """As pandas 0.25 to 3 write them, with gzip or without."""
    try:
        with gzip.open(file) if file.suffix == ".gz" else file.open("rb") as stream:
            content = stream.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise InputError(f"it unpacks to over the limit of {_MOST_BYTES >> 20} MiB")
        columns = dict(_columns(_Unpickler(io.BytesIO(content)).load(), {*names, *optional}))
    except InputError:
        raise
    except (*_DAMAGE, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"not a whole pickle of a DataFrame ({error!r}). Copy it again") from error
    if missing := [name for name in names if name not in columns]:
        raise InputError(f"it has no column {missing[0]!r}")
    if len({*map(np.shape, columns.values())}) > 1:
        raise InputError("its columns differ in length. Copy it again")
    return columns


def _columns(frame: _Call, wanted: set[str]) -> Iterator[tuple[str, np.ndarray]]:
    """A DataFrame keeps columns of one type together, in blocks of [columns, rows]."""
    manager = frame.state.get("_mgr") or frame.state["_data"]
    if manager.arguments:  # since pandas 1.3
        blocks, axes = [block.arguments[:2] for block in manager.arguments[0]], manager.arguments[1]
    else:
        state = manager.state[3]["0.14.1"]
        blocks, axes = [(block["values"], block["mgr_locs"]) for block in state["blocks"]], state["axes"]
    names = _array(axes[0].arguments[1]["data"])
    for values, places in blocks:
        own = names[slice(*places.arguments) if places.name == "slice" else _array(places)]
        if wanted.intersection(own):
            yield from (x for x in zip(own, np.atleast_2d(_array(values)), strict=True) if x[0] in wanted)


def _array(call: _Call) -> np.ndarray:
    match call.name:
        case "_reconstruct":
            _, shape, dtype, is_fortran, data = call.state
            order: Any = "F" if is_fortran else "C"
        case "_frombuffer":
            data, dtype, shape, order = call.arguments[:4]
        case "__pyx_unpickle_NDArrayBacked":  # pandas' own strings
            return _array(call.state[1])
        case "ArrowStringArray":
            return _arrow_strings(call.state.get("_pa_array") or call.state["_data"])
        case _:
            raise InputError(f"a column is stored as {call.name!r}. Save it as plain numbers or text")
    code, byte_order = dtype.arguments[0], dtype.state[1]
    if code.startswith("O"):
        plain = (x if isinstance(x, str | int | float) else None for x in data)
        return np.fromiter(plain, object, len(data)).reshape(shape)
    if code[0] not in "biuf" or not code[1:].isdecimal():
        raise InputError(f"a column has the type {code!r}. Save it as plain numbers or text")
    return np.frombuffer(_bytes(data), byte_order + code).reshape(shape, order=order)


def _bytes(data: Any) -> bytes:
    """Older protocols wrap them in calls, and the oldest keeps them as text."""
    while isinstance(data, _Call):
        data = data.arguments[0]
    return data.encode("latin-1") if isinstance(data, str) else data


def _arrow_strings(call: _Call) -> np.ndarray:
    kind, length, _, first, (_, ends, text), *_ = call.arguments[0]
    starts, letters = np.frombuffer(_bytes(ends), "<i8" if "large" in kind.arguments[0] else "<i4"), _bytes(text)
    starts = starts[first : first + length + 1]
    if (np.diff(starts) < 0).any():
        raise ValueError("its strings overlap")
    return np.array([letters[a:b].decode() for a, b in itertools.pairwise(starts)], object)
