"""The splats that a drive starts from: LiDAR returns, coloured from the photos, and guesses where none fell."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.ndimage
import scipy.spatial
import scipy.special

from nerfjax.data.drive import Actor
from nerfjax.data.media.images import View
from nerfjax.gaussians import SH_DC, Gaussians
from nerfjax.gaussians.pool import PLAIN_SURFACE, GaussianPool, Slots, nodes_of_blocks, whole_blocks
from nerfjax.gaussians.strategies.by_gradient import FIRST_SHARE
from nerfjax.geometry import poses, rotations
from nerfjax.geometry.camera import Camera
from nerfjax.methods.drive.guides import Guides
from nerfjax.methods.drive.start.backdrop import NEAR, Backdrop, first_sky, in_image, nearest_depths, sky_size
from nerfjax.methods.drive.start.ground import CELLS, colors_on, fitted_ground, traces
from nerfjax.methods.drive.start.surfaces import Patches, one_per_voxel, road_planes, voxel_keys
from nerfjax.methods.drive.start.survey import Beams, guides_of, surveyed
from nerfjax.methods.drive.start.traffic import Traffic, level_axes, points_on
from nerfjax.methods.drive.sweeps import Measured
from nerfjax.runtime.threads import map_in_threads, started
from nerfjax.scene.ground import Ground

GUESS_SHARE = 0.2
"""The most of the background's seeds that go where the LiDAR saw nothing."""
MAX_ACTOR_SHARE = 0.4
MOVING_EMPHASIS, PARKED_EMPHASIS = 1.5, 0.7
"""Times its share of the photos. The street also needs slots for what only the LiDAR sees."""
UNSEEN_WEIGHT = 0.25
MEASURED_OPACITY, GUESSED_OPACITY = 0.8, 0.3
SHADOW_SHARE, SHADOW_SPREAD = 0.08, 0.5
MIN_SCALE, THINNESS = 0.005, 0.15
HIDDEN = 1e4
"""A view in which a point is hidden counts as this many metres farther off."""
COLOR_VOXEL = 0.5
CHUNK = 100_000


class Layout(NamedTuple):
    """What the arrays' shapes follow from.

    Attributes:
        sizes: the slots of each node.
        coefficients: of the harmonics.
        focal: of the training photos, in pixels.
        chosen: which of so many training `photos` are surveyed.
    """

    sizes: np.ndarray
    coefficients: int
    focal: float
    chosen: np.ndarray
    photos: int


class Seeds(NamedTuple):
    """`road` is [4, slots]: the plane that each splat of the road lies on, and zeros for the others."""

    pool: GaussianPool
    road: np.ndarray
    ground: Ground
    sky: np.ndarray
    sky_seen: np.ndarray
    guides: Guides

    @classmethod
    def blank(cls, layout: Layout, cameras: Sequence[Camera]) -> "Seeds":
        """Zeros in the shapes that `seed_drive` gives. They take no memory while nothing writes to them."""
        zeros = functools.partial(np.zeros, dtype=np.float32)
        size, sky, maps = layout.sizes.sum(), sky_size(layout.focal), len(cameras) + 1
        planes: list[Any] = [zeros((*x, size)) for x in ([3], [4], [3], [], [layout.coefficients, 3], [3])]
        ground = Ground(*map(zeros, [(CELLS, CELLS), (CELLS, CELLS, 3), 2, (), (), ()]))
        depths = np.zeros((maps, *np.max([(x.height, x.width) for x in cameras], axis=0)), np.float16)
        guides = Guides(depths, zeros((maps, 4)), np.zeros(layout.photos, int))
        pool = GaussianPool(Slots(*planes), nodes_of_blocks(layout.sizes))
        return cls(pool, zeros((4, size)), ground, zeros((*sky, 3)), zeros((*sky, 2)), guides)


class _Points(NamedTuple):
    """In their node's frame. `distances` is from the sensor that saw them."""

    positions: np.ndarray
    intensities: np.ndarray
    distances: np.ndarray


