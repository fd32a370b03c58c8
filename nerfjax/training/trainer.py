"""A run in progress: what it holds while it trains, and when it saves."""

import contextlib
import dataclasses
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np

from nerfjax import environment, methods
from nerfjax.data.capture import Capture
from nerfjax.data.feed import Feed
from nerfjax.data.images import View
from nerfjax.method import Method, TrainState
from nerfjax.training.checkpoint import Checkpoints, History
from nerfjax.training.config import TrainConfig
from nerfjax.training.loop import advance, deferring_signals
from nerfjax.training.progress import Progress
from nerfjax.training.record import Record
from nerfjax.training.step import Stepper, Tally, initial_state

logger = logging.getLogger(__name__)


@dataclasses.dataclass
class Trainer:
    """The device is idle whenever a call returns. Once `stop` is set, calls take no more steps."""

    record: Record
    method: Method
    feed: Feed
    stepper: Stepper
    progress: Progress
    checkpoints: Checkpoints
    stop: threading.Event
    saved: History
    state: TrainState
    tally: Tally

    @property
    def step(self) -> int:
        return int(self.state.step)

    @property
    def total(self) -> int:
        return self.method.setup.steps

    def run_to(self, step: int) -> None:
        """Trains to `step`, saving the checkpoints that are due."""
        every = self.record.config.checkpoint_every or self.total
        while True:
            due = min((self.saved.step // every + 1) * every, self.total)
            self.advance_to(min(due, step))
            if self.step > self.saved.step and (self.step >= due or self.stop.is_set()):
                self.saved = self._history()
                self.checkpoints.save(self.state, self.saved)
            if self.step >= step or self.stop.is_set():
                return

    def advance_to(self, step: int) -> None:
        """Trains to `step`, and leaves any checkpoint that falls due to the next `run_to`."""
        self.state, self.tally = advance(
            self.state,
            self.tally,
            until=step,
            stepper=self.stepper,
            feed=self.feed,
            on_report=self.progress,
            stop=self.stop,
        )

    def fork(self, folder: Path) -> None:
        """Writes a second run that can be resumed from this step."""
        folder.mkdir(parents=True)
        self.record.write(folder)
        checkpoints = Checkpoints(folder)
        checkpoints.save(self.state, self._history())
        checkpoints.wait()

    def _history(self) -> History:
        return dataclasses.replace(
            self.saved,
            step=self.step,
            capacity=self.stepper.capacity,
            skipped_steps=int(self.tally.skipped),
            training_seconds=self.progress.seconds,
            peak_device_bytes=environment.peak_device_memory(),
        )


@contextlib.contextmanager
def start_training(
    capture: Capture,
    samples: Sequence[View],
    record: Record,
    folder: Path,
    history: History,
    began: float,
    show_progress: bool,
) -> Iterator[Trainer]:
    """Loads and compiles. The block ends once the last checkpoint is whole, and only then do signals take effect."""
    config, setup, checkpoints = record.config, record.config.setup(), Checkpoints(folder)
    method = methods.configured_by(record.method_config)(record.method_config, setup)
    with contextlib.ExitStack() as stack:
        feed = Feed(
            capture,
            steps=setup.steps,
            downscale=config.downscale,
            seed=config.seed,
            memory=_image_bytes(config),
            keep_lenses=method.handles_lenses,
            extras=method.extras(capture),
        )
        stack.callback(feed.close)
        views = feed.views(history.step)
        if history.step:
            state = checkpoints.restore(initial_state(method, *checkpoints.model(), config.seed))
        else:
            state = initial_state(method, *method.init(capture, samples, config.seed), config.seed)
        record.write(folder)
        logger.info(
            f"Training {method.name} on {len(capture.frames)} {'' if feed.is_resident else 'streamed '}views of "
            f"{views.cameras.width}x{views.cameras.height}, from step {history.step:,} to {setup.steps:,}, "
            f"with the {setup.implementation} implementation on {environment.device_name()}."
        )

        loaded = time.perf_counter()
        stepper = Stepper(method, state, views, history.capacity or method.initial_capacity(views.cameras))
        stack.callback(stepper.close)
        history = dataclasses.replace(
            history,
            resumed_from=history.step,
            load_seconds=history.load_seconds + loaded - began,
            compile_seconds=history.compile_seconds + time.perf_counter() - loaded,
        )

        stop = stack.enter_context(deferring_signals())
        stack.callback(checkpoints.wait)
        log, seconds = folder / "log.jsonl", history.training_seconds
        progress = Progress(
            log,
            stepper,
            start=history.step,
            total=setup.steps,
            seconds=seconds,
            show=show_progress,
            curves=config.tensorboard,
        )
        stack.enter_context(progress)
        tally = jax.device_put(Tally(skipped=np.int32(history.skipped_steps)))
        trainer = Trainer(record, method, feed, stepper, progress, checkpoints, stop, history, state, tally)
        yield trainer
        if stop.is_set():
            logger.info(f"Stopping at step {trainer.step:,}. Go on with --resume.")


def _image_bytes(config: TrainConfig) -> float:
    if config.image_memory_gib is not None:
        return config.image_memory_gib * 2**30
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 16 * 2**30) / 4
