"""Corrects the ego's path so that its sweeps agree, before anything is seeded from them.

Gradient descent removes jitter, but not slow drift, since the scene bends to fit it. This is point-to-plane
ICP over all knots at once, with each point placed at its own time.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
import scipy.spatial

from nerfjax.geometry import poses, rotations
from nerfjax.methods.drive.start.surfaces import Patches, one_per_voxel
from nerfjax.methods.drive.start.threads import map_in_threads
from nerfjax.methods.drive.sweeps import Measured
from nerfjax.scene.tracks import Paths

VOXEL, NEIGHBOURS = 0.3, 10
PATCHES, MATCHES = 3000, 600
"""For each sweep, and for each pair of them."""
STRIDES = (1, 2, 5)
TOLERANCES = (0.4, 0.3, 0.2, 0.1, 0.05, 0.05)
"""Round by round, the distance from its plane at which a match counts half."""
MAX_MATCH_DISTANCE, MIN_ALIGNMENT = 1.5, 0.9
MATCH_ERROR = 0.1
"""More than a LiDAR's noise, since neighbouring matches share their errors."""
LOG_ERROR, LOG_JITTER = np.repeat([1.0, 0.01], 3), np.repeat([0.1, 0.002], 3)
"""What is expected of a log's poses, in metres and radians: in all, and from one knot to the next."""
JERK = 5.0
"""Metres a second cubed. A log's positions may jitter but a vehicle does not, and few walls face along a road."""
MIN_GAIN = 0.15
"""Unless the mismatch falls by this share, the log's poses were as good as the sweeps can tell."""


class _Cloud(NamedTuple):
    points: np.ndarray
    normals: np.ndarray
    times: np.ndarray


class _Equations(NamedTuple):
    """The normal equations of some matches in the corrections, and each match's distance from its plane."""

    hessian: scipy.sparse.csr_array
    gradient: np.ndarray
    residuals: np.ndarray


def align(logged: Paths, sweeps: Sequence[Measured]) -> np.ndarray:
    """[knots, 6] corrections for `logged`, which is the ego's path alone. The sweeps should show nothing that moves."""
    knots = len(logged.times)
    corrections, mismatches = np.zeros((knots, 6)), []
    clouds = map_in_threads(_flat_patches, [sweep for sweep in sweeps if len(sweep.points) >= NEIGHBOURS])
    clouds = sorted((cloud for cloud in clouds if len(cloud.times)), key=lambda cloud: cloud.times.mean())
    if len(clouds) < 2:
        return corrections

    steps = scipy.sparse.kron(scipy.sparse.coo_array(np.diff(np.eye(knots), axis=0)), np.diag(1 / LOG_JITTER))
    prior = scipy.sparse.diags_array(np.tile(LOG_ERROR**-2, knots)) + steps.T @ steps
    jerks, logged_jerks = _jerks(logged)
    prior += jerks.T @ jerks
    for tolerance in TOLERANCES:
        hessians, gradients, distances = zip(
            *_linearize(logged.corrected(corrections[None]), clouds, tolerance), strict=True
        )
        if not len(residuals := np.concatenate(distances)):
            return np.zeros((knots, 6))
        mismatches.append(np.minimum(np.abs(residuals), TOLERANCES[0]).mean())
        gradient = sum(gradients) + prior @ corrections.ravel() + jerks.T @ logged_jerks
        corrections -= scipy.sparse.linalg.spsolve(sum(hessians, prior).tocsc(), gradient).reshape(-1, 6)

    # Sweeps cannot tell where the whole drive lies, so on average it stays where the log has it.
    world_from_ego = rotations.to_matrix(logged.quats_wxyz[0])
    mean_shift = poses.rotate(world_from_ego, corrections[:, :3]).mean(axis=0)
    corrections[:, :3] -= poses.rotate(world_from_ego.mT, mean_shift)
    return corrections * (mismatches[-1] < (1 - MIN_GAIN) * mismatches[0])


