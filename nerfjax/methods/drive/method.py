"""A driving log: the engine, on a graph with a node for each actor. Each step has one photo and half of one sweep."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from nerfjax.data.capture import Capture, Normalization
from nerfjax.data.feed import Views
from nerfjax.data.media.images import View
from nerfjax.gaussians.pool import GaussianPool
from nerfjax.gaussians.strategies import Strategy
from nerfjax.gaussians.strategies.by_gradient import ByGradient
from nerfjax.geometry.camera import Camera
from nerfjax.method import Arrays, Draft, Footage, Rendering, TrainState
from nerfjax.methods.drive import confinement, guides, scores
from nerfjax.methods.drive.config import DriveConfig
from nerfjax.methods.drive.export.side_files import side_files
from nerfjax.methods.drive.export.splats import as_splats
from nerfjax.methods.drive.optimizers import optimizers
from nerfjax.methods.drive.start.state import in_metres, start
from nerfjax.methods.drive.state import DriveAux, model_of
from nerfjax.methods.drive.sweeps import DROPPED, RangeImages
from nerfjax.methods.drive.trained import FAINTEST_LOGIT, Drive
from nerfjax.methods.engine import fusion
from nerfjax.methods.engine.batch import Batch, Drawn, Extras
from nerfjax.methods.engine.distortion import depth_moments, distortion
from nerfjax.methods.engine.extension import TrainingView
from nerfjax.methods.engine.method import GaussianMethod, pool_of, with_pool
from nerfjax.methods.engine.state import Model, Params
from nerfjax.render import rasterize
from nerfjax.render.camera import ON_A_VEHICLE
from nerfjax.render.exchange import PAIRS_PER_SPLAT, deliver
from nerfjax.render.lidar import Spin, follow, half_turn
from nerfjax.runtime import sharding
from nerfjax.runtime.errors import InputError
from nerfjax.tracing import Stage, stage
from pallas_kernels.splatting import Splats

HOLE_WEIGHT, INTENSITY_WEIGHT, DROP_WEIGHT = 0.05, 0.02, 0.005
RANGE_TOLERANCE = 1.0
"""Metres. Larger errors count for less and less, since a ray at an edge or in foliage may end on either surface."""
PRIORS = {"exposure": 0.1, "lattices": 1e-3}
"""Weights of mean squares that keep these from doing the scene's work."""
LIDAR_BUFFER_SHARE = 2


class HalfSweep(NamedTuple):
    spin: Spin
    side: Array
    rays: Array


