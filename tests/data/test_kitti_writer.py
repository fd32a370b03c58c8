import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from nerfjax.data.drive import Actor, Returns, Rig, Sweep
from nerfjax.data.formats.kitti.writer import TrackingWriter
from nerfjax.data.formats.writing import track_ids
from nerfjax.data.labels import annotate
from nerfjax.data.load import load_capture
from nerfjax.geometry import poses
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.lidar import Lidar
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.runtime.errors import InputError

TIMES = 5 + np.arange(3) / 10
EGO = Trajectory.from_poses(TIMES, np.array([poses.mount((100 + i, 200, 3), (0, 0, 0.05 * i)) for i in range(3)]))
CAR = Actor(7, "Delivery van", (4, 2, 1.5), EGO.mounted(poses.mount((10, 1, 0.75), (0, 0, 0.4))))
LIDAR = Lidar(poses.mount((1, 0, 2)), np.array([0.1, 0, -0.2]), 8)
RANGES = np.arange(24.0).reshape(3, 8)


def camera(position, degrees=(0, 0, 0), **fields):
    pose = poses.mount(position, np.radians(degrees)) @ poses.BODY_FROM_CAMERA
    return Camera(pose, np.array([20.0, 21, 8, 6]), 16, 12, **fields)


def write(root, rig):
    writer = TrackingWriter(root, 3, rig)
    for number in range(len(TIMES)):
        for sensor in range(len(rig.cameras)):
            writer.photo(sensor, number, np.zeros((12, 16, 3), np.uint8))
        for sensor in range(len(rig.lidars)):
            writer.sweep(sensor, number, RANGES, RANGES / 24)
    writer.describe(TIMES, EGO, [CAR])
    return writer


def test_any_rig_reads_back(tmp_path):
    fisheye = camera(
        (0, 0, 3), (0, 30, 120), lens="fisheye", distortion=np.arange(8) / 100, readout=np.array([0, 0.03])
    )
    cameras = {"../roof": fisheye, "slow": camera((1, 0, 1), exposure_time=0.01), "c": camera((0, 1, 1))}
    rig = Rig(cameras, {"top": LIDAR, "other": dataclasses.replace(LIDAR, clockwise=False, period=0.05)})
    write(tmp_path, rig)
    capture = load_capture(tmp_path)
    assert [*capture.rig.cameras] == [*cameras] and len(capture.frames) == 9
    for frame in capture.frames:
        name = [*cameras][frame.camera.sensor]
        expected = rig.camera(name, EGO, TIMES[frame.number])
        for field, value in vars(expected).items():
            assert getattr(frame.camera, field) == pytest.approx(value, abs=1e-6)
    lidar = rig.lidar("other", EGO, TIMES[2])
    expected = Sweep("", lidar, Returns.from_grid(lidar, RANGES, RANGES / 24)).scan(EGO)
    scan = capture.sweeps[-1].scan(capture.ego)
    np.testing.assert_allclose(np.column_stack(scan)[np.argsort(scan.ranges)], np.column_stack(expected), atol=1e-3)
    assert (capture.actors[0].id, capture.actors[0].label) == (7, "Delivery_van")
    np.testing.assert_allclose(capture.actors[0].corners(5.1), CAR.corners(5.1), atol=1e-4)


def test_a_camera_that_fires_in_only_some_frames_reads_back_with_nothing_amiss(tmp_path):
    writer = TrackingWriter(tmp_path, 3, Rig({"fast": camera((1, 0, 1)), "slow": camera((1, 1, 1))}))
    for sensor, number in (0, 0), (0, 1), (0, 2), (1, 1):
        writer.photo(sensor, number, np.zeros((12, 16, 3), np.uint8))
    writer.describe(TIMES, EGO, [])
    capture = load_capture(tmp_path)
    assert [x.camera.time for x in capture.frames if x.camera.sensor == 1] == [TIMES[1]] and not capture.skipped


