import dataclasses

import jax
import numpy as np
import pytest

from nerfjax.geometry import ncore_lenses
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.lens import alike, distort, has_ray, host_rays, pixel_centres, project, rays
from nerfjax.runtime.errors import InputError

GRID = np.dstack([*np.meshgrid(np.linspace(-0.8, 0.8, 9), np.linspace(-0.6, 0.6, 7)), np.ones((7, 9))])
ALL_ROUND = np.concatenate([GRID, GRID[:2] * [1, 1, -0.1]])


def camera(lens, *coefficients, **more):
    distortion = np.pad(np.array(coefficients, float), (0, max(8 - len(coefficients), 0)))
    return Camera(np.eye(4), np.array([2.0, 4.0, 1.0, 0.5]), 3, 2, lens, distortion, **more)


PINHOLE = camera("pinhole")
OPENCV = camera("opencv", -0.2, 0.05, 0.01, -0.02, 0.01, 0.03, -0.01, 0.002)
FISHEYE = camera("fisheye", 0.05, -0.02, 0.01, -0.001)
BROWN = camera("brown", -0.1, 0.05, 0.01, -0.02, -0.02, 0.2)
THIN_PRISM = camera("fisheye", 0.05, -0.02, 0.01, -0.001, 0.01, -0.02, 0.003, 0.004)
GLASS = ncore_lenses.windshield([0.002, 1.01, 0.004, -0.003, 0.02, 0.01], [-0.01, 0.005, 0.99])
OPENCV_PRISM = camera("opencv", *OPENCV.distortion, 0.004, -0.001, 0.002, 0.003, windshield=GLASS)
FTHETA = camera("ftheta", 0.01, -0.04, 0.002, 0, 0, 0, 0, 0, 0.001, -0.002, 0.003, -0.004, max_angle=1.2)


@pytest.mark.parametrize("place", [np.asarray, jax.device_put])
def test_pixel_centres_honour_the_principal_point(place):
    centres = pixel_centres(jax.tree.map(place, PINHOLE))
    np.testing.assert_allclose(centres[..., 0], [[-0.25, 0.25, 0.75]] * 2)
    np.testing.assert_allclose(centres[..., 1], [[0] * 3, [0.25] * 3])


def test_distort_by_hand():
    np.testing.assert_allclose(distort(camera("opencv", 0.1, 0, 0.01, 0.02), np.array([1.0, 2, 1]))[0], [1.68, 3.21])
    np.testing.assert_allclose(distort(camera("fisheye"), np.array([0.0, 1, -1]))[0], [0, 3 * np.pi / 4])


@pytest.mark.parametrize(
    ("lens", "model", "order"),
    [
        (OPENCV, "FULL_OPENCV", range(8)),
        (FISHEYE, "OPENCV_FISHEYE", range(4)),
        (THIN_PRISM, "THIN_PRISM_FISHEYE", [0, 1, 4, 5, 2, 3, 6, 7]),
    ],
)
def test_distort_agrees_with_colmap(lens, model, order):
    pycolmap = pytest.importorskip("pycolmap")
    theirs = pycolmap.Camera(model=model, width=1, height=1, params=[1, 1, 0, 0, *lens.distortion[order]])
    points = GRID.reshape(-1, 3)
    np.testing.assert_allclose(distort(lens, points)[0], theirs.img_from_cam(points), atol=1e-8)


@pytest.mark.parametrize(
    ("lens", "given"), [(PINHOLE, GRID), (BROWN, GRID), (OPENCV_PRISM, GRID), (FTHETA, GRID), (THIN_PRISM, ALL_ROUND)]
)
def test_rays_undo_distort(lens, given):
    found, valid = jax.jit(rays)(lens, distort(lens, given)[0])
    assert valid.all()
    lengths = np.linalg.norm(given, axis=-1, keepdims=True) if lens.lens in ("fisheye", "ftheta") else 1
    np.testing.assert_allclose(found, given / lengths, atol=1e-5)
    np.testing.assert_allclose(
        host_rays(lens, project(lens, given)[0]), given / lengths, atol=0.25 * (lens is not PINHOLE) + 1e-9
    )


def test_cameras_that_are_made_alike_see_what_they_did():
    cameras = [PINHOLE, OPENCV, BROWN, THIN_PRISM, OPENCV_PRISM, FTHETA]
    assert len({jax.tree.structure(x) for x in alike(cameras)}) == 1
    for before, after in zip(cameras, alike(cameras), strict=True):
        np.testing.assert_allclose(project(after, ALL_ROUND)[0], project(before, ALL_ROUND)[0], atol=1e-12)


def test_nothing_past_a_fold_is_valid():
    folding = camera("opencv", -0.5, 0.05)  # turns back at radius 0.874, having reached 0.566; later rises
    assert distort(folding, np.array([[0.86, 0, 1], [0.89, 0, 1], [0, 4, 1]]))[1].tolist() == [True, False, False]
    positions = np.array([[0.55, 0], [0.6, 0], [0, 5]])
    found, valid = jax.jit(rays)(folding, positions)
    assert valid.tolist() == has_ray(folding, positions).tolist() == [True, False, False]
    assert not found[1:, :2].any()


def test_a_fisheye_sees_behind_itself_out_to_its_max_angle():
    lens, positions = camera("fisheye", max_angle=1.7), np.array([[1.5, 0], [1.6, 0], [0, -1.75]])
    found, valid = jax.jit(rays)(lens, positions)
    assert valid.tolist() == has_ray(lens, positions).tolist() == [True, True, False]
    np.testing.assert_allclose(found[1], [np.sin(1.6), 0, np.cos(1.6)], atol=1e-6)


@pytest.mark.parametrize("lens", [camera("opencv", -0.3, 0, 0.01), FISHEYE])
def test_gradients_are_exact_at_the_centre_and_zero_where_invalid(lens):
    def round_trip(xy, distortion):
        bent = dataclasses.replace(lens, distortion=distortion)
        return distort(bent, rays(bent, xy)[0])[0].sum()

    xy = np.array([[0, 0], [0.3, -0.2], [4, 4]])
    by_xy, by_distortion = jax.jit(jax.grad(round_trip, (0, 1)))(xy, lens.distortion)
    np.testing.assert_allclose(by_xy, [[1, 1], [1, 1], [0, 0]], atol=1e-4)
    np.testing.assert_allclose(by_distortion, 0, atol=1e-5)


def test_polynomials_that_describe_no_lens_are_refused():
    with pytest.raises(InputError, match="not 4"):
        ncore_lenses.windshield([0, 1, 0, 0], [0, 0, 1])
    with pytest.raises(InputError, match="no f-theta lens"):
        ncore_lenses.ftheta((8, 8), (4, 4), [0, 0, 0], True, 1.0)


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("lens", [PINHOLE, OPENCV_PRISM, BROWN, THIN_PRISM, FTHETA])
def test_a_turned_camera_takes_the_turned_picture(lens, turns):
    lens = dataclasses.replace(lens, readout=np.array([0.01, 0.03]))
    turned, points = lens.turned(turns), GRID
    before, after = (project(each, points)[0] / (each.width, each.height) - 0.5 for each in (lens, turned))
    np.testing.assert_allclose(after @ (1, 1j), before @ (1, 1j) * (-1j) ** turns, atol=1e-12)
    np.testing.assert_allclose(after @ turned.readout, before @ lens.readout, atol=1e-12)
    assert (turned.height, turned.width) == np.rot90(np.zeros((2, 3)), turns).shape
