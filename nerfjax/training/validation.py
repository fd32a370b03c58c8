"""Held-out scores along the way. They go to the log, and nothing of them comes back to training."""

import math
from typing import Any

from nerfjax.data.capture import Capture
from nerfjax.method import TrainState
from nerfjax.render.renderer import AnySizeRenderer
from nerfjax.runtime import cluster, sharding
from nerfjax.training.evaluate import score_views
from nerfjax.training.loop import POLL_EVERY
from nerfjax.training.record import Record


class Validation:
    """It alone has the held-out photos while a run trains. `steps` are those at which it is yet to score."""

    def __init__(self, record: Record, capture: Capture, start: int) -> None:
        self._record, self._capture = record, capture
        self._method = record.method(record.method_config, record.config.setup())
        self._renderer: AnySizeRenderer | None = None
        total = self._method.setup.steps
        count = min(record.config.evals, total)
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
        self._renderer = renderer = self._renderer or AnySizeRenderer.of(self._method.render, None, capacity)
        renderer.show(model)
        try:
            normalization, config = self._record.normalization, self._record.config
            photograph = self._method.photographer(model[0], model[1], renderer)
            return score_views(
                lambda camera: photograph(normalization.camera(camera)),
                self._capture,
                config,
                undistorted=self._record.undistorted,
            )
        finally:
            renderer.show(None)
