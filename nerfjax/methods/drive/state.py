"""What a drive's run keeps besides what it learns, and the scene graph that both come to."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nerfjax.gaussians.pool import GaussianPool
from nerfjax.methods.engine.state import Model, Params
from nerfjax.scene.corrections import Corrections, Exposure
from nerfjax.scene.deformation import Deformation
from nerfjax.scene.graph import SceneGraph, Tracks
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
        labels: see `labels.encode`.
        sizes, limits: by node; see `confinement.limits`.
        aligned: the corrections to `logged` that training starts from.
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


def model_of(params: Params, aux: DriveAux) -> Model:
    assert params.exposure
    scales, logged = aux.rate_scales, aux.logged
    paths = logged.corrected(aux.stencils.fill(aux.aligned + scales.poses * params.poses))
    deformation = aux.deformation and aux.deformation._replace(lattices=scales.lattices * params.lattices)
    tracks, sky = Tracks(paths, aux.lifetimes, aux.instance_ids), Sky(params.sky, aux.level_from_world)

    logged_ego = Paths(logged.times, logged.positions[:1], logged.quats_wxyz[:1])
    # The scene keeps the mean response: of the cameras, and over time.
    steady, drift = (scales.exposure * (x - x.mean(axis=-2, keepdims=True)) for x in params.exposure)
    corrections = Corrections((logged_ego, paths), scales.mounts * params.mounts, Exposure(steady, drift), aux.shutter)
    return Model(SceneGraph(GaussianPool(params.slots, aux.nodes), tracks, deformation, sky), corrections)
