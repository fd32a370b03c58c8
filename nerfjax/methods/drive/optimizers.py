"""How each of a drive's parameters learns."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax

from nerfjax.gaussians.optimizer import SparseAdam, cooling
from nerfjax.method import Setup
from nerfjax.methods.drive.config import DriveRates
from nerfjax.methods.engine.state import Params
from pallas_kernels.project_adam.maths import EPSILON

FULL_RUN_STEPS, MAX_RATE_SCALE = 10_000, 5.0
FINAL_RATE = 0.02
MIN_SIZE = 0.02
"""Smaller splats move as fast as one of this size."""


def optimizers(rates: DriveRates, sh_degree: int, setup: Setup) -> dict[str, optax.GradientTransformation]:
    """Adam moves a parameter by about its rate each step, so a short run needs higher ones to get as far."""
    scale = min(math.sqrt(max(FULL_RUN_STEPS / setup.batches, 1)), MAX_RATE_SCALE)

    def decay(step: Any) -> Any:
        """Slow at first, since a splat is in view for only a part of the drive."""
        return FINAL_RATE ** (jnp.minimum(step / setup.steps, 1) ** 2)

    def decaying(rate: float) -> optax.GradientTransformation:
        return optax.adam(lambda step: scale * rate * decay(step), eps=1e-10)

    def dense(rate: Any) -> optax.GradientTransformation:
        return _cooled(optax.adam(rate, eps=EPSILON), setup.steps)

    by_degree = scale * np.where(np.arange((sh_degree + 1) ** 2)[:, None, None] == 0, rates.color, rates.harmonics)
    return {
        "means": _by_size(dense(lambda step: rates.means * decay(step))),
        "quats_wxyz": dense(rates.quats * scale),
        "log_scales": dense(lambda step: rates.scales * scale * jnp.sqrt(decay(step))),
        "opacity_logits": dense(rates.opacities * math.sqrt(scale)),
        "sh": SparseAdam(lambda step: by_degree * cooling(step, setup.steps)),
        "surface": dense(scale * np.array([[rates.surface], [rates.surface], [rates.beam_opacity]], np.float32)),
        "visibility": optax.set_to_zero(),
        "poses": decaying(rates.poses),
        "mounts": decaying(rates.poses),
        "lattices": decaying(rates.deformation),
        "sky": decaying(rates.sky),
        "exposure": decaying(rates.exposure),
    }


def _cooled(adam: optax.GradientTransformation, steps: int) -> optax.GradientTransformation:
    """By Adam's own count, so that it adds no state."""

    def update(gradient: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        change, stepped = adam.update(gradient, state, params)
        return change * cooling(state[0].count, steps), stepped

    return optax.GradientTransformation(adam.init, update)  # type: ignore[arg-type]


def _by_size(adam: optax.GradientTransformation) -> optax.GradientTransformation:
    """A street holds splats of a centimetre and of ten metres, so each moves by a share of its own size."""

    def update(gradient: Any, state: Any, params: Any = None, *, all_params: Params) -> tuple[Any, Any]:
        change, state = adam.update(gradient, state, params)
        return change * jnp.maximum(jnp.exp(all_params.slots.log_scales.max(axis=0)), MIN_SIZE), state

    return optax.GradientTransformationExtraArgs(adam.init, update)  # type: ignore[arg-type]
