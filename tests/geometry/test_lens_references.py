"""Lenses against NVIDIA's library and OpenCV. Their pixels are stored, since the first needs PyTorch to project.

With both installed, `python -m tests.geometry.test_lens_references` stores them again.
"""

import types
from pathlib import Path

import numpy as np
import pytest

from nerfjax.data.formats.ncore.cameras import read_camera
from nerfjax.geometry.lens import project

ncore = pytest.importorskip("ncore.data")

STORED = Path(__file__).with_name("lens_references.npz")
_ANGLES, _ROUND = np.radians(np.linspace(0.5, 104, 70)), 2.4 * np.arange(70)
RAYS = np.column_stack([np.sin(_ANGLES) * np.cos(_ROUND), np.sin(_ANGLES) * np.sin(_ROUND), np.cos(_ANGLES)])


def models():
    def model(kind, glass=None, **fields):
        fields = {name: np.float32(x) if isinstance(x, list) else x for name, x in fields.items()}
        size, centre = np.array([1920, 1536], np.uint64), np.float32([955.25, 771.5])
        common = {"resolution": size, "shutter_type": ncore.ShutterType.GLOBAL, "principal_point": centre}
        return kind(**common, external_distortion_parameters=glass, **fields)

    def ftheta(is_backward, focal, **fields):
        forward, angles = [0, focal, 4.0, -22.0, 3.0, -0.6], np.linspace(0, 1.9, 99)
        backward = np.polynomial.polynomial.polyfit(np.polyval(forward[::-1], angles), angles, range(1, 6)).tolist()
        kinds = ncore.FThetaCameraModelParameters.PolynomialType
        reference = kinds.PIXELDIST_TO_ANGLE if is_backward else kinds.ANGLE_TO_PIXELDIST
        polynomials = {"angle_to_pixeldist_poly": forward, "pixeldist_to_angle_poly": backward}
        return model(ncore.FThetaCameraModelParameters, reference_poly=reference, **polynomials, **fields)

    across = np.float32([0.001, 1.004, 0.002, -0.003, -0.002, 0.011, 0.001, 0.004, -0.002, 0.001])
    down = np.float32([-0.006, 0.001, 0.008, 0.992, -0.003, 0.005])
    glass = ncore.BivariateWindshieldModelParameters(ncore.ReferencePolynomial.FORWARD, across, down, across, down)
    pinhole = {
        "focal_length": [900, 905],
        "radial_coeffs": [-0.1, 0.03, 0.002, 0.02, 0.004, 0.001],
        "tangential_coeffs": [0.001, -0.002],
        "thin_prism_coeffs": [0.002, -0.0005, -0.001, 0.0004],
    }
    fisheye = {"focal_length": [440, 442], "radial_coeffs": [0.02, -0.008, 0.001, -0.0002], "max_angle": 1.7}
    return {
        "opencv": model(ncore.OpenCVPinholeCameraModelParameters, **pinhole),
        "opencv_windshield": model(ncore.OpenCVPinholeCameraModelParameters, glass, **pinhole),
        "fisheye": model(ncore.OpenCVFisheyeCameraModelParameters, **fisheye),
        "ftheta_forward": ftheta(False, 480, max_angle=1.7, linear_cde=[1.002, 0.003, -0.001]),
        "ftheta_backward": ftheta(True, 480, max_angle=1.75),
        "ftheta_windshield": ftheta(True, 930, glass=glass, max_angle=1.25, tangential_coeffs=[0.4, -0.3]),
    }


def our_pixels(model):
    sensor = {"model_parameters": model, "sensor_id": "a", "T_sensor_rig": np.eye(4)}
    camera = read_camera(types.SimpleNamespace(**sensor, frames_timestamps_us=np.zeros((1, 2))), notes := [])
    assert not notes
    pixels, _ = project(camera, RAYS)
    return np.where(((pixels >= 0) & (pixels < model.resolution)).all(axis=1, keepdims=True), pixels, np.nan)


@pytest.mark.parametrize("name", models())
def test_a_lens_puts_rays_where_ncore_does_and_sees_the_same_ones(name):
    theirs = np.load(STORED)[name]
    assert np.isfinite(theirs).all(axis=1).sum() > 25
    np.testing.assert_allclose(our_pixels(models()[name]), theirs, atol=0.01)


@pytest.mark.parametrize("name", ["opencv", "fisheye"])
def test_a_lens_puts_rays_where_opencv_does(name):
    ours = our_pixels(models()[name])
    both = np.isfinite(ours[:, 0]) & (RAYS[:, 2] > 0)
    np.testing.assert_allclose(ours[both], np.load(STORED)[f"cv2_{name}"][both], atol=0.001)


def store():
    import cv2
    from ncore.sensors import CameraModel

    found = {}
    for name, model in models().items():
        projected = CameraModel.from_parameters(model, device="cpu").camera_rays_to_image_points(RAYS)
        found[name] = np.where(projected.valid_flag.numpy()[:, None], projected.image_points.numpy(), np.nan)
        if name in ("opencv", "fisheye"):
            (fx, fy), (cx, cy), k = model.focal_length, model.principal_point, model.radial_coeffs
            k = np.r_[k[:2], model.tangential_coeffs, k[2:], model.thin_prism_coeffs] if name == "opencv" else k
            arguments = np.zeros(3), np.zeros(3), np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float), np.float64(k)
            project_points = cv2.projectPoints if name == "opencv" else cv2.fisheye.projectPoints
            found[f"cv2_{name}"] = project_points(RAYS[:, None], *arguments)[0][:, 0]
    np.savez_compressed(STORED, **found)


if __name__ == "__main__":
    store()
