import dataclasses

import numpy as np
import pytest

from nerfjax.data.capture import Capture, Frame
from nerfjax.data.drive import Actor, Returns, Rig, Sweep
from nerfjax.geometry import poses
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.lidar import Lidar
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.runtime.errors import InputError

EPOCH, ORIGIN = 1.7e9, np.array([4e5, 5e6, 100])
EGO = Trajectory(EPOCH + np.arange(2.0), ORIGIN + np.array([[0, 0, 0], [10, 0, 0]]), np.tile([1.0, 0, 0, 0], (2, 1)))
ROOF = poses.from_parts(np.eye(3), np.array([1.0, 0, 2]))
FRONT = Camera(ROOF @ poses.BODY_FROM_CAMERA, np.array([9.0, 9, 2, 2]), 4, 4)
RIG = Rig({"front": FRONT}, {"top": Lidar(ROOF, np.array([0.1, 0]), 8)})
RETURNS = Returns(np.array([[0.0, 5, 0], [np.nan, 0, 0], [0, 0, 0], [0, -5, 0]]), np.arange(4) / 4)
CAR = Actor(3, "Car", (4, 2, 1.5), EGO)


def drive(**changes):
    times = EPOCH + np.array([0.1, 0.5, 0.9])
    image = np.zeros((4, 4, 3), np.uint8)
    frames = [Frame(f"{i}", RIG.camera("front", EGO, t), image, held_out=i == 1) for i, t in enumerate(times)]
    sweeps = [Sweep(f"{i}", RIG.lidar("top", EGO, t), RETURNS, held_out=i == 1) for i, t in enumerate(times)]
    return Capture(frames, **{"ego": EGO, "rig": RIG, "sweeps": sweeps, "actors": [CAR]} | changes)


def test_each_return_is_placed_at_its_own_time():
    sweep = drive().sweeps[1]
    scan = sweep.scan(EGO)
    np.testing.assert_allclose(scan.times - EPOCH, [0.475, 0.525], atol=1e-6)
    np.testing.assert_allclose(scan.points - ORIGIN, [[5.75, 5, 2], [6.25, -5, 2]], atol=1e-5)
    np.testing.assert_allclose([scan.ranges, scan.intensities, scan.beams], [[5, 5], [0, 0.75], [1, 1]])
    deskewed = dataclasses.replace(sweep, deskewed=True).scan(EGO)
    np.testing.assert_allclose(deskewed.points - ORIGIN, [[6, 5, 2], [6, -5, 2]], atol=1e-5)
    np.testing.assert_allclose(deskewed.origins, scan.origins)


def test_training_sees_no_held_out_photo_or_sweep():
    training = drive().for_training()
    assert [part.name for part in (*training.frames, *training.sweeps)] == ["0", "2", "0", "2"]
    assert training.normalization == drive().normalization


def test_normalizing_keeps_the_parts_together():
    capture = drive()
    to_scene, sweep = capture.normalization, capture.sweeps[2]
    ego, rig, scan = to_scene.trajectory(EGO), to_scene.rig(RIG), to_scene.scan(sweep.scan(EGO))
    camera, lidar = to_scene.camera(capture.frames[2].camera), to_scene.lidar(sweep.lidar)
    assert camera.time == lidar.time == pytest.approx(0.9) and lidar.max_range == pytest.approx(30)
    np.testing.assert_allclose(rig.camera("front", ego, camera.time).position, camera.position, atol=1e-6)
    lidar_path = ego.mounted(rig.lidars["top"].world_from_lidar)
    np.testing.assert_allclose(lidar_path.at(scan.times)[:, :3, 3], scan.origins, atol=1e-5)
    np.testing.assert_allclose(to_scene.actor(CAR).corners(0.5), to_scene.points(CAR.corners(EPOCH + 0.5)))


def test_an_actor_holds_points_only_while_it_is_there():
    points = ORIGIN + np.array([[6.9, 0, 0], [7.1, 0, 0], [20, 0, 0]])
    assert CAR.contains(points, EPOCH + np.array([0.5, 0.5, 2])).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: drive(rig=None), "needs both `ego`"),
        (lambda: drive(ego=dataclasses.replace(EGO, times=EGO.times[::-1])), "ego trajectory: .*increase"),
        (lambda: drive(ego=dataclasses.replace(EGO, times=EGO.times - EPOCH)), "frame '0': .*one clock"),
        (lambda: drive(rig=Rig(RIG.cameras)), "sweep '0': .*Rig.lidar"),
        (lambda: drive(actors=[CAR, CAR]), "actor '3' is listed 2 times"),
        (lambda: Actor(1, "Car", (4, 0, 1), EGO), "actor 1: .*positive"),
        (lambda: Rig({}, {"top": Lidar(ROOF, np.array([-24.0, 2]), 8)}), "LiDAR 'top': .*radians"),
        (lambda: RIG.camera("back", EGO, EPOCH), "no sensor 'back'.*front"),
        (lambda: Sweep("s", RIG.lidars["top"], Returns(np.ones((2, 4)), np.ones(2))), r"'s': its points .*\(2, 3\)"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_actors_with_names_follow_the_numbered_ones_in_masks():
    actors = drive(actors=[dataclasses.replace(CAR, id=name) for name in ("van", 3, "bus")]).actors
    assert [(actor.id, actor.instance) for actor in actors] == [("van", 6), (3, 4), ("bus", 5)]
