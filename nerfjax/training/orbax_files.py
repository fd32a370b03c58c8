"""Writes and reads a checkpoint's items. Orbax is slow to import, so this is imported only when it is needed."""

import contextlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

CHUNK_BYTES = 2**22
"""An array's chunks are compressed, and read back, side by side."""


def write(path: Path, history: dict[str, Any], model: Any, optimizer: Any) -> None:
    items = _Items(history=ocp.args.JsonSave(history), model=_in_chunks(model), optimizer=_in_chunks(optimizer))
    ocp.Checkpointer(_PatientHandler()).save(path, items)


def read(path: Path, item: str) -> Any:
    """Each process reads by itself, and waits for no other."""
    process = jax.process_index()
    options = ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})
    if item == "history":
        return ocp.JsonCheckpointHandler(multiprocessing_options=options).restore(path / item)
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=options)
    checkpointer = ocp.Checkpointer(handler, multiprocessing_options=options)
    on_host = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), handler.metadata(path / item).tree)
    return checkpointer.restore(path / item, ocp.args.PyTreeRestore(restore_args=on_host))


def _in_chunks(tree: Any) -> ocp.args.PyTreeSave:
    return ocp.args.PyTreeSave(tree, save_args=jax.tree.map(lambda _: ocp.SaveArgs(chunk_byte_size=CHUNK_BYTES), tree))


class _PatientHandler(ocp.CompositeCheckpointHandler):
    """Orbax raises when one item fails, while others still write. They would put back what we then clear away."""

    async def async_save(self, *arguments: Any, **options: Any) -> None:
        with contextlib.ExitStack() as waiting:
            for commit in await super().async_save(*arguments, **options) or ():
                waiting.callback(commit.result)


@ocp.args.register_with_handler(_PatientHandler, for_save=True, for_restore=True)
class _Items(ocp.args.Composite):
    """Orbax takes a handler only if it has arguments of its own."""
