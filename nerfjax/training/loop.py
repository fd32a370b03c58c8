"""The host's side of training: it queues steps ahead of the device and reads their reports late."""

import logging
from collections.abc import Callable
from typing import Any

import jax

from nerfjax.data.feeds import Feeds
from nerfjax.method import TrainState
from nerfjax.runtime import sharding, threads
from nerfjax.runtime.errors import InputError
from nerfjax.tracing import Stage, stage
from nerfjax.training.step import Report, Tally
from nerfjax.training.stepper import Stepper
from nerfjax.training.stop import Stop

logger = logging.getLogger(__name__)

POLL_EVERY = 10
MAX_SKIPPED_IN_A_ROW = 20


def advance(
    state: TrainState,
    tally: Tally,
    *,
    until: int,
    stepper: Stepper,
    feed: Feeds,
    on_report: Callable[[Report], None],
    stop: Stop,
) -> tuple[TrainState, Tally]:
    """Trains to step `until`, or until `stop` is set, and returns when the device has finished.

    While the host waits for one batch of steps to report, the next batch is already queued.
    """
    queued = done = int(state.step)
    unread: list[tuple[Report, Any]] = []
    while unread or (done < until and not stop.is_set()):
        with threads.right_of_way():
            while len(unread) < 2 and queued < until and not stop.is_set():
                for step in range(queued, queued := min(queued + POLL_EVERY, until)):
                    state, report = stepper(step, state, tally, feed.views(step))
                    tally = report.tally
                unread.append(jax.copy_to_host_async((report, stop.vote())))
        if not unread:
            break

        with stage(Stage.POLL):
            unread[0][0].step.block_until_ready()  # Only now may other threads have Python's lock.
            with threads.right_of_way():
                report, vote = jax.device_get(unread.pop(0))
        stop.agreed = stop.agreed or int(vote)
        done, demand = int(report.step), int(report.tally.peak_demand)
        if demand > stepper.capacity:
            stepper.grow(demand)
            logger.info(f"Step {done:,} needs {demand:,} buffer entries: replaying it with {stepper.capacity:,}.")
            queued, tally, unread = done, sharding.place(report.tally, stepper.mesh), []
        elif report.tally.skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW:
            raise InputError(
                f"training stopped at step {done:,}: the last {report.tally.skipped_in_a_row} gradients were not "
                "finite. Any checkpoint is intact. Lower the learning rates, or check the poses"
            )
        else:
            with threads.right_of_way():
                stepper.anticipate(done, demand)
                on_report(report)
    return jax.block_until_ready((state, tally))