def test_a_stereo_rig_needs_only_kitti_s_own_files(tmp_path):
    rig = Rig({"left": camera((1, 0.3, 1.5)), "right": camera((1, -0.3, 1.5))}, {"top": LIDAR})
    write(tmp_path, rig).truth(
        1, 0, np.array([[12.5, 300, -2, 1e-4, 0]]), np.array([[8, 0]]), np.array([[True, False]])
    )
    shutil.rmtree(tmp_path / "rig")
    capture = load_capture(tmp_path)
    right = poses.invert(EGO.at(5.0)) @ rig.camera("right", EGO, 5.2).world_from_camera
    np.testing.assert_allclose(capture.frames[-1].camera.world_from_camera, right, atol=1e-6)
    assert capture.frames[-1].camera.intrinsics.tolist() == [20, 21, 8, 6]
    label = (tmp_path / "label_02/0003.txt").read_text().split()
    assert label[:5] == ["0", "7", "Delivery_van", "0", "3"] and 0 < float(label[6]) < 8 < float(label[8]) < 16
    assert np.float64(label[10:17]) == pytest.approx([1.5, 2, 4, -0.7, 1.5, 9, -np.pi / 2 - 0.4], abs=1e-5)
    stored = [
        np.asarray(Image.open(tmp_path / kind / "0003/000000.png")).tolist() for kind in ("depth_03", "instance_03")
    ]
    assert stored == [[[3200, 65535, 512, 1, 0]], [[8, 0]]]


def test_ids_beyond_a_mask_are_renumbered_in_masks_and_labels_alike(tmp_path):
    actors = [dataclasses.replace(CAR, id=number) for number in (7, 65534, 65535, 65543)]
    writer = TrackingWriter(tmp_path, 3, Rig({"front": camera((1, 0, 1))}), "png", track_ids(actors))
    writer.truth(0, 0, np.ones((1, 5)), np.array([[0, *(actor.id + 1 for actor in actors)]]), np.ones((1, 5), bool))
    writer.describe(TIMES[:1], EGO, actors, [annotate(TIMES[0], actors, lambda _: "labelled", {}, {})])
    labelled = np.loadtxt(tmp_path / "label_02/0003.txt", usecols=1)
    tracks = {actor: track for track, actor in np.loadtxt(tmp_path / "origin_02/0003.txt", usecols=(1, 2))}
    mask = np.asarray(Image.open(tmp_path / "instance_02/0003/000000.png"))[0].tolist()
    assert mask == [0, *(tracks[actor.id] + 1 for actor in actors)] == [0, 8, 65535, 65534, 65533]
    assert labelled.tolist() == [*tracks.values()]


def test_a_box_that_passes_the_camera_is_outlined_to_the_pictures_edge(tmp_path):
    places = [(10, 0, 1), (10, 3.6, 1), (4, 1.2, 1), (-10, 0, 1)]
    actors = [Actor(i, "Tram", (8, 2, 2), EGO.mounted(poses.mount(place))) for i, place in enumerate(places)]
    TrackingWriter(tmp_path, 3, Rig({"front": camera((1, 0, 1))})).describe(TIMES[:1], EGO, actors)
    labels = np.loadtxt(tmp_path / "label_02/0003.txt", usecols=(3, 6, 7, 8, 9))
    assert labels[:, 0].tolist() == [0, 2, 2, 2] and labels[3, 1:].tolist() == [-1] * 4
    assert labels[2, 1:] == pytest.approx([0, 0, 7.5 - 20 * 0.2 / 7, 11], abs=1e-3)


def test_a_written_sweep_that_was_cut_between_two_points_is_named(tmp_path):
    write(tmp_path, Rig({"front": camera((1, 0, 1))}, {"top": LIDAR}))
    file = tmp_path / "velodyne/0003/000002.bin"
    file.write_bytes(file.read_bytes()[:-16])
    with pytest.raises(InputError, match=r"000002\.bin: .*cut short: 22 points, where 23"):
        load_capture(tmp_path)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("name", ["image_02/0003/000001.png", "velodyne/0003/000001.bin", "label_02/0003.txt"])
def test_a_failed_write_names_its_file_and_cause(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).symlink_to("/dev/full")
    with pytest.raises(InputError, match=f"{name}: No space left"):
        write(tmp_path, Rig({"front": camera((1, 0, 1))}, {"top": LIDAR}))
