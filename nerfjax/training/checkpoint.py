"""Orbax checkpoints, in `checkpoints/<step>`. A folder gets that name only once it has been read back.

Arrays are read back to the host, whole and in their first order, so any devices can go on from what others saved.
"""

import contextlib
import dataclasses
import fcntl
import importlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import jax
import numpy as np

from nerfjax.method import Arrays, Method, TrainState
from nerfjax.runtime import cluster, outputs, sharding, threads, trees
from nerfjax.runtime.errors import InputError, cause_and_fix
from nerfjax.tracing import Stage, stage
from nerfjax.training.record import FORMAT_VERSION, check_format_version
from nerfjax.training.state import placed

TYPED_STATE_FORMAT = 4
LOCK_PATIENCE = 10
"""Seconds for which a checkpoint that is being read is not removed."""
_Read = TypeVar("_Read")
_PLAIN_PATH = re.compile(r"(/\.?[A-Za-z0-9][\w. -]*)+", re.ASCII)


@dataclasses.dataclass(frozen=True)
class History:
    """What a checkpoint knows of the run so far. Times are summed over resumptions."""

    step: int = 0
    resumed_from: int = 0
    capacity: int = 0
    skipped_steps: int = 0
    load_seconds: float = 0.0
    compile_seconds: float = 0.0
    training_seconds: float = 0.0
    peak_device_bytes: int | None = None
    devices: int = 1


class Checkpoints:
    """The checkpoints of one run. The last is removed only when the next has been read back."""

    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder.absolute() / "checkpoints"
        self._writing: Future[None] | None = None

    def latest(self) -> int | None:
        return max((int(path.name) for path in self._folder.glob("*") if path.name.isdecimal()), default=None)

    def save(self, state: TrainState, history: History, *, is_last: bool = False) -> None:
        """One process copies the state to the host, then writes it in the background. Several each write their part."""
        with stage(Stage.CHECKPOINT):
            if not cluster.is_alone():
                self._write(jax.tree.map(_marked_if_sharded, state), history)
                return
            self.wait()
            state = sharding.collect(state)
            if jax.default_backend() == "cpu":  # There it shares memory with the state, which the next step overwrites.
                state = jax.tree.map(lambda x: x.copy(), state)
        write = self._write if is_last else threads.giving_way()(self._write)
        self._writing = threads.started("checkpoint", write, state, history)

    def wait(self) -> None:
        if writing := self._writing:
            writing.exception()  # If a signal cuts this short, the next call must wait again.
            self._writing = None
            writing.result()

    def history(self) -> History:
        return self._from_latest(self._history_in)

    def read(self, method: Method) -> tuple[History, tuple[Any, Any]]:
        """The latest `history`, and on the host its `params` and `aux`: of one step even while training saves."""
        return self._from_latest(lambda path: (self._history_in(path), _model_of(method, _saved_in(path, method))))

    def restore(self, method: Method) -> TrainState:
        """The latest state, on the method's devices."""

        def state_in(path: Path) -> TrainState:
            saved = _saved_in(path, method, _read(path, "optimizer"))
            params, aux = _model_of(method, saved)
            shapes = jax.eval_shape(method.start_optimizers, params)
            if any(_name(keys) not in saved["opt_state"] for keys, _ in jax.tree.leaves_with_path(shapes)):
                raise InputError(f"{path}: {method.name} had other optimisers when this was saved. Train a new run")
            opt_state = jax.tree.map_with_path(lambda keys, x: saved["opt_state"][_name(keys)].astype(x.dtype), shapes)
            return TrainState(saved["step"], params, opt_state, aux, saved["key"])

        return placed(method, self._from_latest(state_in))

    def _write(self, state: TrainState, history: History) -> None:
        opt_state = {_name(path): x for path, x in jax.tree.leaves_with_path(state.opt_state, _is_sharded)}
        items = {
            "history": {"format_version": FORMAT_VERSION, **dataclasses.asdict(history)},
            "model": {"params": trees.as_dicts(state.params), "aux": trees.as_dicts(state.aux)},
            "optimizer": {"step": state.step, "opt_state": opt_state, "key": state.key},
        }
        path, unread = self._folder / str(history.step), f"{history.step}.orbax-unread"
        with cluster.together(), outputs.writing(self._folder):
            self._folder.mkdir(exist_ok=True)
            self._remove_all_but(self.latest())
        with self._as_orbax_needs() as folder:
            with self._failing_cleanly(path):
                orbax_files().write(folder / unread, **items)
            with cluster.together(), self._failing_cleanly(path):
                if cluster.is_leader():
                    for item in items:
                        _read(folder / unread, item)
                    (self._folder / unread).rename(path)
        self._remove_all_but(history.step)

    @contextlib.contextmanager
    def _failing_cleanly(self, path: Path) -> Iterator[None]:
        try:
            yield
        except jax.errors.JaxRuntimeError:  # A process was lost, which is for `cluster` to say.
            raise
        except Exception as error:  # TensorStore reports a full disk as a ValueError, and Orbax raises many kinds.
            self._remove_all_but(self.latest())
            code = re.search(r"os_error_code='(\d+)'", str(error))
            cause = OSError(int(code[1]), os.strerror(int(code[1]))) if code else error
            why = cause_and_fix(cause) if isinstance(cause, OSError) else _brief(cause)
            raise InputError(f"{path}: cannot write the checkpoint; any earlier one is intact. {why}") from error

    def _remove_all_but(self, step: int | None) -> None:
        """Older checkpoints, and what is left of those that were never finished."""
        for path in self._folder.glob("*") if cluster.is_leader() else ():
            if path.name != str(step) and re.fullmatch(r"\d+(\.orbax.*)?", path.name):
                with _locked(path, fcntl.LOCK_EX):
                    shutil.rmtree(path, ignore_errors=True)

    def _from_latest(self, read: Callable[[Path], _Read]) -> _Read:
        """A checkpoint is removed only after the next appears. So if none has appeared, this one was whole."""
        while (step := self.latest()) is not None:
            try:
                with self._as_orbax_needs() as folder, _locked(folder / str(step), fcntl.LOCK_SH):
                    found = read(folder / str(step))
            except InputError:
                raise
            except Exception as error:  # Orbax raises many kinds, the bare one among them.
                if self.latest() == step:
                    path = self._folder / str(step)
                    raise InputError(f"{path}: this checkpoint is damaged. {_brief(error)}") from error
            else:
                if self.latest() == step:
                    return found
        raise InputError(f"{self._folder.parent}: this run has no checkpoint yet. Finish it with `train --resume`")

    def _history_in(self, path: Path) -> History:
        fields = _read(path, "history")
        check_format_version(fields.pop("format_version"), self._folder)
        return History(**fields)

    @contextlib.contextmanager
    def _as_orbax_needs(self) -> Iterator[Path]:
        """Orbax reads a path as a glob, and TensorStore as a URL. So any but a plain one is given by a link."""
        if _is_plain(str(self._folder)):
            yield self._folder
            return
        parent = tempfile.gettempdir() if _is_plain(tempfile.gettempdir()) else "/tmp"
        with tempfile.TemporaryDirectory(prefix="nerfjax-", dir=parent) as scratch:
            (link := Path(scratch, "checkpoints")).symlink_to(self._folder)
            yield link


