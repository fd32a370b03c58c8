"""Each op as the textbook writes it: dense, in float64, and sharing no code with the ops.

An oracle takes its op's arguments and returns what its op returns.
"""

import functools
import math
import types

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from numpy.polynomial import legendre

from pallas_kernels.compact import Samples
from pallas_kernels.composite import Composite
from pallas_kernels.cull import Kept
from pallas_kernels.integrate import Integral
from pallas_kernels.marching import Occupied
from pallas_kernels.splatting import Splats, TileBins


def project(*arrays, **options):
    return (_at_rest if len(arrays) == 7 else _moving)(*arrays, **options)


def _at_rest(
    means, quats, log_scales, logits, sh, pose, intrinsics, *, width, height, near, antialiased=False, lens=None
):
    focal, principal, size = intrinsics[:2], intrinsics[2:4], np.array([width, height])
    offsets = means - pose[:3, 3]
    points = offsets @ pose[:3, :3]
    z = points[:, 2:]
    centres = focal * points[:, :2] / z + principal

    slopes = jnp.clip(points[:, :2] / z, -(principal + 0.15 * size) / focal, (1.15 * size - principal) / focal)
    jacobian = jnp.dstack([jnp.broadcast_to(np.eye(2), (len(z), 2, 2)), -slopes]) * (focal / z)[..., None]
    if lens:
        pixel = functools.partial(_through_fisheye, intrinsics)
        centres, jacobian = jax.vmap(pixel)(points), jax.vmap(jax.jacfwd(pixel))(points)
        z = jnp.linalg.norm(points, axis=1, keepdims=True) * (
            z > -0.99 * jnp.linalg.norm(points, axis=1, keepdims=True)
        )
    root = jacobian @ pose[:3, :3].T @ (_rotations(quats) * jnp.exp(log_scales)[:, None])
    sharp = root @ root.mT
    blurred = sharp + 0.3 * np.eye(2)
    conics = jnp.linalg.inv(blurred).reshape(-1, 4)[:, [0, 1, 3]]
    opacities = 1 / (1 + jnp.exp(-logits))
    if antialiased:
        opacities *= jnp.sqrt(jnp.linalg.det(sharp) / jnp.linalg.det(blurred))

    directions = offsets / jnp.linalg.norm(offsets, axis=1, keepdims=True)
    colors = jnp.maximum(jnp.einsum("kn,nkc->nc", _harmonics(directions, sh.shape[1]), sh) + 0.5, 0)
    reach = jnp.sqrt(2 * jnp.log(255 * opacities)[:, None] * jnp.diagonal(blurred, axis1=1, axis2=2))
    seen = (z[:, 0] > near) & (opacities > 1 / 255) & ((centres + reach > 0) & (centres - reach < size)).all(1)
    centres, conics, opacities, depths, colors = (
        jnp.where(seen, x.T, 0).T for x in (centres, conics, opacities, z[:, 0], colors)
    )
    return Splats(centres, conics, opacities, depths), colors


def _through_fisheye(calibration, point):
    k1, k2, k3, k4, p1, p2, s1, s2, trusted, _ = calibration[4:]
    whole = jnp.arccos(point[2] / jnp.linalg.norm(point))
    angle = jnp.minimum(whole, trusted)
    x, y = angle * point[:2] / jnp.linalg.norm(point[:2])
    gain = 1 + k1 * angle**2 + k2 * angle**4 + k3 * angle**6 + k4 * angle**8
    u = gain * x + 2 * p1 * x * y + p2 * (angle**2 + 2 * x * x) + s1 * angle**2
    v = gain * y + 2 * p2 * x * y + p1 * (angle**2 + 2 * y * y) + s2 * angle**2
    return calibration[:2] * jnp.array([u, v]) * whole / angle + calibration[2:4]


