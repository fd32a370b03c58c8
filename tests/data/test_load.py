"""What all formats share, and real captures."""

import re
from pathlib import Path

import numpy as np
import pytest

from nerfjax.data.formats.colmap.model import read_cameras, read_images, read_points
from nerfjax.data.load import load_capture
from nerfjax.geometry.lens import distort
from nerfjax.runtime.errors import InputError
from tests.data.tiny_captures import names, write_colmap_text, write_photos, write_transforms
from tests.data.tiny_kitti import write_tracking

SHARED = Path(__file__).parents[3] / "shared" / "data"
needs_shared_data = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the real captures")


@pytest.fixture(params=["transforms", "colmap"])
def load_listing(request, tmp_path):
    """Lists paths under `images` for a 16x12 camera, and loads the result."""

    def load(*listed):
        if request.param == "colmap":
            write_colmap_text(tmp_path / "sparse/0", listed)
        else:
            paths = [f"images/{path}" for path in listed]
            write_transforms(tmp_path / "transforms.json", paths, w=16, h=12, fl_x=20, fl_y=21, cx=7, cy=5)
        return load_capture(tmp_path)

    return load


@pytest.mark.parametrize(
    ("listed", "stored"),
    [
        ("left\\a b.jpg", "left/a b.jpg"),
        ("a.jpg", "a.JPG"),
        ("a.001", "a.001.png"),
        ("caf\u00e9/\u00e9t\u00e9.jpg", "cafe\u0301/e\u0301te\u0301.jpg"),
    ],
)
def test_other_spellings_find_the_same_photo(tmp_path, load_listing, listed, stored):
    write_photos(tmp_path / "images", stored)
    (frame,) = load_listing(listed).frames
    assert frame.image.samefile(tmp_path / "images" / stored)
    assert not frame.held_out


def test_two_candidates_are_both_named(tmp_path, load_listing):
    write_photos(tmp_path / "images", "a.jpg", "a.png")
    with pytest.raises(InputError, match=r"a\.jpg or .*a\.png"):
        load_listing("a")


def test_missing_photos_are_skipped_and_never_swapped(tmp_path, load_listing):
    write_photos(tmp_path / "images", "a.jpg", "b.png", "left/c.jpg")
    capture = load_listing("a.jpg", "b.jpg", "right/a.jpg", "c.jpg")
    assert names(capture.frames) == ["images/a.jpg"]
    assert capture.skipped == ("images/b.jpg", "images/c.jpg", "images/right/a.jpg")
    assert "Skipped 3 of 4" in capture.notes[0]
    with pytest.raises(InputError, match=r"none of its 1 .*images/b\.jpg"):
        load_listing("b.jpg")


def test_every_eighth_by_name_is_held_out(tmp_path, load_listing):
    photos = [f"{i:02}.png" for i in reversed(range(10))]
    write_photos(tmp_path / "images", *photos)
    assert names(load_listing(*photos).held_out_frames) == ["images/00.png", "images/08.png"]


def test_intrinsics_follow_each_photo_and_axis(tmp_path, load_listing):
    write_photos(tmp_path, "images_3/a.png", size=(5, 4))
    write_photos(tmp_path, "images_3/b.png", size=(32, 24))
    write_photos(tmp_path, "images_12/a.png", size=(1, 1))
    (tmp_path / "images").mkdir()
    a, b = (frame.camera for frame in load_listing("a.png", "b.png").frames)
    np.testing.assert_allclose(a.intrinsics, [20 * 5 / 16, 7, 7 * 5 / 16, 5 / 3])
    assert (b.width, b.height, b.intrinsics.tolist()) == (32, 24, [40, 42, 14, 10])


def test_a_rotated_photo_is_named(tmp_path, load_listing):
    write_photos(tmp_path, "images/a.png", size=(12, 16))
    with pytest.raises(InputError, match=r"a\.png.*12x16.*16x12"):
        load_listing("a.png")


def test_the_source_is_absolute(tmp_path, monkeypatch):
    write_photos(tmp_path, "a.png")
    write_transforms(tmp_path / "transforms_mine.json", ["a"])
    monkeypatch.chdir(tmp_path)
    assert load_capture(".").source == str(tmp_path.resolve())


