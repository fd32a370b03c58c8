"""What the viewer can show: a splat file, a saved run, or a run as it trains."""

import abc
import dataclasses
import logging
import time
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nerfjax import methods, sharding
from nerfjax.data.capture import Normalization
from nerfjax.errors import InputError
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.paths import focus_point, orbit_around
from nerfjax.method import Method, Rendering
from nerfjax.splat.files import read_splats
from nerfjax.splat.render import render_gaussians
from nerfjax.training.checkpoint import Checkpoints
from nerfjax.training.record import Record
from nerfjax.training.trainer import Trainer
from pallas_kernels.dispatch import Implementation

logger = logging.getLogger(__name__)


class Subject(abc.ABC):
    """It lies near its origin. `draw` runs under `jit`, and `scene` may change its values but never its shapes.

    Attributes:
        cameras: good places to look from. The viewer starts at the first.
        capacity: a first guess at the buffer that a view needs.
    """

    name: str
    status: str
    cameras: list[Camera]
    scene: Any
    capacity: int

    @abc.abstractmethod
    def draw(self, scene: Any, camera: Camera, capacity: int) -> Rendering: ...

    def refresh(self) -> bool:
        """Catches up with training, and says whether there is anything new to see."""
        return False

    def add_controls(self, server: Any) -> None:
        """Adds any of its own, under the viewer's."""
        return

    def read_controls(self) -> Hashable:
        """Acts on them, and returns something that changes whenever the picture must."""
        return None


class SplatFileSubject(Subject):
    def __init__(self, path: Path, implementation: Implementation) -> None:
        gaussians, self._antialiased = read_splats(path)
        if not len(gaussians.means):
            raise InputError(f"{path}: this file holds no splats.")
        orbit = orbit_around(gaussians.means, 8)
        x, y, z = centre = np.asarray(focus_point(orbit))
        normalization = Normalization((-x, -y, -z), 1 / float(np.linalg.norm(orbit[0].position - centre)))
        means = normalization.points(np.asarray(gaussians.means)).astype(np.float32)
        log_scales = gaussians.log_scales + np.float32(np.log(normalization.scale))
        self.scene = jax.device_put(gaussians._replace(means=means, log_scales=log_scales))
        self.name, self.status, self.capacity = path.name, f"{len(means):,} splats", 2 * len(means)
        self.cameras = [normalization.camera(camera) for camera in orbit]
        self._implementation = implementation

    def draw(self, scene: Any, camera: Camera, capacity: int) -> Rendering:
        return render_gaussians(
            scene, camera, capacity=capacity, antialiased=self._antialiased, implementation=self._implementation
        )


class RunSubject(Subject):
    """Its `scene` is the method's `params` and `aux`."""

    def __init__(self, folder: Path, record: Record, method: Method) -> None:
        self.name, self.method, self.normalization = folder.resolve().name, method, record.normalization
        self.cameras = [record.normalization.camera(camera) for camera in record.training_cameras.values()]
        self._step = -1

    @property
    def status(self) -> str:  # type: ignore[override]
        return f"{self.method.name}, step {self._step:,} of {self.method.setup.steps:,}"

    def draw(self, scene: Any, camera: Camera, capacity: int) -> Rendering:
        params, aux = scene
        return self.method.render(params, aux, camera, capacity)


class SavedRun(RunSubject):
    """Follows the checkpoints that another process writes."""

    def __init__(self, folder: Path, implementation: Implementation) -> None:
        record = Record.read(folder)
        setup = dataclasses.replace(record.config, implementation=implementation).setup()
        super().__init__(folder, record, methods.configured_by(record.method_config)(record.method_config, setup))
        self._checkpoints = Checkpoints(folder)
        if not self.refresh():
            logger.info(f"{folder}: waiting for its first checkpoint. `train --view` shows a run from its first step.")
        while self._step < 0:
            time.sleep(0.5)
            self.refresh()

    def refresh(self) -> bool:
        step = self._checkpoints.latest()
        if step is None or step == self._step:
            return False
        try:
            self.capacity, self.scene = self._checkpoints.history().capacity, jax.device_put(self._checkpoints.model())
        except InputError:
            if self._checkpoints.latest() == step:
                raise
            return False  # Training replaced the checkpoint while it was being read.
        self._step = step
        return True


class TrainingRun(RunSubject):
    """Draws from the trainer's own arrays, so only between its steps."""

    def __init__(self, folder: Path, trainer: Trainer) -> None:
        super().__init__(folder, trainer.record, trainer.method)
        self._trainer, self._step, self.capacity = trainer, trainer.step, trainer.stepper.capacity

    @property
    def scene(self) -> Any:  # type: ignore[override]
        model = self._trainer.state.params, self._trainer.state.aux
        if self._trainer.method.setup.sharded:
            return jax.device_put(sharding.collect(model))
        return sharding.first_local(model)

    def refresh(self) -> bool:
        before, self._step = self._step, self._trainer.step
        return self._step != before
