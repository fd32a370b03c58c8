"""The part of splat training that decides where splats are added, moved and removed."""

import abc

from jax import Array

from nerfjax.method import Arrays, TrainState
from pallas_kernels.project_adam.maths import Prior


class Strategy(abc.ABC):
    """Keeps `aux["used"]`, the mask of slots that hold a splat, and whatever else it adds to the state."""

    initial_opacity: float
    settle_at: float
    """The share of the run after which splats are no longer added, moved or removed."""

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self.interval = min(100, max(10, steps // 100))

    def refine_steps(self) -> range:
        return range(2 * self.interval, int(self.settle_at * self.steps), self.interval)

    def init(self, params: Arrays, aux: Arrays) -> tuple[Arrays, Arrays]:
        return params, aux

    def prior(self, aux: Arrays) -> Prior:
        """Its `noise` is a multiple of the positions' learning rate."""
        return Prior()

    def observe(self, state: TrainState, pull: Array) -> Arrays:
        """Returns `aux` after a step. `pull` is the gradient in each splat's centre, [2, slots] in half-images."""
        return state.aux

    @abc.abstractmethod
    def refine(self, state: TrainState, key: Array) -> TrainState: ...
