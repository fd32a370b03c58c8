"""Orbax checkpoints, in `checkpoints/<step>`. A folder gets that name only once it is whole.

Arrays are read back to the host, whole and in their first order, so any devices can go on from what others saved.
"""

import contextlib
import dataclasses
import re
import shutil
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from nerfjax import cluster, sharding
from nerfjax.errors import InputError
from nerfjax.method import Arrays, Method, TrainState
from nerfjax.tracing import Stage, stage
from nerfjax.training.record import FORMAT_VERSION, check_format_version
from nerfjax.training.state import optimizer_shapes, placed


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
    """The checkpoints of one run. The last is removed only when the next is whole."""

    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder.absolute() / "checkpoints"
        self._writing: Future[None] | None = None

    def latest(self) -> int | None:
        return max((int(path.name) for path in self._folder.glob("*") if path.name.isdecimal()), default=None)

    def save(self, state: TrainState, history: History) -> None:
        """One process copies the state to the host, then writes it in the background. Several each write their part."""
        with stage(Stage.CHECKPOINT):
            if not cluster.is_alone():
                self._write(jax.tree.map(_marked_if_dealt, state), history)
                return
            self.wait()
            state = sharding.collect(state)
            if jax.default_backend() == "cpu":  # There it shares memory with the state, which the next step overwrites.
                state = jax.tree.map(lambda x: x.copy(), state)
        writer = ThreadPoolExecutor(1, thread_name_prefix="checkpoint")
        self._writing = writer.submit(self._write, state, history)
        writer.shutdown(wait=False)

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def history(self) -> History:
        with self._reading("history") as fields:
            check_format_version(fields.pop("format_version"), self._folder)
            return History(**fields)

    def model(self) -> tuple[Arrays, Arrays]:
        """The latest `params` and `aux`, on the host."""
        with self._reading("model") as model:
            return model["params"], model["aux"]

    def restore(self, method: Method) -> TrainState:
        """The latest state, on the method's devices."""
        params, aux = self.model()
        shapes = optimizer_shapes(method, params)
        with self._reading("optimizer") as saved:
            opt_state = jax.tree.map_with_path(lambda path, _: saved["opt_state"][_name(path)], shapes)
            state = TrainState(saved["step"], params, opt_state, aux, saved["key"])
        return placed(method, state)

    def _write(self, state: TrainState, history: History) -> None:
        opt_state = {_name(path): x for path, x in jax.tree.leaves_with_path(state.opt_state, _is_dealt)}
        items = _Items(
            history=ocp.args.JsonSave({"format_version": FORMAT_VERSION, **dataclasses.asdict(history)}),
            model=ocp.args.PyTreeSave({"params": state.params, "aux": state.aux}),
            optimizer=ocp.args.PyTreeSave({"step": state.step, "opt_state": opt_state, "key": state.key}),
        )
        path = self._folder / str(history.step)
        with cluster.together():
            self._remove_all_but(self.latest())
        try:
            ocp.Checkpointer(_PatientHandler()).save(path, items)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            self._remove_all_but(self.latest())
            raise InputError(
                f"{path}: cannot write the checkpoint; any earlier one is intact. {_brief(error)}"
            ) from error
        self._remove_all_but(history.step)

    def _remove_all_but(self, step: int | None) -> None:
        """Older checkpoints, and what is left of those that were never finished."""
        for path in self._folder.glob("*") if cluster.is_leader() else ():
            if path.name != str(step) and re.fullmatch(r"\d+(\.orbax.*)?", path.name):
                shutil.rmtree(path, ignore_errors=True)

    @contextlib.contextmanager
    def _reading(self, item: str) -> Iterator[Any]:
        step = self.latest()
        if step is None:
            raise InputError(f"{self._folder.parent}: this run has no checkpoint yet. Finish it with `train --resume`")
        path = self._folder / str(step)
        try:
            yield _read(path, item)
        except InputError:
            raise
        except Exception as error:  # Orbax raises many kinds, the bare one among them.
            raise InputError(f"{path}: this checkpoint is damaged. {_brief(error)}") from error


class _PatientHandler(ocp.CompositeCheckpointHandler):
    """Orbax raises when one item fails, while others still write. They would put back what we then clear away."""

    async def async_save(self, *arguments: Any, **options: Any) -> None:
        with contextlib.ExitStack() as waiting:
            for commit in await super().async_save(*arguments, **options) or ():
                waiting.callback(commit.result)


@ocp.args.register_with_handler(_PatientHandler, for_save=True, for_restore=True)
class _Items(ocp.args.Composite):
    """Orbax takes a handler only if it has arguments of its own."""


def _read(path: Path, item: str) -> Any:
    """Each process reads by itself, and waits for no other."""
    process = jax.process_index()
    options = ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})
    if item == "history":
        return ocp.JsonCheckpointHandler(multiprocessing_options=options).restore(path / item)
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=options)
    checkpointer = ocp.Checkpointer(handler, multiprocessing_options=options)
    on_host = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), handler.metadata(path / item).tree)
    saved = checkpointer.restore(path / item, ocp.args.PyTreeRestore(restore_args=on_host))
    return jax.tree.map(
        lambda x: sharding.undeal(x["dealt"], int(x["hands"])) if _is_dealt(x) else x, saved, is_leaf=_is_dealt
    )


def _marked_if_dealt(array: jax.Array) -> Any:
    """Processes write their hands as they hold them, end to end."""
    hands = sharding.hands_of(array)
    return array if hands == 1 else {"dealt": array, "hands": np.int32(hands)}


def _is_dealt(node: Any) -> bool:
    return isinstance(node, dict) and node.keys() == {"dealt", "hands"}


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="-")


def _brief(error: Exception) -> str:
    return str(error).partition("\n")[0].partition(" [")[0]