def _jerks(logged: Paths) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """How the corrections change the path's jerks, and what those are without them, in units of `JERK`."""
    times, rates = logged.times, scipy.sparse.eye_array(len(logged.times), format="csr")
    for order in range(1, 4):
        rates = (rates[1:] - rates[:-1]) * (order / (times[order:] - times[:-order]))[:, None]
        rates = rates.tocsr()
    rates = scipy.sparse.kron(rates / JERK, np.eye(3))
    axes = np.pad(rotations.to_matrix(logged.quats_wxyz[0]), [(0, 0), (0, 0), (0, 3)])
    shifts = scipy.sparse.block_diag([*map(scipy.sparse.coo_array, axes)])
    return (rates @ shifts).tocsr(), rates @ logged.positions[0].ravel()


def _flat_patches(sweep: Measured) -> _Cloud:
    """In the ego's axes, and in random order."""
    kept = np.sort(one_per_voxel(sweep.points, VOXEL))
    points, kept = np.asarray(poses.transform(sweep.ego_from_lidar, sweep.points[kept])), kept[: 2 * PATCHES]
    patches = Patches.around(points, NEIGHBOURS, np.arange(len(kept)))
    # A patch across the seam holds two moments, a whole turn apart.
    x, y, _ = sweep.points[kept].T
    whole = (x > 0) | (np.abs(y) > 3 * patches.spreads[:, 0])
    flat = np.flatnonzero(patches.flat & whole)[:PATCHES]
    return _Cloud(patches.centres[flat], patches.normals[flat], sweep.times[kept][flat])


def _linearize(path: Paths, clouds: Sequence[_Cloud], tolerance: float) -> list[_Equations]:
    """Of each cloud's matches with later ones."""
    ego, turns = path.trajectory(0), np.asarray(rotations.to_matrix(rotations.inverse(path.quats_wxyz[0])))

    def place(cloud: _Cloud) -> _Cloud:
        points, tips = np.split(
            ego.carry(np.vstack([cloud.points, cloud.points + cloud.normals]), np.tile(cloud.times, 2)), 2
        )
        return _Cloud(points, tips - points, cloud.times)

    placed = map_in_threads(place, clouds)

    def equations(index: int) -> _Equations:
        later = [placed[index + stride] for stride in STRIDES if index + stride < len(placed)]
        source, target = _matches(
            _Cloud(*(np.concatenate([x[:MATCHES] for x in field]) for field in zip(*later, strict=True))), placed[index]
        )
        normals = (source.normals + target.normals) / 2
        residuals = np.vecdot(source.points - target.points, normals)
        values, columns = [], []
        for sign, times in (1, source.times), (-1, target.times):
            earlier = np.clip(np.searchsorted(ego.times, times) - 1, 0, len(ego.times) - 2)
            share = ((times - ego.times[earlier]) / np.diff(ego.times)[earlier])[:, None]
            origins = (1 - share) * ego.positions[earlier] + share * ego.positions[earlier + 1]
            forces = sign * np.stack([normals, np.cross(source.points - origins, normals)], axis=1)
            for knot, weight in (earlier, 1 - share), (earlier + 1, share):
                values.append(weight * (forces @ turns[knot].mT).reshape(-1, 6))
                columns.append(6 * knot[:, None] + np.arange(6))
        roots = 1 / MATCH_ERROR / (1 + (residuals / tolerance) ** 2)
        entries = (
            (roots[:, None] * np.hstack(values)).ravel(),
            np.hstack(columns).ravel(),
            24 * np.arange(len(roots) + 1),
        )
        jacobian = scipy.sparse.csr_array(entries, shape=(len(roots), 6 * len(ego.times)))
        return _Equations(jacobian.T @ jacobian, jacobian.T @ (roots * residuals), residuals)

    return map_in_threads(equations, range(len(clouds) - 1))


def _matches(source: _Cloud, target: _Cloud) -> tuple[_Cloud, _Cloud]:
    """Patches of each that are near and parallel, in pairs whose normals point the same way."""
    tree = scipy.spatial.KDTree(target.points, balanced_tree=False)
    distances, nearest = tree.query(source.points, distance_upper_bound=MAX_MATCH_DISTANCE)
    target = _Cloud(*(x.take(nearest, axis=0, mode="clip") for x in target))
    cosines = np.vecdot(source.normals, target.normals)
    kept = np.isfinite(distances) & (np.abs(cosines) > MIN_ALIGNMENT)
    source = source._replace(normals=np.sign(cosines)[:, None] * source.normals)
    return _Cloud(*(x[kept] for x in source)), _Cloud(*(x[kept] for x in target))
