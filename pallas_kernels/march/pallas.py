"""Marching as a kernel in which a warp takes one ray at a time, and its lanes 32 steps in a row.

Neighbouring steps share cells, so the warp's loads share cache lines, and one vote packs them into a word.
"""

import functools

import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl

from pallas_kernels import backend
from pallas_kernels.backend import LANES, Implementation, Ref, Warp
from pallas_kernels.marching import STEPS_PER_WORD, Lattice, Occupied, Rays

RAYS_PER_PROGRAM = 4
WORDS_IN_FLIGHT = 4


def march(rays: Rays, cells: Array, resolution: int, lattice: Lattice, implementation: Implementation) -> Occupied:
    words = backend.integers(len(rays.first), lattice.steps // STEPS_PER_WORD)
    kernel = backend.launch(
        functools.partial(_kernel, resolution=resolution, lattice=lattice, warp=Warp(implementation)),
        name="march",
        programs=pl.cdiv(len(rays.first), RAYS_PER_PROGRAM),
        outputs=(words, words),
        implementation=implementation,
    )
    return Occupied(*kernel(rays, cells))


def _kernel(rays: Rays, cells: Ref, *outputs: Ref, resolution: int, lattice: Lattice, warp: Warp) -> None:
    ray_count, word_count = outputs[0].shape
    section_steps = min(lattice.steps, LANES * STEPS_PER_WORD)

    def march_ray(ray: Array, _: None) -> None:
        origin, direction = ([ref[axis, ray] for axis in range(3)] for ref in (rays.origins, rays.directions))
        last = rays.last[ray]

        def march_section(section: Array, before: Array) -> Array:
            """As many words as there are lanes. Lane `w` keeps word `w`."""
            first = rays.first[ray] + (section * section_steps).astype(jnp.float32)

            def test_words(group: Array, words: Array) -> Array:
                for word in (group * WORDS_IN_FLIGHT + i for i in range(WORDS_IN_FLIGHT)):
                    step = first + (word * STEPS_PER_WORD + warp.lane).astype(jnp.float32)
                    hit = (step < last) & (cells[lattice.cell(origin, direction, step, resolution)] != 0)
                    words = jnp.where(warp.lane == word, warp.vote(hit), words)
                return words

            groups = jnp.ceil(jnp.clip(last - first, 0.0, section_steps) / (WORDS_IN_FLIGHT * STEPS_PER_WORD))
            words = lax.fori_loop(0, groups.astype(jnp.int32), test_words, jnp.zeros(LANES, jnp.int32))
            counts, column = lax.population_count(words), section * LANES + warp.lane
            for ref, values in zip(outputs, (words, before + jnp.cumsum(counts)), strict=True):
                backend.store_where(column < word_count, ref, (ray, column), values, warp.implementation)
            return before + counts.sum()

        lax.fori_loop(0, lattice.steps // section_steps, march_section, jnp.int32(0))

    start = pl.program_id(0) * RAYS_PER_PROGRAM
    lax.fori_loop(start, jnp.minimum(start + RAYS_PER_PROGRAM, ray_count), march_ray, None)
