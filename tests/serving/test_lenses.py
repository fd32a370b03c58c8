"""Each ray must end at the pixel that NuRec's formulas give, written out here again."""

import numpy as np
import pytest
from numpy.polynomial.polynomial import polyval
from scipy.ndimage import map_coordinates

pytest.importorskip("grpc")

from nerfjax import Camera, InputError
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


def optics(spec, width=1920, height=1080):
    message = messages.CameraSpec(resolution_w=1920, resolution_h=1080, **spec)
    return lenses.optics_of(message.SerializeToString(), *lenses.scaled_size(message, width, height))


@pytest.mark.parametrize("scale", [1, 0.5])
@pytest.mark.parametrize(
    ("spec", "is_warped"),
    [
        ({"opencv_pinhole_param": PINHOLE}, False),
        ({"opencv_pinhole_param": PINHOLE | {"thin_prism_coeffs": [0.003, -0.001, 0.002, 0.001]}}, True),
        ({"opencv_fisheye_param": FOCAL | {"radial_coeffs": [0.03, -0.01], "max_angle": 2}}, False),
        ({"ftheta_param": FORWARD}, False),
        ({"ftheta_param": BACKWARD}, True),
        ({"ftheta_param": FORWARD | SHEAR}, True),
        ({"ftheta_param": BACKWARD, "bivariate_windshield_model_param": WINDSHIELD}, True),
        ({"opencv_pinhole_param": PINHOLE, "bivariate_windshield_model_param": WINDSHIELD}, True),
    ],
)
def test_rays_reach_their_pixels(spec, is_warped, scale):
    camera, grid = optics(spec, int(1920 * scale), int(1080 * scale))
    rays = np.random.default_rng(0).uniform((-2, -1.3, 1), (2, 1.3, 1), (4000, 3))
    wanted, drawn, size = scale * pixels_of(rays, spec), lens.project(camera, rays)[0], (camera.width, camera.height)
    inside = ((wanted > 0) & (wanted < size)).all(axis=1)
    assert inside.sum() > 700 and (grid is not None) <= is_warped
    wanted, drawn = wanted[inside], drawn[inside]
    if grid is not None:
        nodes = (wanted / size * (grid.shape[1] - 1)).T[::-1]
        *offsets, beyond = (map_coordinates(plane, nodes, order=1) for plane in grid)
        wanted += np.transpose(offsets)
        assert beyond.max() < 0 and (drawn > 0).all() and (drawn < size).all()
    assert np.abs(wanted - drawn).max() < lenses.TOLERANCE


def test_a_warp_moves_pixels_and_blacks_out_those_past_the_widest_angle():
    _, grid = optics({"ftheta_param": FORWARD | {"max_angle": 0.5}}, 64, 36)
    picture = np.dstack([*np.indices((36, 64))[::-1], np.ones((36, 64))]).astype(np.float32)
    warped = np.asarray(lenses.warp(picture, grid + np.float32([1.5, -0.25, 0])[:, None, None]))
    radii = np.hypot(picture[..., 0] + 0.5 - 955.5 / 30, picture[..., 1] + 0.5 - 600.5 / 30)
    edge = polyval(0.5, FORWARD["angle_to_pixeldist_poly"]) / 30
    np.testing.assert_allclose((warped - picture)[radii < edge - 0.1] - (1.5, -0.25, 0), 0, atol=1e-4)
    assert not warped[radii > edge + 0.1].any()


@pytest.mark.parametrize("kind", ["pinhole", "opencv", "fisheye"])
def test_our_camera_comes_back_from_its_spec(kind):
    distortion = np.arange(1, 9) / 1000 * {"pinhole": 0, "opencv": 1, "fisheye": np.arange(8) < 4}[kind]
    camera = Camera(
        np.eye(4), np.array([500.0, 510, 300, 200]), 640, 400, kind, distortion, readout=np.array([0, -0.02])
    )
    spec = messages.CameraSpec(**lenses.spec_of("front", camera))
    back, grid = lenses.optics_of(spec.SerializeToString(), 640, 400, 1.0)
    assert (back.lens, grid, spec.shutter_type) == (kind, None, spec.ROLLING_BOTTOM_TO_TOP)
    np.testing.assert_array_equal([*back.intrinsics, *back.distortion], [*camera.intrinsics, *distortion])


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
        ({"opencv_fisheye_param": FOCAL | {"radial_coeffs": [-1e30]}}, "hardly a pixel"),
        ({"opencv_fisheye_param": FOCAL | {"max_angle": -1}}, "max_angle"),
        ({"ftheta_param": CENTRE}, "reference_poly must be"),
        ({"ftheta_param": CENTRE | {"reference_poly": 9}}, "no value 9"),
        ({"ftheta_param": CENTRE | {"reference_poly": 1}}, "must rise"),
        ({"ftheta_param": FORWARD, "bivariate_windshield_model_param": {"horizontal_poly": [0, 1]}}, "not 2"),
    ],
)
def test_a_bad_lens_is_refused(spec, cause):
    with pytest.raises(InputError, match=cause):
        optics(spec)
