"""A `CameraSpec` as one of our cameras, and back.

Ours have no even powers of an angle, no shear, no thin prism on a pinhole and no windshield. Where those matter,
the nearest camera is drawn, and its picture is warped to the spec's.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.ndimage import map_coordinates
from numpy.polynomial import polynomial

from nerfjax.data.checks import check_camera, finite
from nerfjax.geometry import lens
from nerfjax.geometry.camera import DISTORTION_SIZE, Camera
from nerfjax.methods.drive.export.local import shutter
from nerfjax.runtime.errors import InputError
from nerfjax.serving.protocol import messages, name_of

TOLERANCE = 0.1
"""Pixels. A camera that is this near to the spec is drawn as it is."""

_GRID = 65
_NEWTON_STEPS, _LONGEST_STEP, _NUDGE = 24, 0.3, 1e-6
_ANGLES = np.linspace(0, np.pi, 4096)

Projection = Callable[[np.ndarray], np.ndarray]
"""From rays to pixels, both [..., 2]. A ray is its angle from the axis, times its direction in the picture."""


class Optics(NamedTuple):
    """What to draw, and how to `warp` it, if at all.

    Attributes:
        grid: [3, rows, columns] over the picture, from edge to edge: how far off in x and in y each pixel is drawn,
            and by how much its ray is beyond the lens's widest.
    """

    camera: Camera
    grid: np.ndarray | None = None


def spec_of(name: str, camera: Camera) -> dict[str, Any]:
    """A spec has no room for Brown's k4, nor for a fisheye's tangential and prism terms."""
    keys = "focal_length_x", "focal_length_y", "principal_point_x", "principal_point_y"
    intrinsics, terms = dict(zip(keys, camera.intrinsics.tolist(), strict=True)), camera.distortion.tolist()
    if camera.lens == "fisheye":
        model = {"opencv_fisheye_param": intrinsics | {"radial_coeffs": terms[:4], "max_angle": np.pi}}
    else:
        radial = [*terms[:2], terms[4], *(terms[5:] if camera.lens == "opencv" else [0] * 3)]
        distortion = {"radial_coeffs": radial, "tangential_coeffs": terms[2:4], "thin_prism_coeffs": [0] * 4}
        model = {"opencv_pinhole_param": intrinsics | distortion}
    size = {"resolution_w": camera.width, "resolution_h": camera.height}
    return {"logical_id": name, "shutter_type": shutter(camera), **size, **model}


def scaled_size(spec: Any, width: int, height: int) -> tuple[int, int, float]:
    """As in NuRec, the spec's picture is scaled until it covers the size that is asked for, and is not cropped."""
    own_width, own_height = spec.resolution_w, spec.resolution_h
    if not (width and height and own_width and own_height):
        raise InputError("resolution_w and resolution_h must be positive, in the request and in its camera_intrinsics")
    asked, own = (width, own_width) if width * own_height >= height * own_width else (height, own_height)
    return own_width * asked // own, own_height * asked // own, asked / own


@functools.lru_cache(maxsize=256)
@np.errstate(all="ignore")
def optics_of(serialized_spec: bytes, width: int, height: int, scale: float) -> Optics:
    spec = messages.CameraSpec.FromString(serialized_spec)
    model = getattr(spec, kind := spec.WhichOneof("camera_param"))
    blank = Camera(np.eye(4), np.ones(4), width, height)
    camera, exact = _MODELS[kind](model, blank, scale)
    check_camera(camera)
    has_windshield = spec.HasField("bivariate_windshield_model_param")
    if kind == "opencv_pinhole_param" and not (has_windshield or any(model.thin_prism_coeffs)):
        return Optics(camera)
    if not (widest := getattr(model, "max_angle", 0) or np.pi) > 0:
        raise InputError(f"max_angle must be positive, not {widest:g}")

    pixels = np.stack(np.meshgrid(np.linspace(0, width, _GRID), np.linspace(0, height, _GRID)), axis=-1)
    guess = (pixels - camera.intrinsics[2:]) / camera.intrinsics[:2]
    inner = _invert(exact, pixels, guess if camera.lens == "fisheye" else _along(guess, np.arctan))
    rays = inner
    if has_windshield:
        rays = _invert(functools.partial(_through_windshield, spec.bivariate_windshield_model_param), inner, inner)
    drawn = _project(camera, rays)
    if (seen := np.isfinite(drawn).all(axis=-1)).sum() < _GRID:
        raise InputError("hardly a pixel of this lens has a ray. Check its coefficients")
    beyond = np.where(seen, np.linalg.norm(inner, axis=-1) - widest, 0.01)
    if np.abs(drawn - pixels)[seen].max() <= TOLERANCE:
        if beyond.max() <= 0:
            return Optics(camera)
        drawn = pixels
    else:  # It is zoomed and shifted to hold them all.
        zoom = np.ptp(pixels[seen], axis=0) / np.ptp(drawn[seen], axis=0)
        shift = pixels[seen].min(axis=0) - zoom * drawn[seen].min(axis=0)
        camera = dataclasses.replace(camera, intrinsics=camera.intrinsics * np.tile(zoom, 2) + np.append((0, 0), shift))
        check_camera(camera)
        drawn = zoom * drawn + shift
    return Optics(camera, np.float32([*np.moveaxis(np.nan_to_num(drawn - pixels), -1, 0), beyond]))


