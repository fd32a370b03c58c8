"""The `params` and `aux` that training on a drive starts from."""

import dataclasses
import logging
import math
from collections.abc import Sequence

import jax
import numpy as np

from nerfjax.data.capture import Capture, Normalization
from nerfjax.data.media.images import View, load_views
from nerfjax.data.sampling import evenly_spaced
from nerfjax.geometry import poses
from nerfjax.geometry.camera import Camera
from nerfjax.method import Draft
from nerfjax.methods.drive import confinement, labels
from nerfjax.methods.drive.config import DriveConfig, Parts
from nerfjax.methods.drive.start import demosaicing
from nerfjax.methods.drive.start.seeding import Layout, Seeds, allot, seed_drive
from nerfjax.methods.drive.start.survey import Beams
from nerfjax.methods.drive.start.traffic import Traffic, level_axes
from nerfjax.methods.drive.state import DriveAux, RateScales
from nerfjax.methods.drive.sweeps import Measured
from nerfjax.methods.engine.state import Params
from nerfjax.runtime.threads import map_in_threads, started
from nerfjax.scene.corrections import Exposure
from nerfjax.scene.deformation import Deformation, still_lattices
from nerfjax.scene.false_color import FalseColor

logger = logging.getLogger(__name__)

MAX_GUIDES, GUIDE_PIXELS = 192, 60_000
"""How many photos are surveyed for their depth and sky, and at what size."""
RETURNS_PER_SLOT, MIN_RETURNS_PER_SWEEP = 1.2, 12_000
MOST_RETURNS = 200_000
EGO_RATE_SCALE, ACTOR_RATE_SCALE, MOUNT_RATE_SCALE = np.repeat([[1, 1 / 15], [4, 1], [0.2, 0.2 / 15]], 3, axis=1)
"""Of shifts and of turns. A turn of the ego moves what is 15 m away, and boxes are rougher than a GPS."""


def in_metres(normalization: Normalization) -> Normalization:
    """From the input's world to the model's."""
    return dataclasses.replace(normalization, scale=1.0)


def start(capture: Capture, samples: Sequence[View], config: DriveConfig, downscale: int, seed: int) -> Draft:
    """Every shape is known once the actors are. Seeding is left to the draft's `finish`."""
    assert capture.ego and capture.rig and config.max_splats and config.sh_degree is not None
    parts, to_model, rng = config.parts, in_metres(capture.normalization), np.random.default_rng(seed)
    if not capture.sweeps:
        logger.info("This log has no LiDAR sweeps to train on, so depth comes from the photos alone.")
    frames = capture.training_frames
    trial = started("fringes", demosaicing.fringed_photos, frames if parts.false_color else (), downscale)
    count = max(int(RETURNS_PER_SLOT * config.max_splats / max(len(capture.sweeps), 1)), MIN_RETURNS_PER_SWEEP)
    ego, used = capture.ego, capture.sweeps if parts.lidar else ()
    sweeps = map_in_threads(
        lambda x, own: Measured.of(x, ego, to_model.epoch, MOST_RETURNS, own), used, rng.spawn(len(used))
    )
    traffic = Traffic.of(capture, to_model, sweeps, parts, count)
    if found := {*traffic.found} - {actor.id for actor in capture.actors}:
        logger.info(f"Found what moves without a box, and gave it these ids: {', '.join(map(str, sorted(found)))}.")
    elif not capture.actors:
        logger.info("This log has no boxes, and nothing was found to move, so it trains as a static scene.")

    if fringed := trial.result():
        names = ", ".join([*capture.rig.cameras][int(own[0].camera.sensor)] for own in fringed)
        logger.info(f"Found false colour from demosaicing, which these cameras' renders will have too: {names}.")

    chosen, trained = evenly_spaced(len(frames), MAX_GUIDES), samples[0].camera
    pixels = max(frame.camera.width * frame.camera.height for frame in frames)
    reduction = max(math.ceil(math.sqrt(pixels / GUIDE_PIXELS)), round(frames[0].camera.width / trained.width))
    cameras = _following([frames[i].camera.downscaled(reduction).without_lens() for i in chosen], traffic, to_model)
    layout = Layout(
        sizes=allot(traffic.actors, traffic.parked[1:], cameras, config.max_splats),
        coefficients=(config.sh_degree + 1) ** 2,
        focal=float(trained.intrinsics[0]),
        chosen=chosen,
        photos=len(frames),
    )

    def finish() -> tuple[Params, DriveAux]:
        false_color = started("false colour", demosaicing.fit, fringed, downscale)
        loaded = load_views([frames[i] for i in chosen], reduction)
        views = [view._replace(camera=camera) for view, camera in zip(loaded, cameras, strict=True)]
        origins = [poses.transform(traffic.ego.at(x.time), x.ego_from_lidar[:3, 3]) for x in traffic.sweeps]
        top = max((x.lidar.elevations.max() for x in used), default=0.0)
        beams = Beams(np.reshape(origins, (-1, 3)), float(np.tan(top)))
        return _assembled(capture, parts, traffic, seed_drive(traffic, views, beams, layout, rng), false_color.result())

    blanks = Seeds.blank(layout, cameras), demosaicing.blank(fringed, downscale)
    return Draft(_assembled(capture, parts, traffic, *blanks), finish)


