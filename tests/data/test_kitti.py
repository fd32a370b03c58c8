import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from nerfjax.data.formats.kitti.velodyne import Beams, measure_beams
from nerfjax.data.load import load_cameras, load_capture
from nerfjax.data.media.images import load_view
from nerfjax.runtime.errors import InputError
from tests.data.tiny_kitti import write_odometry, write_raw, write_tracking

LAYOUTS = [write_raw, write_tracking, write_odometry]
SHARED = Path(__file__).parents[3] / "shared" / "data"


def numbers_of(capture):
    cameras = [[*frame.camera.world_from_camera.flat, frame.camera.time] for frame in capture.frames]
    scans = [np.column_stack(sweep.scan(capture.ego)) for sweep in capture.sweeps]
    return np.concatenate([*map(np.ravel, [cameras, *scans, *(actor.corners(0.2) for actor in capture.actors)])])


@pytest.mark.parametrize("write", [write_raw, write_tracking])
def test_cameras_sweeps_and_boxes_meet_in_one_world(tmp_path, write):
    write(tmp_path)
    capture = load_capture(tmp_path)
    assert [frame.number for frame in capture.held_out_frames] == [2, 2]
    assert [sweep.number for sweep in capture.training_sweeps] == [0, 1, 3]
    right = capture.frames[-1].camera
    assert (right.sensor, right.width, right.height, right.intrinsics.tolist()) == (1, 16, 12, [20, 20, 8, 6])
    np.testing.assert_allclose(right.world_from_camera[:3], [[1, 0, 0, 0.5], [0, 0, 1, 4], [0, -1, 0, 1]], atol=1e-6)
    scan = capture.sweeps[1].scan(capture.ego)
    spacing = 0.1 if write is write_raw else 0.1036  # the raw drive's timestamps say so
    np.testing.assert_allclose(scan.times / spacing, [1, 0.75], atol=1e-5)  # it passes the left before the front
    np.testing.assert_allclose(scan.points, [[0, 21, 1], [-5, 1.75, 1]], atol=1e-5)
    (car,) = capture.actors
    assert (car.label, car.size.tolist(), car.deforming) == ("Car", [4, 2, 1.5], False)
    np.testing.assert_allclose(car.trajectory.times / spacing, [1, 2, 3])
    np.testing.assert_allclose(car.trajectory.at(0.25)[:3, [0, 3]].T, [[-1, 0, 0], [3, 10, -0.25]], atol=1e-6)


def test_labels_outside_the_photos_are_left_out(tmp_path):
    root = write_tracking(tmp_path)
    for photo in root.rglob("00000[23].png"):
        photo.unlink()
    lines = [f"{i} 1 Car 0 0 0 1 2 3 4 1.5 2 4 3 2 {20 - 2 * i} 0" for i in (1, 2, 3)]
    (root / "label_02/0001.txt").write_text("\n".join([*lines, "3 2 Car 0 0 0 1 2 3 4 0 0 0 3 2 9 0"]))
    (car,) = load_capture(root).actors
    np.testing.assert_allclose(car.trajectory.times / 0.1036, [1])


def test_odometry_keeps_its_world_and_its_deskewed_sweeps(tmp_path):
    capture = load_capture(write_odometry(tmp_path))
    np.testing.assert_allclose(
        capture.frames[-1].camera.world_from_camera[:3, 2:].T, [[0, 0, 1], [0.5, 0, 3]], atol=1e-9
    )
    np.testing.assert_allclose(capture.sweeps[1].scan(capture.ego).points, [[0, 0, 20], [-5, 0, 1]], atol=1e-9)
    assert capture.format == "kitti-odometry" and "no boxes" in capture.notes[-1]


@pytest.mark.parametrize("write", LAYOUTS)
def test_text_as_editors_save_it_reads_the_same(tmp_path, write):
    clean = numbers_of(load_capture(write(tmp_path)))
    for file in [*tmp_path.rglob("*.txt"), *tmp_path.rglob("*.xml")]:
        file.write_bytes(b"\xef\xbb\xbf\r\n" + file.read_bytes().replace(b"\n", b" \t\r\n\r\n"))
    np.testing.assert_array_equal(numbers_of(load_capture(tmp_path)), clean)


