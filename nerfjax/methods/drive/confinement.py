"""Keeps each splat where its kind belongs: the road's on the road, an actor's in its box, and no other in that box."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nerfjax.gaussians.pool import GaussianPool
from nerfjax.geometry import poses, rotations
from nerfjax.scene.graph import SceneGraph
from pallas_kernels.project.maths import cross, dot, rotation_columns

ROAD_PLAY, ROAD_THICKNESS = 0.02, 0.01
MOVING_MARGIN, PARKED_MARGIN = (0.8, 0.8, 0.25), (0.25, 0.25, 0.25)
"""How far out of its box an actor's splats may be. One that moves carries its shadow."""
MAX_BACKGROUND_SCALE, MAX_ACTOR_SCALE = 10.0, 0.1
"""In metres, and as a share of the box's longest side."""
CLEARANCE = 0.25
"""The bottom of a box is the road's as well."""
MOMENTS = 4


def limits(sizes: np.ndarray, parked: np.ndarray) -> np.ndarray:
    """[nodes, 4]: how far from its origin a node's splats may be along each axis, and their largest scale."""
    reach = sizes / 2 + np.where(parked[:, None], PARKED_MARGIN, MOVING_MARGIN)
    bounds = np.column_stack([reach, MAX_ACTOR_SCALE * sizes.max(axis=1)])
    bounds[0] = np.inf, np.inf, np.inf, MAX_BACKGROUND_SCALE
    return bounds


def confine(pool: GaussianPool, limits: Array) -> GaussianPool:
    slots, road, bounds = pool.slots, pool.notes["road"], pool.by_slot(limits)
    *normal, offset = jnp.unstack(road)
    height = dot(normal, jnp.unstack(slots.means)) - offset
    means = slots.means - road[:3] * (height - jnp.clip(height, -ROAD_PLAY, ROAD_PLAY))

    upright = rotation_columns(jnp.unstack(slots.quats_wxyz))[2]
    righting = jnp.stack([1 + dot(upright, normal), *cross(upright, normal)], axis=-1)
    quats = jnp.asarray(rotations.multiply(righting, slots.quats_wxyz.T)).T
    thickness = jnp.where(dot(normal, normal) > 0, ROAD_THICKNESS, bounds[3])
    return pool.updated(
        means=jnp.clip(means, -bounds[:3], bounds[:3]),
        quats_wxyz=quats * jax.lax.rsqrt(sum(x * x for x in quats) + 1e-20),
        log_scales=jnp.minimum(slots.log_scales, jnp.log(jnp.stack([bounds[3], bounds[3], thickness]))),
    )


def trespassers(graph: SceneGraph, sizes: Array, key: Array) -> Array:
    """The background's splats that are in an actor's box at any of a few random moments of its life."""
    assert graph.tracks
    (paths, lifetimes, *_), pool = graph.tracks, graph.pool
    start, end = jnp.clip(lifetimes, paths.times[0], paths.times[-1]).T

    def inside(key: Array) -> Array:
        moments = start + jax.random.uniform(key, (len(sizes),)) * (end - start)
        node_from_world = jnp.asarray(poses.invert(paths.at(moments)[0]))[1:, :3, :, None]
        x, y, z = (
            dot(jnp.unstack(row, axis=1), [*pool.slots.means, jnp.ones(())])
            for row in jnp.unstack(node_from_world, axis=1)
        )
        length, width, height = sizes[1:].T[..., None] / 2
        return ((jnp.abs(x) < length) & (jnp.abs(y) < width) & (z < height) & (z > CLEARANCE - height)).any(axis=0)

    return (pool.node_of_slot == 0) & jax.lax.map(inside, jax.random.split(key, MOMENTS)).any(axis=0)
