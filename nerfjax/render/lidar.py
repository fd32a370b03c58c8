"""Renders a snapshot to a moving, spinning LiDAR, half a turn at a time."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from nerfjax.geometry import poses
from nerfjax.geometry.arrays import Values
from nerfjax.geometry.lidar import Lidar
from nerfjax.render import rasterize
from nerfjax.render.instances import instances_of, node_bits
from nerfjax.render.rasterize import Viewpoint
from nerfjax.scene.graph import Snapshot
from nerfjax.scene.sky import Sky
from pallas_kernels.dispatch import Implementation
from pallas_kernels.project import HalfTurn

ROWS_PER_BEAM = 2
"""Beams are seldom evenly spaced, and rows are."""
MIN_ROW_ANGLE = 1e-4


class Echoes(NamedTuple):
    """What each ray meets, at its own time.

    Attributes:
        ranges: metres, up to the LiDAR's `max_range`, which is also what a ray that meets nothing gets.
        drops: the chance that no echo comes back. It is 1 at `max_range`.
        overflow: how many more buffer entries the sweep needs. Unless it is 0, the floats are NaN.
        support: how much of the ray meets splats; or, if it meets nothing, 1 where the log's sensors looked that way.
    """

    ranges: Float[Array, "..."]
    intensities: Float[Array, "..."]
    drops: Float[Array, "..."]
    instances: Int[Array, "..."]
    overflow: Int[Array, ""]
    support: Float[Array, "..."]


class Spin(NamedTuple):
    """The numbers of a `Lidar` that drawing needs. None is static, so one program serves a rig's several."""

    world_from_lidar: Any
    time: Any
    lowest: Any
    highest: Any
    delay_per_radian: Any
    min_range: Any

    @classmethod
    def of(cls, lidar: Lidar) -> "Spin":
        lowest, highest = lidar.elevations.min(), lidar.elevations.max()
        return cls(lidar.world_from_lidar, lidar.time, lowest, highest, lidar.delays(np.ones(())), lidar.min_range)


class Hits(NamedTuple):
    """Averages over what each ray meets, and `echoes`, the chance that it returns."""

    alpha: Array
    inverse_ranges: Array
    intensities: Array
    echoes: Array


