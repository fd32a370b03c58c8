"""A drive as splats for a file."""

import copy

import jax
import numpy as np

from nerfjax.gaussians import Gaussians
from nerfjax.gaussians.formats import stored
from nerfjax.gaussians.formats.stored import SplatFile
from nerfjax.gaussians.motion import MovingSplats, joined
from nerfjax.methods.drive.export.local import vertical
from nerfjax.methods.drive.trained import Drive
from nerfjax.scene.graph import SceneGraph
from nerfjax.scene.sky import Sky

SKY_RADIUS = 1000.0
"""Metres, at least."""
SKY_OPACITY = 0.95
"""A pixel stops before a splat that would make it opaque, so wholly opaque ones would leave pinholes."""
SKY_SPLATS = (2_000, 30_000)


def as_splats(drive: Drive) -> tuple[SplatFile, list[MovingSplats]]:
    """The street with the sky, and the actors."""
    drive, sky = _in_first_shapes(drive), drive.model.graph.sky
    assert sky
    street = drive.gaussians()
    return SplatFile(joined([street, _sky_dome(drive, sky, street)]), up=vertical(drive)), _moving_actors(drive)


def _in_first_shapes(drive: Drive) -> Drive:
    """Actors in a file are rigid, so those that deform keep the shape that they start with."""
    frozen, first = copy.copy(drive), drive.times[0] - drive.to_model.epoch
    pool = jax.device_get(jax.jit(SceneGraph.pool_at)(drive.model.graph, first))
    frozen.model = drive.model._replace(graph=drive.model.graph._replace(pool=pool))
    return frozen


def _moving_actors(drive: Drive) -> list[MovingSplats]:
    """On a clock that starts with the drive, and cut to its length."""
    start, duration, actors = drive.times[0], np.ptp(drive.times), []
    for actor in drive.actors:
        times = np.round(np.asarray(actor.trajectory.times) - start, 4)  # They have been through float32.
        if times[0] <= duration and times[-1] >= 0:
            times = np.unique(times.clip(0, duration))
            poses = np.asarray(actor.trajectory.at(start + times))
            actors.append(MovingSplats(f"{actor.label} {actor.id}", drive.gaussians(actor.id), times, poses))
    return actors


def _sky_dome(drive: Drive, sky: Sky, street: Gaussians) -> Gaussians:
    """A sphere of discs on a golden spiral. They are few beside the street's, so that viewers frame the street."""
    count = int(np.clip(len(street.means) // 8, *SKY_SPLATS))
    heights, azimuths = np.linspace(-1, 1, count + 2)[1:-1], np.pi * (3 - np.sqrt(5)) * np.arange(count)
    level = np.sqrt(1 - heights**2)
    rays = np.stack([level * np.cos(azimuths), level * np.sin(azimuths), heights], axis=1)
    outward = rays @ np.asarray(sky.level_from_world)

    centre = np.mean(drive.ego.positions, axis=0)
    radius = max(SKY_RADIUS, 2 * np.linalg.norm(street.means - centre, axis=1).max(initial=0))
    spacing = radius * np.sqrt(4 * np.pi / count)
    turning_z_outward = np.stack([1 + outward[:, 2], -outward[:, 1], outward[:, 0], np.zeros(count)], axis=1)
    scales, sh = np.tile([0.6, 0.6, 0.01], (count, 1)) * spacing, stored.flat_color(np.asarray(sky.look_up(rays)))
    dome = stored.from_activated(radius * outward, turning_z_outward, scales, np.full(count, SKY_OPACITY), sh)
    return dome._replace(means=centre + dome.means)
