"""What an inserted obstacle looks like: a built-in shape, a splat file, or all or part of another run."""

import functools
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from nerfjax.driving.scene import Drive
from nerfjax.driving.snapshot import Slots
from nerfjax.errors import InputError
from nerfjax.geometry import poses
from nerfjax.simulation.scenario import Obstacle
from nerfjax.simulation.shapes import shape_gaussians
from nerfjax.splat.files import read_splats
from nerfjax.splat.gaussians import Gaussians
from nerfjax.training.run import Run

_ORANGE = (0.95, 0.45, 0.1)
_SIZES = {"box": (1.0, 1.0, 1.0), "cylinder": (0.6, 0.6, 0.9), "cone": (0.4, 0.4, 0.7), "sphere": (0.6, 0.6, 0.6)}
_STRAY_PERCENT = 0.5  # of splats may lie outside each face of the box


class Prop(NamedTuple):
    """The splats keep their own axes, so that their harmonics need no turning."""

    slots: Slots
    box_from_slots: np.ndarray
    size: np.ndarray
    label: str


class Props:
    """Reads each file once, however many variants use it. `coefficients` is the scene's count of harmonics."""

    def __init__(self, folder: Path, coefficients: int) -> None:
        self._folder, self._coefficients = folder, coefficients
        self._read = functools.cache(_read)

    def make(self, obstacle: Obstacle) -> Prop:
        if obstacle.shape:
            size = obstacle.size or _SIZES[obstacle.shape]
            gaussians = shape_gaussians(obstacle.shape, size, obstacle.color or _ORANGE)
            return Prop(Slots.of(gaussians, self._coefficients), np.eye(4), np.array(size), obstacle.label or "Misc")
        path = os.path.expanduser(obstacle.splats or obstacle.run or "")  # noqa: PTH111  Path's raises on "~typo".
        source = self._read(self._folder / path, bool(obstacle.run))
        if obstacle.actor is None:
            gaussians = source.gaussians() if isinstance(source, Drive) else source
            return self._fitted(gaussians, obstacle, "z" if isinstance(source, Drive) else "-y", None, "Misc")
        if not isinstance(source, Drive):
            raise InputError(f"actor needs a run of a drive, and {obstacle.run} is none")
        gaussians = source.gaussians(obstacle.actor)
        actor = next(actor for actor in source.actors if actor.id == obstacle.actor)
        return self._fitted(gaussians, obstacle, "z", np.outer((-0.5, 0.5), actor.size), actor.label)

    def _fitted(self, gaussians: Gaussians, obstacle: Obstacle, up: str, bounds: np.ndarray | None, label: str) -> Prop:
        """Cropped, centred in its box, stood upright and scaled to its height."""
        gaussians = Gaussians._make(map(np.asarray, gaussians))
        low, high = obstacle.crop or (-np.inf, np.inf)
        means = np.asarray(gaussians.means)
        kept = (np.isfinite(means) & (means >= low) & (means <= high)).all(axis=1)
        if not kept.any():
            raise InputError("no splat lies within crop" if obstacle.crop else "its source holds no splats")
        gaussians = Gaussians._make(values[kept] for values in gaussians)
        if bounds is None or obstacle.crop:
            bounds = np.percentile(gaussians.means, [_STRAY_PERCENT, 100 - _STRAY_PERCENT], axis=0)
            bounds += np.outer((-1, 1), np.exp(np.median(gaussians.log_scales)))
        up = obstacle.up or up
        axis = np.eye(3)["xyz".index(up[-1])] * (-1 if up.startswith("-") else 1)
        upright = Rotation.from_euler("x", np.pi) if up == "-z" else Rotation.align_vectors((0, 0, 1), axis)[0]
        size = np.abs(upright.apply(bounds[1] - bounds[0]))
        scale = obstacle.height / size[2] if obstacle.height else 1.0
        gaussians = gaussians._replace(
            means=(gaussians.means - bounds.mean(axis=0)) * scale, log_scales=gaussians.log_scales + np.log(scale)
        )
        turn = np.asarray(poses.from_parts(upright.as_matrix(), np.zeros(3)))
        return Prop(Slots.of(gaussians, self._coefficients), turn, size * scale, obstacle.label or label)


def _read(path: Path, is_run: bool) -> Any:
    scene = Run(path).scene() if is_run else read_splats(path).gaussians
    if not isinstance(scene, Drive | Gaussians):
        raise InputError(f"{path}: this run has no splats. Give one of the splat or the drive method")
    return scene