def test_a_wrong_path_says_what_was_looked_for(tmp_path):
    with pytest.raises(InputError, match=r"transforms\*\.json.*COLMAP.*poses_bounds\.npy"):
        load_capture(tmp_path)
    with pytest.raises(InputError, match="nowhere: No such file"):
        load_capture(tmp_path / "nowhere")


@pytest.fixture
def captures(tmp_path):
    write_photos(tmp_path, "json/images/a.png", "colmap/images/a.png")
    write_transforms(tmp_path / "json/transforms.json", ["images/a.png"])
    write_colmap_text(tmp_path / "colmap/sparse/0", ["a.png"])
    write_tracking(tmp_path / "kitti")
    return tmp_path


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("json/images", "json"),
        ("json/images/a.png", "json"),
        ("colmap/images", "colmap"),
        ("colmap/sparse/0/images.txt", "colmap/sparse/0"),
        ("kitti/training/image_02", "kitti/training"),
    ],
)
def test_a_part_of_a_capture_points_to_the_whole(captures, given, meant):
    with pytest.raises(InputError, match=rf"Give {re.escape(str(captures / meant))}(,|$)"):
        load_capture(captures / given)
    assert load_capture(captures / meant).frames


def test_a_folder_of_captures_names_them(tmp_path):
    for name in "garden", "room":
        write_colmap_text(tmp_path / name / "sparse/0", ["a.png"])
    with pytest.raises(InputError, match=r"Give .*garden or .*room$"):
        load_capture(tmp_path)


@pytest.mark.parametrize("name", ["transforms.json", "images.txt", "points3D.txt", "calib/0001.txt"])
def test_text_in_another_encoding_is_named_with_its_fix(captures, name):
    (file,) = captures.rglob(name)
    file.write_text(file.read_text(), encoding="utf-16")
    with pytest.raises(InputError, match=f"{name}: .*Save it as UTF-8"):
        load_capture(captures / file.relative_to(captures).parts[0])


@needs_shared_data
@pytest.mark.parametrize(
    ("name", "frames", "held_out", "skipped", "width"),
    [
        ("lego", 125, 25, 0, 800),
        ("fox", 50, 7, 17, 1080),
        ("bonsai", 292, 37, 0, 800),
        ("fern", 20, 3, 0, 504),
    ],
)
def test_real_captures(name, frames, held_out, skipped, width):
    capture = load_capture(SHARED / name)
    assert (len(capture.frames), len(capture.held_out_frames)) == (frames, held_out)
    assert (len(capture.skipped), capture.frames[0].camera.width) == (skipped, width)


@needs_shared_data
@pytest.mark.parametrize("model", sorted(SHARED.glob("**/sparse/*/")), ids=lambda path: "-".join(path.parts[-3::2]))
def test_every_real_model_agrees_with_colmap(model):
    theirs = pytest.importorskip("pycolmap").Reconstruction(model)
    (file,) = model.glob("images.*")
    cameras, images = read_cameras(file.with_stem("cameras")), read_images(file)
    assert sorted(image.name for image in images) == sorted(image.name for image in theirs.images.values())
    points = [[*point.xyz, *point.color] for point in theirs.points3D.values()]
    assert sorted(np.hstack(read_points(file.with_stem("points3D"))[1:]).tolist()) == sorted(points)
    for image in images:
        camera, same = cameras[image.camera_id], theirs.find_image_with_name(image.name)
        same.frame.rig_from_world.rotation.normalize()  # COLMAP keeps a rounded quaternion as it was written.
        np.testing.assert_allclose(image.world_from_camera()[:3], same.cam_from_world().inverse().matrix(), atol=1e-9)
        assert (camera.width, camera.height) == (same.camera.width, same.camera.height)
        pixel = distort(camera, np.array([0.3, -0.2, 1]))[0] * camera.intrinsics[:2] + camera.intrinsics[2:]
        np.testing.assert_allclose(pixel, same.camera.img_from_cam(np.array([0.3, -0.2, 1])), atol=1e-6)