class DriveMethod(GaussianMethod):
    name = "drive"
    config_type = DriveConfig
    slot_arrays = (*GaussianMethod.slot_arrays, "actor_of_block")
    state_types = Params, DriveAux
    fusable = (fusion.HARMONICS,)  # The LiDAR reaches the geometry too.
    optics = ON_A_VEHICLE
    config: DriveConfig

    @classmethod
    def default_steps(cls, footage: Footage) -> int:
        if jax.default_backend() == "cpu":
            return int(np.clip(15 * footage.views, 600, 3_000))
        return int(np.clip(120 * footage.views, 10_000, 30_000))

    @classmethod
    def complete(cls, config: DriveConfig, footage: Footage) -> DriveConfig:
        on_cpu = jax.default_backend() == "cpu"
        splats = min((20 if on_cpu else 120) * math.sqrt(footage.pixels), 50_000 if on_cpu else 3_000_000)
        return dataclasses.replace(
            config,
            max_splats=config.max_splats or max(2_000, int(float(f"{splats:.1g}"))),
            sh_degree=(0 if on_cpu else 2) if config.sh_degree is None else config.sh_degree,
        )

    def share_of_extras(self, capture: Capture, share: sharding.Share) -> Extras:
        if capture.ego is None:
            raise InputError(
                f"{capture.source or 'the capture'}: not a driving log, since it has no ego trajectory or rig. "
                "Train it with --method=splat"
            )
        extras, to_model = super().share_of_extras(capture, share), in_metres(capture.normalization)
        if not (capture.sweeps and self.config.parts.lidar):
            return extras
        return extras._replace(sweeps=RangeImages.of(capture.sweeps, capture.ego, to_model, share))

    def make_strategy(self) -> Strategy:
        return ByGradient(self.setup)

    def start(self, capture: Capture, samples: Sequence[View], seed: int) -> tuple[Params, DriveAux]:
        params, aux = start(capture, samples, self.config, self.setup.downscale, seed).finish()
        return params, aux

    def draft(self, capture: Capture, samples: Sequence[View], seed: int) -> Draft:
        if (type(self).init, type(self).start) != (GaussianMethod.init, DriveMethod.start):  # They may change shapes.
            return super().draft(capture, samples, seed)
        outline, finish = start(capture, samples, self.config, self.setup.downscale, seed)
        return Draft(self._extended(capture, *outline), lambda: self._extended(capture, *finish()))

    def make_divisible(self, state: TrainState) -> TrainState:
        state = super().make_divisible(state)
        if not (aux := state.aux).deformation:
            return state
        actor = aux.nodes - (len(aux.sizes) - len(aux.deformation.sizes))
        return state._replace(aux=aux._replace(deformation=aux.deformation._replace(actor_of_block=actor[actor >= 0])))

    def recipe_optimizers(self) -> dict[str, optax.GradientTransformation]:
        return optimizers(self.config.rates, self.config.sh_degree or 0, self.setup)

    def units(self, aux: DriveAux) -> Any:
        return aux.metres_per_unit

    def model(self, params: Params, aux: DriveAux, step: Array | None = None) -> Model:
        return model_of(params, aux)

    def sample_batch(self, views: Views, state: TrainState, key: Array) -> Batch:
        batch, strays = super().sample_batch(views, state, key), state.aux.strays
        if strays:
            clear = strays.clear_pixels(batch.camera, self.units(state.aux))
            batch = batch._replace(mask=clear if batch.mask is None else clear & batch.mask)
        if batch.extras.sweeps is None:
            return batch
        spins, rays = batch.extras.sweeps
        sweep, side = jnp.divmod(jax.random.randint(key, (), 0, 2 * len(rays)), 2)
        half = HalfSweep(jax.tree.map(lambda x: x[sweep], spins), 2.0 * side - 1, rays[sweep, side])
        half = half._replace(rays=strays.clear_rays(half.spin, half.rays)) if strays else half
        return batch._replace(extras=batch.extras._replace(sweeps=half))

    def recipe_features(self, splats: Splats, aux: DriveAux) -> Array | None:
        return depth_moments(splats) if aux.guides else None  # An older run goes on without any.

    def recipe_loss(
        self, params: Params, aux: DriveAux, model: Model, batch: Batch, view: TrainingView, drawn: Drawn, capacity: int
    ) -> tuple[Any, Any]:
        with stage(Stage.LOSS):
            loss = self._guided_loss(aux.guides, model, view, drawn) if aux.guides else 0.0
            # Actors are spared, so that their far sides last.
            loss += self.config.opacity_penalty * ((model.graph.pool.node_of_slot == 0) * drawn.own_opacities).mean()
            for name, weight in PRIORS.items():
                loss += weight * sum(jnp.square(x).mean() for x in jax.tree.leaves(getattr(params, name)))
        if batch.extras.sweeps is None:
            return loss, 0
        lidar_loss, demand = self._lidar_loss(model, batch.extras.sweeps, capacity // LIDAR_BUFFER_SHARE)
        return loss + lidar_loss, LIDAR_BUFFER_SHARE * jnp.minimum(demand, 2**29 + 1)

    def recipe_constraints(self, pool: GaussianPool, aux: DriveAux) -> GaussianPool:
        return confinement.confine(pool, aux.limits)

    def refine(self, state: TrainState, key: Array) -> TrainState:
        keys = jax.random.split(key)
        condemned = confinement.trespassers(model_of(state.params, state.aux).graph, state.aux.sizes, keys[0])
        return super().refine(with_pool(state, pool_of(state).killed(condemned)), keys[1])

    def scene(self, params: Params, aux: DriveAux, normalization: Normalization) -> Drive:
        return Drive(params, aux, normalization, self.setup.implementation)

    def own_arrays(self, params: Params, aux: DriveAux) -> Arrays:
        """With the rows of `Drive.gaussians`: the background's, and then each actor's."""
        kept = GaussianPool(params.slots).killed(params.slots.opacity_logits <= FAINTEST_LOGIT)
        return super().own_arrays(params._replace(slots=kept.slots), aux)

    def splats(self, scene: Drive) -> Any:
        return as_splats(scene)

    def side_files(self, scene: Drive, name: str) -> dict[str, bytes]:
        return side_files(scene, name)

    def regions(self, capture: Capture, camera: Camera) -> dict[str, np.ndarray]:
        return scores.actor_regions(capture, camera) | scores.unseen_camera(capture, camera)

    def more_scores(
        self, params: Params, aux: DriveAux, capture: Capture, render: Callable[[Camera], Rendering], downscale: int
    ) -> dict[str, Any]:
        # It gives only poses. With a ground, it would also work out where every splat was seen from.
        drive = Drive(params, aux._replace(ground=None), capture.normalization, self.setup.implementation)
        return {
            "lidar": self._lidar_scorer.scores(model_of(params, aux), drive, capture),
            "camera_depth": scores.depth_scores(drive, capture, render, downscale),
        }

    def prepare_more_scores(self, params: Params, aux: DriveAux, capture: Capture) -> None:
        self._lidar_scorer.compile(jax.eval_shape(model_of, params, aux), capture)

    @functools.cached_property
    def _lidar_scorer(self) -> scores.LidarScorer:
        return scores.LidarScorer(self.setup.implementation)

    def _guided_loss(self, known: guides.Guides, model: Model, view: TrainingView, drawn: Drawn) -> Array:
        guide = known.on_pixels(view.index, view.camera)
        sky = guides.sky_share(guide, view.photo, model.corrections.exposed(drawn.behind, view.camera))
        by_pixel = (
            HOLE_WEIGHT * (guide >= guides.SOLID) * (1 - view.alpha)
            + self.config.sky_weight * sky * view.alpha
            + self.config.camera_depth_weight * distortion(drawn.features, view.alpha, guide)
        )
        return (view.mask * by_pixel).mean()

    def _lidar_loss(self, model: Model, sweep: HalfSweep, capacity: int) -> tuple[Array, Array]:
        spin, (azimuths, elevations, intensities, ranges) = sweep.spin, jnp.unstack(sweep.rays, axis=-1)
        (graph, corrections), implementation = model, self.setup.implementation
        with stage(Stage.POSE):
            spin = spin._replace(world_from_lidar=corrections.on_board(spin.world_from_lidar, spin.time))
            twist = jax.lax.stop_gradient(graph.twist_on_board(spin.world_from_lidar[:3, 3], spin.time))
            sensor, viewpoint = half_turn(spin, twist, sweep.side, *ranges.shape)

        def project(view: Any) -> Any:
            with stage(Stage.POSE):
                snapshot = graph.at(view[0])
            return rasterize.project(snapshot, sensor, view[1], implementation)

        with stage(Stage.LIDAR):
            # Its pair buffer is smaller than a camera's, but it sees as many splats.
            slots, pairs = graph.pool.size if self.setup.sharded else None, PAIRS_PER_SPLAT // LIDAR_BUFFER_SHARE
            drawn = deliver(project, (spin.time, viewpoint), slots, capacity, pairs)
            bins = rasterize.bin_splats(drawn.splats, sensor, capacity, implementation)
            sums, alpha, _ = rasterize.blend(*drawn[:2], bins, sensor, implementation)
            hits, _ = follow(sums, alpha, viewpoint, sweep.side, azimuths, elevations)

            returned = ranges > 0
            # To first order this is the error in range. A ray that meets nothing is left to the term for holes.
            error = jnp.abs(jnp.log(jnp.maximum(hits.inverse_ranges * ranges, 0.1))) * jnp.maximum(ranges, 0)
            on_returns = (
                self.config.depth_weight * RANGE_TOLERANCE * jnp.log1p(error / RANGE_TOLERANCE)
                + HOLE_WEIGHT * (1 - hits.alpha)
                + INTENSITY_WEIGHT * jnp.abs(hits.intensities - intensities)
            )
            surprise = -jnp.log(jnp.where(returned, hits.echoes, 1 - hits.echoes) + 0.01)
            loss = (returned * on_returns + DROP_WEIGHT * (ranges >= DROPPED) * surprise).mean()
            return loss, jnp.maximum(bins.demand, drawn.demand)