def _moving(means, quats, log_scales, logits, appearance, poses, calibration, twists, shown, **options):
    sensor = types.SimpleNamespace(**{"sensor": "camera", "tight_frustum": False} | options)
    poses, twists, shown = (jnp.repeat(x, 128, axis=0) for x in (poses, twists, shown))
    turn, offsets = poses[:, :3, :3], means - poses[:, :3, 3]
    in_body = -twists[:, :3] - jnp.cross(twists[:, 3:], offsets)
    points, drifts = jnp.vecmat(offsets, turn), jnp.vecmat(in_body, turn)
    if sensor.sensor == "camera":
        gaussians = means, quats, log_scales, logits, appearance
        results, seen = _through_shutter(gaussians, poses, in_body, points, drifts, calibration, sensor)
    else:
        root = turn.mT @ (_rotations(quats) * jnp.exp(log_scales)[:, None])
        results, seen = _under_spinner(root, logits, appearance, points, drifts, calibration, sensor)
    *splats, features = (jnp.where(seen & shown, x.T, 0).T for x in results)
    return Splats(*splats), features


def _through_shutter(gaussians, poses, in_body, points, drifts, calibration, sensor):
    (focal, principal, readout), exposure = calibration[:6].reshape(3, 2), calibration[6]
    size = np.array([sensor.width, sensor.height])
    ahead = points.at[:, 2].max(sensor.near)
    pixels = focal * ahead[:, :2] / ahead[:, 2:] + principal
    nearby, pixels = (jnp.abs(pixels - size / 2) < 1.5 * size).all(axis=1), jnp.clip(pixels, -size, 2 * size)
    ahead = jnp.hstack([(pixels - principal) / focal * ahead[:, 2:], ahead[:, 2:]])
    _, velocities = jax.jvp(lambda x: focal * x[:, :2] / x[:, 2:] + principal, (ahead,), (drifts,))
    delay = readout / size
    velocities /= jnp.maximum(2 * jnp.abs(velocities @ delay), 1)[:, None]
    caught = (pixels - size / 2) @ delay / (1 - velocities @ delay)
    means = gaussians[0] + in_body * caught[:, None]

    def still(*one, pose):
        options = {"width": sensor.width, "height": sensor.height, "near": sensor.near, "antialiased": False}
        return jax.tree.map(lambda x: x[0], project(*(x[None] for x in one), pose, calibration[:4], **options))

    (centres, conics, opacities, depths), colors = jax.vmap(still)(means, *gaussians[1:], pose=poses)
    seen = (opacities > 0) & (nearby | (not sensor.tight_frustum))
    sharp = jnp.linalg.inv(jnp.where(seen[:, None, None], conics[:, [[0, 1], [1, 2]]], np.eye(2)))
    blurred = sharp + exposure**2 / 12 * velocities[:, :, None] * velocities[:, None]
    shear = np.eye(2) - velocities[:, :, None] * delay
    conics = (shear.mT @ jnp.linalg.inv(blurred) @ shear).reshape(-1, 4)[:, [0, 1, 3]]
    opacities *= jnp.sqrt(jnp.linalg.det(sharp) / jnp.linalg.det(blurred))
    return (centres, conics, opacities, depths, colors), seen


def _under_spinner(root, logits, surface, start, drifts, calibration, sensor):
    lowest, rows_per_radian, delay, delay_per_radian, near = calibration
    points = start + delay * drifts
    for _ in range(2):
        points = start + (delay + delay_per_radian * jnp.arctan2(points[:, 1:2], points[:, :1])) * drifts

    def polar(p):
        return jnp.array([jnp.arctan2(p[1], p[0]), jnp.arcsin(p[2] / jnp.linalg.norm(p)), 1 / jnp.linalg.norm(p)])

    places, root = jax.vmap(polar)(points), jax.vmap(jax.jacfwd(polar))(points) @ root
    covariance, per_radian = root @ root.mT, jnp.array([sensor.width / np.pi, rows_per_radian])
    centres = (places[:, :2] - jnp.array([-np.pi / 2, lowest])) * per_radian
    conics = jnp.linalg.inv(covariance[:, :2, :2] + 1e-6 * np.eye(2)) / jnp.outer(per_radian, per_radian)
    slopes = jnp.matvec(jnp.linalg.inv(covariance[:, :2, :2] + 4e-8 * np.eye(2)), covariance[:, :2, 2]) / per_radian
    features = jnp.column_stack([jax.nn.sigmoid(surface[:, :2]), places[:, 2] - jnp.vecdot(slopes, centres), slopes])
    size = np.array([sensor.width, sensor.height])
    seen = (jnp.abs(centres - size / 2) < size / 2 + per_radian / 2).all(axis=1)
    seen &= jnp.linalg.norm(points[:, :2], axis=1) > near
    opacities = jax.nn.sigmoid(logits + surface[:, 2])
    return (centres, conics.reshape(-1, 4)[:, [0, 1, 3]], opacities, 1 / places[:, 2], features), seen


