"""Each ray must end at the pixel that NuRec's formulas give, written out here again."""

import dataclasses

import numpy as np
import pytest
from numpy.polynomial.polynomial import polyval

pytest.importorskip("grpc")

from nerfjax import InputError
from nerfjax.geometry import lens
from nerfjax.serving import lenses
from nerfjax.serving.protocol import messages

CENTRE = {"principal_point_x": 955.0, "principal_point_y": 600.0}
FOCAL = CENTRE | {"focal_length_x": 1000.0, "focal_length_y": 990.0}
BACKWARD = CENTRE | {"reference_poly": 1, "pixeldist_to_angle_poly": [0, 1.06e-3, -3e-8, 1.1e-10, -7e-14, 2e-17]}
FORWARD = CENTRE | {"reference_poly": 2, "angle_to_pixeldist_poly": [0, 930, 0, -25], "max_angle": np.pi}
SHEAR = {"linear_cde": {"linear_c": 1.01, "linear_d": 0.004, "linear_e": -0.003}}
PINHOLE = FOCAL | {"radial_coeffs": [-0.1, 0.02, 0.001, 0.01], "tangential_coeffs": [0.002, -0.001]}
WINDSHIELD = {"horizontal_poly": [0.001, 1.01, 0, 0, 0.01, 0], "vertical_poly": [-0.02, 0, 0.01, 0.99, 0, 0.005]}


def pixels_of(rays, spec):
    x, y, z = (rays / np.linalg.norm(rays, axis=1, keepdims=True)).T
    if "bivariate_windshield_model_param" in spec:
        a, b = np.arcsin([x, y])
        x, y = (np.sin(terms @ np.array([a**0, a, a * a, b, a * b, b * b])) for terms in WINDSHIELD.values())
        z = np.sqrt(1 - x * x - y * y)
    angle, unit = np.arccos(z), np.array([x, y]) / np.hypot(x, y)
    if model := spec.get("ftheta_param"):
        if model["reference_poly"] == 1:
            radii = np.arange(0, 1500, 0.05)
            radius = np.interp(angle, polyval(radii, model["pixeldist_to_angle_poly"]), radii)
        else:
            radius = polyval(angle, model["angle_to_pixeldist_poly"])
        c, d, e = model["linear_cde"].values() if "linear_cde" in model else (1, 0, 0)
        return ([[c, d], [e, 1]] @ (radius * unit)).T + np.add([*CENTRE.values()], 0.5)
    if model := spec.get("opencv_fisheye_param"):
        bent = unit * angle * polyval(angle**2, [1, *model["radial_coeffs"]])
    else:
        model, (u, v) = spec["opencv_pinhole_param"], (x / z, y / z)
        k, (p1, p2), r2 = model["radial_coeffs"], model["tangential_coeffs"], u * u + v * v
        s1, s2, s3, s4 = model.get("thin_prism_coeffs", [0] * 4)
        gain = polyval(r2, [1, *k[:3]]) / polyval(r2, [1, *k[3:]])
        bent = np.array(
            [
                u * gain + 2 * p1 * u * v + p2 * (r2 + 2 * u * u) + r2 * (s1 + s2 * r2),
                v * gain + 2 * p2 * u * v + p1 * (r2 + 2 * v * v) + r2 * (s3 + s4 * r2),
            ]
        )
    return bent.T * (1000, 990) + [*CENTRE.values()]


def camera_of(spec, width=1920, height=1080):
    message = messages.CameraSpec(**{"resolution_w": 1920, "resolution_h": 1080} | spec)
    return lenses.camera_of(message.SerializeToString(), *lenses.scaled_size(message, width, height))


