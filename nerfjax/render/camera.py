"""Renders to a camera, which may move and may have a lens."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from nerfjax.gaussians import Gaussians
from nerfjax.gaussians.pool import GaussianPool, Slots
from nerfjax.geometry import lens, poses
from nerfjax.geometry.camera import Camera
from nerfjax.method import Rendering
from nerfjax.render import rasterize
from nerfjax.render.depth import depth_of, depth_planes
from nerfjax.render.instances import instances_of, node_bits
from nerfjax.render.rasterize import Viewpoint
from nerfjax.runtime.capacity import capacity_for
from nerfjax.scene.graph import Snapshot
from pallas_kernels.dispatch import Implementation
from pallas_kernels.project import Pinhole, as_planes
from pallas_kernels.project.maths import dot, normalized
from pallas_kernels.splatting import TileGrid

NEAR = 0.01
VIEW_TOLERANCE = math.radians(15)
"""How far from the directions of the log's photos a splat's look can be trusted."""


class Optics(NamedTuple):
    """How a scene's splats are to be projected. They are `Pinhole`'s, and must be those that it was trained with."""

    near: float = NEAR
    antialiased: bool = False
    tight_frustum: bool = False

    def of(self, camera: Camera, twist: Any) -> tuple[Pinhole, Viewpoint]:
        calibration, model = list[Any]([camera.intrinsics]), None
        if twist is not None:
            calibration += [camera.readout, camera.exposure_time]
        if not lens.is_ideal(camera):
            model, numbers = lens.packed(camera)
            calibration += [numbers, lens.trusted(camera)]
        viewpoint = Viewpoint(camera.world_from_camera, jnp.hstack(calibration), twist)
        return Pinhole(camera.width, camera.height, *self, model), viewpoint


ON_A_VEHICLE = Optics(near=0.3, tight_frustum=True)


class Picture(NamedTuple):
    """A `Rendering`, the instance id of what each pixel mostly sees (None without nodes), and further channels.

    `support`, for a drive, is the share of each pixel that shows what a training photo showed, from about there.
    """

    rgb: Float[Array, "height width 3"]
    depth: Float[Array, "height width"]
    alpha: Float[Array, "height width"]
    instances: Int[Array, "height width"]
    overflow: Int[Array, ""]
    channels: Mapping[str, Array]
    support: Float[Array, "height width"]

    def rendering(self) -> Rendering:
        return Rendering(self.rgb, self.depth, self.alpha, self.overflow)


def render_gaussians(
    gaussians: Gaussians,
    camera: Camera,
    *,
    velocity: Float[ArrayLike, "6"] | Sequence[float] | None = None,
    background: Array | Sequence[float] = (0.0, 0.0, 0.0),
    capacity: int | None = None,
    near: float = NEAR,
    antialiased: bool = False,
    implementation: Implementation = "auto",
) -> Rendering:
    """Renders one view. Works under `jit`, and is differentiable in the Gaussians, the camera and its velocity.

    Args:
        velocity: the camera's, in the world's axes: units a second, and then, if it turns, radians a second. With it,
            the camera's `readout` shears the picture and its `exposure_time` blurs it.
        capacity: room for pairs of a tile and a splat; by default 16 a Gaussian and 64 a tile. If the view
            needs more, `overflow` says how many, and the pixels and their gradients are NaN.
        near: Gaussians whose centre is no deeper than this are left out.
        antialiased: dim splats that are smaller than a pixel. Use the setting they were trained with.
        implementation: "auto" is "pallas" on an NVIDIA GPU and "xla" elsewhere.
    """
    if capacity is None:
        tiles = TileGrid.covering(camera.width, camera.height).size
        capacity = capacity_for(16 * len(gaussians.opacity_logits) + 64 * tiles)
    twist = None if velocity is None else jnp.asarray(velocity, jnp.float32)
    if twist is not None:
        if twist.shape not in ((3,), (6,)):
            raise ValueError(f"expected a velocity of 3 numbers, or 6 with its turning; got the shape {twist.shape}")
        twist = jnp.pad(twist, (0, 6 - len(twist)))
    snapshot = Snapshot(GaussianPool(Slots(*as_planes(gaussians, implementation))))
    optics = Optics(near, antialiased)
    return render_camera(snapshot, camera, twist, optics, capacity, implementation, background=background).rendering()


def render_camera(
    snapshot: Snapshot,
    camera: Camera,
    twist: Any,
    optics: Optics,
    capacity: int,
    implementation: Implementation = "auto",
    *,
    background: Array | Sequence[float] = (0.0, 0.0, 0.0),
    channels: Mapping[str, Array] = {},
) -> Picture:
    """Over the scene's sky, or else `background`. `twist` is the camera's own. `channels` are [slots, any]."""
    sensor, viewpoint = optics.of(camera, twist)
    snapshot = jax.tree.map(jnp.asarray, snapshot).without_traces()
    splats, colors = rasterize.project(snapshot, sensor, viewpoint, implementation)
    bins, sky = rasterize.bin_splats(splats, sensor, capacity, implementation), snapshot.sky
    of_drive = sky and (depth_planes(snapshot, camera, splats), _unsupported(snapshot, camera))
    features = colors, of_drive, node_bits(snapshot), dict(channels)
    (rgb, of_drive, bits, blended), alpha, depth_sum = rasterize.blend(
        splats, features, bins, sensor, implementation, with_depth=not sky, forward_only=bool(sky)
    )
    support, instances = None, None
    if snapshot.nodes:
        rays, delays = lens.pixel_rays(camera)[0], camera.delays()
        instances = instances_of(snapshot.nodes, bits, camera.world_from_camera, twist, rays, delays)
    if sky:
        (slants, unseen), behind = of_drive, sky.behind(camera)
        rgb += (1 - alpha[..., None]) * behind.colors
        support = alpha - unseen[..., 0] + (1 - alpha) * behind.seen
        depth, alpha = depth_of(slants, alpha, behind.nearness, camera)
        depth_sum = depth * alpha

    overflow = jnp.maximum(bins.demand - capacity, 0)
    planes = rasterize.spoilt_by(overflow, (rgb, depth_sum, alpha, blended, support))
    if not lens.is_ideal(camera):
        has_ray = lens.has_ray(camera, lens.pixel_centres(camera))
        planes, instances = jax.tree.map(lambda x: (x.T * has_ray.T).T, (planes, instances))
    rgb, depth_sum, alpha, blended, support = planes
    if not snapshot.sky:
        rgb += (1 - alpha[..., None]) * jnp.asarray(background)
    depth = lens.along_axis(camera, depth_sum / jnp.maximum(alpha, 1e-6))
    return Picture(rgb, depth, alpha, instances, overflow, blended, support)  # type: ignore[arg-type]


def render_colors(
    snapshot: Snapshot, camera: Camera, twist: Any, optics: Optics, capacity: int, implementation: Implementation
) -> tuple[Array, Array]:
    """The `rgb` and the `overflow` of a drive's `render_camera`, at the cost of blending three channels."""
    sensor, viewpoint = optics.of(camera, twist)
    snapshot = jax.tree.map(jnp.asarray, snapshot).without_traces()
    assert snapshot.sky
    splats, colors = rasterize.project(snapshot, sensor, viewpoint, implementation)
    bins = rasterize.bin_splats(splats, sensor, capacity, implementation)
    rgb, alpha, _ = rasterize.blend(splats, colors, bins, sensor, implementation)
    return rgb + (1 - alpha[..., None]) * snapshot.sky.behind(camera).colors, jnp.maximum(bins.demand - capacity, 0)


def _unsupported(snapshot: Snapshot, camera: Camera) -> Array:
    """[slots, 1]: 1 for a splat that no training photo showed, or none from near the camera's direction."""
    pool, nodes = snapshot.pool, snapshot.nodes
    if not nodes or "unviewed" not in pool.notes:  # Older runs did not note it.
        return jnp.zeros((pool.size, 1))
    origins = pool.by_slot(poses.transform(poses.invert(nodes.world_from_node), camera.position))
    rays = normalized(jnp.unstack(pool.slots.means - origins))
    beyond = [
        jnp.maximum(jnp.maximum(x + high, low - x) - 1, 0)
        for x, high, low in zip(rays, *pool.notes["unviewed"], strict=True)
    ]
    return jnp.maximum(pool.notes["unseen"], dot(beyond, beyond) > VIEW_TOLERANCE**2)[:, None]