def project_adam(state, _, cotangent, view, settings, *, camera):
    options = {"width": camera.width, "height": camera.height, "near": camera.near}
    rates, count, prior = jax.tree.map(np.float64, settings)

    def loss(planes):
        means, quats, log_scales, logits, sh = (jnp.moveaxis(x, -1, 0) for x in planes)
        outputs = project(means, quats, log_scales, logits, sh, *jax.tree.leaves(view), **options)
        penalty = prior.opacity_penalty * jax.nn.sigmoid(logits) + prior.scale_penalty * jnp.exp(log_scales).mean(1)
        products = jax.tree.leaves(jax.tree.map(jnp.vdot, outputs, cotangent))
        return sum(products) + penalty.sum()

    gradients = jax.device_get(jax.jit(jax.grad(loss))(state.value))
    stepped = []
    for g, rate, value, m, v in zip(gradients, (*rates[:4], rates[4][:, None, None]), *state, strict=True):
        if m is None:
            stepped.append((value, m, v))
            continue
        m, v = np.where(g, 0.9 * m + 0.1 * g, m), np.where(g, 0.999 * v + 0.001 * g**2, v)
        stepped.append((value - (g != 0) * rate * m / (1 - 0.9**count) / np.sqrt(v / (1 - 0.999**count)), m, v))
    value, m, v = (type(gradients)(*x) for x in zip(*stepped, strict=True))
    if m.means is None:
        return state._replace(value=value, mean=m, square=v)

    def murmur(x):
        x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
        x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
        return x ^ x >> 16

    bits = murmur(murmur(np.uint32([prior.seed])) + np.arange(value.means.size, dtype=np.uint32)).view(np.int32)
    normal = scipy.special.ndtri(0.5 + ((bits >> 12) + 0.5) / 2**20).reshape(-1, 3, 1)
    root = np.asarray(jax.jit(_rotations)(value.quats_wxyz.T)) * np.exp(value.log_scales.T)[:, None]
    faint = scipy.special.expit(100 * (0.005 - scipy.special.expit(value.opacity_logits)))
    walk = prior.noise * faint * (gradients.opacity_logits != 0) * (root @ root.mT @ normal)[..., 0].T
    return state._replace(value=value._replace(means=value.means + walk), mean=m, square=v)


def bin_tiles(splats, *, width, height, capacity):
    centres, conics, opacities, depths = (np.asarray(x) for x in splats)
    corners = [(x + 0.5, y + 0.5) for y in range(0, height, 8) for x in range(0, width, 16)]
    lists, demand = [[] for _ in corners], 0
    for i in (i for i in np.argsort(depths, kind="stable") if opacities[i] > 0):
        form, limit = conics[i][[[0, 1], [1, 2]]], 2 * np.log(255 * opacities[i]) + 1e-3
        reach = np.sqrt(limit * np.diag(np.linalg.inv(form)))
        for tile, corner in enumerate(corners):
            low, high = corner - centres[i], corner - centres[i] + (15, 7)
            if (low <= reach).all() and (high >= -reach).all():
                demand += 1
                if demand <= capacity and _least_on_rectangle(form, low, high) <= limit:
                    lists[tile].append(i)
    ids = np.array([i for ids in lists for i in ids], np.int32)
    return TileBins(np.pad(ids, (0, capacity - len(ids))), np.cumsum([0, *map(len, lists)]), np.int32(demand))