def test_files_pair_by_number_when_some_are_missing(tmp_path):
    drive = write_raw(tmp_path)
    (drive / "velodyne_points/data/0000000001.bin").unlink()
    (drive / "image_03/data/0000000002.png").unlink()
    times = ["2011-09-26 13:08:24.01", "", "2011-09-26 13:08:24.21", "2011-09-26 13:08:24.31"]
    (drive / "velodyne_points/timestamps.txt").write_text("\n".join(times))
    capture = load_capture(drive)
    assert {sweep.number: sweep.lidar.time for sweep in capture.sweeps} == pytest.approx({0: 0.01, 2: 0.21, 3: 0.31})
    assert capture.sweeps[0].lidar.period == pytest.approx(0.1)
    assert capture.skipped == ("image_03/data/0000000002.png",) and "1 of 4 frames have no LiDAR" in capture.notes[0]
    shutil.rmtree(drive / "velodyne_points")
    assert "Found no LiDAR sweeps." in load_capture(drive).notes


def resize_photos(root, size):
    for file in root.rglob("*.png"):
        Image.new("RGB", size).save(file)


@pytest.mark.parametrize(
    ("size", "intrinsics"),
    [((13, 10), [6.5, 20 / 3, 2.6, 2]), ((39, 29), [20, 20, 8, 6]), ((20, 30), [20, 20, 8, 6])],
    ids=["downscaled", "trimmed", "cropped"],
)
def test_a_raw_drives_intrinsics_follow_resized_photos(tmp_path, size, intrinsics):
    drive = write_raw(tmp_path)
    with (drive.parent / "calib_cam_to_cam.txt").open("a") as calibration:
        calibration.writelines(f"S_rect_0{i}: 4.000000e+01 3.000000e+01\n" for i in (2, 3))
    resize_photos(drive, size)
    np.testing.assert_allclose(load_capture(drive).frames[0].camera.intrinsics, intrinsics)


@pytest.mark.parametrize("write", LAYOUTS)
def test_resized_photos_are_refused_where_no_size_is_known(tmp_path, write):
    assert "principal point" not in str(load_capture(write(tmp_path)).notes)
    resize_photos(tmp_path, (16, 7))
    assert "taken to have been cropped" in str(load_capture(tmp_path).notes)
    resize_photos(tmp_path, (8, 6))
    with pytest.raises(InputError, match=r"are 8x6, and their principal point, 8 6, .* as if they were resized"):
        load_capture(tmp_path)


@pytest.mark.parametrize("size", [(1242, 375), (621, 188)])
def test_kittis_own_calibration_has_a_known_size_and_whole_pixel_centres(tmp_path, size):
    root = write_tracking(tmp_path)
    with (root / "calib/0001.txt").open("a") as calibration:
        calibration.writelines(f"P{i}: 721.5377 0 609.5593 0 0 721.5377 172.854 0 0 0 1 0\n" for i in (2, 3))
    resize_photos(root, size)
    capture = load_capture(root)
    full = capture.frames[0].camera.resized(1242, 375)
    assert full.intrinsics == pytest.approx([721.5377, 721.5377, 610.0593, 173.354]) and not capture.notes


@pytest.mark.parametrize("write", LAYOUTS)
def test_photos_are_skipped_respelt_doubled_or_of_the_wrong_size(tmp_path, write):
    first, second, third, *_ = (frame.image for frame in load_capture(write(tmp_path)).frames)
    first = first.rename(first.with_suffix(".PNG"))
    second.unlink()
    Image.new("RGB", (12, 16)).save(third)
    capture = load_capture(tmp_path)
    assert capture.frames[0].image == first and any("Skipped 1 frames" in note for note in capture.notes)
    with pytest.raises(InputError, match=f"{third.name}: the image is 12x16, but its camera is 16x12"):
        load_view(capture.frames[1])
    shutil.copy(first, first.with_suffix(".jpg"))
    with pytest.raises(InputError, match=r"0\.PNG or .*0\.jpg"):
        load_capture(tmp_path)


@pytest.mark.parametrize("write", LAYOUTS)
def test_a_drive_with_no_photo_left_is_refused(tmp_path, write):
    source = write(tmp_path)
    for file in tmp_path.rglob("*.png"):
        file.unlink()
    with pytest.raises(InputError, match=r"no images|no capture found"):
        load_capture(source)


@pytest.mark.parametrize(
    ("write", "file", "old", "new", "message"),
    [
        (write_raw, "data/0000000001.txt", "100", "nan", "NaN"),
        (write_raw, "calib_imu_to_velo.txt", "R: 1", "R: 0", "singular"),
        (write_tracking, "oxts/0001.txt", "100", "nan", "line 1: NaN"),
        (write_tracking, "calib/0001.txt", "R_rect 1", "R_rect 0", "singular"),
        (write_tracking, "label_02/0001.txt", "1.5", "inf", "line 2: NaN or infinity"),
        (write_odometry, "poses/00.txt", "1 0 0 0 0 1", "nan 0 0 0 0 1", "line 1: NaN"),
        (write_odometry, "poses/00.txt", "1 0 0 0 0 1", "0 0 0 0 0 1", "line 1: .*singular"),
    ],
)
def test_a_nan_or_singular_pose_is_named(tmp_path, write, file, old, new, message):
    write(tmp_path)
    (path,) = tmp_path.rglob(file)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"{file}: .*{message}"):
        load_capture(tmp_path)


