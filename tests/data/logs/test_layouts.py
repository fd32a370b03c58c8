"""nuScenes, Lyft, PandaSet and Argoverse 2 give back the drive that was written."""

import dataclasses
import functools
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.spatial import KDTree

import nerfjax
from nerfjax import InputError, load_capture
from nerfjax.data.formats import pandaset
from nerfjax.data.formats.nuscenes import tables
from nerfjax.data.load import exists, find_unposed
from nerfjax.geometry import poses
from tests.data.logs import writers
from tests.data.logs.writers import EPOCH, small_drive, usual_drive, write_argoverse, write_nuscenes, write_pandaset

WRITERS = {
    "nuscenes": write_nuscenes,
    "lyft": functools.partial(write_nuscenes, lyft=True),
    "pandaset": write_pandaset,
    "argoverse": write_argoverse,
}


def written(layout, folder, drive=None, **options):
    if layout == "argoverse":
        pytest.importorskip("pyarrow")
    return WRITERS[layout](drive or usual_drive(), folder, **options)


def assert_same_drive(read, drive, seconds=1e-5):
    for ours, theirs in zip(read.frames, drive.frames, strict=True):
        assert (ours.number, ours.held_out, ours.camera.lens) == (theirs.number, theirs.held_out, "pinhole")
        assert ours.camera.time - EPOCH == pytest.approx(theirs.camera.time, abs=1e-6)
        mounted = read.rig.camera([*read.rig.cameras][ours.camera.sensor], read.ego, ours.camera.time)
        for camera in (ours.camera, mounted):
            np.testing.assert_allclose(camera.world_from_camera, theirs.camera.world_from_camera, atol=1e-3)
            np.testing.assert_allclose(camera.intrinsics, theirs.camera.intrinsics)
    for ours, theirs in zip(read.sweeps, drive.sweeps, strict=True):
        scan, true = ours.scan(read.ego), theirs.scan(drive.ego)
        misses, order = KDTree(true.points).query(scan.points)
        assert (ours.held_out, len(order)) == (theirs.held_out, len(true.points)) and misses.max() < 1e-4
        assert (ours.lidar.clockwise, ours.lidar.columns) == (theirs.lidar.clockwise, theirs.lidar.columns)
        np.testing.assert_allclose(ours.lidar.elevations, theirs.lidar.elevations, atol=1e-3)
        np.testing.assert_allclose(ours.lidar.world_from_lidar, theirs.lidar.world_from_lidar, atol=2e-3)
        np.testing.assert_allclose(scan.intensities, true.intensities[order], atol=1e-6)
        assert np.quantile(np.abs(scan.times - EPOCH - true.times[order]), 0.99) < seconds
    assert [(x.id, x.label, x.deforming, x.instance) for x in read.actors] == [
        ("a1b2", "pedestrian", True, 1),
        ("b2c3", "car", False, 2),
    ]
    for ours, theirs in zip(read.actors, drive.actors[::-1], strict=True):
        np.testing.assert_allclose(ours.corners(EPOCH + 0.3), theirs.corners(0.3), atol=0.01)


@pytest.mark.parametrize("as_scanned", [False, True])
@pytest.mark.parametrize("layout", WRITERS)
def test_the_same_drive_is_read(layout, as_scanned, tmp_path):
    written(layout, tmp_path / "sets" / "one", as_scanned=as_scanned)
    read = load_capture(tmp_path / "sets")
    assert find_unposed(tmp_path / "sets") is None
    assert_same_drive(read, usual_drive(), 1e-3 if layout == "lyft" else 1e-5)
    assert any("Timed each box" in note for note in read.notes) == as_scanned
    assert {*read.files} == {path for path in tmp_path.rglob("*") if path.is_file()}


def test_argoverse_has_a_second_lidar_upside_down_and_grey_cameras(tmp_path):
    upside_down = poses.mount((1, 0, 1.7), (np.pi, 0, 2))
    drive = small_drive(
        lidars=(writers.TOP, dataclasses.replace(writers.TOP, world_from_lidar=upside_down, clockwise=False))
    )
    root = written("argoverse", tmp_path, drive)
    shutil.copytree(root / "sensors/cameras/ring_left", root / "sensors/cameras/stereo_front_left")
    (root / "sensors/cameras/ring_left/1.jpg").touch()
    read = load_capture(root)
    assert_same_drive(read, drive)
    assert read.notes[0] == "Not used: stereo_front_left." and "1 files in ring_left" in read.notes[1]


def test_pandasets_lidar_is_placed_by_the_front_camera(tmp_path):
    camera_from_lidar = pandaset._FRONT_FROM_PANDAR @ poses.mount((0, 0, 0), (0, 0, -np.pi / 2))
    lidar = dataclasses.replace(writers.TOP, world_from_lidar=writers.FRONT.world_from_camera @ camera_from_lidar)
    drive = small_drive(lidars=(lidar,))
    assert_same_drive(load_capture(write_pandaset(drive, tmp_path, on_ground=True)), drive)
    shutil.rmtree(tmp_path / "camera/front_camera")
    with pytest.raises(InputError, match="front_camera are missing"):
        load_capture(tmp_path)