def composite(splats, features, bins, *, width, height, with_depth, blank):
    """Every splat against every pixel. Of the bins it asks only which pairs an overflow has cost."""
    pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1)
    dx, dy = jnp.moveaxis(pixels[:, :, None] + 0.5 - splats.centres, -1, 0)
    a, b, c = splats.conics.T
    alpha = splats.opacities * jnp.exp(-(a * dx**2 + c * dy**2) / 2 - b * dx * dy)
    tile = pixels[..., 1] // 8 * math.ceil(width / 16) + pixels[..., 0] // 16
    slot_tile = jnp.searchsorted(bins.starts, np.arange(len(bins.splat_ids)), side="right") - 1
    listed = jnp.zeros((len(bins.starts), len(a)), bool).at[slot_tile, bins.splat_ids].set(True)
    kept = (bins.demand <= len(bins.splat_ids)) | listed[tile]

    order = jnp.argsort(splats.depths)
    alpha = jnp.where(kept & (alpha >= 1 / 255), jnp.minimum(alpha, 0.999), 0)[..., order]
    transmittance_after = jnp.exp(jnp.cumsum(jnp.log1p(-alpha), axis=-1))
    weights = jnp.where(transmittance_after > 1e-4, alpha * transmittance_after / (1 - alpha), 0)
    depth_sum = weights @ splats.depths[order] if with_depth else None
    features -= (np.arange(features.shape[1])[::-1] < blank) * jax.lax.stop_gradient(features)
    return Composite(weights @ features[order], weights.sum(axis=-1), depth_sum)


def ssim(image, target):
    bell = np.exp(-((np.arange(11) - 5) ** 2) / (2 * 1.5**2))
    weights = np.outer(bell, bell) / bell.sum() ** 2
    rows, columns = (np.arange(size - 10)[:, None] + np.arange(11) for size in image.shape[1:])
    x, y = (z[:, rows[:, None, :, None], columns[:, None, :]] for z in (image, target))

    def mean(windows):
        return (weights * windows).sum(axis=(-2, -1), keepdims=True)

    dx, dy = x - mean(x), y - mean(y)
    luminance = (2 * mean(x) * mean(y) + 0.01**2) / (mean(x) ** 2 + mean(y) ** 2 + 0.01**2)
    return (luminance * (2 * mean(dx * dy) + 0.03**2) / (mean(dx**2) + mean(dy**2) + 0.03**2)).mean()


def _place(rays, ray, k, lattice):
    """A step's distance, and its point in the unit cube."""
    step, linear_steps = rays.first[ray] + k, 1 / lattice.growth if lattice.growth else np.inf
    distance = lattice.min_step * min(step, linear_steps) * np.exp(lattice.growth * max(step - linear_steps, 0))
    point = rays.origins[:, ray] + distance * rays.directions[:, ray]
    if lattice.contracted:
        norm = np.abs(point).max()
        point = (point if norm < 1 else (2 - 1 / norm) * point / norm) / 2
    return distance, np.clip((point + 1) / 2, 0, 1 - 1e-6)


def march(rays, grid, *, lattice):
    bits = np.zeros((len(rays.first), lattice.steps), bool)
    for ray, k in np.ndindex(bits.shape):
        x, y, z = (_place(rays, ray, k, lattice)[1] * len(grid)).astype(int)
        bits[ray, k] = rays.first[ray] + k < rays.last[ray] and grid[z, y, x]
    words = np.packbits(bits, axis=1, bitorder="little").view("<i4")
    return Occupied(words, bits.cumsum(axis=1, dtype=np.int32)[:, 31::32])


def compact(occupied, skip, counts, *, budget):
    bits = np.unpackbits(occupied.words.view(np.uint8), axis=1, bitorder="little")
    samples = [(ray, k) for ray, row in enumerate(bits) for k in np.flatnonzero(row)[skip[ray] :][: counts[ray]]]
    rays, steps = np.array((samples + [(0, 0)] * budget)[:budget], np.int32).T
    return Samples(rays, steps, np.minimum(counts.cumsum(dtype=np.int32), budget))


