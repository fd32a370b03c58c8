"""`train`: from a capture to a run folder."""

import contextlib
import dataclasses
import json
import logging
import os
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

from nerfjax import methods
from nerfjax.data.capture import Capture
from nerfjax.data.feed import sample_views
from nerfjax.data.media.images import View
from nerfjax.data.plausibility import doubts
from nerfjax.runtime import cluster, environment, outputs, sharding, threads
from nerfjax.runtime.errors import InputError
from nerfjax.training import plan
from nerfjax.training.checkpoint import Checkpoints, History
from nerfjax.training.config import TrainConfig, choose_implementation
from nerfjax.training.curves import import_tensorboard
from nerfjax.training.fingerprint import Fingerprint
from nerfjax.training.record import Record, read_settings
from nerfjax.training.run import Run
from nerfjax.training.trainer import Trainer, start_training

logger = logging.getLogger(__name__)


class _Start(NamedTuple):
    capture: Capture
    samples: Sequence[View]
    record: Record
    history: History
    fingerprint: Future[Fingerprint] | None = None


def train(
    capture: Capture,
    out: str | os.PathLike[str],
    config: TrainConfig | None = None,
    method_config: Any = None,
    *,
    resume: bool = False,
    show_progress: bool = True,
    on_start: Callable[[Trainer], None] | None = None,
    on_end: Callable[[Run], object] | None = None,
    explicit: Collection[str] = (),
) -> Run:
    """Trains on the capture's training frames, and returns the run saved in `out`.

    Ctrl-C and SIGTERM save a checkpoint before they take effect. After `jax.distributed.initialize`, every process
    must call it alike.

    Args:
        method_config: its type chooses the method; by default `DriveConfig()` if the capture has LiDAR sweeps,
            and else `SplatConfig()`.
        resume: go on from the last checkpoint in `out`, if it has one. Settings that are left at their
            defaults are those the run was begun with.
        on_start: gets the compiled trainer before its first step, and may take it part of the way.
        on_end: gets the run once it has trained, from memory and not from its folder. It is the quickest place
            to `evaluate`, for which training has then prepared. It also gets a run that was finished already.
        explicit: settings that are meant even at their defaults, named as flags are: "seed", "splat.sh_degree".
    """
    began, folder, config = time.perf_counter(), outputs.as_path(out, "out"), config or TrainConfig()
    environment.enable_compilation_cache()
    for note in capture.notes:
        logger.info(note)
    for doubt in doubts(capture) if capture.format == "arrays" else ():  # A reader's are among its notes.
        logger.warning(doubt)
    cluster.check_alike(out=str(folder.resolve()), data=[frame.name for frame in capture.training_frames])
    with contextlib.ExitStack() as stack:
        start, run = None, None
        with cluster.together():
            choose_implementation(config.implementation)
            sharding.mesh(config.devices)
            if cluster.is_leader():
                stack.enter_context(outputs.claiming(folder))
                start = _prepare(capture, folder, config, method_config, resume, explicit)
        if not cluster.is_alone():
            start = _as_the_leader(start, capture, folder)
        if start:
            with start_training(*start, folder, began, show_progress) as trainer:
                if on_end:
                    trainer.prepare_scoring()
                if on_start:
                    on_start(trainer)
                trainer.run_to(trainer.total)
                if on_end and not trainer.stop.is_set():
                    run, trainer.stop.is_urgent = trainer.finish(folder, capture), True
                    try:
                        on_end(run)
                    finally:
                        trainer.stop.is_urgent = False
        elif on_end:
            on_end(run := Run(folder, implementation=config.implementation))
    return run or Run(folder, implementation=config.implementation)


def _prepare(
    capture: Capture, folder: Path, config: TrainConfig, method_config: Any, resume: bool, explicit: Collection[str]
) -> _Start | None:
    """None if the run is finished."""
    checkpoints, history, begun = Checkpoints(folder), History(), None
    if earlier := plan.earlier_record(folder, resume):
        if binding := checkpoints.latest() is not None:
            history, capture, begun = checkpoints.history(), earlier.recognise(capture, folder), earlier
        elif earlier.training_cameras:  # It starts afresh, but not in the place of another capture's run.
            earlier.recognise(capture, folder)
        limit = earlier.config.devices and min(earlier.config.devices, sharding.mesh().size)  # The run may have moved.
        config = plan.inherit(config, dataclasses.replace(earlier.config, devices=limit), binding, explicit)
        prefix = f"{earlier.method.name}."
        method_config = plan.inherit(
            method_config or earlier.method_config, earlier.method_config, binding, explicit, prefix
        )
    if config.steps and history.step > config.steps:
        raise InputError(f"{folder}: this run is at step {history.step}, past the {config.steps} asked for in all")
    if history.step == config.steps:
        return None

    if config.tensorboard:
        import_tensorboard()
    capture = capture if begun else config.split(capture)
    plan.check_frames(capture, config)
    method_config = method_config or methods.default_for(capture).config_type()
    samples = sample_views(capture, config.downscale, methods.configured_by(method_config).handles_lenses)
    fingerprint = threads.started("fingerprint", Fingerprint.of, capture, begun.fingerprint if begun else None)
    record = plan.complete(capture, samples, config, method_config)
    kept = {name: getattr(begun or record, name) for name in ("first_format", "undistorted")}
    return _Start(capture, samples, dataclasses.replace(record, **kept), history, fingerprint)


def _as_the_leader(start: _Start | None, capture: Capture, folder: Path) -> _Start | None:
    """The other processes take its settings, and need no samples."""
    told = start and [start.record.settings(), dataclasses.asdict(start.history)]
    told = json.loads(cluster.broadcast(json.dumps(told).encode()))
    with cluster.together():
        if told and not start:
            (config, _, method_config), history = read_settings(told[0]), History(**told[1])
            capture = Record.read(folder).as_trained(capture) if history.step else config.split(capture)
            start = _Start(capture, (), Record.of(capture, config, method_config), history)
    return start