def seed_drive(
    traffic: Traffic, views: Sequence[View], beams: Beams, layout: Layout, rng: np.random.Generator
) -> Seeds:
    """The views' cameras are in the model's frame, and have followed `traffic.ego`."""
    sizes, sweeps, level_from_world = layout.sizes, traffic.sweeps, level_axes(traffic.ego)
    background, *on_actors = _split(traffic, sweeps)
    times = np.array([view.camera.time for view in views])
    places = [(np.asarray(x.trajectory.at(times), np.float32), x.is_present(times)) for x in traffic.actors]

    def measured_in(index: int, view: View) -> np.ndarray:
        moved = [
            poses.transform(at[index], x.positions)
            for (at, there), x in zip(places, on_actors, strict=True)
            if there[index]
        ]
        clouds = [background.positions, np.vstack(moved)] if moved else [background.positions]
        return np.min([nearest_depths(view.camera, cloud) for cloud in clouds], axis=0)

    surveys = surveyed(views, map_in_threads(measured_in, itertools.count(), views), beams, level_from_world[2])
    views, depths = zip(
        *((x.view, scipy.ndimage.minimum_filter(x.measured, 3)) for x in surveys if x.swept is not None), strict=True
    )

    def node(actor: Actor, points: _Points, size: int, parked: bool, rng: np.random.Generator) -> Slots:
        count = int(FIRST_SHARE * size)
        shadow = _shadow(actor, 0 if parked else int(SHADOW_SHARE * count), rng)
        points = _completed(actor, points, count - len(shadow[1]), rng)
        return _slots_of(_on_surfaces(points, _colors(actor, points, views, depths)[0]), shadow)

    # Parts of the street's seeding keep only one core busy.
    of_actors = traffic.actors, on_actors, sizes[1:], traffic.parked[1:], rng.spawn(len(on_actors))
    nodes = started("actors", map_in_threads, node, *of_actors)
    sky = started("sky", first_sky, surveys, level_from_world, layout.focal, beams.slope)
    guides = started("guides", guides_of, surveys, layout.chosen, layout.photos)

    count, cameras = int(FIRST_SHARE * sizes[0]), np.array([x.view.camera.position for x in surveys])
    backdrop = Backdrop.of(surveys, int(GUESS_SHARE * count) if sweeps else count, rng)
    boxed = _behind_boxes(traffic.actors, views, depths)
    chunks = map(_Points, *(np.array_split(x, len(x) // CHUNK + 1) for x in background))
    colors, in_view, seen = map(
        np.concatenate, zip(*map_in_threads(lambda x: _colors(None, x, views, boxed), chunks), strict=True)
    )
    # Returns crowd near the LiDAR, and those that no camera sees need less detail.
    weights = np.where(in_view, 1, UNSEEN_WEIGHT) * background.distances.clip(5, 40)
    kept = np.argsort(rng.exponential(size=len(weights)) / weights)[: count - len(backdrop.positions)]
    street, colors, seen = _Points(*(x[kept] for x in background)), colors[kept], seen[kept]
    road = road_planes(street.positions, traffic.ego)
    on_road, parked_actors = road.any(axis=1), [*itertools.compress(traffic.actors, traffic.parked[1:])]
    clear = seen & (traces(street.positions, parked_actors, shaded=on_road) == 0)
    telling = np.where(clear[:, None], colors, np.nan)
    returns = np.array(street[1:])[:, on_road]
    ground = fitted_ground(street.positions[on_road], telling[on_road], returns, cameras, level_from_world)
    colors[on_road & ~seen] = colors_on(ground, street.positions[on_road & ~seen] @ level_from_world.T)
    colors[~on_road] = _like_the_nearest(street.positions[~on_road], colors[~on_road], seen[~on_road])
    measured = _on_surfaces(street, colors, road)
    guessed = _round(backdrop.positions, backdrop.colors, backdrop.sizes, GUESSED_OPACITY)

    pool = GaussianPool.of_nodes([_slots_of(measured, guessed), *nodes.result()], sizes)
    sh = np.zeros((layout.coefficients, 3, pool.size), np.float32)
    sh[:1] = pool.slots.sh
    road = np.pad(road.T.astype(np.float32, order="C"), [(0, 0), (0, pool.size - len(road))])
    return Seeds(pool.updated(sh=sh), road, ground, *sky.result(), guides.result())


def _slots_of(*parts: tuple[Gaussians, np.ndarray]) -> Slots:
    """Without the higher harmonics, which are zeros and would be most of every copy."""
    *gaussians, surface = (np.concatenate(x, dtype=np.float32) for x in zip(*((*x, y) for x, y in parts), strict=True))
    return Slots.of(Gaussians(*gaussians), 1, surface)


def allot(actors: Sequence[Actor], parked: np.ndarray, cameras: Sequence[Camera], cap: int) -> np.ndarray:
    """Slots for each node, in whole blocks. An actor's go by how much of the photos it can fill."""
    shares, images = np.zeros(len(actors)), np.array([(x.width, x.height) for x in cameras])[:, None]
    for i, actor in enumerate(actors):
        pixels, depths, present = _corners(actor, cameras)
        places, ahead = (pixels / images).clip(0, 1), (depths > 0)[..., None]
        extents = places.max(axis=1, where=ahead, initial=0) - places.min(axis=1, where=ahead, initial=1)
        shares[i] = (present * extents.clip(0).prod(axis=1)).mean()
    shares *= np.where(parked, PARKED_EMPHASIS, MOVING_EMPHASIS)
    shares = np.maximum(shares, 0.004) * [2 if actor.deforming else 1 for actor in actors]
    shares *= MAX_ACTOR_SHARE / max(shares.sum(), MAX_ACTOR_SHARE)
    sizes = whole_blocks(shares * cap, np.round)
    return np.array([whole_blocks(max(cap - sizes.sum(), cap / 4), np.floor), *sizes])


def _split(traffic: Traffic, sweeps: Sequence[Measured]) -> list[_Points]:
    """The returns of each node."""

    def split(sweep: Measured) -> list[_Points]:
        points, distances = sweep.placed(traffic.ego), np.linalg.norm(sweep.points, axis=1)
        free, own = np.ones(len(points), bool), []
        for actor in traffic.actors:
            index, local = points_on(actor, points, sweep.times)
            own.append(_Points(local, sweep.intensities[index], distances[index]))
            free[index] = False
        return [_Points(points[free], sweep.intensities[free], distances[free]), *own]

    nothing = [_Points(np.zeros((0, 3)), np.zeros(0), np.zeros(0))] * len(traffic.parked)
    found = zip(nothing, *map_in_threads(split, sweeps), strict=True)
    # Column by column and in float32, since they are about to be projected into every view.
    return [
        _Points(*(np.asfortranarray(np.concatenate(x), np.float32) for x in zip(*own, strict=True))) for own in found
    ]


def _corners(actor: Actor, cameras: Sequence[Camera]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of its box in each camera: [8, 2] pixels, [8] depths, and whether it was there."""
    times, mounts, lenses = (
        np.array([getattr(x, name) for x in cameras]) for name in ("time", "world_from_camera", "intrinsics")
    )
    camera_from_box = np.asarray(poses.invert(mounts) @ actor.trajectory.at(times))
    corners = np.asarray(poses.transform(camera_from_box[:, None], actor.local_corners))
    pixels = lenses[:, None, :2] * corners[..., :2] / np.maximum(corners[..., 2:], NEAR) + lenses[:, None, 2:]
    return pixels, corners[..., 2], np.asarray(actor.is_present(times))


def _cameras_of(actor: Actor, views: Sequence[View]) -> list[Camera | None]:
    """Each view's camera, posed in the actor's box; None where that was not there."""
    times, mounts = (np.array([getattr(x.camera, name) for x in views]) for name in ("time", "world_from_camera"))
    box_from_camera = np.asarray(poses.invert(actor.trajectory.at(times))) @ mounts
    return [
        dataclasses.replace(view.camera, world_from_camera=pose) if present else None
        for view, pose, present in zip(views, box_from_camera, actor.is_present(times), strict=True)
    ]


def _behind_boxes(actors: Sequence[Actor], views: Sequence[View], depths: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The depths, cut short by a rectangle round each box. Glass and dark paint hide the street, yet send no echo."""
    depths, images = [x.copy() for x in depths], np.array([x.shape[::-1] for x in depths])[:, None]
    for actor in actors:
        pixels, distances, present = _corners(actor, [view.camera for view in views])
        inside = (distances > NEAR) & ((pixels >= 0) & (pixels < images)).all(axis=-1)
        for index in np.flatnonzero(present & inside.any(axis=1)):
            (left, top), (right, bottom) = np.sort(pixels[index], axis=0)[[0, -1]].clip(0).astype(int)
            covered = depths[index][top : bottom + 1, left : right + 1]
            np.minimum(covered, distances[index].mean(), out=covered)
    return depths


def _colors(
    actor: Actor | None, points: _Points, views: Sequence[View], depths: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each point's colour in the nearest view where nothing hides it; whether any view holds it; and any shows it."""
    packed, nearest = np.zeros(len(points.positions), np.uint32), np.full(len(points.positions), np.inf)
    cameras = _cameras_of(actor, views) if actor else [view.camera for view in views]
    for view, camera, grid in zip(views, cameras, depths, strict=True):
        if camera is None:
            continue
        index, pixels, depth = in_image(camera, points.positions)
        remoteness = depth + HIDDEN * (depth > (1.15 * grid + 0.5).take(pixels))
        better = np.flatnonzero((remoteness < nearest[index]) & (view.mask is None or view.mask.take(pixels)))
        index, shown = index[better], np.ascontiguousarray(view.rgba).view(np.uint32).take(pixels[better])
        nearest[index], packed[index] = remoteness[better], shown
    in_view = np.isfinite(nearest)
    colors = np.where(in_view[:, None], packed[:, None].view(np.uint8)[:, :3] / 255, points.intensities[:, None])
    return colors.astype(points.intensities.dtype), in_view, nearest < HIDDEN


def _like_the_nearest(positions: np.ndarray, colors: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Points that no photo shows take the mean colour of the nearest that one does."""
    known, colors = np.flatnonzero(seen)[one_per_voxel(positions[seen], COLOR_VOXEL)], colors.copy()
    if len(known) >= 8:
        _, first, voxel = np.unique(voxel_keys(positions[~seen], COLOR_VOXEL), return_index=True, return_inverse=True)
        _, nearest = scipy.spatial.KDTree(positions[known]).query(positions[~seen][first], k=8, eps=1)
        colors[~seen] = colors[known[nearest]].mean(axis=1)[voxel]
    return colors


def _completed(actor: Actor, points: _Points, count: int, rng: np.random.Generator) -> _Points:
    """Exactly `count` points. A vehicle's far side is taken to mirror its near one, and its box fills any lack."""
    if not actor.deforming:
        points = _Points(np.vstack([points.positions, points.positions * (1, -1, 1)]), *np.tile(points[1:], 2))
    if len(points.positions) < count / 20:
        inside = rng.uniform(-1, 1, (count, 3))
        shell = inside / np.abs(inside).max(axis=1, keepdims=True) * 0.45 * actor.size
        return _Points(shell, np.full(count, 0.3), np.full(count, 20.0))
    chosen = np.resize(rng.permutation(len(points.positions)), count)
    repeated = (np.arange(count) >= len(points.positions))[:, None]
    jitter = repeated * rng.normal(0, 0.03, (count, 3))
    return _Points(points.positions[chosen] + jitter, points.intensities[chosen], points.distances[chosen])


def _on_surfaces(points: _Points, colors: np.ndarray, road: np.ndarray | None = None) -> tuple[Gaussians, np.ndarray]:
    """Discs where the points around are flat, and balls elsewhere."""
    if not len(colors):
        return _round(points.positions, colors, points.distances, MEASURED_OPACITY)
    patches = Patches.around(points.positions, 10)
    sizes = np.minimum(0.75 * patches.spacings, 0.05 * points.distances)
    gaussians, surface = _round(points.positions, colors, sizes, MEASURED_OPACITY)
    axes, flat = patches.axes, patches.flat
    if road is not None:
        on_road = road.any(axis=1)
        normal = road[on_road, :3]
        along = np.cross(normal, np.roll(normal, 1, axis=1) * (1, -1, 1) + 0.1)
        along /= np.linalg.norm(along, axis=1, keepdims=True)
        axes[on_road], flat = np.stack([along, np.cross(normal, along), normal], axis=-1), flat | on_road
    log_scales = gaussians.log_scales + np.log(np.where(flat[:, None], (1, 1, THINNESS), 0.6))
    surface[:, 0] = scipy.special.logit(points.intensities.clip(0.02, 0.98))
    quats = np.concatenate(map_in_threads(rotations.from_matrix, np.array_split(axes, len(axes) // CHUNK + 1)))
    return gaussians._replace(quats_wxyz=quats, log_scales=log_scales), surface


def _shadow(actor: Actor, count: int, rng: np.random.Generator) -> tuple[Gaussians, np.ndarray]:
    """Faint, dark discs on the road under an actor, so that its shadow goes with it and leaves no ghost."""
    extent = actor.size[:2] / 2 + SHADOW_SPREAD
    positions = np.column_stack([rng.uniform(-extent, extent, (count, 2)), np.full(count, 0.05 - actor.size[2] / 2)])
    sizes = np.full(count, np.sqrt(extent.prod() / max(count, 1)))
    gaussians, surface = _round(positions, np.full((count, 3), 0.05), sizes, 0.1)
    return gaussians._replace(log_scales=gaussians.log_scales + np.log([1, 1, THINNESS])), surface


def _round(means: np.ndarray, colors: np.ndarray, sizes: np.ndarray, opacity: float) -> tuple[Gaussians, np.ndarray]:
    count = len(means)
    gaussians = Gaussians(
        means=means,
        quats_wxyz=np.tile([1.0, 0, 0, 0], (count, 1)),
        log_scales=np.log(np.maximum(sizes, MIN_SCALE))[:, None].repeat(3, axis=1),
        opacity_logits=np.full(count, scipy.special.logit(opacity)),
        sh=(colors[:, None] - 0.5) / SH_DC,
    )
    return gaussians, np.tile(PLAIN_SURFACE, (count, 1))
