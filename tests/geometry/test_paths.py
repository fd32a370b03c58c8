import numpy as np
import pytest

from nerfjax.geometry.camera import Camera
from nerfjax.geometry.paths import fly_through, focus_point, orbit_around

UP = np.array([0.0, 0, 1])
TARGET = np.array([5e5, 4e6, 30])  # as in UTM coordinates


def camera(position, forward):
    forward = forward / np.linalg.norm(forward)
    right = np.cross(forward, UP) / np.linalg.norm(np.cross(forward, UP))
    pose = np.eye(4)
    pose[:3] = np.column_stack([right, np.cross(forward, right), forward, position])
    return Camera(pose, np.array([50.0, 50, 30, 20]), 64, 48, lens="fisheye")


def arc(first, last, facing=-1):
    azimuths = np.radians(np.linspace(first, last, 24))
    offsets = np.stack([4 * np.cos(azimuths), 4 * np.sin(azimuths), np.tile([1, 2], 12)], axis=1)
    return [camera(TARGET + offset, facing * offset) for offset in offsets]


def wall():
    return [camera(TARGET + np.array([x, 0, z]), np.array([0.0, 1, 0])) for x in range(5) for z in range(3)]


def positions(cameras):
    return np.array([camera.position for camera in cameras])


def test_focus_point():
    np.testing.assert_allclose(focus_point(arc(0, 90)), TARGET, atol=1e-6, rtol=0)
    assert focus_point(arc(0, 345, facing=1)) is None
    assert focus_point(wall()) is None
    assert focus_point(wall()[:1]) is None
    on_a_tripod = [camera(-1e-8 * x.forward, x.forward) for x in arc(0, 90)]
    assert focus_point(on_a_tripod) is None


@pytest.mark.parametrize("cameras", [arc(0, 345), arc(120, 240), arc(0, 30), arc(0, 345, facing=1), wall()])
def test_a_fly_through_is_smooth_closed_upright_and_near_the_cameras(cameras):
    path = fly_through(cameras, frames=60)
    assert len(path) == 60 and {(view.lens, view.width) for view in path} == {("pinhole", 64)}
    rotations = np.array([view.world_from_camera[:3, :3] for view in path])
    np.testing.assert_allclose(np.linalg.det(rotations), 1)
    assert (rotations[:, :, 1] @ UP < -0.8).all()
    steps = positions(path) - np.roll(positions(path), 1, axis=0)
    assert np.abs(steps - np.roll(steps, 1, axis=0)).max() < 0.15 * np.linalg.norm(steps, axis=1).max()
    to_nearest_camera = np.linalg.norm(positions(path)[:, None] - positions(cameras), axis=2).min(axis=1)
    assert to_nearest_camera.max() < 1.1  # neighbours on the ring are 1.4 apart


def test_a_ring_of_cameras_gives_a_whole_orbit():
    path = fly_through(arc(0, 345))
    assert (np.ptp(positions(path), axis=0)[:2] > 7.9).all()
    np.testing.assert_allclose(focus_point(path), TARGET, atol=1e-6, rtol=0)


def test_one_camera_stands_still():
    (only,) = cameras = wall()[:1]
    np.testing.assert_allclose(fly_through(cameras)[7].world_from_camera, only.world_from_camera, atol=1e-9)


def test_an_orbit_frames_the_points_and_ignores_outliers():
    points = TARGET + np.random.default_rng(0).uniform(-1, 1, (1000, 3))
    for view in orbit_around(np.vstack([points, np.full((20, 3), 1e9), np.full((1, 3), np.nan)]), frames=8):
        local = (points - view.position) @ view.world_from_camera[:3, :3]
        reach = np.abs(local[:, 1] / local[:, 2]).max() * view.intrinsics[1] / (view.height / 2)
        assert 0.5 < reach < 1.1
        assert view.world_from_camera[1, 1] > 0.8


@pytest.mark.parametrize("count", [0, 1])
def test_an_orbit_of_next_to_nothing_is_finite(count):
    assert np.isfinite(positions(orbit_around(np.ones((count, 3))))).all()
