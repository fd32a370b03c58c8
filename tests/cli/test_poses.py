import sys

import numpy as np
import pytest
from PIL import ExifTags, Image
from scipy import ndimage
from scipy.spatial import procrustes
from scipy.spatial.transform import Rotation

from nerfjax.cli.main import main
from nerfjax.data.load import load_capture
from nerfjax.data.poses import pairs_to_match
from tests.data.tiny_captures import write_colmap_text, write_photos

POSITIONS = np.array([[-0.9, 0, 0], [-0.4, 0.6, 0.2], [0, -0.6, 0], [0.5, 0.5, -0.2], [0.9, -0.2, 0.2]])
TARGETS = np.array([[0, 0.2, 2.5], [0.2, 0, 2.5], [-0.2, 0, 2.5], [0, -0.2, 2.5], [0.1, 0.1, 2.5]])
WALLS = np.array([[0.9, 0.5, 1], [-0.9, 0.5, 1], [0, -1, 1]])
WIDTH, HEIGHT, FOCAL = 200, 150, 240


def photo_of_a_corner(position, target):
    """Three blotchy walls that meet at z = 3.

    Photos fix a focal length only if the camera turns between them, and not always towards the same point.
    """
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(400, 400)), 2)
    rows, columns = np.indices((HEIGHT, WIDTH)) + 0.5
    rays = np.stack([columns - WIDTH / 2, rows - HEIGHT / 2, np.full(rows.shape, FOCAL)], axis=-1)
    rays = rays @ Rotation.align_vectors([target - position], [[0, 0, 1]])[0].as_matrix().T
    hits = position + np.min((3 - WALLS @ position) / (rays @ WALLS.T), axis=-1, keepdims=True) * rays
    levels = ndimage.map_coordinates(texture, [200 + 90 * hits[..., 1], 200 + 90 * hits[..., 0]], order=1)
    return Image.fromarray((128 + 400 * levels).clip(0, 255).astype(np.uint8))


def failure(capsys, *arguments):
    with pytest.raises(SystemExit):
        main([*map(str, arguments)])
    return capsys.readouterr().err


def test_photos_are_posed_where_they_were_taken(tmp_path, capsys):
    pytest.importorskip("pycolmap", minversion="4.2")
    photos, out, exif = tmp_path / "my photos", tmp_path / "out", Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    (photos / "left").mkdir(parents=True)
    names = ["a 1.JPG", "b.jpg", "c é.jpg", "d.jpg", "left/e.jpg"]
    for name, position, target in zip(names, POSITIONS, TARGETS, strict=True):
        photo_of_a_corner(position, target).save(photos / name, quality=95, exif=exif)
    write_photos(photos, "blank.jpg", "masks/b.png")

    main(["poses", f"--data={photos}", f"--out={out}"])
    printed = capsys.readouterr()
    assert "Posed 5 of 6" in printed.out and "blank.jpg" in printed.out and "Matching pairs: 15 of 15" in printed.err
    assert sorted(path.name for path in out.iterdir()) == ["images", "sparse"]
    capture = load_capture(out)
    cameras = [frame.camera for frame in capture.frames]
    assert procrustes(POSITIONS, [camera.position for camera in cameras])[2] < 0.01
    assert {(camera.width, camera.height, *camera.intrinsics[2:]) for camera in cameras} == {(200, 150, 100, 75)}
    assert len({camera.intrinsics[0] for camera in cameras}) == 1 and len(capture.points) > 50
    assert cameras[0].intrinsics[0] == pytest.approx(FOCAL, rel=0.02)


def test_photos_with_nothing_in_common_leave_nothing_behind(tmp_path, capsys):
    pytest.importorskip("pycolmap", minversion="4.2")
    write_photos(tmp_path, "a.png", "b.png", "c.png", size=(64, 48))
    assert "could not be posed" in failure(capsys, "poses", f"--data={tmp_path}")
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("folder", [".", "images"])
def test_training_on_bare_photos_says_to_pose_them(tmp_path, capsys, folder):
    write_photos(tmp_path / "my photos" / folder, "a.JPG")
    message = failure(capsys, "train", f"--data={tmp_path / 'my photos'}", f"--out={tmp_path / 'run'}")
    assert f"nerfjax poses --data='{tmp_path}/my photos'" in message


def test_mistakes_are_named(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    assert "nowhere: No such file" in failure(capsys, "poses", f"--data={tmp_path / 'nowhere'}")
    write_photos(tmp_path, "a.png", "b.png")
    assert "holds 2 photos" in failure(capsys, "poses", f"--data={tmp_path}")
    write_photos(tmp_path, "c.png")
    assert "poses extra" in failure(capsys, "poses", f"--data={tmp_path}")
    write_colmap_text(tmp_path / "sparse/0", ["a.png"])
    assert "poses here already" in failure(capsys, "poses", f"--data={tmp_path}")


def test_a_long_sequence_is_matched_in_linear_time_and_can_close_its_loops():
    pairs = pairs_to_match(3000, "auto")
    assert len(pairs) < 12 * 3000 and {(1500, 1501), (0, 2970)} <= set(pairs)
    assert len(pairs_to_match(150, "auto")) == 150 * 149 // 2
