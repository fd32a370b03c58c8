"""What holds for any cameras: seeded random ones go through each format, and through the pose algebra."""

import dataclasses
import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import nerfjax
from nerfjax.data.load import load_cameras
from nerfjax.geometry import poses
from nerfjax.geometry.padding import middle, padded_camera, padded_image
from nerfjax.training.record import Record

pytestmark = pytest.mark.parametrize("seed", range(5))


def random_poses(rng, count=6):
    """From a table top to the whole Earth."""
    positions = rng.normal(size=(count, 3)) * 10 ** rng.uniform(-2, 2) + rng.normal(size=3) * 10 ** rng.uniform(0, 7)
    return poses.from_parts(Rotation.from_quat(rng.normal(size=(count, 4))).as_matrix(), positions)


def random_cameras(rng):
    sizes, focals = rng.integers(20, 4000, (6, 2)).tolist(), rng.uniform(100, 3000, 6)
    return [
        nerfjax.Camera(pose, np.array([focal, focal, width / 2, height / 2]), width, height)
        for pose, focal, (width, height) in zip(random_poses(rng), focals, sizes, strict=True)
    ]


def as_transforms(cameras):
    frames = [
        {"file_path": f"{i}.png", "transform_matrix": (c.world_from_camera * [1, -1, -1, 1]).tolist()}
        | {"w": c.width, "h": c.height, "fl_x": c.intrinsics[0]}
        for i, c in enumerate(cameras)
    ]
    return {"transforms.json": json.dumps({"frames": frames}, indent=1) + "\n"}


def as_colmap(cameras):
    models, images = "", ""
    for i, camera in enumerate(cameras):
        pose = np.linalg.inv(camera.world_from_camera)
        numbers = [*Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True), *pose[:3, 3]]
        models += f"{7 * i} PINHOLE {camera.width} {camera.height} {' '.join(map(str, camera.intrinsics))}\n"
        images += f"{99 - 3 * i} {' '.join(map(str, numbers))} {7 * i} {i}.png\n\n"
    return {"cameras.txt": models, "images.txt": images}


def assert_same(cameras, expected):
    for ours, theirs in zip(cameras, expected, strict=True):
        np.testing.assert_allclose(ours.world_from_camera, theirs.world_from_camera, rtol=0, atol=1e-7)
        assert (*ours.intrinsics, ours.width, ours.height) == (*theirs.intrinsics, theirs.width, theirs.height)


@pytest.mark.parametrize("texts", [as_transforms, as_colmap])
@pytest.mark.parametrize(
    ("start", "line_end"), [("", "\n"), ("", "\r\n"), ("\ufeff", "\n"), ("\ufeff\r\n", " \t\r\n\r\n")]
)
def test_text_formats_give_back_the_cameras_however_they_are_saved(tmp_path, seed, texts, start, line_end):
    cameras = random_cameras(np.random.default_rng(seed))
    for name, text in texts(cameras).items():
        (tmp_path / name).write_bytes((start + text.replace("\n", line_end)).encode())
    assert_same(load_cameras(tmp_path).values(), cameras)


def test_llff_gives_back_the_cameras(tmp_path, seed):
    cameras, rows = random_cameras(np.random.default_rng(seed)), []
    for camera in cameras:
        right, down, forward, position = camera.world_from_camera[:3].T
        size = camera.height, camera.width, camera.intrinsics[0]
        rows.append([*np.column_stack([down, right, -forward, position, size]).flat, 1, 2])
    np.save(tmp_path / "poses_bounds.npy", rows)
    assert_same(load_cameras(tmp_path).values(), cameras)


def test_a_runs_record_gives_back_its_cameras_and_settings(tmp_path, seed):
    rng = np.random.default_rng(seed)
    cameras = random_cameras(rng)
    capture = nerfjax.Capture([nerfjax.Frame(f"é/{i}", camera, tmp_path) for i, camera in enumerate(cameras)])
    configs = nerfjax.TrainConfig(seed=seed), nerfjax.SplatConfig(ssim_weight=rng.random())
    Record.of(capture, *configs).write(tmp_path)
    record = Record.read(tmp_path)
    assert (record.config, record.method_config, record.normalization) == (*configs, capture.normalization)
    assert_same(record.training_cameras.values(), cameras)


def test_poses_form_a_group_that_acts_rigidly(seed):
    rng = np.random.default_rng(seed)
    a, b, points = random_poses(rng), random_poses(rng), rng.normal(size=(6, 3))

    def assert_close(actual, expected):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-7)

    assert_close(poses.compose(a, b), a @ b)
    assert_close(poses.invert(a), np.linalg.inv(a))
    assert_close(poses.transform(poses.compose(a, b), points), poses.transform(a, poses.transform(b, points)))
    assert_close(poses.transform(poses.invert(a), poses.transform(a, points)), points)
    assert_close(np.linalg.norm(poses.rotate(a, points), axis=1), np.linalg.norm(points, axis=1))


def test_padding_keeps_each_pixels_ray_and_moment(seed):
    rng = np.random.default_rng(seed)
    camera = dataclasses.replace(random_cameras(rng)[0].resized(21, 14), readout=rng.uniform(-0.03, 0.03, 2))
    width, height = ([21, 14] + 2 * rng.integers(0, 9, 2)).tolist()
    image = rng.random((14, 21))
    area = middle(image.shape, (height, width))

    def rays_and_moments(camera):
        pixels = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), axis=-1) + 0.5
        moments = (pixels / [camera.width, camera.height] - 0.5) @ camera.readout
        return np.dstack([(pixels - camera.intrinsics[2:]) / camera.intrinsics[:2], moments])

    np.testing.assert_allclose(
        rays_and_moments(padded_camera(camera, width, height))[area], rays_and_moments(camera), atol=1e-12
    )
    np.testing.assert_array_equal(padded_image(image, width, height)[area], image)
