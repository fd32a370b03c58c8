"""A run knows its own capture wherever it is, and refuses any other."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import nerfjax
from nerfjax import InputError
from nerfjax.data.demo import demo_capture
from nerfjax.geometry import poses
from nerfjax.training.fingerprint import Fingerprint
from tests.data.tiny_captures import display_p3, write_photos, write_transforms
from tests.data.tiny_kitti import write_tracking
from tests.training.flat_color import FlatColorConfig, grey_capture

PHOTOS = [f"images/{number}.png" for number in range(9)]  # The first and the last are held out.


def fit(capture, folder, steps):
    config = nerfjax.TrainConfig(steps=steps)
    return nerfjax.train(capture, folder, config, FlatColorConfig(), resume=True, show_progress=False)


def describe(data, held_out_shift=0, **settings):
    poses = [np.eye(4) + np.eye(4, k=3) * (number or held_out_shift) for number in range(9)]
    frames = [{"file_path": name, "transform_matrix": pose.tolist()} for name, pose in zip(PHOTOS, poses, strict=True)]
    write_transforms(data / "transforms.json", frames, **{"camera_model": "OPENCV", "k1": 0.01} | settings)


def repaint(path):
    Image.new("RGB", (16, 12), "blue").save(path)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    root = tmp_path_factory.mktemp("scored")
    write_photos(root / "data", *PHOTOS)
    describe(root / "data")
    fit(nerfjax.load_capture(root / "data"), root / "run", 10).evaluate()
    return root


@pytest.fixture
def moved(scored, tmp_path):
    shutil.copytree(scored, tmp_path / "moved", copy_function=shutil.copy)
    return tmp_path / "moved/data", tmp_path / "moved/run"


def as_format_2(run):
    record = json.loads((run / "run.json").read_text())
    for name in ("first_format", "up", "capture_digest"):
        del record[name]
    (run / "run.json").write_text(json.dumps(record | {"format_version": 2}))
    (run / "capture.json").unlink()
    (run / ".nerfjax-pictures.json").unlink()


CHANGES = {
    "differs in its intrinsics": lambda data: describe(data, camera_angle_x=1.5),
    "differs in its lens": lambda data: describe(data, k1=0.02),
    "8.png.* is missing": lambda data: (data / PHOTOS[8]).unlink(),
    "held-out photo images/0.png": lambda data: repaint(data / PHOTOS[0]),
    "photo images/3.png differs": lambda data: repaint(data / PHOTOS[3]),
    "0.png differs in its pose": lambda data: describe(data, held_out_shift=0.5),
}


@pytest.mark.parametrize(("cause", "version"), [*((x, 3) for x in CHANGES), *((x, 2) for x in [*CHANGES][:4])])
def test_another_capture_is_neither_scored_nor_trained_on(moved, cause, version):
    data, run = moved
    if version == 2:
        as_format_2(run)
    CHANGES[cause](data)
    capture, before = nerfjax.load_capture(data), contents(run)
    with pytest.raises(InputError, match=cause):
        nerfjax.Run(run).evaluate(capture)
    with pytest.raises(InputError, match=cause):
        fit(capture, run, 20)
    assert contents(run) == before


def test_a_run_without_a_checkpoint_is_not_given_to_another_capture(moved):
    data, run = moved
    shutil.rmtree(run / "checkpoints")
    repaint(data / PHOTOS[3])
    before = contents(run)
    with pytest.raises(InputError, match="not the capture"):
        fit(nerfjax.load_capture(data), run, 20)
    assert contents(run) == before


@pytest.mark.parametrize("version", [2, 3])
def test_a_moved_capture_with_new_seed_points_goes_on_in_the_runs_own_frame(moved, version):
    data, run = moved
    if version == 2:
        as_format_2(run)
    before, psnr = (
        json.loads((run / x).read_text())[y] for x, y in [("run.json", "normalization"), ("metrics.json", "psnr")]
    )
    capture = dataclasses.replace(nerfjax.load_capture(data), points=np.full((1, 3), 100.0))
    assert capture.normalization.scale != before["scale"]
    assert nerfjax.Run(run).evaluate(capture)["psnr"] == psnr
    assert fit(capture, run, 20).evaluate()["psnr"] > psnr
    assert json.loads((run / "run.json").read_text())["normalization"] == before


@pytest.mark.parametrize(
    ("extension", "mode", "saved_again"),
    [("png", "RGBA", {"compress_level": 0}), ("jpg", "RGB", {"progressive": True, "comment": "tagged"})],
)
def test_photos_and_masks_may_be_saved_again_but_not_retouched(tmp_path, extension, mode, saved_again):
    photo, mask = tmp_path / f"photo.{extension}", tmp_path / "mask.png"
    pixels = np.random.default_rng(0).integers(200, size=(16, 16, 3), dtype=np.uint8)
    capture = nerfjax.Capture([dataclasses.replace(grey_capture().frames[0], image=photo, mask=mask)])

    def save(mode="RGB", mask_mode="L", **options):
        Image.fromarray(pixels).convert(mode).save(photo, **options)
        Image.fromarray(pixels[..., 0] > 99).convert(mask_mode).save(mask)

    save()
    first = Fingerprint.of(capture)
    save(mode, "1", **saved_again)
    assert first.difference(capture) is None and Fingerprint.of(capture).digest == first.digest
    pixels[:3, :3] = 255
    save()
    assert first.difference(capture) == "photo 0.png differs"


def test_a_run_of_format_2_keeps_the_lens_that_its_reader_gave_it(moved, caplog):
    data, run = moved
    as_format_2(run)
    describe(data, camera_model="OPENCV_FISHEYE")
    assert {x.lens for x in fit(nerfjax.load_capture(data), run, 20).cameras.values()} == {"opencv"}
    assert nerfjax.Run(run).evaluate()["views"] == 2
    assert "not the one this run was begun with" in caplog.text


def test_masks_that_were_added_are_refused_unless_the_runs_reader_never_saw_them(moved):
    data, run = moved
    (data / "masks").mkdir()
    Image.new("L", (16, 12)).save(data / "masks/0.png")
    capture, before = nerfjax.load_capture(data), json.loads((run / "metrics.json").read_text())
    with pytest.raises(InputError, match="the mask of held-out photo"):
        nerfjax.Run(run).evaluate(capture)
    as_format_2(run)
    assert nerfjax.Run(run).evaluate(capture)["per_view"] == before["per_view"]


def test_a_run_of_format_2_is_scored_on_colours_as_they_are_stored(moved):
    data, run = moved
    as_format_2(run)
    before = json.loads((run / "metrics.json").read_text())
    for photo in PHOTOS:
        Image.open(data / photo).save(data / photo, icc_profile=display_p3())
    assert nerfjax.Run(run).evaluate(nerfjax.load_capture(data))["per_view"] == before["per_view"]


def test_a_demo_run_is_scored_at_its_own_size_whatever_this_device_would_choose(tmp_path):
    run = fit(demo_capture(16, 9), tmp_path, 10)
    metrics = run.evaluate(demo_capture(32, 3))
    assert (metrics["views"], metrics["protocol"]["sizes"]) == (2, ["16x16"])


def test_masks_sweeps_and_boxes_are_part_of_a_drive(tmp_path):
    write_tracking(tmp_path)
    drive = nerfjax.load_capture(tmp_path)
    (frame, *frames), (sweep, *sweeps), (actor, *actors) = drive.frames, drive.sweeps, drive.actors
    mask, returns = np.ones((frame.camera.height, frame.camera.width)), sweep.read()
    changes = {
        "mask": {"frames": [dataclasses.replace(frame, mask=mask), *frames]},
        "sweep": {
            "sweeps": [dataclasses.replace(sweep, returns=returns._replace(points=returns.points * 1.01)), *sweeps]
        },
        "box": {"actors": [dataclasses.replace(actor, size=actor.size + 0.1), *actors]},
    }
    fingerprint = Fingerprint.of(drive)
    assert fingerprint.difference(nerfjax.load_capture(tmp_path)) is None
    for part, change in changes.items():
        assert part in fingerprint.difference(dataclasses.replace(drive, **change))


def test_scoring_replaces_only_its_own_pictures(moved):
    data, run = moved
    capture = nerfjax.load_capture(data)
    repaint(run / "pictures/8.png")
    before = contents(run)
    with pytest.raises(InputError, match=r"8\.png: would be replaced"):
        nerfjax.Run(run).evaluate(capture)
    assert contents(run) == before


def test_a_run_names_its_captures_files_among_its_inputs(scored, moved):
    as_format_2(moved[1])
    for run in (scored / "run", moved[1]):
        assert {scored / "data/transforms.json", scored / "data" / PHOTOS[1]} < {*nerfjax.Run(run).inputs()}


def test_a_sweep_is_the_same_from_another_origin_in_the_lidar(tmp_path):
    drive, lift = nerfjax.load_capture(write_tracking(tmp_path)), np.array([0, 0, 0.04])
    (sweep, *sweeps), fingerprint = drive.sweeps, Fingerprint.of(drive)
    lidar = dataclasses.replace(sweep.lidar, world_from_lidar=sweep.lidar.world_from_lidar @ poses.mount(lift))
    lowered = sweep.read()._replace(points=sweep.read().points - lift)

    def difference(**changes):
        return fingerprint.difference(
            dataclasses.replace(drive, sweeps=[dataclasses.replace(sweep, **changes), *sweeps])
        )

    assert difference(lidar=lidar, returns=lowered) is None
    assert "differs" in difference(lidar=lidar) and "differs" in difference(returns=lowered)