def _assembled(
    capture: Capture, parts: Parts, traffic: Traffic, seeds: Seeds, false_color: FalseColor | None
) -> tuple[Params, DriveAux]:
    assert capture.rig
    sizes, cameras = np.array([np.ones(3), *(actor.size for actor in traffic.actors)]), len(capture.rig.cameras)
    lattices, deformation, nodes = None, None, seeds.pool.nodes
    if deforming := sum(actor.deforming for actor in traffic.actors):
        first, lifetimes = len(sizes) - deforming, traffic.lifetimes[-deforming:]
        lattices = still_lattices(lifetimes)
        deformation = Deformation(lifetimes[:, 0], sizes[first:], nodes[nodes >= first] - first)

    photographed = np.isin(np.arange(cameras), [int(frame.camera.sensor) for frame in capture.training_frames])
    mounts = np.array([camera.world_from_camera for camera in capture.rig.cameras.values()])
    exposure = Exposure.neutral(cameras, traffic.logged.times[-1])
    slots = seeds.pool.slots._replace(visibility=np.zeros(seeds.pool.size))
    params = Params(slots, seeds.sky, lattices, np.zeros_like(traffic.aligned), np.zeros((cameras, 6)), exposure)
    aux = DriveAux(
        nodes=nodes,
        notes={"road": seeds.road * parts.flat_road, "unseen": np.ones(seeds.pool.size)},
        metres_per_unit=1 / capture.normalization.scale,
        labels=labels.encode(capture, traffic.actors, traffic.found),
        instance_ids=np.array([0, *(actor.instance for actor in traffic.actors)]),
        lifetimes=traffic.lifetimes,
        sizes=sizes,
        limits=confinement.limits(sizes, traffic.parked),
        logged=traffic.logged,
        stencils=traffic.stencils,
        aligned=traffic.aligned,
        level_from_world=level_axes(traffic.ego),
        shutter=float(parts.shutter),
        rate_scales=RateScales(
            poses=parts.refinement * np.array([EGO_RATE_SCALE, *[ACTOR_RATE_SCALE] * len(traffic.actors)])[:, None],
            mounts=parts.refinement * MOUNT_RATE_SCALE,
            lattices=float(parts.deformation),
            exposure=float(parts.exposure),
        ),
        deformation=deformation,
        guides=seeds.guides,
        sky_seen=seeds.sky_seen,
        strays=traffic.strays,
        ground=seeds.ground,
        photographed=None if photographed.all() else photographed,
        false_color=false_color,
        ego_from_cameras=None if photographed.all() else mounts,
    )
    return jax.tree.map(lambda x: np.asarray(x, jax.dtypes.canonicalize_dtype(np.asarray(x).dtype)), (params, aux))


def _following(cameras: Sequence[Camera], traffic: Traffic, to_model: Normalization) -> list[Camera]:
    """From the world to the model's frame, and from the logged path to the aligned one."""
    cameras = [*map(to_model.camera, cameras)]
    times = np.array([camera.time for camera in cameras])
    corrections = poses.compose(traffic.ego.at(times), poses.invert(traffic.logged.trajectory(0).at(times)))
    return [
        dataclasses.replace(camera, world_from_camera=poses.compose(correction, camera.world_from_camera))
        for camera, correction in zip(cameras, corrections, strict=True)
    ]
