import dataclasses
import functools

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import nerfjax
from nerfjax.geometry.lens import distort
from nerfjax.render.renderer import GrowingRenderer

CAMERA = nerfjax.Camera(np.eye(4), np.array([40.0, 42.0, 21.0, 18.5]), 48, 32)
render = jax.jit(functools.partial(nerfjax.render_gaussians, background=(0.0, 0.0, 1.0), capacity=1024))


def red_blobs(*means, scale=0.08):
    count = len(means)
    arrays = means, [[1, 0, 0, 0]] * count, np.full((count, 3), np.log(scale)), [2] * count, [[[1.77, -2, -2]]] * count
    return nerfjax.Gaussians(*(np.array(x, np.float32) for x in arrays))


def centroid(alpha):
    return np.average(np.moveaxis(np.indices(alpha.shape)[::-1] + 0.5, 0, -1), axis=(0, 1), weights=alpha)


def test_a_blob_lands_where_the_pinhole_says_with_its_depth():
    view = render(red_blobs((0.5, -0.2, 2)), CAMERA)
    assert centroid(view.alpha) == pytest.approx([31, 14.3], abs=0.02)
    assert (view.depth[14, 31], view.depth[0, 0]) == pytest.approx((2, 0))
    assert view.rgb[0, 0].tolist() == [0, 0, 1]
    assert view.rgb[14, 31, 0] > 0.8


@pytest.mark.parametrize(("lens", "k1"), [("opencv", -0.25), ("fisheye", 0.05)])
def test_a_lens_moves_the_blob_as_it_moves_the_ray(lens, k1):
    camera = dataclasses.replace(CAMERA, lens=lens, distortion=np.array([k1, 0, 0, 0, 0, 0, 0, 0]))
    expected = distort(camera, np.array([0.5, -0.25, 1]))[0] * camera.intrinsics[:2] + camera.intrinsics[2:]
    assert np.linalg.norm(expected - (41, 8)) > 1
    assert centroid(render(red_blobs((1, -0.5, 2), scale=0.04), camera).alpha) == pytest.approx(expected, abs=0.1)


def test_the_gradient_to_the_pose_matches_finite_differences():
    blob, weights = red_blobs((0.1, 0, 2), scale=0.8), np.linspace(0, 1, 48)

    @jax.jit
    @jax.value_and_grad
    def objective(pose):
        return (render(blob, dataclasses.replace(CAMERA, world_from_camera=pose)).alpha * weights).mean()

    def moved(amount):
        pose = np.eye(4)
        pose[:3] = np.column_stack([Rotation.from_rotvec([0, amount, 0]).as_matrix(), [amount, 0, amount]])
        return pose

    slope = float((objective(moved(0))[1] * (moved(1e-2) - moved(-1e-2))).sum())
    assert slope == pytest.approx(float(objective(moved(1e-2))[0] - objective(moved(-1e-2))[0]), rel=1e-2)
    assert abs(slope) > 1e-3


def test_a_moving_camera_sees_the_mean_of_many_sharp_frames_and_one_at_rest_ignores_its_shutter():
    blob, velocity = red_blobs((0.1, 0.3, 2), scale=0.12), np.array([6.0, 1, 0, 0, 1.5, 0])
    slow = dataclasses.replace(CAMERA, readout=np.array([0, 0.04]), exposure_time=0.02)

    def sharp(delay):
        pose = nerfjax.geometry.poses.mount(delay * velocity[:3], delay * velocity[3:])
        return render(blob, dataclasses.replace(slow, world_from_camera=pose)).alpha

    delays = np.arange(-15, 16) / 500
    opened = delays[:, None] - 0.04 * ((np.arange(32) + 0.5) / 32 - 0.5)
    expected = np.einsum("ty,tyx->yx", np.clip((0.01 - np.abs(opened)) * 500 + 0.5, 0, 1) / 10, [*map(sharp, delays)])
    assert np.abs(render(blob, slow, velocity=velocity).alpha - expected).max() < 0.03
    assert np.abs(sharp(0) - expected).max() > 0.2
    np.testing.assert_array_equal(sharp(0), render(blob, CAMERA).alpha)
    np.testing.assert_allclose(render(blob, slow, velocity=0 * velocity).alpha, sharp(0), atol=1e-6)
    with pytest.raises(ValueError, match="velocity of 3 numbers, or 6"):
        render(blob, slow, velocity=np.zeros(4))


def test_a_whole_camera_can_be_differentiated():
    gradient = jax.grad(lambda camera: render(red_blobs((0, 0, 2)), camera).rgb.mean())
    assert jax.eval_shape(gradient, CAMERA).world_from_camera.shape == (4, 4)


def test_overflow_is_loud_and_a_growing_renderer_gets_past_it():
    crowd = red_blobs(*[(0, 0, 2)] * 100, scale=3)
    view = render(crowd, CAMERA)
    assert view.overflow == 100 * 12 - 1024
    assert np.isnan(view.rgb).all()

    def draw(gaussians, camera, capacity):
        return nerfjax.render_gaussians(gaussians, camera, capacity=capacity)

    assert GrowingRenderer(draw, crowd, 1024)(CAMERA).alpha.min() > 0.99