def test_a_root_with_several_drives_names_them_and_any_part_chooses_one(tmp_path):
    root = write_tracking(tmp_path)
    write_tracking(tmp_path, "0002")
    with pytest.raises(InputError, match=r"holds 2 KITTI drives.*image_02/0001, .*image_02/0002"):
        load_capture(tmp_path)
    for part in ("image_02/0002", "velodyne/0002", "label_02/0002.txt"):
        assert next(iter(load_cameras(root / part))) == "image_02/0002/000000.png"


@pytest.mark.parametrize(
    ("write", "file", "keep", "message"),
    [
        (write_raw, "calib_velo_to_cam.txt", None, "calibration is missing"),
        (write_raw, "calib_cam_to_cam.txt", 30, "has no P_rect_02"),
        (write_raw, "tracklet_labels.xml", 200, "not whole XML"),
        (write_raw, "oxts/timestamps.txt", 36, "line 2"),
        (write_raw, "oxts/timestamps.txt", 0, "empty"),
        (write_tracking, "calib/0001.txt", None, "calibration is missing"),
        (write_tracking, "calib/0001.txt", -9, "Tr_imu_velo: expected 12 numbers"),
        (write_tracking, "oxts/0001.txt", None, "GPS/IMU record is missing"),
        (write_tracking, "label_02/0001.txt", -30, "line 4: expected 17 values"),
        (write_tracking, "000002.bin", 21, "cut short: 21 bytes"),
        (write_tracking, "000002.bin", 0, "cut short: 0 bytes"),
        (write_odometry, "calib.txt", None, "calibration is missing"),
        (write_odometry, "poses/00.txt", None, "trajectory is missing"),
        (write_odometry, "poses/00.txt", 0, "empty"),
        (write_odometry, "times.txt", 13, "1 times for 4 poses"),
    ],
)
def test_a_missing_or_truncated_file_is_named(tmp_path, write, file, keep, message):
    write(tmp_path)
    (path,) = tmp_path.rglob(file)
    path.unlink() if keep is None else path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(InputError, match=f"{file}: .*{message}"):
        load_capture(tmp_path)


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the shared data")
def test_both_copies_of_a_real_drive_agree(tmp_path):
    with tarfile.open(SHARED / "kitti.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    raw, tracking = (load_capture(tmp_path / "kitti" / layout) for layout in ("raw", "tracking"))
    a, b = (np.array([frame.camera.world_from_camera for frame in copy.frames]) for copy in (raw, tracking))
    assert np.linalg.norm(a[:, :3, 3] - b[:, :3, 3], axis=1).max() < 0.15
    assert Rotation.from_matrix(a[:, :3, :3].mT @ b[:, :3, :3]).magnitude().max() < np.radians(0.2)
    assert (len(a), len(tracking.held_out_frames), len(tracking.sweeps), len(tracking.actors)) == (102, 26, 51, 20)
    assert all(actor.is_present(np.arange(51) * 0.1036).any() for actor in tracking.actors)
    sweep = tracking.sweeps[10]
    assert sweep.lidar.period == pytest.approx(raw.sweeps[10].lidar.period, abs=3e-4)
    scan = sweep.scan(tracking.ego)
    assert tracking.actors[1].contains(scan.points, scan.times).sum() > 3000
    assert np.mean(sweep.lidar.cells(sweep.read().points)[0] == scan.beams) > 0.6


def test_beams_start_where_the_upper_block_does(tmp_path):
    azimuths, radii = np.linspace(0.01, 6.27, 200), np.linspace(5, 30, 200)
    heights = np.repeat([0.2, 0.12], 32)[:, None] + np.tan(Beams().elevations)[:, None] * radii
    rows = np.dstack(np.broadcast_arrays(radii * np.cos(azimuths), radii * np.sin(azimuths), heights, 0.5))
    rows.astype("<f4").tofile(tmp_path / "sweep.bin")
    elevations, height = measure_beams(tmp_path / "sweep.bin")
    assert height == pytest.approx(0.2, abs=1e-4) and elevations[:32] == pytest.approx(
        Beams().elevations[:32], abs=1e-5
    )