def warp(rgb: Array, grid: Array) -> Array:
    height, width, _ = rgb.shape
    y, x = jnp.indices((height, width), float)
    nodes = [(y + 0.5) * ((_GRID - 1) / height), (x + 0.5) * ((_GRID - 1) / width)]
    right, down, beyond = (map_coordinates(plane, nodes, order=1) for plane in grid)
    channels = [map_coordinates(rgb[..., i], [y + down, x + right], order=1, mode="nearest") for i in range(3)]
    return jnp.where(beyond[..., None] > 0, 0, jnp.stack(channels, axis=-1))


def _pinhole(model: Any, blank: Camera, scale: float) -> tuple[Camera, Projection]:
    radial, prism = _terms(model, "radial_coeffs", 6), _terms(model, "thin_prism_coeffs", 4).reshape(2, 2)
    terms = np.concatenate([radial[:2], _terms(model, "tangential_coeffs", 2), radial[2:]])
    camera = _opencv_camera(model, blank, scale, "opencv" if terms.any() else "pinhole", terms)

    def exact(rays: np.ndarray) -> np.ndarray:
        r2 = np.tan(np.linalg.norm(rays, axis=-1, keepdims=True)) ** 2
        return _project(camera, rays) + camera.intrinsics[:2] * r2 * (prism[:, 0] + r2 * prism[:, 1])

    return camera, exact


def _fisheye(model: Any, blank: Camera, scale: float) -> tuple[Camera, Projection]:
    camera = _opencv_camera(model, blank, scale, "fisheye", _terms(model, "radial_coeffs", 4))
    return camera, functools.partial(_project, camera)


def _ftheta(model: Any, blank: Camera, scale: float) -> tuple[Camera, Projection]:
    centre = scale * (np.array([model.principal_point_x, model.principal_point_y]) + 0.5)
    c, d, e = model.linear_cde.linear_c, model.linear_cde.linear_d, model.linear_cde.linear_e
    linear = finite("linear_cde", np.array([[c, d], [e, 1]]) if c or d or e else np.eye(2), (2, 2))
    corner = np.hypot(*np.maximum(finite("principal point", centre, (2,)), (blank.width, blank.height) - centre))
    match name_of(model, "reference_poly"):
        case "PIXELDIST_TO_ANGLE":
            radii = np.linspace(0, 2 * corner, len(_ANGLES))
            angles = polynomial.polyval(radii / scale, _terms(model, "pixeldist_to_angle_poly", 6))
        case "ANGLE_TO_PIXELDIST":
            angles, radii = _ANGLES, scale * polynomial.polyval(_ANGLES, _terms(model, "angle_to_pixeldist_poly", 6))
        case _:
            raise InputError("reference_poly must be PIXELDIST_TO_ANGLE or ANGLE_TO_PIXELDIST")
    rising = _rising(angles) & _rising(radii) & (np.abs(angles) <= np.pi)
    if (fitted := rising & (radii <= corner)).sum() < 5:
        raise InputError("the f-theta polynomial that reference_poly names must rise from 0, in pixels and radians")
    for count in range(1, 6):  # The fewest powers, since more run wild beyond the picture.
        powers = angles[fitted, None] ** np.arange(1, 2 * count, 2)
        terms = np.linalg.lstsq(powers, radii[fitted])[0]
        if np.abs(powers @ terms - radii[fitted]).max() < TOLERANCE / 2:
            break
    intrinsics, distortion = np.array([terms[0] * linear[0, 0], terms[0], *centre]), terms[1:] / terms[0]
    camera = dataclasses.replace(blank, intrinsics=intrinsics, lens="fisheye", distortion=_padded(distortion))
    radius = functools.partial(np.interp, xp=angles[rising], fp=radii[rising], right=np.nan)
    return camera, lambda rays: _along(rays, radius) @ linear.T + centre


