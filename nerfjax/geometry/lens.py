"""Between a camera's rays and its image. Positions are in focal lengths from the principal point.

Everything is safe under `jit` and `grad`. Given only NumPy inputs, all but `rays` stay in NumPy,
so that threads which prepare photos of many sizes compile nothing. The models' maths is in `pallas_kernels.lenses`.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nerfjax.geometry import poses
from nerfjax.geometry.arrays import Values, namespace
from nerfjax.geometry.camera import Camera
from pallas_kernels.lenses import COEFFICIENTS, FISHEYES, Lens

_NEWTON_STEPS = 12
_TOLERANCE = 1e-5  # a hundredth of a pixel at a focal length of 1000
_PROBE_ANGLES = np.linspace(0, np.pi, 2048, endpoint=False)
_PROBE_SLOPES = np.tan(np.minimum(_PROBE_ANGLES, _PROBE_ANGLES[1023]))
_CORNER_MARGIN = 1.05


def is_ideal(camera: Camera) -> bool:
    return camera.lens == "pinhole" and camera.windshield is None


def has_fisheye(camera: Camera) -> bool:
    """Then `Splats.depths` are distances, since a fisheye may see behind itself."""
    return any(model in FISHEYES for model in camera.lens.split("+"))


def packed(camera: Camera) -> tuple[Lens, Any]:
    """As the kernels take it."""
    xp, models = namespace(camera.distortion, camera.windshield), camera.lens.replace("pinhole", "opencv").split("+")
    windshield = np.zeros((2, 0, 0)) if camera.windshield is None else camera.windshield
    lens = Lens(tuple(models), len(camera.distortion) // len(models), windshield.shape[-1])
    return lens, xp.concatenate([xp.asarray(camera.distortion) * (camera.lens != "pinhole"), windshield.ravel()])


def alike(cameras: Sequence[Camera]) -> list[Camera]:
    """The same cameras with lenses of one name and shape, so that they stack and one program serves them all.

    A mix of models is named like "fisheye+opencv", and has the numbers that `Lens` describes.
    """
    if all(map(is_ideal, cameras)):
        return list(cameras)
    models = sorted({packed(camera)[0].models[0] for camera in cameras})
    size = COEFFICIENTS if len(models) > 1 else max(len(camera.distortion) for camera in cameras)
    terms = max(packed(camera)[0].windshield_terms for camera in cameras)

    def widened(camera: Camera) -> Camera:
        (own, numbers), distortion, windshield = (
            packed(camera),
            np.zeros((len(models), size)),
            np.zeros((2, terms, terms)),
        )
        distortion[models.index(own.models[0]), : own.coefficients] = numbers[: own.coefficients]
        if camera.windshield is not None:
            windshield[:, : own.windshield_terms, : own.windshield_terms] = camera.windshield
        numbers = np.append(distortion, [has_fisheye(camera)] * (len(models) > 1))
        changes: dict[str, Any] = {"lens": "+".join(models), "windshield": windshield if terms else None}
        return dataclasses.replace(camera, distortion=numbers, **changes)

    return [*map(widened, cameras)]


def pixel_centres(camera: Camera) -> Values:
    """[height, width, 2] positions."""
    xp = namespace(camera.intrinsics)
    fx, fy, cx, cy = camera.intrinsics
    x = (xp.arange(camera.width) + 0.5 - cx) / fx
    y = (xp.arange(camera.height) + 0.5 - cy) / fy
    return xp.stack(xp.meshgrid(x, y), axis=-1)


def distort(camera: Camera, rays: Values) -> tuple[Values, Values]:
    """The positions [..., 2] of rays [..., 3] in the camera's axes, and whether the lens takes each in."""
    xp, (lens, numbers) = namespace(rays, camera.distortion), packed(camera)
    x, y = lens.ideal(numbers, rays[..., 0], rays[..., 1], rays[..., 2], xp)
    (faces,) = lens.choose(numbers, lambda: [(rays != 0).any(axis=-1)], lambda: [rays[..., 2] > 0], xp)
    if is_ideal(camera):
        return xp.stack([x, y], axis=-1), faces
    seen = faces & (x * x + y * y < _reach(camera) ** 2)
    return xp.stack(lens.warp(numbers, xp.where(seen, x, 0), xp.where(seen, y, 0), xp), axis=-1), seen


def rays(camera: Camera, positions: Values) -> tuple[jax.Array, jax.Array]:
    """The rays [..., 3] in the camera's axes that reach positions [..., 2], and whether any does.

    A fisheye's have length 1, and others' have z = 1: a splat lies at its depth times its ray. Where there is none,
    the axis stands in.
    """
    # As x and y apart: stacking them would cost a GPU two more passes over the image in every step.
    xy, (lens, numbers) = jnp.unstack(jnp.asarray(positions, float), axis=-1), packed(camera)
    valid = jnp.ones(xy[0].shape, bool)
    if not is_ideal(camera):
        fixed_camera, target = jax.lax.stop_gradient((camera, xy))
        ideal = jax.lax.fori_loop(0, _NEWTON_STEPS, lambda _, x: _newton_step(fixed_camera, x, target), target)
        miss_x, miss_y = (jnp.abs(a - b) for a, b in zip(_warp(fixed_camera, *ideal), target, strict=True))
        valid = (jnp.maximum(miss_x, miss_y) < _TOLERANCE) & (ideal[0] ** 2 + ideal[1] ** 2 < _reach(fixed_camera) ** 2)
        # One more step from the root carries its exact derivative, and keeps diverged guesses out of gradients.
        xy = _newton_step(camera, *jax.tree.map(lambda x: jnp.where(valid, x, 0), (ideal, xy)))
    return jnp.stack(lens.ray(numbers, xy[0], xy[1], jnp), axis=-1), valid