@pytest.mark.parametrize("scale", [1, 0.5])
@pytest.mark.parametrize(
    "spec",
    [
        {"opencv_pinhole_param": PINHOLE | {"radial_coeffs": [0] * 6, "tangential_coeffs": [0, 0]}},
        {"opencv_pinhole_param": PINHOLE},
        {"opencv_pinhole_param": PINHOLE | {"thin_prism_coeffs": [0.003, -0.001, 0.002, 0.001]}},
        {"opencv_fisheye_param": FOCAL | {"radial_coeffs": [0.03, -0.01], "max_angle": 2}},
        {"ftheta_param": FORWARD},
        {"ftheta_param": BACKWARD},
        {"ftheta_param": BACKWARD | {"pixeldist_to_angle_poly": [0, 1.06e-3, 8e-9, -3.4e-11, 8e-14, -3e-17]}},
        {"ftheta_param": FORWARD | SHEAR},
        {"ftheta_param": BACKWARD | SHEAR, "bivariate_windshield_model_param": WINDSHIELD},
        {"opencv_pinhole_param": PINHOLE, "bivariate_windshield_model_param": WINDSHIELD},
    ],
)
def test_rays_reach_their_pixels_and_the_camera_comes_back_from_its_own_spec(spec, scale):
    camera = camera_of(spec, int(1920 * scale), int(1080 * scale))
    rays, size = np.random.default_rng(0).uniform((-2, -1.3, 1), (2, 1.3, 1), (4000, 3)), (camera.width, camera.height)
    wanted = scale * pixels_of(rays, spec)
    inside = ((wanted > 0) & (wanted < size)).all(axis=1)
    assert inside.sum() > 700
    for drawn in (camera, camera_of(lenses.spec_of("front", camera), *size)):
        assert np.abs(wanted - lens.project(drawn, rays)[0])[inside].max() < 0.1


def test_a_spec_keeps_the_shutter_and_the_widest_angle():
    camera = camera_of({"ftheta_param": FORWARD | {"max_angle": 0.5}})
    spec = lenses.spec_of("front", dataclasses.replace(camera, readout=np.array([0, -0.02])))
    assert (spec["shutter_type"], spec["ftheta_param"]["max_angle"]) == ("ROLLING_BOTTOM_TO_TOP", 0.5)


def test_sizes_are_nurecs_and_carlas():
    assert lenses.scaled_size(messages.CameraSpec(resolution_w=1920, resolution_h=1080), 512, 320)[:2] == (568, 320)
    kitti = messages.CameraSpec(resolution_w=1242, resolution_h=375)
    for ratio in np.linspace(0.05, 2, 200):
        size = int(1242 * ratio), int(375 * ratio)
        assert lenses.scaled_size(kitti, *size)[:2] == size


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"opencv_pinhole_param": CENTRE}, "focal lengths must be positive"),
        ({"opencv_pinhole_param": FOCAL | {"radial_coeffs": [0] * 7}}, "at most 6"),
        ({"opencv_fisheye_param": FOCAL | {"radial_coeffs": [np.nan]}}, "NaN"),
        ({"opencv_fisheye_param": FOCAL | {"radial_coeffs": [-1e30]}}, "the limit is"),
        ({"opencv_fisheye_param": FOCAL | {"max_angle": -1}}, "max_angle"),
        ({"ftheta_param": CENTRE}, "reference_poly must be"),
        ({"ftheta_param": CENTRE | {"reference_poly": 9}}, "no value 9"),
        ({"ftheta_param": CENTRE | {"reference_poly": 1}}, "no f-theta lens"),
        ({"ftheta_param": BACKWARD | {"pixeldist_to_angle_poly": [0, 1e-3, -1e-6]}}, "rise smoothly"),
        ({"ftheta_param": BACKWARD | {"pixeldist_to_angle_poly": [0, 1e3]}}, "hardly a pixel"),
        ({"ftheta_param": BACKWARD | {"pixeldist_to_angle_poly": [0.2, 1e-3]}}, "rise smoothly"),
        ({"ftheta_param": FORWARD, "bivariate_windshield_model_param": {"horizontal_poly": [0, 1]}}, "not 2"),
    ],
)
def test_a_bad_lens_is_refused(spec, cause):
    with pytest.raises(InputError, match=cause):
        camera_of(spec)