@contextlib.contextmanager
def _locked(folder: Path, mode: int) -> Iterator[None]:
    """As far as it can be. It only spares readers the tracebacks that Orbax prints when a read is cut short."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            for _ in range(100 * LOCK_PATIENCE):
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
                    break
                time.sleep(0.01)
        yield


def _is_plain(path: str) -> bool:
    return bool(_PLAIN_PATH.fullmatch(path)) and not re.search("orbax|__lock", path)


def _saved_in(path: Path, method: Method, optimizer: Arrays | None = None) -> Arrays:
    saved = _read(path, "model") | (optimizer or {})
    return saved if _read(path, "history")["format_version"] >= TYPED_STATE_FORMAT else method.migrated(saved)


def _model_of(method: Method, saved: Arrays) -> tuple[Any, Any]:
    params, aux = map(trees.from_dicts, method.state_types, (saved["params"], saved["aux"]))
    return params, aux


def orbax_files() -> ModuleType:
    return importlib.import_module("nerfjax.training.orbax_files")


def _read(path: Path, item: str) -> Any:
    saved = orbax_files().read(path, item)
    if item == "history":
        return saved
    return jax.tree.map(
        lambda x: sharding.deinterleave(x["dealt"], int(x["hands"])) if _is_sharded(x) else x,
        saved,
        is_leaf=_is_sharded,
    )


def _marked_if_sharded(array: jax.Array) -> Any:
    """Processes write their shards as they hold them, end to end."""
    count = sharding.shard_count(array)
    return array if count == 1 else {"dealt": array, "hands": np.int32(count)}


def _is_sharded(node: Any) -> bool:
    return isinstance(node, dict) and node.keys() == {"dealt", "hands"}


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="-")


def _brief(error: Exception) -> str:
    return re.split(r"\n| \[[\w ]+='", str(error))[0]
