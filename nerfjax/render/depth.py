"""A camera's depth in a drive: each splat is met where the pixel's ray finds it densest, as a LiDAR's ray meets it."""

import jax.numpy as jnp
from jax import Array

from nerfjax.geometry import lens, poses
from nerfjax.geometry.camera import Camera
from nerfjax.scene.graph import Snapshot
from nerfjax.tracing import Stage, stage
from pallas_kernels.project.maths import Vector, dot, rotation_columns
from pallas_kernels.splatting import Splats

LEAST_THICKNESS = 0.25
"""Pixels. It keeps the slope of depth finite on a splat that is seen edge on."""
FARTHEST = 2000.0
"""Metres."""


def depth_planes(snapshot: Snapshot, pinhole: Camera, splats: Splats) -> Array:
    """[slots, 3] to blend, for `depth_of`."""
    fx, fy, cx, cy = pinhole.intrinsics
    with stage(Stage.PROJECT):
        depths, (column, row) = jnp.where(splats.opacities > 0, splats.depths, 1), splats.centres.T
        centres = [depths * (column - cx) / fx, depths * (row - cy) / fy, depths]
        return jnp.stack(_planes(snapshot, pinhole, centres, LEAST_THICKNESS * depths / fx)).T


def depth_of(planes: Array, alpha: Array, ground_nearness: Array, pinhole: Camera) -> tuple[Array, Array]:
    """Each pixel's depth, which is the ground's where splats leave it mostly clear; and how much of it is not sky."""
    *slopes, on_axis = jnp.unstack(planes, axis=-1)
    nearness = dot(slopes, jnp.unstack(jnp.asarray(lens.pixel_centres(pinhole)), axis=-1)) + on_axis
    has_ground = ground_nearness > 1 / FARTHEST
    nearness = jnp.where(has_ground & (alpha < 0.5), ground_nearness, nearness / jnp.maximum(alpha, 1e-6))
    return 1 / jnp.maximum(nearness, 1 / FARTHEST), jnp.where(has_ground, 1, alpha)


def _planes(snapshot: Snapshot, pinhole: Camera, centres: Vector, thickening: Array) -> Vector:
    """The vector g, in the camera's axes, such that the ray (x, y, 1) finds a splat densest at depth 1 / g.(x, y, 1).

    It is P c / (c.P c), for the centre c and the inverse covariance P: exact if the splat is flat, and it blends.
    """
    assert snapshot.nodes
    slots, camera_from_world = snapshot.pool.slots, poses.invert(pinhole.world_from_camera)
    turns = snapshot.pool.by_slot(poses.compose(camera_from_world, snapshot.nodes.world_from_node)[:, :3, :3])
    rows = [jnp.unstack(row) for row in turns]
    axes = [[dot(row, axis) for row in rows] for axis in rotation_columns(jnp.unstack(slots.quats_wxyz))]
    variances = jnp.exp(2 * slots.log_scales) + thickening**2
    amounts = [dot(axis, centres) / variance for axis, variance in zip(axes, variances, strict=True)]
    normal = [dot(amounts, components) for components in zip(*axes, strict=True)]
    return [x / dot(normal, centres) for x in normal]