def test_a_scene_is_chosen_by_name_and_large_tables_are_searched(tmp_path, monkeypatch):
    root = write_nuscenes(usual_drive(), tmp_path / "a:b", scenes=("scene-0002", "scène{3}"))
    with pytest.raises(InputError, match=r"holds 2 scenes\. Choose one as .*a:b:scene-0002"):
        load_capture(root)
    with pytest.raises(InputError, match="has no scene 'scene-9'"):
        load_capture(f"{root}:scene-9")
    monkeypatch.setattr(tables, "_WHOLE", 0)
    read = load_capture(f"{root}/v1.0-mini:scène{{3}}")
    assert_same_drive(read, usual_drive())
    assert all("scène" in frame.name for frame in read.frames) and exists(type(root)(read.source))
    (file := root / "v1.0-mini/ego_pose.json").write_bytes(file.read_bytes()[:-200])
    with pytest.raises(InputError, match=r"ego_pose\.json: it is cut short"):
        load_capture(read.source)


def test_keyframes_alone_and_resized_photos(tmp_path):
    shutil.rmtree(written("nuscenes", tmp_path) / "sweeps")
    for file in tmp_path.glob("samples/*front*"):
        Image.open(file).resize((64, 36)).save(file)
    (sweep := tmp_path / "samples/scene-0001_6.pcd.bin").write_bytes(sweep.read_bytes()[:-8])
    read = load_capture(tmp_path)
    assert [x.held_out for x in read.frames] == [False, False, True, False] * 2 and len(read.skipped) == 6
    assert len(read.sweeps) == 3 and read.sweeps[0].lidar.period == pytest.approx(0.1, abs=1e-5)
    assert "scene-0001_6.pcd.bin, which ends within a point" in read.notes[0]
    np.testing.assert_allclose(read.frames[0].camera.intrinsics, 2 * writers.FRONT.intrinsics)


def cut(file):
    file.write_bytes(file.read_bytes()[:-40])


def edit(change):
    return lambda file: file.write_text(json.dumps(change(json.loads(file.read_text()))))


@pytest.mark.parametrize(
    ("layout", "pattern", "damage", "message"),
    [
        ("nuscenes", "*/ego_pose.json", edit(lambda x: x[1:]), r"ego_pose\.json: it lacks the record"),
        ("nuscenes", "*/sample_data.json", cut, r"sample_data\.json: not valid JSON"),
        ("nuscenes", "*/sample_annotation.json", edit(lambda x: [x[0] | {"size": None}]), "sample_annotation"),
        (
            "nuscenes",
            "*/sensor.json",
            edit(lambda x: [{"token": y["token"]} for y in x]),
            r"sensor\.json: the channel of",
        ),
        ("nuscenes", "*/*.jpg", lambda file: file.unlink(), "photos are missing, such as .*jpg"),
        (
            "nuscenes",
            "v1*",
            lambda x: (shutil.rmtree(x), (x.parent / "samples/CAM_FRONT").mkdir()),
            "tables are missing",
        ),
        ("pandaset", "lidar/*", lambda file: file.unlink(), r"lidar/timestamps\.json: No such file"),
        ("argoverse", "city*", lambda file: file.unlink(), r"egovehicle\.feather: No such file"),
        ("pandaset", "lidar/03.pkl.gz", cut, r"03\.pkl\.gz: not a whole pickle"),
        ("pandaset", "camera/*/poses.json", edit(lambda x: x[1:]), r"poses\.json: it has 6 poses, for the 7"),
        ("argoverse", "sensors/lidar/*", cut, r"\d\.feather: not a whole Feather file"),
        ("argoverse", "calibration/intr*", lambda file: file.unlink(), r"intrinsics\.feather: "),
    ],
)
def test_damage_is_named(layout, pattern, damage, message, tmp_path):
    for file in written(layout, tmp_path).glob(pattern):
        damage(file)
    with pytest.raises(InputError, match=message):
        load_capture(tmp_path)


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize("layout", ["nuscenes", "pandaset", "argoverse"])
def test_the_street_trains_in_each_layout_and_its_tracks_keep_their_names(layout, tmp_path):
    street = load_capture("demo-street:frames=8,width=64,height=40,beams=16,columns=180")
    named = [dataclasses.replace(x, id=f"track-{x.id}") for x in street.actors]
    capture = load_capture(written(layout, tmp_path / "log", dataclasses.replace(street, actors=named)))
    run = nerfjax.train(capture, tmp_path / "run", nerfjax.TrainConfig(steps=60), nerfjax.DriveConfig(max_splats=4000))
    assert run.evaluate()["psnr"] > 21
    simulator = nerfjax.Simulator(run, {"actors": [{"id": "track-0", "remove": True}]})
    assert sorted(x.id for x in simulator.actors) == [x.id for x in named[1:]]
