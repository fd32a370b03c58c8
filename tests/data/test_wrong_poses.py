"""Poses that a capture's own contents show to be wrong."""

import dataclasses
import struct

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import nerfjax
from tests.data.tiny_captures import names, write_photos

COUNT = 12
POINTS = np.random.default_rng(0).uniform(-1, 1, (40, 3))
IDS = np.random.default_rng(0).permutation(1000)[:40]


@pytest.fixture(params=["txt", "bin"])
def load(request, tmp_path):
    """Loads a model of 800x600 images, whose poses are off by some degrees each."""
    write_photos(tmp_path / "images", *(f"{i:02}.png" for i in range(COUNT)))

    def load(degrees=(0,) * COUNT, respell=lambda pixels: pixels, points=POINTS, tracked=True):
        images = []
        for i, error in enumerate(degrees):
            rotation = Rotation.from_euler("y", 30 * i, degrees=True)
            local = rotation.apply(POINTS) + np.array([0, 0, 4])
            pixels = respell(600 * local[:, :2] / local[:, 2:] + (400, 300) + np.sin(local[:, :2] * 99))
            wrong = Rotation.from_euler("x", error, degrees=True)
            pose = [*(wrong * rotation).as_quat(scalar_first=True), *wrong.apply([0, 0, 4])]
            seen = [(1.5, 2.5, -1)] * 1100 + [(*pixel, id) for pixel, id in zip(pixels, IDS, strict=True)]
            images.append((i + 1, pose, f"{i:02}.png", seen))
        track = [number for i in range(COUNT * tracked) for number in (i + 1, 0)]
        (write_text if request.param == "txt" else write_binary)(tmp_path, images, points, track)
        return nerfjax.load_capture(tmp_path)

    return load


def write_text(folder, images, points, track):
    lines = [[[id, *pose, 1, name], [x for triple in seen for x in triple]] for id, pose, name, seen in images]
    files = {
        "cameras": [[1, "SIMPLE_PINHOLE 800 600 600 400 300"]],
        "images": [line for pair in lines for line in pair],
        "points3D": [[id, *point, "9 9 9 1", *track] for id, point in zip(IDS, points, strict=True)],
    }
    for name, rows in files.items():
        (folder / f"{name}.txt").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))


def write_binary(folder, images, points, track):
    files = {
        "cameras": [struct.pack("<IiQQ3d", 1, 0, 800, 600, 600, 400, 300)],
        "images": [
            struct.pack("<I7dI7sQ", id, *pose, 1, name.encode(), len(seen))
            + b"".join(struct.pack("<2dq", *triple) for triple in seen)
            for id, pose, name, seen in images
        ],
        "points3D": [
            struct.pack(f"<Q3d3BdQ{len(track)}I", id, *point, 9, 9, 9, 1, len(track) // 2, *track)
            for id, point in zip(IDS, points, strict=True)
        ],
    }
    for name, records in files.items():
        (folder / f"{name}.bin").write_bytes(struct.pack("<Q", len(records)) + b"".join(records))


def uncropped(pixels):
    return 2 * pixels + (300, 0)


@pytest.mark.parametrize(
    "respell",
    [lambda xy: xy, lambda xy: xy * 4, uncropped, lambda xy: xy - (400, 300), lambda xy: xy * 0],
    ids=["as they are", "before the cameras were resized", "or cropped", "from the centre", "placeholders"],
)
def test_right_poses_raise_no_alarm(load, respell):
    capture = load(respell=respell)
    assert len(capture.frames) == COUNT
    assert [note.split()[0] for note in capture.notes] == ["Scaled"]


@pytest.mark.parametrize("degrees", [4, 40, 180])
def test_overwritten_poses_are_refused(load, degrees):
    with pytest.raises(nerfjax.InputError, match=r"images\.(txt|bin): 12 of 12 poses are wrong: that of images/00"):
        load([degrees] * COUNT)


@pytest.mark.parametrize("respell", [lambda xy: xy, uncropped])
def test_one_wrong_pose_is_left_out_and_moves_no_other_between_the_splits(load, respell):
    capture = load([5 * (i == 3) for i in range(COUNT)], respell)
    assert capture.skipped == ("images/03.png",)
    assert names(capture.held_out_frames) == ["images/00.png", "images/08.png"]
    assert len(capture.frames) == COUNT - 1
    assert "1 of 12 poses are wrong" in capture.notes[-1]


def test_loose_poses_are_named(load):
    assert "12 images miss their own observations by up to 9 pixels" in load([1] * COUNT).notes[0]


def test_points_that_were_replaced_do_not_condemn_the_poses(load):
    capture = load(points=POINTS[::-1], tracked=False)
    assert len(capture.frames) == COUNT
    assert "Either the points were replaced" in capture.notes[0]


def frames_at(*xs, origin=0.0):
    camera, frames = nerfjax.Camera(np.eye(4), np.array([4.0, 4, 2, 2]), 4, 4), []
    for i, x in enumerate(xs):
        pose = np.eye(4)
        pose[0, 3] = origin + x
        moved = dataclasses.replace(camera, world_from_camera=pose)
        frames.append(nerfjax.Frame(str(i), moved, np.zeros((4, 4, 3), np.uint8)))
    return frames


@pytest.mark.parametrize("xs", [(0, 1, 1e30), (0, 1, -1e7), (0, 0, 1e30), (*range(20), 1e6)])
def test_an_absurd_pose_is_refused(xs):
    with pytest.raises(nerfjax.InputError, match=f"frame '{len(xs) - 1}'"):
        nerfjax.Capture(frames_at(*xs))


def test_absurd_points_are_refused():
    with pytest.raises(nerfjax.InputError, match=r"1e\+30 in the points"):
        nerfjax.Capture(frames_at(0, 1), np.array([[0, -1e30, 0]]))


def test_a_stray_camera_does_not_shrink_the_scene():
    assert nerfjax.Capture(frames_at(0, 1, 2, 3, 4, 900)).normalization.scale == 0.5


@pytest.mark.parametrize("origin", [0, 6.4e6])
def test_a_tripod_and_the_earths_coordinates_are_not_absurd(origin):
    capture = nerfjax.Capture(frames_at(*np.arange(9) * 1e-8, 2, origin=origin))
    assert capture.normalization.scale == pytest.approx(1 / 1.8)


def test_the_rounding_of_a_tripods_poses_is_not_the_scenes_size():
    assert nerfjax.Capture(frames_at(*np.arange(9) * 1e-8)).normalization.scale == 1
