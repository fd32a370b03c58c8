"""Held-out scores along the way. They go to the log, and nothing of them comes back to training."""

import math
from typing import Any

from nerfjax.method import TrainState
from nerfjax.render.renderer import one_at_a_time
from nerfjax.runtime import cluster, sharding
from nerfjax.training.evaluate import score_views
from nerfjax.training.held_out import HeldOut
from nerfjax.training.loop import POLL_EVERY


class Validation:
    """`steps` are those at which it is yet to score."""

    def __init__(self, held_out: HeldOut, start: int) -> None:
        self._held_out, total = held_out, held_out.method.setup.steps
        count = min(held_out.record.config.evals, total)
        even = (POLL_EVERY * math.ceil(total * i / count / POLL_EVERY) for i in range(1, count + 1))  # as is the log
        self.steps = sorted(step for step in {min(step, total) for step in even} if step > start)

    def score(self, state: TrainState, capacity: int) -> dict[str, Any]:
        """Every process calls it, and the leader gets what `Run.evaluate` would say of this state."""
        model, scores = sharding.collect((state.params, state.aux)), {}
        with cluster.together():
            if cluster.is_leader():
                scores = self._score(model, capacity)
        return {f"held_out_{name}": scores.get(name) for name in ("psnr", "ssim")}

    def _score(self, model: Any, capacity: int) -> dict[str, Any]:
        held_out, renderer, record = self._held_out, self._held_out.renderer, self._held_out.record
        held_out.wait()
        renderer.reserve(capacity)
        renderer.show(model)
        try:
            photograph = held_out.method.photographer(model[0], model[1], one_at_a_time(renderer))
            return score_views(
                lambda camera: photograph(record.normalization.camera(camera)),
                held_out.capture,
                record.config,
                undistorted=record.undistorted,
                decoded=held_out.decoded,
            )
        finally:
            renderer.show(None)
