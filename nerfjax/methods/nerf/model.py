"""A field together with a way of sampling it: the part of NeRF in which the two kinds differ."""

import abc
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from nerfjax.geometry.camera import Camera
from nerfjax.method import Arrays, Setup
from nerfjax.methods.nerf.config import Settings
from nerfjax.methods.nerf.fields import Keys
from nerfjax.methods.nerf.optimizer import EPSILON
from nerfjax.methods.nerf.volume import Volume, lattice_for
from nerfjax.tracing import Stage, stage
from pallas_kernels.dispatch import Implementation
from pallas_kernels.integrate import Integral, integrate
from pallas_kernels.marching import Rays

FULL_GRADIENT_FROM = 1.0
"""Nearer than this, a sample's gradient falls with its footprint, or floaters grow before every camera
(Philip and Deschaintre 2023)."""


class Shade(NamedTuple):
    """What rays gather, over black. `distance_sum` is weighted as `rgb` is."""

    rgb: Array
    alpha: Array
    distance_sum: Array


class Traced(NamedTuple):
    """A training batch, traced.

    Attributes:
        shades: each is held to the photos; the last is the best.
        whole: the rays that the budget had room for. The others must not be trained on.
        distortion: how spread out each ray's weights are.
    """

    shades: list[Shade]
    whole: Array
    distortion: Array
    logged: dict[str, Array]


class Points(NamedTuple):
    """Samples along rays: where they lie in the unit cube, how far out, and the length each stands for."""

    position: Array
    distance: Array
    length: Array


class Model(abc.ABC):
    warmup_share: float
    """Of the run, over which the learning rate rises."""
    rays_per_step: int
    rays_per_block: int
    """Rendering takes this many rays at a time, which bounds its memory."""

    def __init__(self, settings: Settings, implementation: Implementation) -> None:
        self.settings, self.implementation = settings, implementation
        self.lattice = lattice_for(settings.ray_steps, settings.unbounded)

    @abc.abstractmethod
    def init_field(self, keys: Keys) -> Arrays: ...

    def init_params(self, seed: int) -> Arrays:
        build = jax.jit(lambda key: self.init_field(jax.random.fold_in(key, k) for k in itertools.count()))
        return build(jax.random.key(seed))

    def init_aux(self, cameras: Sequence[Camera], volume: Volume) -> Arrays:
        return {}

    @abc.abstractmethod
    def trace(self, params: Arrays, aux: Arrays, rays: Rays, key: Array) -> Traced: ...

    @abc.abstractmethod
    def render(self, params: Arrays, aux: Arrays, rays: Rays) -> Shade: ...

    def optimizer(self, schedule: optax.Schedule, b1: float, b2: float) -> optax.GradientTransformation:
        return optax.adam(schedule, b1, b2, eps=EPSILON)

    def adapt(self, aux: Arrays, logged: dict[str, Array]) -> Arrays:
        return aux

    def refine_steps(self, setup: Setup) -> range:
        return range(0)

    def refine(self, params: Arrays, aux: Arrays, step: Array, key: Array, since: int) -> Arrays:
        return aux

    def locate(self, rays: Rays, ray: Array, step: Array) -> Points:
        """The points that lie `step` steps along `ray`."""
        with stage(Stage.MARCH):
            distance, point = self.lattice.locate(rays, ray, step)
            return Points(jnp.stack(point), distance, self.lattice.step_length(distance))

    def integrate(self, thickness: Array, features: list[Array], ends: Array) -> Integral:
        with stage(Stage.COMPOSITE):
            stacked = jnp.stack(features) if features else jnp.zeros((0, len(thickness)))
            longest = max(self.lattice.steps, 256)
            return integrate(thickness, stacked, ends, longest=longest, implementation=self.implementation)

    def shade_for_training(
        self, thickness: Array, colors: Array, distance: Array, step: Array, ends: Array
    ) -> tuple[Shade, Array]:
        """Also returns the distortion loss (Barron et al. 2022), which only unbounded scenes need.

        That is the sum of w_i w_j |s_i - s_j| over pairs of samples. Written in transmittances, it is two
        plain integrals of s: one as the ray is, and one through twice the density.
        """
        with stage(Stage.COMPOSITE):
            if not self.settings.unbounded:
                sums, alpha, _ = self.integrate(thickness, [*colors, distance], ends)
                return Shade(sums[:3], alpha, sums[3]), jnp.zeros_like(alpha)
            footprint = jnp.square(jnp.minimum(distance / FULL_GRADIENT_FROM, 1))
            thickness, colors = (_scale_gradient(x, footprint) for x in (thickness, colors))
            position = step / self.lattice.steps
            sums, alpha, _ = self.integrate(thickness, [*colors, distance, position], ends)
            doubled = self.integrate(2 * thickness, [position], ends).features[0]
            return Shade(sums[:3], alpha, sums[3]), 2 * ((2 - alpha) * sums[4] - doubled)


def _scale_gradient(x: Array, scale: Array) -> Array:
    fixed = jax.lax.stop_gradient(x)
    return fixed + scale * (x - fixed)
