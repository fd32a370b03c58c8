"""What a drive's run keeps besides what it learns, and the scene graph that both come to."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp

from nerfjax.gaussians.pool import GaussianPool
from nerfjax.methods.drive.guides import Guides
from nerfjax.methods.drive.strays import Strays
from nerfjax.methods.engine.state import Model, Params
from nerfjax.scene.corrections import Corrections, Exposure, with_rigid_mounts
from nerfjax.scene.deformation import Deformation
from nerfjax.scene.false_color import FalseColor
from nerfjax.scene.graph import SceneGraph, Tracks
from nerfjax.scene.ground import Ground
from nerfjax.scene.sky import Sky
from nerfjax.scene.tracks import Paths, Stencils


class RateScales(NamedTuple):
    """Multiply what the optimisers move, and are 0 for what must not. Being arrays, they need no compiling."""

    poses: Any
    mounts: Any
    lattices: Any
    exposure: Any


class DriveAux(NamedTuple):
    """Nodes are the background and then the actors.

    Attributes:
        notes: "road" is [4, slots]: the plane that each splat of the road lies on, and zeros for the others.
            "unseen" is 1 for a splat that no photo has shown.
        labels: see `labels.encode`.
        sizes, limits: by node; see `confinement.limits`.
        aligned: the corrections to `logged` that training starts from.
        photographed: by camera, whether it has training photos; None if all have.
        ego_from_cameras: their logged mounts, which are kept only beside that.
    """

    nodes: Any
    notes: Mapping[str, Any]
    metres_per_unit: Any
    labels: Any
    instance_ids: Any
    lifetimes: Any
    sizes: Any
    limits: Any
    logged: Paths
    stencils: Stencils
    aligned: Any
    level_from_world: Any
    shutter: Any
    rate_scales: RateScales
    deformation: Deformation | None = None
    guides: Guides | None = None
    sky_seen: Any = None
    ground: Ground | None = None
    photographed: Any = None
    strays: Strays | None = None
    false_color: FalseColor | None = None
    ego_from_cameras: Any = None


def model_of(params: Params, aux: DriveAux) -> Model:
    assert params.exposure
    scales, logged = aux.rate_scales, aux.logged
    paths = logged.corrected(aux.stencils.fill(aux.aligned + scales.poses * params.poses))
    deformation = aux.deformation and aux.deformation._replace(lattices=scales.lattices * params.lattices)
    tracks, sky = (
        Tracks(paths, aux.lifetimes, aux.instance_ids, aux.sizes),
        Sky(params.sky, aux.level_from_world, aux.sky_seen, aux.ground),
    )

    logged_ego = Paths(logged.times, logged.positions[:1], logged.quats_wxyz[:1])
    # The scene keeps the mean response: of the cameras, and over time.
    steady, drift = params.exposure
    if (known := aux.photographed) is not None:  # A camera that was held out responds as the others do.
        steady, drift = (
            jnp.where(known, x.T, (known * x.T).sum(axis=-1, keepdims=True) / known.sum()).T for x in (steady, drift)
        )
    steady, drift = (scales.exposure * (x - x.mean(axis=-2, keepdims=True)) for x in (steady, drift))
    mounts, exposure = scales.mounts * params.mounts, Exposure(steady, drift)
    if aux.ego_from_cameras is not None:
        mounts = with_rigid_mounts(mounts, aux.photographed, aux.ego_from_cameras)
    corrections = Corrections((logged_ego, paths), mounts, exposure, aux.shutter, aux.false_color)
    return Model(SceneGraph(GaussianPool(params.slots, aux.nodes), tracks, deformation, sky), corrections)