_MODELS = {"opencv_pinhole_param": _pinhole, "opencv_fisheye_param": _fisheye, "ftheta_param": _ftheta}


def _opencv_camera(model: Any, blank: Camera, scale: float, kind: Any, terms: np.ndarray) -> Camera:
    intrinsics = np.array(
        [model.focal_length_x, model.focal_length_y, model.principal_point_x, model.principal_point_y]
    )
    return dataclasses.replace(blank, intrinsics=scale * intrinsics, lens=kind, distortion=_padded(terms))


def _project(camera: Camera, rays: np.ndarray) -> np.ndarray:
    """A `Projection`, which is NaN past a fold. Our fisheyes here have only radial terms, and may look backward."""
    if camera.lens == "fisheye":
        odd = np.column_stack([np.zeros(5), [1, *camera.distortion[:4]]]).ravel()
        fold = _ANGLES[_rising(polynomial.polyval(_ANGLES, odd))][-1]
        bent = _along(rays, lambda angle: np.where(angle < fold, polynomial.polyval(angle, odd), np.nan))
    else:
        slopes = _along(rays, lambda angle: np.where(angle < np.pi / 2, np.tan(angle), np.nan))
        bent, seen = lens.distort(camera, np.insert(slopes, 2, 1, axis=-1))
        bent = np.where(seen[..., None], bent, np.nan)
    return bent * camera.intrinsics[:2] + camera.intrinsics[2:]


def _through_windshield(model: Any, rays: np.ndarray) -> np.ndarray:
    """Each polynomial lists the powers of x that go with y^0, then those with y^1, and so on."""
    x, y = np.moveaxis(np.arcsin(_along(rays, np.sin)), -1, 0)
    bent = []
    for name in ("horizontal_poly", "vertical_poly"):
        terms = getattr(model, name)
        if (size := {n * (n + 1) // 2: n for n in range(1, 8)}.get(len(terms))) is None:
            raise InputError(f"the windshield's {name} must have 1, 3, 6, 10, 15, 21 or 28 terms, not {len(terms)}")
        table = np.zeros((size, size))
        table[np.add.outer(range(size), range(size)) < size] = _terms(model, name, len(terms))
        bent.append(np.sin(polynomial.polyval2d(y, x, table)))
    return _along(np.stack(bent, axis=-1), np.arcsin)


def _invert(function: Projection, targets: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """By Newton's method, with steps that halve when they leave the function's domain. NaN where it finds nothing."""
    here, step = np.zeros_like(guess), guess
    for _ in range(_NEWTON_STEPS):
        reached, *nudged = function(here + step + _NUDGE * np.eye(3, 2, -1)[:, None, None])
        (a, c), (b, d) = np.moveaxis((nudged - reached) / _NUDGE, -1, 1)
        x, y = np.moveaxis(targets - reached, -1, 0)
        following = np.stack([d * x - b * y, a * y - c * x], axis=-1) / (a * d - b * c)[..., None]
        inside = np.isfinite(following).all(axis=-1, keepdims=True)
        here, step = here + inside * step, np.where(inside, following.clip(-_LONGEST_STEP, _LONGEST_STEP), step / 2)
    return np.where(np.abs(function(here) - targets).max(axis=-1, keepdims=True) < 1e-4, here, np.nan)


def _along(vectors: np.ndarray, length: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The same directions, with a new length for each old one."""
    old = np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12
    return vectors * length(old) / old


def _rising(values: np.ndarray) -> np.ndarray:
    """True up to where they first stop rising."""
    return np.logical_and.accumulate(np.append(True, np.diff(values) > 0))


def _terms(model: Any, name: str, most: int) -> np.ndarray:
    if len(terms := getattr(model, name)) > most:
        raise InputError(f"{name} takes at most {most} numbers, not {len(terms)}")
    return finite(name, _padded(terms, most), (most,))


def _padded(terms: Sequence[float] | np.ndarray, size: int = DISTORTION_SIZE) -> np.ndarray:
    return np.pad(np.array(terms, float), (0, size - len(terms)))
