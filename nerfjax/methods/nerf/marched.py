"""The hash field, sampled where an occupancy grid says, under a fixed budget of samples."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from nerfjax.geometry.camera import Camera
from nerfjax.method import Arrays, Setup
from nerfjax.methods.nerf import occupancy
from nerfjax.methods.nerf.config import Settings
from nerfjax.methods.nerf.coverage import covered_cells
from nerfjax.methods.nerf.fields import HashField, Keys
from nerfjax.methods.nerf.model import Model, Shade, Traced
from nerfjax.methods.nerf.optimizer import hash_field_optimizer
from nerfjax.methods.nerf.volume import Volume
from nerfjax.tracing import Stage, stage
from pallas_kernels.compact import Samples, compact
from pallas_kernels.cull import Rule, cull
from pallas_kernels.dispatch import Implementation, is_compiled
from pallas_kernels.hash_encode import Pyramid
from pallas_kernels.march import march
from pallas_kernels.marching import Occupied, Rays

COARSEST_RESOLUTION = 16
ROOM_PER_SAMPLE, REFERENCE_ROOM_PER_SAMPLE = 64, 8
"""Occupied steps that a batch may have. The XLA reference pays for all that room, and the kernel does not."""
SURE_WEIGHT, MIN_CHANCE = 0.02, 0.03
MIN_TRANSMITTANCE = 1e-3
FEWEST_RAYS = 64
UNBOUNDED_DECAY = 0.005


class Progress(NamedTuple):
    """How far rendering has come along each ray."""

    taken: Array
    transmittance: Array
    sums: Array


class Marched(Model):
    warmup_share = 0.01

    def __init__(self, settings: Settings, implementation: Implementation) -> None:
        self._on_cpu = jax.default_backend() == "cpu" and not is_compiled(implementation)
        super().__init__(settings, implementation)
        # The most that a step takes. Rays in a box need fewer samples.
        self.rays_per_step = settings.samples // (6 if settings.unbounded else 2)
        self.rays_per_block = 2**14 if self._on_cpu else 2**20 // self.lattice.fineness
        resolutions = np.geomspace(COARSEST_RESOLUTION, settings.finest_resolution, settings.levels).round()
        pyramid = Pyramid(tuple(map(int, resolutions)), 2**settings.log2_entries)
        self.field = HashField(pyramid, settings.features, not self._on_cpu, implementation)

    def init_field(self, keys: Keys) -> Arrays:
        return self.field.init(keys)

    def init_aux(self, cameras: Sequence[Camera], volume: Volume) -> Arrays:
        resolution = self.settings.occupancy_resolution
        unbounded = self.settings.unbounded
        allowed = covered_cells(cameras, volume, resolution) if unbounded else np.ones((resolution,) * 3, bool)
        return occupancy.initial(allowed) | {"rays": np.float32(FEWEST_RAYS)}

    def optimizer(self, schedule: optax.Schedule, b1: float, b2: float) -> optax.GradientTransformation:
        return hash_field_optimizer(schedule, b1, b2, self.field.pyramid, UNBOUNDED_DECAY * self.settings.unbounded)

    def adapt(self, aux: Arrays, logged: dict[str, Array]) -> Arrays:
        """The next step takes as many rays as would just have filled this one's budget."""
        filling = logged["rays"] * (1.01 * self.settings.samples / jnp.maximum(logged["samples"], 1))
        return aux | {"rays": jnp.maximum(filling, FEWEST_RAYS)} if "rays" in aux else aux

    def refine_steps(self, setup: Setup) -> range:
        interval = setup.steps_for(occupancy.REFRESH_EVERY)
        return range(interval, setup.steps, interval)

    def refine(self, params: Arrays, aux: Arrays, step: Array, key: Array, since: int) -> Arrays:
        density = functools.partial(self.field.density, params)
        return aux | occupancy.refresh(aux, density, self.lattice, step, key, since)

    def trace(self, params: Arrays, aux: Arrays, rays: Rays, key: Array) -> Traced:
        """Finds the samples that matter by their density alone, and takes gradients through only those.

        Rays fill the budget in order. Without a number of them in `aux`, as many are taken as there is room for.
        """
        taken = jnp.arange(len(rays.first)) < aux.get("rays", np.inf)
        occupied = self._march(rays._replace(last=jnp.where(taken, rays.last, 0)), aux)
        room = ROOM_PER_SAMPLE if is_compiled(self.implementation) else REFERENCE_ROOM_PER_SAMPLE
        with stage(Stage.COMPACT):
            kept = cull(
                params["table"],
                self.field.density_weights(params),
                rays,
                occupied,
                jax.random.uniform(key, taken.shape),
                pyramid=self.field.pyramid,
                lattice=self.lattice,
                rule=Rule(SURE_WEIGHT, MIN_CHANCE / self.lattice.fineness, MIN_TRANSMITTANCE),
                room=room * self.settings.samples,
                budget=self.settings.samples,
                half=self.field.half,
                implementation=self.implementation,
            )
        points, whole = self.locate(rays, kept.ray, kept.step), kept.whole & taken
        density, colors = self.field(params, points.position, rays.directions, kept.ray, training=True)
        thickness = density * points.length / kept.chance
        shade, distortion = self.shade_for_training(thickness, colors, points.distance, kept.step, kept.ends)
        logged = {"rays": whole.sum(), "samples": kept.ends[-1]}
        return Traced([shade], whole, distortion, logged)

    def render(self, params: Arrays, aux: Arrays, rays: Rays) -> Shade:
        """In rounds: the rays that are not yet opaque and have steps left share out the budget, until none is."""
        occupied, count = self._march(rays, aux), len(rays.first)
        budget = min(2 * self.rays_per_block, 4 * count)

        def steps_left(progress: Progress) -> Array:
            return jnp.where(progress.transmittance > MIN_TRANSMITTANCE, occupied.totals[:, -1] - progress.taken, 0)

        def next_round(progress: Progress) -> Progress:
            counts = _share_out(steps_left(progress), budget)
            samples = self._compact(occupied, progress.taken, counts, budget)
            points = self.locate(rays, samples.ray, samples.step)
            density, colors = self.field(params, points.position, rays.directions, samples.ray, training=False)
            sums, alpha, _ = self.integrate(density * points.length, [*colors, points.distance], samples.ends)
            return Progress(
                progress.taken + counts,
                progress.transmittance * (1 - alpha),
                progress.sums + progress.transmittance * sums,
            )

        start = Progress(jnp.zeros(count, jnp.int32), jnp.ones(count), jnp.zeros((4, count)))
        _, transmittance, sums = lax.while_loop(lambda progress: steps_left(progress).any(), next_round, start)
        return Shade(sums[:3], 1 - transmittance, sums[3])

    def _march(self, rays: Rays, aux: Arrays) -> Occupied:
        with stage(Stage.MARCH):
            return march(rays, aux["occupied"], lattice=self.lattice, implementation=self.implementation)

    def _compact(self, occupied: Occupied, skip: Array, counts: Array, budget: int) -> Samples:
        with stage(Stage.COMPACT):
            return compact(occupied, skip, counts, budget=budget, implementation=self.implementation)


def _share_out(wanted: Array, budget: int) -> Array:
    """Gives every ray the same quota, or what it wants if that is less: the largest of a few that fit."""
    fair = budget // jnp.maximum((wanted > 0).sum(), 1)
    quotas = jnp.minimum(fair, 1024) * jnp.array([4, 5, 6, 8, 12, 16, 32, 4096]) // 4
    fits = jnp.minimum(wanted, quotas[:, None]).sum(axis=1) <= budget
    return jnp.minimum(wanted, jnp.where(fits, quotas, 0).max())
