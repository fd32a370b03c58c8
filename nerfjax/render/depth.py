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


def depth_planes(snapshot: Snapshot, camera: Camera, splats: Splats) -> Array:
    """[slots, 3] to blend, for `depth_of`."""
    with stage(Stage.PROJECT):
        depths, (focal, principal) = jnp.where(splats.opacities > 0, splats.depths, 1), jnp.split(camera.intrinsics, 2)
        centres = [depths * x for x in lens.rays(camera, (splats.centres - principal) / focal)[0].T]
        return jnp.stack(_planes(snapshot, camera, centres, LEAST_THICKNESS * depths / focal[0])).T


def depth_of(planes: Array, alpha: Array, ground_nearness: Array, camera: Camera) -> tuple[Array, Array]:
    """Each pixel's depth, which is the ground's where splats leave it mostly clear; and how much of it is not sky."""
    nearness = (planes * lens.pixel_rays(camera)[0]).sum(axis=-1)
    has_ground = ground_nearness > 1 / FARTHEST
    nearness = jnp.where(has_ground & (alpha < 0.5), ground_nearness, nearness / jnp.maximum(alpha, 1e-6))
    return 1 / jnp.maximum(nearness, 1 / FARTHEST), jnp.where(has_ground, 1, alpha)


def _planes(snapshot: Snapshot, camera: Camera, centres: Vector, thickening: Array) -> Vector:
    """The vector g, in the camera's axes, such that the ray r finds a splat densest at r / g.r.

    It is P c / (c.P c), for the centre c and the inverse covariance P: exact if the splat is flat, and it blends.
    """
    assert snapshot.nodes
    slots, camera_from_world = snapshot.pool.slots, poses.invert(camera.world_from_camera)
    turns = snapshot.pool.by_slot(poses.compose(camera_from_world, snapshot.nodes.world_from_node)[:, :3, :3])
    rows = [jnp.unstack(row) for row in turns]
    axes = [[dot(row, axis) for row in rows] for axis in rotation_columns(jnp.unstack(slots.quats_wxyz))]
    variances = jnp.exp(2 * slots.log_scales) + thickening**2
    amounts = [dot(axis, centres) / variance for axis, variance in zip(axes, variances, strict=True)]
    normal = [dot(amounts, components) for components in zip(*axes, strict=True)]
    return [x / dot(normal, centres) for x in normal]
