"""A scene as a pytree of nodes, so that edits to it never recompile. Photos give a graph of one static node.

A twist is a velocity, linear and then angular, in the world's axes. What a scene lacks is None, and so is never traced.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from nerfjax.gaussians.pool import GaussianPool
from nerfjax.geometry import poses
from nerfjax.geometry.arrays import Values
from nerfjax.scene.deformation import Deformation
from nerfjax.scene.sky import Sky
from nerfjax.scene.tracks import Paths

VACATED = 0.5
"""Metres."""


class Nodes(NamedTuple):
    """What moves as one, at one moment. Node 0 is the background.

    Attributes:
        world_from_node: [nodes, 4, 4].
        twists: [nodes, 6].
        shown: [nodes] booleans.
        instance_ids: [nodes] what an instance mask holds where it sees each.
        sizes: [nodes, 3] of their boxes.
    """

    world_from_node: Any
    twists: Any
    shown: Any
    instance_ids: Any
    sizes: Any

    def relative(self, world_from_sensor: Values, twist: Values) -> tuple[Any, Any]:
        """A sensor's pose and twist in each one's frame."""
        node_from_world = poses.invert(self.world_from_node)
        against = twist - carried(self.twists, self.world_from_node[:, :3, 3], world_from_sensor[:3, 3])
        twists = poses.rotate(node_from_world[:, None], against.reshape(-1, 2, 3)).reshape(-1, 6)
        return poses.compose(node_from_world, world_from_sensor), twists


class Snapshot(NamedTuple):
    """A scene at one moment: what gets drawn."""

    pool: GaussianPool
    nodes: Nodes | None = None
    sky: Sky | None = None

    def showing(self, shown: Any) -> "Snapshot":
        """Hides the other nodes. The sky goes with the background."""
        assert self.nodes and self.sky
        nodes = self.nodes._replace(shown=self.nodes.shown & jnp.asarray(shown))
        return Snapshot(self.pool, nodes, self.sky.hidden_unless(nodes.shown[0]))

    def without_traces(self) -> "Snapshot":
        """Hides what a parked actor left in the street, such as the shade beneath it, if it has gone from there.

        For each such splat the pool's notes have that actor's node, as "trace_of", and its position, as "parking".
        """
        if not self.nodes or (node := self.pool.notes.get("trace_of")) is None:
            return self
        moved = jnp.square(self.nodes.world_from_node[node, :3, 3].T - self.pool.notes["parking"]).sum(axis=0)
        return self._replace(pool=self.pool.killed((node > 0) & (~self.nodes.shown[node] | (moved > VACATED**2))))


class Tracks(NamedTuple):
    """`paths` has the ego's in the background's place. `lifetimes` is [nodes, 2]: when each appears and goes."""

    paths: Paths
    lifetimes: Any
    instance_ids: Any
    sizes: Any

    def at(self, time: Values | float) -> Nodes:
        world_from_node, twists = self.paths.at(time)
        is_actor = np.arange(len(twists)) > 0
        return Nodes(
            jnp.where(is_actor[:, None, None], world_from_node, np.eye(4, dtype=np.float32)),
            is_actor[:, None] * twists,
            (self.lifetimes[:, 0] <= time) & (time <= self.lifetimes[:, 1]),
            self.instance_ids,
            self.sizes,
        )


class SceneGraph(NamedTuple):
    """A drive's is in metres, about its middle, on a clock that starts with its log."""

    pool: GaussianPool
    tracks: Tracks | None = None
    deformation: Deformation | None = None
    sky: Sky | None = None

    def at(self, time: Values | float) -> Snapshot:
        return Snapshot(self.pool_at(time), self.tracks and self.tracks.at(time), self.sky)

    def pool_at(self, time: Values | float) -> GaussianPool:
        """`time` is one number, or one for each node."""
        return self.deformation.apply(self.pool, time) if self.deformation else self.pool

    def twist_on_board(self, position: Values, time: Values | float) -> Array | None:
        """Of a sensor that is there then, and moves with the ego."""
        if not self.tracks:
            return None
        world_from_node, twists = self.tracks.paths.at(time)
        return carried(twists[0], world_from_node[0, :3, 3], position)


def carried(twist: Values, origin: Values, point: Values) -> Array:
    """The twist of a point that is fixed to something with this twist and origin."""
    linear, angular = twist[..., :3], twist[..., 3:]
    return jnp.concatenate([linear + jnp.cross(angular, point - origin), angular], axis=-1)
