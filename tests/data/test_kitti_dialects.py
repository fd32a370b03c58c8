"""KITTI's clock, and logs that were converted to its layouts or have more in them than is read."""

import numpy as np
import pytest

import nerfjax
from nerfjax import InputError, load_capture
from nerfjax.data.feed import sample_views
from nerfjax.data.formats.kitti.clock import camera_on_recorded_clock, on_recorded_clock
from nerfjax.method import Setup
from nerfjax.methods.drive.method import DriveMethod
from tests.data.test_kitti import LAYOUTS, numbers_of
from tests.data.tiny_kitti import write_odometry, write_raw, write_tracking

KITTIS_BEAMS = np.linspace(2, -24, 64)


def state_speeds(root, speeds):
    """The tiny drive covers a metre a frame."""
    file = root / "oxts/0001.txt"
    records = np.loadtxt(file)
    records[:, 6] = speeds
    np.savetxt(file, records, "%.17g")
    return root


def write_sweeps(root, degrees=KITTIS_BEAMS, metres=10, reflectance=0.5):
    lidar = nerfjax.Lidar(np.eye(4), np.radians(degrees), 200, clockwise=False)
    points = metres * np.roll(lidar.directions(), 100, axis=1).reshape(-1, 3)
    for file in (files := sorted(root.rglob("*.bin"))):
        np.column_stack([points, np.full(len(points), reflectance)]).astype("<f4").tofile(file)
    return files


@pytest.mark.parametrize(("speeds", "spacing"), [(0, 0.1036), ([10, 10, 10, 8.2], 0.1036), (10, 0.1), (2, 0.5)])
def test_frames_are_kittis_103_6_ms_apart_unless_the_speeds_say_otherwise(tmp_path, speeds, spacing):
    capture = load_capture(state_speeds(write_tracking(tmp_path), speeds))
    assert [frame.camera.time for frame in capture.frames[:4]] == pytest.approx(spacing * np.arange(4))
    assert capture.sweeps[0].lidar.period == pytest.approx(min(spacing, 0.1036))
    assert ("ms apart" in str(capture.notes)) == (spacing != 0.1036)


def test_a_raw_drive_without_timestamps_has_the_same_clock(tmp_path):
    drive = write_raw(tmp_path)
    (drive / "oxts/timestamps.txt").unlink()
    capture = load_capture(drive)
    assert [capture.ego.times[1], capture.sweeps[0].lidar.period] == pytest.approx([0.1036] * 2)
    assert "no timestamps are used" in str(capture.notes)


def test_a_run_that_was_trained_at_100_ms_gets_the_log_on_its_own_clock(tmp_path):
    now = load_capture(write_tracking(tmp_path / "now"))
    then = load_capture(state_speeds(write_tracking(tmp_path / "then"), 10))
    recorded = {frame.name: frame.camera for frame in then.training_frames}
    np.testing.assert_allclose(numbers_of(on_recorded_clock(now, recorded)), numbers_of(then), atol=1e-5)
    assert on_recorded_clock(now, {frame.name: frame.camera for frame in now.training_frames}) is now

    method = DriveMethod(nerfjax.DriveConfig(max_splats=256, sh_degree=0), Setup(1, "xla", (0.0, 0.0, 0.0)))
    training = then.for_training()
    drive = method.scene(*method.init(training, sample_views(training, 1), 0), then.normalization)
    for capture in now, then:
        camera, lidar = capture.held_out_frames[1].camera, capture.held_out_sweeps[0].lidar
        retimed = camera_on_recorded_clock(camera, recorded), drive.refined(camera), drive.refined(lidar)
        assert [*(x.time for x in retimed), retimed[-1].period] == pytest.approx([0.2, 0.2, 0.2, 0.1])


@pytest.mark.parametrize("write", LAYOUTS)
@pytest.mark.parametrize(("index", "size"), [(0, 4096), (2, 65536), (3, 196_608)])
def test_a_sweep_that_was_cut_between_two_points_is_named(tmp_path, write, index, size):
    write(tmp_path)
    file = write_sweeps(tmp_path)[index]
    assert len(load_capture(tmp_path).sweeps) == 4
    file.write_bytes(file.read_bytes()[:size])
    with pytest.raises(InputError, match=f"{file.name}: the sweep is cut short"):
        load_capture(tmp_path)


def test_a_sweep_with_fewer_echoes_is_whole(tmp_path):
    file = write_sweeps(write_tracking(tmp_path))[1]
    np.fromfile(file, "<f4").reshape(-1, 4)[4000::2].tofile(file)
    assert len(load_capture(tmp_path).sweeps[1].read().points) == 4400


