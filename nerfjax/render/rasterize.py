"""What drawing to any sensor comes to: project, bin, composite."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nerfjax.scene.graph import Snapshot
from nerfjax.tracing import Stage, stage
from pallas_kernels.bin_tiles import bin_tiles
from pallas_kernels.composite import Composite, composite
from pallas_kernels.dispatch import Implementation
from pallas_kernels.project import HalfTurn, Pinhole, Planes, View, project_planes
from pallas_kernels.splatting import Splats, TileBins

Sensor = Pinhole | HalfTurn


class Viewpoint(NamedTuple):
    """A sensor in the world. Its class says what `calibration` is. Without a `twist` it stands still."""

    world_from_sensor: Any
    calibration: Any
    twist: Any = None


def project(
    snapshot: Snapshot,
    sensor: Sensor,
    viewpoint: Viewpoint,
    implementation: Implementation,
    op: Callable[..., tuple[Splats, Array]] = project_planes,
) -> tuple[Splats, Array]:
    slots = snapshot.pool.slots
    planes = Planes(*slots[:4], slots.sh if isinstance(sensor, Pinhole) else slots.surface)
    with stage(Stage.PROJECT):
        return op(planes, _relative(snapshot, viewpoint), sensor, implementation)


def bin_splats(splats: Splats, sensor: Sensor, capacity: int, implementation: Implementation) -> TileBins:
    with stage(Stage.BIN):
        return bin_tiles(
            splats, width=sensor.width, height=sensor.height, capacity=capacity, implementation=implementation
        )


def blend(
    splats: Splats, features: Any, bins: TileBins, sensor: Sensor, implementation: Implementation, **options: Any
) -> Composite:
    """`features` is a pytree of [splats, channels], and so is the result's. `options` are `composite`'s."""
    size: dict[str, Any] = {"width": sensor.width, "height": sensor.height, "implementation": implementation}
    with stage(Stage.COMPOSITE):
        image = composite(splats, jnp.hstack(jax.tree.leaves(features)), bins, **size, **options)
        return image._replace(features=split_like(features, image.features))


def split_like(tree: Any, joined: Array) -> Any:
    """Cuts the last axis into the leaves of `tree`, each as wide as it is there."""
    leaves, structure = jax.tree.flatten(tree)
    edges = np.cumsum([0, *(x.shape[-1] for x in leaves)])
    return jax.tree.unflatten(structure, [joined[..., first:end] for first, end in itertools.pairwise(edges)])


def spoilt_by(overflow: Array, floats: Any) -> Any:
    """NaN, in gradients too, rather than quietly wrong."""
    return jax.tree.map(lambda x: x * jnp.where(overflow > 0, jnp.nan, 1.0), floats)


def _relative(snapshot: Snapshot, viewpoint: Viewpoint) -> View:
    """The sensor's pose and twist in the frame of each block's node."""
    world_from_sensor, calibration, twist = viewpoint
    if not snapshot.nodes:
        return View(*viewpoint)
    nodes, blocks = jax.tree.map(jnp.asarray, snapshot.nodes), snapshot.pool.nodes
    node_from_sensor, twists = nodes.relative(world_from_sensor, twist)
    # Knowing the order, XLA sums a node's gradients before its atomic adds.
    pose, twists, shown = (x.at[blocks].get(indices_are_sorted=True) for x in (node_from_sensor, twists, nodes.shown))
    return View(pose, calibration, twists, shown)
