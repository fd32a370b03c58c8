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
        jacobian, residuals = _linearize(logged.corrected(corrections[None]), clouds)
        if not len(residuals):
            return np.zeros((knots, 6))
        mismatches.append(np.minimum(np.abs(residuals), TOLERANCES[0]).mean())
        weighted = jacobian.T @ scipy.sparse.diags_array(MATCH_ERROR**-2 / (1 + (residuals / tolerance) ** 2) ** 2)
        gradient = weighted @ residuals + prior @ corrections.ravel() + jerks.T @ logged_jerks
        corrections -= scipy.sparse.linalg.spsolve((weighted @ jacobian + prior).tocsc(), gradient).reshape(-1, 6)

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
    shifts = scipy.sparse.block_diag(np.pad(rotations.to_matrix(logged.quats_wxyz[0]), [(0, 0), (0, 0), (0, 3)]))
    return (rates @ shifts).tocsr(), rates @ logged.positions[0].ravel()


def _flat_patches(sweep: Measured) -> _Cloud:
    """In the ego's axes, and in random order."""
    kept = np.sort(one_per_voxel(sweep.points, VOXEL))
    patches = Patches.around(np.asarray(poses.transform(sweep.ego_from_lidar, sweep.points[kept])), NEIGHBOURS)
    # A patch across the seam holds two moments, a whole turn apart.
    x, y, _ = sweep.points[kept].T
    whole = (x > 0) | (np.abs(y) > 3 * patches.spreads[:, 0])
    flat = np.flatnonzero(patches.flat & whole)[:PATCHES]
    return _Cloud(patches.centres[flat], patches.normals[flat], sweep.times[kept][flat])


def _linearize(path: Paths, clouds: Sequence[_Cloud]) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """Each match's distance from its plane, and that distance's derivatives in the corrections."""
    ego, starts = path.trajectory(0), np.cumsum([0, *(len(cloud.times) for cloud in clouds)])
    times = np.concatenate([cloud.times for cloud in clouds])
    placed = [[ego.carry(x, cloud.times) for x in (cloud.points, cloud.points + cloud.normals)] for cloud in clouds]
    points, tips = map(np.concatenate, zip(*placed, strict=True))
    normals = tips - points

    def match(i: int) -> np.ndarray:
        others = [j for stride in STRIDES if (j := i + stride) < len(clouds)]
        source = np.concatenate([np.arange(starts[j], starts[j + 1])[:MATCHES] for j in others])
        tree = scipy.spatial.KDTree(points[starts[i] : starts[i + 1]])
        distances, target = tree.query(points[source], distance_upper_bound=MAX_MATCH_DISTANCE)
        return np.stack([source, starts[i] + target])[:, np.isfinite(distances)]

    source, target = np.hstack(map_in_threads(match, range(len(clouds) - 1)))
    cosines = (normals[source] * normals[target]).sum(axis=1)
    source, target, cosines = (x[np.abs(cosines) > MIN_ALIGNMENT] for x in (source, target, cosines))
    normal = (normals[target] + np.sign(cosines)[:, None] * normals[source]) / 2

    ego_from_world = np.asarray(rotations.to_matrix(rotations.inverse(ego.quats_wxyz)))
    values, columns = [], []
    for sign, index in (1, source), (-1, target):
        earlier = np.clip(np.searchsorted(ego.times, times[index]) - 1, 0, len(ego.times) - 2)
        share = (times[index] - ego.times[earlier]) / np.diff(ego.times)[earlier]
        torque = np.cross(
            points[source] - ego.positions[earlier] - share[:, None] * np.diff(ego.positions, axis=0)[earlier], normal
        )
        for knot, weight in (earlier, 1 - share), (earlier + 1, share):
            values += [sign * weight[:, None] * poses.rotate(ego_from_world[knot], x) for x in (normal, torque)]
            columns.append(6 * knot[:, None] + np.arange(6))
    rows = np.hstack(values), np.hstack(columns)
    entries = rows[0].ravel(), rows[1].ravel(), np.arange(len(source) + 1) * rows[0].shape[1]
    jacobian = scipy.sparse.csr_array(entries, shape=(len(source), 6 * len(ego.times)))
    return jacobian, ((points[source] - points[target]) * normal).sum(axis=1)
