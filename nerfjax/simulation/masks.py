"""Keeps each actor's mask on the actor."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from nerfjax.geometry import poses
from nerfjax.geometry.arrays import Values
from nerfjax.scene.graph import Nodes

_MARGIN = 0.4  # metres, for a splat's own size and an actor's change of shape


def without_strays(
    instances: Array, rays: Values, pose: Array, twist: Array, span: Any, nodes: Nodes | None, extents: Array
) -> Array:
    """Nodes are blended bit by bit, so where two share a pixel, their common bits can spell a third, elsewhere.

    Args:
        rays: [..., 3] in the axes of the sensor, whose `pose` and `twist` these are.
        span: the seconds that it takes to measure them all.
    """
    assert nodes
    node_from_sensor = poses.compose(poses.invert(nodes.world_from_node), pose)
    origins = node_from_sensor[:, :3, 3]
    speeds = jnp.linalg.norm(nodes.twists[:, :3] - twist[:3], axis=1)
    speeds += jnp.linalg.norm(twist[3:]) * jnp.linalg.norm(origins, axis=1)
    bounds = extents + _MARGIN + speeds[:, None] * span / 2

    node = (instances[..., None] == nodes.instance_ids).argmax(axis=-1)
    directions = poses.rotate(node_from_sensor[node], rays)
    low, high = ((side * bounds - origins)[node] / directions for side in (-1, 1))
    enters, leaves = jnp.minimum(low, high).max(axis=-1), jnp.maximum(low, high).min(axis=-1)
    return jnp.where(nodes.shown[node] & (leaves >= jnp.maximum(enters, 0)), instances, 0)
