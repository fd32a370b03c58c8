import dataclasses
import json
import sys

import numpy as np
import pytest
from PIL import Image

from nerfjax.data.load import load_capture
from nerfjax.data.media.images import load_view
from nerfjax.geometry.lens import distort
from nerfjax.runtime.errors import InputError
from nerfjax.training.fingerprint import camera_difference
from nerfjax.training.migration import with_approximate_lenses
from tests.data.tiny_kitti import write_tracking

ncore = pytest.importorskip("ncore.data")

from tests.data.ncore_writer import EPOCH, pinhole, stamps, write_ncore  # noqa: E402


@pytest.fixture
def drive(tmp_path):
    return load_capture(write_tracking(tmp_path / "kitti"))


def assert_same_drive(copy, drive):
    for ours, theirs in zip(copy.frames, drive.frames, strict=True):
        assert (ours.number, ours.held_out, ours.camera.lens) == (theirs.number, theirs.held_out, "pinhole")
        np.testing.assert_allclose(ours.camera.world_from_camera, theirs.camera.world_from_camera, atol=1e-4)
        np.testing.assert_allclose(ours.camera.intrinsics, theirs.camera.intrinsics, atol=1e-4)
        np.testing.assert_array_equal(load_view(ours).rgba, load_view(theirs).rgba)
    for ours, theirs in zip(copy.sweeps, drive.sweeps, strict=True):
        read, written = ours.scan(copy.ego), theirs.scan(drive.ego)
        assert (ours.number, ours.held_out, ours.lidar.clockwise) == (theirs.number, theirs.held_out, True)
        np.testing.assert_allclose(ours.lidar.world_from_lidar, theirs.lidar.world_from_lidar, atol=1e-4)
        np.testing.assert_allclose(read.points, written.points, atol=1e-3)
        np.testing.assert_allclose(
            [read.times - EPOCH, read.intensities], [written.times, written.intensities], atol=1e-5
        )
    for ours, theirs in zip(copy.actors, drive.actors, strict=True):
        assert (ours.id, ours.label, ours.deforming) == (theirs.id, theirs.label, theirs.deforming)
        time = theirs.trajectory.times[-1]
        np.testing.assert_allclose(ours.corners(time + EPOCH), theirs.corners(time), atol=1e-4)


@pytest.mark.parametrize("store_type", ["itar", "directory"])
def test_a_drive_reads_back_the_same(tmp_path, drive, store_type):
    stores = write_ncore(drive, tmp_path, lidar_yaw=1.0, store_type=store_type)
    index = tmp_path / "drive.json"
    index.write_text(json.dumps(ncore.v4.SequenceComponentGroupsReader(stores).get_sequence_meta().to_dict()))
    for source in (tmp_path, stores[-1], index):
        assert_same_drive(load_capture(source), drive)


def test_lens_shutter_and_mask(tmp_path, drive):
    forward = np.float32([0, 20, 0.3, -1.5, 0, 0])

    def f_theta(camera):
        return ncore.FThetaCameraModelParameters(
            resolution=pinhole(camera).resolution,
            shutter_type=ncore.ShutterType.ROLLING_BOTTOM_TO_TOP,
            principal_point=np.float32([7.5, 5.5]),
            reference_poly=ncore.FThetaCameraModelParameters.PolynomialType.ANGLE_TO_PIXELDIST,
            pixeldist_to_angle_poly=np.float32([0, 0.05, 0, 0, 0, 0]),
            angle_to_pixeldist_poly=forward,
            max_angle=1.0,
        )

    bonnet = Image.fromarray(np.uint8(255 * (np.indices((12, 16))[0] >= 10)))
    write_ncore(dataclasses.replace(drive, actors=()), tmp_path, lens=f_theta, readout=0.03, mask=bonnet)
    copy = load_capture(tmp_path)
    camera, angles = copy.frames[0].camera, np.array([0.1, 0.3, 0.45])
    reached = (
        distort(camera, np.column_stack([np.sin(angles), 0 * angles, np.cos(angles)]))[0][:, 0] * camera.intrinsics[0]
    )
    np.testing.assert_allclose(reached, np.polyval(forward[::-1], angles), atol=0.01)
    np.testing.assert_allclose([*camera.readout, *camera.intrinsics[2:]], [0, -0.03, 8, 6], atol=1e-5)
    assert copy.frames[0].mask[:, 0].tolist() == [True] * 10 + [False] * 2
    assert (camera.lens, camera.max_angle) == ("ftheta", 1) and "boxes" in copy.notes[-1]


def test_missing_calibration_and_a_truncated_store_are_named(tmp_path, drive):
    stores = write_ncore(drive, tmp_path, lens=None)
    with pytest.raises(InputError, match="calibration of 'image_02' is missing"):
        load_capture(tmp_path)
    stores[-1].write_bytes(stores[-1].read_bytes()[:2000])
    with pytest.raises(InputError, match="not a whole NCore v4 sequence"):
        load_capture(tmp_path)


def test_a_truncated_photo_is_named_by_its_sensor_and_frame(tmp_path, drive):
    photo = drive.frames[1].image
    photo.write_bytes(photo.read_bytes()[:50])
    write_ncore(drive, tmp_path)
    with pytest.raises(InputError, match="frame 1 of image_02: cannot read"):
        load_view(load_capture(tmp_path).frames[1])


def test_without_the_library_its_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "drive.ncore4.zarr.itar").touch()
    monkeypatch.setitem(sys.modules, "ncore.data.v4", None)
    with pytest.raises(InputError, match=r"\[ncore\]"):
        load_capture(tmp_path)


def test_what_is_not_read_is_named(tmp_path, drive):
    def more(writer):
        v4 = ncore.v4
        masks = writer.register_component_writer(v4.MasksComponent.Writer, "default")
        for name in drive.rig.cameras:
            masks.store_camera_masks(name, {"dirt": Image.new("L", (16, 12))})
        writer.register_component_writer(v4.PosesComponent.Writer, "refined")
        radar = writer.register_component_writer(v4.RadarSensorComponent.Writer, "radar_front")
        radar.store_frame(np.float32([[1, 0, 0]]), stamps([0.1]), np.float32([[5]]), stamps([0.1, 0.1]), {}, {})

    stores = write_ncore(drive, tmp_path, more=more)
    copy = load_capture(tmp_path)
    for unused in ("the masks dirt of image_02", "the poses refined", "the radars radar_front"):
        assert f"Not used: {unused}" in " ".join(copy.notes)
    assert {*map(str, stores)} == {*map(str, copy.files)}


def test_a_run_from_before_lenses_were_drawn_keeps_the_lens_that_it_had(tmp_path, drive):
    def with_prism(camera):
        return dataclasses.replace(pinhole(camera), thin_prism_coeffs=np.float32([0.01, 0, 0, 0]))

    write_ncore(drive, tmp_path, lens=with_prism)
    capture = load_capture(tmp_path)
    assert capture.frames[0].camera.distortion[8] == pytest.approx(0.01)
    recorded = {frame.name: frame.camera.without_lens() for frame in capture.training_frames}
    assert camera_difference(recorded, capture.training_frames, "training")
    as_then = with_approximate_lenses(capture, recorded)
    assert camera_difference(recorded, as_then.training_frames, "training") is None
    assert {x.camera.lens for x in as_then.frames} == {x.lens for x in as_then.rig.cameras.values()} == {"pinhole"}
