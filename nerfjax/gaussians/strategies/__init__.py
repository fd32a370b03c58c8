"""Densification: where splats are added, moved and removed."""

import abc
import functools

from jax import Array

from nerfjax.gaussians.pool import GaussianPool, Slots
from nerfjax.method import Setup
from pallas_kernels.project_adam.maths import Prior


class Strategy(abc.ABC):
    """Its `observe` and `refine` run under `jit`. With shards, each device's sees only its own slots.

    Attributes:
        random_opacity: in place of `initial_opacity`, for seeds that are scattered at random and so mostly wrong.
        settle_at: the share of the run after which `refine` is no longer called.
        notes: names for `pool.notes`, each a float for every slot that starts at 0.
        gradients: the fields of `Slots` whose gradients `observe` reads. That of "screen" is [2, slots]: the length of
            the screen-space gradient in half-images, and whether there is any, both summed over the step's views.
            That of "blend" is [2, slots] too: each splat's blend weights summed over the pixels, and the same with each
            pixel weighted by its error.

    A subclass's `notes` and `gradients` add to those that it inherits.
    """

    initial_opacity = 0.5
    random_opacity: float | None = None
    settle_at = 0.85
    notes: tuple[str, ...] = ()
    gradients: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        if not {*cls.gradients} <= {*Slots._fields}:
            raise ValueError(f"{cls.__name__}.gradients must be a tuple of some of {', '.join(Slots._fields)}")
        for name in "notes", "gradients":
            setattr(cls, name, tuple(dict.fromkeys(x for kind in cls.mro() for x in vars(kind).get(name, ()))))

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @functools.cached_property
    def interval(self) -> int:
        """Steps from one refinement to the next."""
        return self.setup.steps_for(min(100, max(10, self.setup.batches // 100)))

    def refine_steps(self) -> range:
        return range(2 * self.interval, int(self.settle_at * self.setup.steps), self.interval)

    def prior(self, pool: GaussianPool) -> Prior | None:
        """What acts on every splat in each step. Its `noise` is a multiple of the positions' learning rate."""
        return None

    def observe(self, pool: GaussianPool, gradients: Slots) -> GaussianPool:
        """Runs in every step, after the optimisers. Gradients that were not asked for are None."""
        return pool

    @abc.abstractmethod
    def refine(self, pool: GaussianPool, step: Array, key: Array) -> GaussianPool: ...
