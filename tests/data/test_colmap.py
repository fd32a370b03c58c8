import struct

import numpy as np
import pytest

from nerfjax.data.load import load_cameras, load_capture
from nerfjax.geometry.lens import distort
from nerfjax.runtime.errors import InputError
from tests.data.tiny_captures import COLMAP_POSE, POSE, names, write_colmap_text, write_photos


@pytest.fixture
def model(tmp_path):
    write_photos(tmp_path, "images/a.jpg", "images/b 1 2.jpg")
    write_colmap_text(tmp_path / "sparse/0", ["b 1 2.jpg", "a.jpg"])
    return tmp_path / "sparse/0"


def write_binary(folder):
    pose = [float(field) for field in COLMAP_POSE.split()]
    (folder / "cameras.bin").write_bytes(struct.pack("<QIiQQ4d", 1, 4, 1, 16, 12, 20, 21, 7, 5))
    (folder / "images.bin").write_bytes(
        struct.pack("<QI7dI10sQ", 2, 9, *pose, 4, b"b 1 2.jpg", 0)
        + struct.pack("<I7dI6sQ2dq", 3, *pose, 4, b"a.jpg", 1, 1.5, 2.5, -1)
    )
    (folder / "points3D.bin").write_bytes(
        struct.pack("<QQ3d3BdQ", 2, 8, 1, 2, 3.5, 10, 20, 30, 0.1, 0)
        + struct.pack("<Q3d3BdQ2I", 2, 4, 5, 6, 0, 0, 255, 0.1, 1, 3, 0)
    )
    for file in folder.glob("*.txt"):
        file.unlink()


def rewrite(folder, old="", new="", **options):
    for file in folder.glob("*.txt"):
        file.write_text(file.read_text().replace(old, new), **options)


@pytest.mark.parametrize(
    "respell",
    [
        rewrite,
        write_binary,
        lambda folder: rewrite(folder, encoding="utf-8-sig", newline="\r\n"),
        lambda folder: rewrite(folder, "1.5 2.5 -1", ""),
        lambda folder: rewrite(folder, "1.5 2.5 -1\n", ""),
        lambda folder: rewrite(folder, "\n", " \n\n"),
    ],
    ids=["text", "binary", "windows", "blank observations", "no observations", "double spaced"],
)
def test_every_spelling_is_the_same_capture(tmp_path, model, respell):
    respell(model)
    capture = load_capture(tmp_path)
    assert names(capture.frames) == ["images/a.jpg", "images/b 1 2.jpg"]
    for frame in capture.frames:
        np.testing.assert_allclose(frame.camera.world_from_camera, POSE, atol=1e-12)
        assert frame.camera.intrinsics.tolist() == [20, 21, 7, 5]
    assert capture.points.tolist() == [[1, 2, 3.5], [4, 5, 6]]
    assert capture.point_colors.tolist() == [[10, 20, 30], [0, 0, 255]]


@pytest.mark.parametrize("place", ["sparse/3", "sparse", "colmap/sparse/0", "."])
@pytest.mark.parametrize("photo", ["images/a.jpg", "images_2/a.jpg", "a.jpg"])
def test_models_and_photos_are_found_in_the_usual_places(tmp_path, place, photo):
    write_photos(tmp_path, photo)
    write_colmap_text(tmp_path / place, ["a.jpg"])
    assert names(load_capture(tmp_path).frames) == names(load_capture(tmp_path / place).frames) == [photo]


def test_the_largest_model_is_read_unless_one_is_named(tmp_path, model):
    model.rename(model.with_name("1"))
    write_colmap_text(model, ["a.jpg"])
    capture = load_capture(tmp_path)
    assert len(capture.frames) == 2
    assert "Read sparse/1" in capture.notes[0]
    assert len(load_capture(model).frames) == 1


