"""The networks, as functions of their parameters. Points are [3, n] in the unit cube; densities are per volume unit."""

import dataclasses
import itertools
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from nerfjax.method import Arrays
from nerfjax.tracing import Stage, stage
from pallas_kernels.cull import log_to_density
from pallas_kernels.dispatch import Implementation
from pallas_kernels.hash_encode import Pyramid, hash_encode
from pallas_kernels.mlp import mlp
from pallas_kernels.project.maths import sh_basis

HIDDEN, GEOMETRY, HARMONICS = 64, 16, 16


Keys = Iterator[Array]


@dataclasses.dataclass(frozen=True)
class HashField:
    """Instant-NGP's field (Müller et al. 2022): a hash grid, a network for density, and one for colour.

    With `half`, products run in 16 bits, and so do the arrays between ops wherever no gradient is taken.
    """

    pyramid: Pyramid
    features: int
    half: bool
    implementation: Implementation

    def init(self, keys: Keys) -> Arrays:
        shape = self.pyramid.entries, self.features
        return {
            "table": jax.random.uniform(next(keys), shape, minval=-1e-4, maxval=1e-4),
            "geometry": _matrices(keys, len(self.pyramid.resolutions) * self.features, HIDDEN, GEOMETRY),
            "color": _matrices(keys, GEOMETRY + HARMONICS, HIDDEN, HIDDEN, 3),
        }

    def density_weights(self, params: Arrays) -> list[Array]:
        *hidden, last = _in_order(params["geometry"])
        return [*hidden, last[:, :1]]

    def density(self, params: Arrays, points: Array) -> Array:
        """Alone, and not for gradients."""
        encoded = self._encode(params["table"], points, training=False)
        return log_to_density(self._mlp(encoded, self.density_weights(params))[:, 0])

    def __call__(
        self, params: Arrays, points: Array, directions: Array, ray: Array, *, training: bool
    ) -> tuple[Array, Array]:
        """Returns densities [n] and colours [3, n]. Point `i` is seen along `directions[:, ray[i]]`."""
        geometry = self._mlp(self._encode(params["table"], points, training), _in_order(params["geometry"]))
        with stage(Stage.MLP):
            # Once a ray, not once a sample.
            harmonics = jnp.stack(sh_basis(jnp.unstack(directions), HARMONICS), axis=1).astype(geometry.dtype)
            inputs = jnp.concatenate([geometry, jax.lax.optimization_barrier(harmonics)[ray]], axis=1)
            logits = self._mlp(inputs, _in_order(params["color"]))
            return log_to_density(geometry[:, 0]), jax.nn.sigmoid(logits.astype(jnp.float32)).T

    def _encode(self, table: Array, points: Array, training: bool) -> Array:
        dtype: DTypeLike = jnp.float16 if self.half and not training else jnp.float32
        with stage(Stage.ENCODE):
            return hash_encode(
                table,
                points,
                pyramid=self.pyramid,
                half=self.half,
                dtype=dtype,
                implementation=self.implementation,
            )

    def _mlp(self, x: Array, weights: list[Array]) -> Array:
        with stage(Stage.MLP):
            return mlp(x, weights, half=self.half, implementation=self.implementation)


def _matrices(keys: Keys, *widths: int) -> Arrays:
    draw = jax.nn.initializers.glorot_uniform()
    return {f"layer{layer}": draw(next(keys), shape) for layer, shape in enumerate(itertools.pairwise(widths))}


def _in_order(matrices: Arrays) -> list[Array]:
    return [matrices[f"layer{layer}"] for layer in range(len(matrices))]


class FrequencyField:
    """The original field (Mildenhall et al. 2020): sines and cosines into eight wide layers."""

    WIDTH, DEPTH, SKIP = 256, 8, 5
    POINT_OCTAVES, DIRECTION_OCTAVES = 10, 4

    def init(self, keys: Keys) -> Arrays:
        width, point, direction = self.WIDTH, 3 + 6 * self.POINT_OCTAVES, 3 + 6 * self.DIRECTION_OCTAVES
        inputs = [point, *(width + point * (layer == self.SKIP) for layer in range(1, self.DEPTH))]
        shapes = {f"layer{layer}": (size, width) for layer, size in enumerate(inputs)}
        shapes |= {"density": (width, 1), "feature": (width, width)}
        shapes |= {"view": (width + direction, width // 2), "color": (width // 2, 3)}
        draw = jax.nn.initializers.lecun_normal()
        return {
            name: {"kernel": draw(next(keys), shape), "bias": jnp.zeros(shape[1])} for name, shape in shapes.items()
        }

    def __call__(self, params: Arrays, points: Array, directions: Array) -> tuple[Array, Array]:
        """Returns densities [n] and colours [3, n]."""

        def linear(name: str, x: Array) -> Array:
            return x @ params[name]["kernel"] + params[name]["bias"]

        with stage(Stage.ENCODE):
            x = encoded = _frequencies(2 * points - 1, self.POINT_OCTAVES)
            view = _frequencies(directions, self.DIRECTION_OCTAVES)
        with stage(Stage.MLP):
            for layer in range(self.DEPTH):
                x = jnp.concatenate([x, encoded], axis=1) if layer == self.SKIP else x
                x = jax.nn.relu(linear(f"layer{layer}", x))
            hidden = jax.nn.relu(linear("view", jnp.concatenate([linear("feature", x), view], axis=1)))
            return jax.nn.softplus(linear("density", x)[:, 0] - 2), jax.nn.sigmoid(linear("color", hidden)).T


def _frequencies(vectors: Array, octaves: int) -> Array:
    angles = (vectors.T[..., None] * (math.pi * 2.0 ** np.arange(octaves))).reshape(vectors.shape[1], -1)
    return jnp.concatenate([vectors.T, jnp.sin(angles), jnp.cos(angles)], axis=1)
