"""Which node each ray mostly sees. Nodes' numbers are blended bit by bit, and one that has most of a ray wins each."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from nerfjax.geometry import poses
from nerfjax.scene.graph import Nodes, Snapshot

_BESIDE, _ALONG = 0.1, 0.2  # metres by which a ray may pass beside a box, and an echo lie before or behind it


def node_bits(snapshot: Snapshot) -> Array | None:
    """[slots, bits] to blend."""
    if not snapshot.nodes:
        return None
    count = len(snapshot.nodes.shown)
    return snapshot.pool.by_slot((np.arange(count)[:, None] >> np.arange((count - 1).bit_length())) & 1).T


def instances_of(
    nodes: Nodes, bits: Array, pose: Any, twist: Any, rays: Array, delays: Any, ranges: Any = None
) -> Array:
    """A ray must also meet its node's box, and end there if it has a range.

    An actor's splats also paint its shadow and bits of the street. And where two share a ray, their common bits can
    spell a third.

    Args:
        rays: [..., 3] in the axes of the sensor, whose `pose` and `twist` these are.
        delays: [...] seconds after that pose at which each is measured.
    """
    node = ((bits > 0.5) << np.arange(bits.shape[-1])).sum(axis=-1)
    node = jnp.where(node < len(nodes.shown), node, 0)
    node_from_sensor, twists = nodes.relative(pose, twist)
    moves, directions = delays[..., None] * twists[node], poses.rotate(node_from_sensor[node], rays)
    origins = node_from_sensor[node, :3, 3] + moves[..., :3]
    directions += jnp.cross(moves[..., 3:], directions)

    low, high = ((side * (nodes.sizes[node] / 2 + _BESIDE) - origins) / directions for side in (-1, 1))
    enters, leaves = jnp.minimum(low, high).max(axis=-1).clip(0), jnp.maximum(low, high).min(axis=-1)
    meets = nodes.shown[node] & (enters <= leaves)
    if ranges is not None:
        meets &= (enters - _ALONG <= ranges) & (ranges <= leaves + _ALONG)
    return jnp.where(meets, nodes.instance_ids[node], 0)