def test_a_model_may_have_no_points(tmp_path, model):
    (model / "points3D.txt").write_text("# none\n")
    assert load_capture(tmp_path).points.shape == (0, 3)
    write_binary(model)
    (model / "points3D.bin").write_bytes(bytes(8))
    assert load_capture(tmp_path).points.shape == (0, 3)
    (model / "points3D.bin").unlink()
    assert "points3D.bin is missing" in load_capture(tmp_path).notes[0]


def test_masks_are_found_by_either_naming(tmp_path, model):
    write_photos(tmp_path, "masks/a.jpg.png", "masks/b 1 2.png")
    assert [frame.mask.name for frame in load_capture(tmp_path).frames] == ["a.jpg.png", "b 1 2.png"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("PINHOLE", "FOV", "cameras.txt: line 2: .*FOV is not supported"),
        ("21 7 5", "21", "cameras.txt: line 2: PINHOLE has 4 parameters"),
        ("4 PINHOLE", "5 PINHOLE", "images.txt: .*camera, 4, is not in cameras.txt"),
        ("-3 4 a.jpg", "-3", "images.txt: line 4: expected"),
        (f"1.5 2.5 -1\n83 {COLMAP_POSE} 4 a.jpg", "\n83 1 0", "images.txt: line 4: expected"),
        ("-3 4 a.jpg", "nan 4 a.jpg", "images.txt: image 'a.jpg': NaN"),
        ("-3 4 a.jpg", "1e30 4 a.jpg", r"images.txt: image 'a.jpg': 1e\+30 in the pose"),
        ("0.7071067811865476", "0", "images.txt: .*singular"),
        ("6 0 0 255 0.1", "", "points3D.txt"),
    ],
)
def test_bad_text_names_the_file_and_the_cause(tmp_path, model, old, new, message):
    rewrite(model, old, new)
    with pytest.raises(InputError, match=message):
        load_capture(tmp_path)


@pytest.mark.parametrize("name", ["cameras.bin", "images.bin", "points3D.bin"])
def test_truncated_and_overclaiming_binaries_are_refused(tmp_path, model, name):
    write_binary(model)
    whole = (model / name).read_bytes()
    for data in [struct.pack("<Q", 2**60) + whole[8:], *(whole[:end] for end in range(len(whole)))]:
        (model / name).write_bytes(data)
        with pytest.raises(InputError, match=f"{name}.*truncated"):
            load_capture(tmp_path)


@pytest.mark.parametrize("writer", ["write_binary", "write_text"])
@pytest.mark.parametrize(
    "name",
    [
        *("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV"),
        *("SIMPLE_FISHEYE", "FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE", "OPENCV_FISHEYE"),
        "THIN_PRISM_FISHEYE",
    ],
)
def test_a_rig_written_by_colmap_projects_as_in_colmap(tmp_path, name, writer):
    pycolmap = pytest.importorskip("pycolmap", minversion="4.2")
    model = getattr(pycolmap.CameraModelId, name)
    parameters = pycolmap.Camera.create_from_model_id(1, model, 900.0, 1024, 768).params
    options = pycolmap.SyntheticDatasetOptions(
        num_rigs=1,
        num_cameras_per_rig=2,
        num_frames_per_rig=2,
        num_points3D=10,
        camera_model_id=model,
        camera_params=parameters + np.linspace(0.01, 0.05, len(parameters)),
    )
    reconstruction = pycolmap.synthesize_dataset(options)
    getattr(reconstruction, writer)(tmp_path)
    cameras = load_cameras(tmp_path)
    assert len(cameras) == 4
    point = np.array([0.5, -0.7, 0.6])
    for image in reconstruction.images.values():
        camera = cameras[f"images/{image.name}"]
        x, y, z, _ = np.linalg.solve(camera.world_from_camera, [*point, 1])
        pixel = distort(camera, np.array([x, y, z]))[0] * camera.intrinsics[:2] + camera.intrinsics[2:]
        np.testing.assert_allclose(pixel, image.project_point(point), atol=1e-6)
