"""Where the field lies in the scene, and the rays that cross it. The volume's own box is [-1, 1]^3."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from nerfjax.data.feed import shown_pixels
from nerfjax.data.media.images import View
from nerfjax.geometry import lens
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.paths import focus_point
from nerfjax.methods.nerf.clearance import MIN_POINTS
from nerfjax.runtime.errors import InputError
from pallas_kernels.marching import Lattice, Rays

NEAR_RANGE = 0.01, 0.4
"""In box radii. Rays start as far out as the capture allows, since floaters grow best just before a camera."""
BOX_MARGIN, POINTS_MARGIN = 1.1, 1.4
UNBOUNDED_BOX = 0.6
"""Of the cameras' distance from what they look at: space is contracted beyond this."""
GROWTH_OVER_RAY = 5.12
UNBOUNDED_REACH = 42
"""How many box radii out that growth puts the last step of an unbounded ray."""
MIN_SHARE_HIT = 0.1


class Volume(NamedTuple):
    """The box, in scene coordinates, and how many box radii from their camera rays start."""

    centre: Any
    radius: Any
    near: Any = 0.4  # that of a checkpoint which holds none


def lattice_for(steps: int, unbounded: bool) -> Lattice:
    return Lattice(steps, 2 * math.sqrt(3) / steps, GROWTH_OVER_RAY / steps if unbounded else 0.0, unbounded)


def place_volume(
    samples: Sequence[View],
    unbounded: bool,
    radius: float | None,
    near: float | None = None,
    free: float = math.inf,
    points: np.ndarray | None = None,
) -> Volume:
    """Centres the box on what the cameras look at. A bounded one is a little wider than their views there.

    Args:
        radius, near: the user's choices. They and the rest are in scene coordinates.
        free: how far from every camera the scene is taken to be empty.
    """
    cameras = [view.camera for view in samples]
    positions, focus = np.array([camera.position for camera in cameras]), focus_point(cameras)
    if focus is not None:
        slope = np.median([max(c.width / c.intrinsics[0], c.height / c.intrinsics[1]) / 2 for c in cameras])
        distance = np.median(np.linalg.norm(positions - focus, axis=1))
        volume = Volume(focus, radius or distance * (UNBOUNDED_BOX if unbounded else BOX_MARGIN * slope))
    elif not unbounded and (box := _box_around(points)):
        volume = Volume(box.centre, radius or box.radius)
    elif unbounded or radius:
        volume = Volume(positions.mean(axis=0), radius or 0.5)
    else:
        raise InputError(
            "the capture's rays miss the volume: the cameras' axes do not meet, and no seed points say where its box "
            "belongs. Check the poses' axes with `nerfjax inspect`, or pass --nerf.unbounded"
        )
    volume = volume._replace(near=np.clip(free / volume.radius, *NEAR_RANGE) if near is None else near / volume.radius)

    radii_away = np.median(np.linalg.norm(positions - volume.centre, axis=1)) / volume.radius
    if focus is not None and radii_away < volume.near:
        raise InputError(
            f"the capture's rays miss its subject: they start {volume.near:.2g} box radii out, and it is "
            f"{radii_away:.2g} away. Lower --nerf.{'radius' if near is None else 'near'}"
        )
    if unbounded and radii_away > UNBOUNDED_REACH:
        raise InputError(
            f"the capture's rays miss the volume: they end {UNBOUNDED_REACH} box radii out, and it is "
            f"{radii_away:,.0f} away. Raise --nerf.radius"
        )
    if not unbounded and (share := _share_of_rays_that_hit(samples, volume)) < MIN_SHARE_HIT:
        raise InputError(
            f"the capture's rays miss the volume: {share:.0%} of those that show something cross its box. Check the "
            "poses' axes with `nerfjax inspect`, raise --nerf.radius, or pass --nerf.unbounded"
        )
    return Volume(*(np.asarray(x, np.float32) for x in volume))


def _box_around(points: np.ndarray | None) -> Volume | None:
    """None if they are too few, or all at one place."""
    if points is None or len(points) < MIN_POINTS:
        return None
    low, high = np.quantile(points, [0.02, 0.98], axis=0)
    return Volume((low + high) / 2, POINTS_MARGIN * (high - low).max() / 2) if (high > low).any() else None


class Bundle(NamedTuple):
    """Rays in volume units, with the ray's index last."""

    origins: Array
    directions: Array
    depth_per_distance: Array
    valid: Array


def rays_through(camera: Camera, pixels: Array, volume: Volume) -> Bundle:
    """The rays that the camera's lens sends to positions [n, 2] of its image."""
    rays, valid = lens.rays(camera, (pixels - camera.intrinsics[2:]) / camera.intrinsics[:2])
    x, y, z = jnp.unstack(rays / jnp.linalg.norm(rays, axis=1, keepdims=True), axis=1)
    right, down, forward = (camera.world_from_camera[:3, axis, None] for axis in range(3))
    directions = right * x + down * y + forward * z
    origin = (camera.position - volume.centre) / volume.radius
    return Bundle(jnp.broadcast_to(origin[:, None], directions.shape), directions, z * volume.radius, valid)


def on_lattice(bundle: Bundle, lattice: Lattice, near: Array, offset: Array | float) -> Rays:
    """Gives rays their first and last steps. `offset`, in [0, 1), is where in its interval a step lies."""
    if lattice.contracted:
        first = lattice.step_at(jnp.full(len(bundle.valid), near))
        last = first + lattice.steps
    else:
        first, last = map(lattice.step_at, _span_in_box(bundle.origins, bundle.directions, near, jnp))
    return Rays(bundle.origins, bundle.directions, first + offset, jnp.where(bundle.valid, last, 0))


def _span_in_box(origins: Any, directions: Any, near: Any, xp: Any) -> tuple[Any, Any]:
    """The distances at which rays enter and leave; a ray that misses leaves first."""
    inverse = 1 / xp.where(abs(directions) < 1e-9, 1e-9, directions)
    middle, reach = -origins * inverse, abs(inverse)
    return xp.maximum((middle - reach).max(axis=0), near), (middle + reach).min(axis=0)


def _share_of_rays_that_hit(views: Sequence[View], volume: Volume) -> float:
    hits = []
    for view in views:
        rows, columns = (x[:: len(x) // 500 + 1] for x in np.nonzero(shown_pixels(view)))
        rays = lens.host_rays(view.camera, np.column_stack([columns, rows]) + 0.5)
        directions = view.camera.world_from_camera[:3, :3] @ rays.T
        origin = (view.camera.position - volume.centre) / volume.radius
        enter, leave = _span_in_box(origin[:, None], directions, volume.near, np)
        hits.extend(enter < leave)
    return float(np.mean(hits))
