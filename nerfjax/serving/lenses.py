"""A `CameraSpec` as one of our cameras, and back."""

import dataclasses
import functools
from typing import Any

import numpy as np

from nerfjax.data.checks import check_camera, check_coordinates, finite
from nerfjax.geometry import ncore_lenses
from nerfjax.geometry.camera import DISTORTION_SIZE, Camera
from nerfjax.methods.drive.export.local import SHUTTERS, shutter
from nerfjax.runtime.errors import InputError
from nerfjax.serving.protocol import messages, name_of

_INTRINSICS = "focal_length_x", "focal_length_y", "principal_point_x", "principal_point_y"
_WORST_FIT = 1.0  # pixels


def spec_of(name: str, camera: Camera) -> dict[str, Any]:
    """A spec has no room for Brown's k4, nor for a fisheye's tangential and prism terms."""
    intrinsics = dict(zip(_INTRINSICS, camera.intrinsics.tolist(), strict=True))
    terms, widest = np.pad(camera.distortion, (0, 4)).tolist(), {"max_angle": float(camera.max_angle)}
    spec: dict[str, Any] = {"logical_id": name, "resolution_w": camera.width, "resolution_h": camera.height}
    if camera.lens == "ftheta":
        fx, fy, cx, cy = camera.intrinsics
        spec["ftheta_param"] = widest | {
            "principal_point_x": cx - 0.5,
            "principal_point_y": cy - 0.5,
            "reference_poly": "ANGLE_TO_PIXELDIST",
            "angle_to_pixeldist_poly": np.trim_zeros(fy * np.array([0, 1, *terms[:8]]), "b"),
            "linear_cde": {"linear_c": fx / fy, "linear_d": fx / fy * terms[10], "linear_e": terms[11]},
        }
    elif camera.lens == "fisheye":
        spec["opencv_fisheye_param"] = intrinsics | widest | {"radial_coeffs": terms[:4]}
    else:
        radial = [*terms[:2], terms[4], *(terms[5:8] if camera.lens == "opencv" else [0] * 3)]
        distortion = {"radial_coeffs": radial, "tangential_coeffs": terms[2:4], "thin_prism_coeffs": terms[8:12]}
        spec["opencv_pinhole_param"] = intrinsics | distortion
    if camera.windshield is not None:
        down, total = np.triu_indices(camera.windshield.shape[-1])
        horizontal, vertical = np.asarray(camera.windshield)[:, total - down, down]
        spec["bivariate_windshield_model_param"] = {"horizontal_poly": horizontal, "vertical_poly": vertical}
    return spec | {"shutter_type": shutter(camera)}


def scaled_size(spec: Any, width: int, height: int) -> tuple[int, int, float]:
    """As in NuRec, the spec's picture is scaled until it covers the size that is asked for, and is not cropped."""
    own_width, own_height = spec.resolution_w, spec.resolution_h
    if not (width and height and own_width and own_height):
        raise InputError("resolution_w and resolution_h must be positive, in the request and in its camera_intrinsics")
    asked, own = (width, own_width) if width * own_height >= height * own_width else (height, own_height)
    return own_width * asked // own, own_height * asked // own, asked / own


@functools.lru_cache(maxsize=256)
def camera_of(serialized_spec: bytes, width: int, height: int, scale: float) -> Camera:
    """At the origin, and with the readout of a frame of one second."""
    spec = messages.CameraSpec.FromString(serialized_spec)
    model = getattr(spec, kind := spec.WhichOneof("camera_param"))
    widest = getattr(model, "max_angle", 0) or np.pi
    lens: Any
    if kind == "ftheta_param":
        lens, (intrinsics, distortion) = "ftheta", _ftheta(spec, widest, scale)
    elif kind == "opencv_fisheye_param":
        lens, intrinsics, distortion = "fisheye", _intrinsics(model), np.pad(_terms(model, "radial_coeffs", 4), (0, 4))
    else:
        radial, prism = _terms(model, "radial_coeffs", 6), _terms(model, "thin_prism_coeffs", 4)
        distortion = np.concatenate([radial[:2], _terms(model, "tangential_coeffs", 2), radial[2:], prism])
        lens, intrinsics = "opencv" if distortion.any() else "pinhole", _intrinsics(model)
        distortion = distortion if prism.any() else distortion[:DISTORTION_SIZE]
    lines = np.array([width, height])  # A frame lasts from the first line's centre to the last one's.
    readout = lines / np.maximum(lines - 1, 1) * SHUTTERS.get(name_of(spec, "shutter_type"), (0, 0))
    camera = Camera(np.eye(4), scale * intrinsics, width, height, lens, distortion, readout=readout, max_angle=widest)
    if spec.HasField("bivariate_windshield_model_param"):
        glass = spec.bivariate_windshield_model_param
        windshield = ncore_lenses.windshield(_terms(glass, "horizontal_poly"), _terms(glass, "vertical_poly"))
        camera = dataclasses.replace(camera, windshield=windshield)
    check_camera(camera)
    return camera


def _intrinsics(model: Any) -> np.ndarray:
    return np.array([getattr(model, name) for name in _INTRINSICS])


def _ftheta(spec: Any, widest: float, scale: float) -> tuple[np.ndarray, np.ndarray]:
    model, size = spec.ftheta_param, (spec.resolution_w, spec.resolution_h)
    if (reference := name_of(model, "reference_poly")) == "UNKNOWN":
        raise InputError("reference_poly must be PIXELDIST_TO_ANGLE or ANGLE_TO_PIXELDIST")
    centre = _numbers("principal point", [model.principal_point_x, model.principal_point_y])
    linear = _numbers("linear_cde", [getattr(model.linear_cde, f"linear_{x}") for x in "cde"])
    polynomial, is_backward = _terms(model, f"{reference.lower()}_poly"), reference == "PIXELDIST_TO_ANGLE"
    *camera, error = ncore_lenses.ftheta(
        size, centre, polynomial, is_backward, widest, linear if linear.any() else (1, 0, 0)
    )
    if not scale * error < _WORST_FIT:
        raise InputError(
            "the f-theta polynomial must start at 0 and rise smoothly to the picture's corners, or to max_angle"
        )
    return camera[0], camera[1]


def _terms(model: Any, name: str, size: int | None = None) -> np.ndarray:
    """Padded with zeros to `size`."""
    terms = _numbers(name, getattr(model, name))
    if size and len(terms) > size:
        raise InputError(f"{name} takes at most {size} numbers, not {len(terms)}")
    return np.pad(terms, (0, size - len(terms))) if size else terms


def _numbers(name: str, values: Any) -> np.ndarray:
    check_coordinates(name, numbers := finite(name, np.array(values, float), (len(values),)))
    return numbers