def pixel_rays(camera: Camera) -> tuple[jax.Array, jax.Array]:
    return rays(camera, pixel_centres(camera))


def host_rays(camera: Camera, pixels: np.ndarray) -> np.ndarray:
    """Roughly the `rays` of pixel coordinates [..., 2], in NumPy: it follows only the lens's radial distortion."""
    positions, (lens, numbers) = (pixels - camera.intrinsics[2:]) / camera.intrinsics[:2], packed(camera)
    if not is_ideal(camera):
        (radii, reached), lengths = _probed(camera), np.linalg.norm(positions, axis=-1, keepdims=True) + 1e-12
        inside = radii <= _reach(camera)
        positions = positions * np.interp(lengths, reached[inside], radii[inside]) / lengths
    return np.stack(lens.ray(numbers, positions[..., 0], positions[..., 1], np), axis=-1)


def along_axis(camera: Camera, depths: jax.Array) -> jax.Array:
    """An image of splats' depths, as depths along the optical axis."""
    return depths * pixel_rays(camera)[0][..., 2] if has_fisheye(camera) else depths


def has_ray(camera: Camera, positions: Values) -> Values:
    """As `rays` finds, but far quicker: it takes the rim of the lens's image for a circle."""
    xp, (lens, numbers) = namespace(positions, camera.distortion), packed(camera)
    return positions[..., 0] ** 2 + positions[..., 1] ** 2 < lens.radial(numbers, _reach(camera), xp) ** 2


def fills_image(camera: Camera) -> bool:
    """Whether every pixel has a ray. On the host."""
    return bool(has_ray(camera, _farthest_corner(camera)))


def trusted(camera: Camera) -> Values:
    """The radius in the ideal plane at which the image or the lens ends, and that over its radius in the image."""
    camera = jax.lax.stop_gradient(camera)
    (lens, numbers), (radii, reached) = packed(camera), _probed(camera)
    beyond = reached > _CORNER_MARGIN * jnp.linalg.norm(_farthest_corner(camera))
    radius = jnp.minimum(jnp.where(beyond, radii, jnp.inf).min(), _reach(camera))
    return jnp.stack([radius, radius / lens.radial(numbers, radius, jnp)])


def project(camera: Camera, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pixel coordinates [..., 2] and depths of points in the world, on the host. NaN where the lens sees none."""
    local = np.asarray(poses.transform(poses.invert(camera.world_from_camera), points))
    positions, seen = distort(camera, local)
    return np.where(seen[..., None], positions * camera.intrinsics[:2] + camera.intrinsics[2:], np.nan), local[..., 2]


def distances_in_view(camera: Camera, points: np.ndarray) -> np.ndarray:
    """From the camera to those of the points [n, 3] that fall in its image, on the host."""
    pixels, _ = project(camera, points)
    in_view = ((pixels >= 0) & (pixels < (camera.width, camera.height))).all(axis=1)
    return np.linalg.norm(points[in_view] - np.asarray(camera.position), axis=1)


def _reach(camera: Camera) -> Values:
    """The radius in the ideal plane at which the lens ends: at `max_angle`, or at a fold.

    Far enough from the axis a fitted polynomial turns back, and maps new rays onto pixels already taken.
    """
    xp, (lens, numbers), (radii, reached) = (
        namespace(camera.distortion, camera.max_angle),
        packed(camera),
        _probed(camera),
    )
    slope = xp.tan(xp.minimum(camera.max_angle, _PROBE_ANGLES[1023]))
    (widest,) = lens.choose(numbers, lambda: [camera.max_angle], lambda: [slope], xp)
    return xp.where(xp.diff(reached) <= 0, radii[:-1], xp.inf).min().clip(max=widest)


def _probed(camera: Camera) -> tuple[Values, Values]:
    """Radii in the ideal plane, evenly spaced in angle, and in the image."""
    xp, (lens, numbers) = namespace(camera.distortion), packed(camera)
    (radii,) = lens.choose(numbers, lambda: [_PROBE_ANGLES], lambda: [_PROBE_SLOPES], xp)
    return radii, lens.radial(numbers, radii, xp)


def _farthest_corner(camera: Camera) -> Values:
    focal, principal = camera.intrinsics[:2], camera.intrinsics[2:]
    return namespace(focal).maximum(principal, np.array([camera.width, camera.height]) - principal) / focal


def _warp(camera: Camera, x: jax.Array, y: jax.Array) -> Sequence[jax.Array]:
    lens, numbers = packed(camera)
    return lens.warp(jnp.unstack(jnp.asarray(numbers)), x, y, jnp)


def _newton_step(camera: Camera, guess: Sequence[jax.Array], target: Sequence[jax.Array]) -> tuple[jax.Array, ...]:
    (x, y), zeros = guess, jnp.zeros_like(guess[0])
    reached, derivative = jax.linearize(functools.partial(_warp, camera), x, y)
    (a, c), (b, d) = derivative(zeros + 1, zeros), derivative(zeros, zeros + 1)
    miss_x, miss_y, determinant = target[0] - reached[0], target[1] - reached[1], a * d - b * c
    return x + (d * miss_x - b * miss_y) / determinant, y + (a * miss_y - c * miss_x) / determinant
