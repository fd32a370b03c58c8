"""Teaches the hidden side of a vehicle that is always behind another, by drawing it mirrored in every other step.

Left alone, that side would learn from what shows through the vehicle in front, and be a ghost of it.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from nerfjax.data.drive import Actor
from nerfjax.driving.snapshot import Slots
from nerfjax.geometry import poses
from nerfjax.geometry.trajectory import Trajectory
from pallas_kernels.sense.maths import BLOCK

FLANKS = np.array([(0, -0.4, 0), (0, 0.4, 0)])
"""In shares of a box's size."""
HIDDEN_SHARE = 0.9
"""Of its time in the log. A vehicle that is in the clear for longer keeps what tells its two sides apart."""


def half_hidden(actors: Sequence[Actor], parked: np.ndarray, ego: Trajectory, times: np.ndarray) -> np.ndarray:
    """[actors] booleans: the moving vehicles of which another hides a flank from the ego, at nearly all `times`."""
    hidden = np.zeros(len(actors), bool)
    moving = [i for i, actor in enumerate(actors) if not (parked[i] or actor.deforming)]
    if len(moving) < 2:
        return hidden
    world_from_box = np.array([actors[i].trajectory.at(times) for i in moving])
    present, sizes = np.array([actors[i].is_present(times) for i in moving]), np.array([actors[i].size for i in moving])
    box_from_world = np.asarray(poses.invert(world_from_box))[:, :, None]
    eyes = poses.transform(box_from_world, ego.at(times)[:, None, :3, 3]) / sizes[:, None, None]
    for row, index in enumerate(moving):
        flanks = poses.transform(world_from_box[row, :, None], FLANKS * sizes[row])
        blocked = _crosses_box(np.asarray(eyes), poses.transform(box_from_world, flanks) / sizes[:, None, None])
        behind = (blocked.any(axis=-1) & present).any(axis=0)
        hidden[index] = (behind & present[row]).sum() > HIDDEN_SHARE * present[row].sum()
    return hidden


def mirrored(slots: Slots, blocks: Array) -> Slots:
    """Swaps left and right in the chosen blocks. Harmonics stay, since the true side is seen from the same way."""
    sign = jnp.repeat(jnp.where(blocks, -1.0, 1.0), BLOCK)
    one = jnp.ones_like(sign)
    return slots._replace(
        means=slots.means * jnp.stack([one, sign, one]), quats_wxyz=slots.quats_wxyz * jnp.stack([one, sign, one, sign])
    )


def _crosses_box(origins: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Whether each line goes in and out of the unit box, seen from above, since the ego's origin may be on the road."""
    origins, ends = origins[..., :2], ends[..., :2]
    with np.errstate(divide="ignore", invalid="ignore"):
        crossings = np.array([(side - origins) / (ends - origins) for side in (-0.5, 0.5)])
    enters, leaves = crossings.min(axis=0).max(axis=-1), crossings.max(axis=0).min(axis=-1)
    return (enters > 0) & (enters < leaves) & (leaves < 1)
