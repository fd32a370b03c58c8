"""A camera whose photos went through a Bayer mosaic, beside one whose photos did not."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import ndimage

import nerfjax
from nerfjax.data.media.images import load_view
from nerfjax.geometry import poses
from nerfjax.geometry.padding import middle, padded_camera
from nerfjax.methods.drive.start import demosaicing
from nerfjax.scene.false_color import details

HEIGHT, WIDTH = 150, 70
RNG = np.random.default_rng(0)
APPLY = jax.jit(lambda false_color, *arguments: false_color.apply(*arguments))


def scene(height=HEIGHT, width=WIDTH):
    grain, tint = (
        ndimage.gaussian_filter(RNG.normal(size=(height, width, n)), (x, x, 0)) for n, x in [(1, 0.6), (3, 8)]
    )
    return (0.5 + 0.3 * grain + tint).clip(0, 1).astype(np.float32)


def demosaiced(rgb):
    measured = (np.indices(rgb.shape[:2]) % 2).sum(axis=0)[..., None] == np.arange(3)
    tent = np.outer([1, 2, 1], [1, 2, 1])[..., None]
    return ndimage.correlate(1.0 * rgb * measured, tent) / ndimage.correlate(1.0 * measured, tent)


def frames(photos, sensor=0, speed=1.0):
    camera = nerfjax.Camera(np.eye(4), np.array([50, 50, WIDTH / 2, HEIGHT / 2]), WIDTH, HEIGHT, sensor=sensor)
    cameras = [dataclasses.replace(camera, world_from_camera=poses.mount((speed * i, 0, 0)), time=i) for i in range(12)]
    return [nerfjax.Frame(f"{sensor}/{x.time}", x, np.uint8(255 * photos() + 0.5)) for x in cameras]


@pytest.fixture(scope="module")
def fitted():
    clean, fringed = frames(scene), frames(lambda: demosaiced(scene()), sensor=1)
    return demosaicing.fit(demosaicing.fringed_photos(clean + fringed, 1), 1), clean[0].camera, fringed[0].camera


def test_a_new_picture_gets_the_fringes_of_the_camera_that_has_them(fitted):
    false_color, clean, fringed = fitted
    photo = demosaiced(truth := scene())
    picture = np.float32(photo.mean(axis=-1, keepdims=True) + truth - truth.mean(axis=-1, keepdims=True))
    before, after = (np.square(x - photo).mean(axis=(1, 2)) for x in (picture, APPLY(false_color, picture, fringed)))
    assert (after < before)[1:-1].all(), "in every row, so also where strips meet"

    terms, least = np.dstack(details(picture.mean(axis=-1))), 0
    for place in np.s_[::2, ::2], np.s_[::2, 1::2], np.s_[1::2, ::2], np.s_[1::2, 1::2]:
        least += np.linalg.lstsq(terms[place].reshape(-1, 4), (photo - picture)[place].reshape(-1, 3))[1].sum()
    assert before.mean() - after.mean() > 0.9 * (before.mean() - least / photo.size), "of a fit that knows the mosaic"
    assert (APPLY(false_color, picture, clean) == picture).all()


def test_fringes_stay_with_the_cameras_own_pixels(fitted):
    (false_color, _, camera), picture = fitted, scene(HEIGHT + 7, WIDTH + 6)
    inner = middle((HEIGHT, WIDTH), picture.shape)
    padded = np.asarray(APPLY(false_color, picture, padded_camera(camera, WIDTH + 6, HEIGHT + 7)))
    own = np.asarray(APPLY(false_color, picture := picture[inner], camera))
    assert (
        padded[inner][1:-1, 1:-1] == pytest.approx(own[1:-1, 1:-1], abs=1e-6) and np.abs(own - picture).mean() > 0.005
    )
    for change in {"sensor": -1}, *({"intrinsics": camera.intrinsics + x} for x in ([1, 1, 0, 0], [0, 0, 0.5, 0])):
        assert (APPLY(false_color, picture, dataclasses.replace(camera, **change)) == picture).all()


def test_nothing_is_fitted_to_photos_that_cannot_show_a_mosaic():
    photo, fringed = demosaiced(scene()), frames(lambda: demosaiced(scene()))
    assert demosaicing.fringed_photos(fringed, 1) and not demosaicing.fringed_photos(fringed[:7], 1)
    assert not demosaicing.fringed_photos(frames(lambda: photo), 1)
    assert not demosaicing.fringed_photos(frames(lambda: demosaiced(scene()), speed=0.1), 1)
    assert not demosaicing.fringed_photos([dataclasses.replace(x, mask=np.zeros((HEIGHT, WIDTH))) for x in fringed], 1)


def test_one_photo_with_other_intrinsics_is_only_left_out():
    first, *rest = frames(lambda: demosaiced(scene()))
    odd = dataclasses.replace(first, camera=dataclasses.replace(first.camera, intrinsics=first.camera.intrinsics + 0.3))
    assert [x.name for x in demosaicing.fringed_photos([odd, *rest], 1)[0]] == [x.name for x in rest]


def test_lines_along_the_road_do_not_pass_for_a_mosaic():
    log = nerfjax.load_capture("demo-street:frames=12,width=48,height=32,beams=16,columns=180")
    assert not demosaicing.fringed_photos(log.training_frames, 1)


@pytest.mark.slow
def test_a_saved_run_and_its_simulator_have_the_fringes(tmp_path):
    log = nerfjax.load_capture("demo-street:frames=24,cameras=1,width=96,height=64,beams=16,columns=180")
    photos = [demosaiced(load_view(x, keep_lens=True).rgba[..., [1, 1, 1]]) for x in log.frames]
    taken = [dataclasses.replace(x, image=np.uint8(y)) for x, y in zip(log.frames, photos, strict=True)]
    log, config = dataclasses.replace(log, frames=taken, source=None), nerfjax.DriveConfig(max_splats=8000)
    nerfjax.train(log, tmp_path, nerfjax.TrainConfig(steps=200), config, show_progress=False)
    run, frame = nerfjax.Run(tmp_path), log.held_out_frames[0]
    drawn = np.asarray(run.render(frame.camera).rgb)
    ours, theirs = (np.diff(np.float32(x[..., 0]) - x[..., 2], 2).ravel() for x in (drawn, frame.image))
    assert np.corrcoef(ours, theirs)[0, 1] > 0.4, "the street is grey, so all of its colour is the camera's"
    simulated = nerfjax.Simulator(tmp_path).step(float(frame.camera.time)).cameras["front"].rgb
    assert np.abs(simulated - 255 * drawn.clip(0, 1)).mean() < 0.5