def test_another_lidar_in_kittis_layout_is_measured(tmp_path):
    write_sweeps(write_tracking(tmp_path), np.linspace(10, -30, 32), metres=150, reflectance=51)
    capture = load_capture(tmp_path)
    lidar = capture.rig.lidars["velodyne"]
    np.testing.assert_allclose(np.degrees(lidar.elevations), np.linspace(10, -30, 32), atol=1e-3)
    assert (lidar.columns, lidar.max_range) == pytest.approx((200, 150), abs=1)
    assert capture.sweeps[0].read().intensities == pytest.approx(0.2) and "0 to 255" in str(capture.notes)


@pytest.mark.parametrize(
    ("write", "parts"),
    [
        (write_raw, ["image_00/data/0.png", "masks/0.png"]),
        (write_tracking, ["image_04/0001/0.png", "label_03/0001.txt", "sky_masks/0001/0.png"]),
        (write_odometry, ["image_0/0.png", "labels/0.label", "poses.txt"]),
    ],
)
def test_what_is_not_read_is_named_and_what_is_read_is_listed(tmp_path, write, parts):
    drive = write(tmp_path)
    files = {file for file in tmp_path.rglob("*") if file.is_file()}
    assert "Not used" not in str(load_capture(drive).notes)
    for part in parts:
        (drive / part).parent.mkdir(parents=True, exist_ok=True)
        (drive / part).touch()
    capture = load_capture(drive)
    (note,) = (note for note in capture.notes if note.startswith("Not used"))
    assert all(part.split("/")[0] in note for part in parts) and {*capture.files} == files


def test_a_raw_drives_tilted_boxes_missing_times_and_other_sizes(tmp_path):
    drive = write_raw(tmp_path)
    labels, calibration = drive / "tracklet_labels.xml", drive.parent / "calib_cam_to_cam.txt"
    labels.write_text(labels.read_text().replace("<rz>", "<rx>0</rx><ry>0.2</ry><rz>"))
    (drive / "image_03/timestamps.txt").write_text("2011-09-26 13:08:24.0\n")
    calibration.write_text(calibration.read_text() + "S_rect_02: 16 20\n")
    capture = load_capture(drive)
    assert capture.actors[0].trajectory.at(0.2)[2, 0] == pytest.approx(-np.sin(0.2))
    assert "3 frames of image_03 have no timestamp" in str(capture.notes) and "top left corner" in str(capture.notes)
    calibration.write_text(calibration.read_text() + "S_02: 16 12\n")
    with pytest.raises(InputError, match="size of an unrectified photo"):
        load_capture(drive)


def test_a_scaled_projection_a_doubled_box_and_numbered_poses(tmp_path):
    root = write_tracking(tmp_path / "tracking")
    calibration, labels = root / "calib/0001.txt", root / "label_02/0001.txt"
    calibration.write_text(calibration.read_text() + "P2: 40 0 15 20 0 40 11 0 0 0 2 0\n")
    labels.write_text(labels.read_text().replace("DontCare", "dontcare") * 2)
    capture = load_capture(root)
    assert capture.frames[0].camera.intrinsics.tolist() == [20, 20, 8, 6]
    assert "Track 0 has two boxes at" in str(capture.notes)
    sequence = write_odometry(tmp_path / "odometry")
    (tmp_path / "odometry/poses/00.txt").write_text("0 1 0 0 0 0 1 0 0 0 0 1 0\n")
    with pytest.raises(InputError, match="line 1: expected the 12 numbers of a pose, not 13"):
        load_capture(sequence)


def test_a_few_glints_do_not_rescale_the_reflectances(tmp_path):
    write_sweeps(write_tracking(tmp_path), reflectance=np.where(np.arange(64 * 200) % 100, 0.5, 3000))
    assert {*load_capture(tmp_path).sweeps[0].read().intensities} == {0.5, 1}


def test_sweeps_whose_points_are_in_no_order_are_whole(tmp_path):
    random = np.random.default_rng(0)
    for nearer, file in enumerate(sorted(write_tracking(tmp_path).rglob("*.bin"))):
        wall = random.uniform([12 - 2 * nearer, -6, -2, 0], [12.1 - 2 * nearer, 6, 0, 1], (200 + 50 * nearer, 4))
        wall.astype("<f4").tofile(file)
    assert len(load_capture(tmp_path).sweeps) == 4
