import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from nerfjax.geometry import poses, rotations
from nerfjax.geometry.lidar import Lidar
from nerfjax.geometry.trajectory import Trajectory

TIMES = np.array([0.0, 0.3, 1.0, 1.1])
TURNS = Rotation.from_rotvec([[0, 0, 0], [0, 0, 0], [0.3, -2, 1], [np.pi, 0, 0]])
POSITIONS = np.array([[0.0, 0, 0], [3, 0, 0], [3, 7, 0], [3, 7, 1]])
PATH = Trajectory.from_poses(TIMES, poses.from_parts(TURNS.as_matrix(), POSITIONS))


def test_rotations_agree_with_scipy():
    turns = Rotation.concatenate([TURNS, Rotation.random(50, 0)])
    quats = rotations.from_matrix(turns.as_matrix())
    np.testing.assert_allclose(rotations.to_matrix(quats), turns.as_matrix(), atol=1e-12)
    np.testing.assert_allclose(rotations.to_vector(quats[4:]), turns[4:].as_rotvec(), atol=1e-12)
    product = rotations.multiply(rotations.from_vector(turns.as_rotvec()), quats[::-1])
    np.testing.assert_allclose(rotations.to_matrix(product), (turns * turns[::-1]).as_matrix(), atol=1e-12)


def test_interpolates_in_float64_and_carries_on_past_the_ends():
    times = np.linspace(0, 1.1, 23)
    far = Trajectory(PATH.times + 1.7e9, PATH.positions + 6e6, PATH.quats_wxyz)
    np.testing.assert_allclose(PATH.at(times)[:, :3, :3], Slerp(TIMES, TURNS)(times).as_matrix(), atol=1e-12)
    np.testing.assert_allclose(far.at(1.7e9 + 0.65)[:3, 3] - 6e6, [3, 3.5, 0], atol=1e-5)
    np.testing.assert_allclose(PATH.at(np.array([-0.1, 1.2]))[:, :3, 3], [[-1, 0, 0], [3, 7, 2]], atol=1e-12)
    np.testing.assert_allclose(poses.compose(PATH.at(0.7), poses.invert(PATH.at(0.7))), np.eye(4), atol=1e-12)


def test_a_lone_pose_stands_still():
    np.testing.assert_allclose(Trajectory.from_poses([2.0], PATH.poses[2:3]).at(9.0), PATH.poses[2], atol=1e-6)


@pytest.mark.parametrize("time", [0.1, 0.5])
def test_velocity_is_the_derivative_under_jit(time):
    rate, by_path = jax.jit(jax.jacrev(lambda time, path: path.at(time), (0, 1)))(time, PATH)
    linear, angular = PATH.velocity(time)
    np.testing.assert_allclose(rate[:3, 3], linear, atol=1e-4)
    np.testing.assert_allclose(rate[:3, 0], np.cross(angular, PATH.at(time)[:3, 0]), atol=1e-4)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(by_path))


@pytest.mark.parametrize("clockwise", [True, False])
def test_a_lidar_fires_its_columns_in_order(clockwise):
    lidar = Lidar(np.eye(4), np.radians([2.0, -9, -3]), 4, clockwise=clockwise)
    np.testing.assert_allclose(lidar.delays(lidar.azimuths), [-0.0375, -0.0125, 0.0125, 0.0375])
    assert (lidar.directions()[0, 1, 1] > 0) == clockwise  # it comes round to the front from the left
    np.testing.assert_array_equal(lidar.cells(5 * lidar.directions()), np.indices((3, 4)))