def hash_encode(table, points, *, pyramid, half):
    levels, offset = [], 0
    for resolution in pyramid.resolutions:
        position, side = points.astype(np.float64) * resolution, resolution + 1
        vertices = jnp.floor(position)[None] + np.array(list(np.ndindex(2, 2, 2)))[..., None]
        x, y, z = vertices.astype(np.int64).swapaxes(0, 1)
        dense = side**3 <= pyramid.max_entries
        entries = x + side * y + side**2 * z if dense else (x ^ y * 2654435761 ^ z * 805459861) % pyramid.max_entries
        levels.append(jnp.einsum("cn,cnf->nf", (1 - abs(position - vertices)).prod(axis=1), table[offset + entries]))
        offset += 8 * math.ceil(side**3 / 8) if dense else pyramid.max_entries
    return jnp.hstack(levels)


def mlp(x, weights, *, half):
    for matrix in weights[:-1]:
        x = jnp.maximum(x @ matrix, 0)
    return x @ weights[-1]


def cull(table, weights, rays, occupied, draws, *, pyramid, lattice, rule, room, budget, half):
    bits = np.unpackbits(occupied.words.view(np.uint8), axis=1, bitorder="little")
    fits = bits.sum(axis=1).cumsum() <= room
    ray, step = np.nonzero(bits * fits[:, None])
    distances, points = zip(*(_place(rays, *sample, lattice) for sample in zip(ray, step, strict=True)), strict=True)
    encoded = hash_encode(table, np.transpose(points), pyramid=pyramid, half=half)
    density = np.exp(np.minimum(mlp(encoded, weights, half=half)[:, 0], 12))
    thickness = density * np.maximum(lattice.growth * np.array(distances), lattice.min_step)
    kept, ends = [], []
    for index, total in enumerate(np.floor(256 * draws) / 256):
        transmittance = 1.0
        for k, own in zip(step[ray == index], thickness[ray == index], strict=True):
            if transmittance > rule.min_transmittance:
                chance = np.ceil(256 * np.clip(transmittance * own / rule.sure_weight, rule.min_chance, 1)) / 256
                kept += [(index, k, chance)] * (int(total + chance) - int(total))
                total, transmittance = total + chance, transmittance * np.exp(-own)
        ends.append(len(kept))
    ray, step, chance = map(np.array, zip(*(kept + [(0, 0, 1.0)] * budget)[:budget], strict=True))
    return Kept(ray, step, chance, np.minimum(ends, budget), fits & (np.array(ends) <= budget))


def integrate(thickness, features, ends, *, longest):
    slot = np.arange(len(thickness))
    on_ray = (jnp.append(0, ends[:-1])[:, None] <= slot) & (slot < ends[:, None])
    in_front = (1.0 * on_ray.T @ on_ray) * (slot < slot[:, None])
    transmittance = jnp.exp(-in_front @ thickness) * on_ray.any(axis=0)
    weights = on_ray * transmittance * (1 - jnp.exp(-thickness))
    return Integral(features @ weights.T, weights.sum(axis=1), jax.lax.stop_gradient(transmittance))


def _rotations(quats):
    unit = quats / jnp.linalg.norm(quats, axis=1, keepdims=True)
    skew = jnp.cross(np.eye(3), unit[:, None, 1:])
    return np.eye(3) + 2 * unit[:, :1, None] * skew + 2 * skew @ skew


def _harmonics(directions, count):
    """From Legendre polynomials, with the Condon-Shortley phase."""
    x, y, z = directions.T
    basis = []
    for degree in range(math.isqrt(count)):
        for order in range(-degree, degree + 1):
            m = abs(order)
            norm = (2 * degree + 1) / (4 * math.pi) * math.factorial(degree - m) / math.factorial(degree + m)
            polar = jnp.polyval(legendre.leg2poly(legendre.Legendre.basis(degree).deriv(m).coef)[::-1], z)
            around = (x + 1j * y) ** m
            basis.append(
                (-1) ** m * math.sqrt(norm * (2 if m else 1)) * polar * (around.imag if order < 0 else around.real)
            )
    return jnp.stack(basis)


def _least_on_rectangle(form, low, high):
    if (low <= 0).all() and (high >= 0).all():
        return 0
    corners = np.array([low, (high[0], low[1]), high, (low[0], high[1])])
    edges = zip(corners, np.roll(corners, 1, axis=0) - corners, strict=True)
    nearest = [p + np.clip(-(p @ form @ step) / (step @ form @ step), 0, 1) * step for p, step in edges]
    return min(p @ form @ p for p in nearest)