def render_lidar(
    snapshot: Snapshot,
    lidar: Lidar,
    twist: Any,
    capacity: int,
    implementation: Implementation = "auto",
    *,
    directions: Values | None = None,
) -> Echoes:
    """Works under `jit`. `twist` is the LiDAR's own, and the snapshot is of the LiDAR's `time`.

    Args:
        directions: [..., 3] rays, in the LiDAR's axes as each fires; by default its own [beams, columns].
    """
    rays = jnp.asarray(lidar.directions() if directions is None else directions)
    rays /= jnp.linalg.norm(rays, axis=-1, keepdims=True)
    x, y, z = jnp.unstack(rays, axis=-1)
    azimuths, elevations = jnp.arctan2(y, x), jnp.arctan2(z, jnp.hypot(x, y))
    snapshot = jax.tree.map(jnp.asarray, snapshot).without_traces()

    def half(side: Array) -> tuple[Hits, Array, Array]:
        sensor, viewpoint = half_turn(Spin.of(lidar), twist, side, lidar.beams, -(-lidar.columns // 2))
        splats, features = rasterize.project(snapshot, sensor, viewpoint, implementation)
        bins = rasterize.bin_splats(splats, sensor, capacity, implementation)
        (sums, bits), alpha, _ = rasterize.blend(
            splats, (features, node_bits(snapshot)), bins, sensor, implementation, forward_only=True
        )
        hits, pixel = follow(sums, alpha, viewpoint, side, azimuths, elevations)
        return hits, bits[pixel], bins.demand

    halves, bits, demands = jax.lax.map(half, jnp.array([-1.0, 1.0]))
    hits = Hits(*(jnp.where(azimuths < 0, x[0], x[1]) for x in halves))
    bits = jnp.where(azimuths[..., None] < 0, bits[0], bits[1])
    (alpha, inverse_ranges, intensities, echoes), support = _over_ground(hits, snapshot.sky, lidar, rays)
    reached = (inverse_ranges * lidar.max_range > 1) & (alpha > 0)
    ranges = jnp.where(reached, 1 / jnp.where(reached, inverse_ranges, 1), lidar.max_range)
    assert snapshot.nodes
    instances = instances_of(snapshot.nodes, bits, lidar.world_from_lidar, twist, rays, lidar.delays(azimuths), ranges)
    overflow = jnp.maximum(demands.max() - capacity, 0)
    ranges, intensities, drops = rasterize.spoilt_by(overflow, (ranges, intensities, jnp.where(reached, 1 - echoes, 1)))
    return Echoes(ranges, intensities, drops, jnp.where(reached, instances, 0), overflow, support)


def _over_ground(hits: Hits, sky: Sky | None, lidar: Lidar, rays: Array) -> tuple[Hits, Array]:
    """A ray that splats leave mostly clear goes on to the ground. Also each ray's support."""
    if not (sky and (ground := sky.ground)):
        return hits, jnp.ones_like(hits.alpha)
    rays = jnp.asarray(poses.rotate(sky.level_from_world, poses.rotate(lidar.world_from_lidar, rays)))
    nearness = ground.nearness(poses.rotate(sky.level_from_world, lidar.position), rays)
    echoes = nearness * ground.reach > 1
    # Where the ground is too far to answer, a faint splat says more of the range than it does.
    on_ground = (nearness > 0) & (hits.alpha < jnp.where(echoes, 0.5, 1e-3))
    of_ground = Hits(jnp.ones(()), nearness, ground.intensity, echoes)
    met = jax.tree.map(functools.partial(jnp.where, on_ground), of_ground, hits)
    return met, hits.alpha + (1 - hits.alpha) * ~echoes * sky.seen_along(rays)[..., 1]


def half_turn(spin: Spin, twist: Any, side: Array, beams: int, columns: int) -> tuple[HalfTurn, Viewpoint]:
    """The LiDAR's left (`side` 1) or right (-1), where it has so many beams and columns."""
    sensor = HalfTurn(width=columns, height=ROWS_PER_BEAM * beams)
    row_angle = jnp.maximum((spin.highest - spin.lowest) / max(sensor.height - ROWS_PER_BEAM, 1), MIN_ROW_ANGLE)
    quarter_turn = np.diag([0.0, 0, 1, 1]) + side * np.pad([[0.0, -1], [1, 0]], (0, 2))
    timing = [side * np.pi / 2 * spin.delay_per_radian, spin.delay_per_radian]
    calibration = jnp.hstack([spin.lowest - row_angle / 2, 1 / row_angle, *timing, spin.min_range])
    return sensor, Viewpoint(poses.compose(spin.world_from_lidar, quarter_turn), calibration, twist)


def follow(
    sums: Array, alpha: Array, viewpoint: Viewpoint, side: Array, azimuths: Array, elevations: Array
) -> tuple[Hits, tuple[Array, Array]]:
    """Looks rays up in the blended image of a half turn. Also returns their pixels."""
    (height, width), (lower_edge, rows_per_radian) = alpha.shape, viewpoint.calibration[:2]
    x, y = ((azimuths - side * np.pi / 2) / np.pi + 0.5) * width, (elevations - lower_edge) * rows_per_radian
    pixel = jnp.clip(y.astype(int), 0, height - 1), jnp.clip(x.astype(int), 0, width - 1)
    intensity, echo, constant, per_column, per_row, alpha = jnp.unstack(jnp.dstack([sums, alpha])[pixel], axis=-1)
    share = 1 / jnp.maximum(alpha, 1e-3)
    return Hits(alpha, (constant + per_column * x + per_row * y) * share, intensity * share, echo), pixel
