import jax
import numpy as np
import pytest

import nerfjax
from nerfjax.data.media.images import load_view
from tests.training.flat_color import FlatColor, FlatColorConfig

PHOTO = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
DISTORTION = np.array([0.3, 0, 0, 0, 0, 0, 0, 0])


def frame(lens):
    distortion = 0 * DISTORTION if lens == "pinhole" else DISTORTION
    return nerfjax.Frame(lens, nerfjax.Camera(np.eye(4), np.array([12.0, 12, 8, 8]), 16, 16, lens, distortion), PHOTO)


@pytest.mark.parametrize("image_memory_gib", [None, 0], ids=["resident", "streamed"])
@pytest.mark.parametrize(
    ("handles_lenses", "lenses", "handed_lens"),
    [
        (True, ["opencv", "pinhole"], "opencv"),
        (True, ["fisheye"], "fisheye"),
        (True, ["fisheye", "opencv"], "fisheye+opencv"),
        (False, ["opencv"], "pinhole"),
    ],
)
def test_photos_stay_distorted_for_a_method_that_handles_their_lenses(
    tmp_path, monkeypatch, handles_lenses, lenses, handed_lens, image_memory_gib
):
    handed, sample_batch = [], FlatColor.sample_batch

    def recording_sample_batch(method, views, state, key):
        due = views.order[state.step % len(views.order)]
        jax.debug.callback(lambda *x: handed.append(x), *jax.tree.map(lambda x: x[due], (views.cameras, views.images)))
        return sample_batch(method, views, state, key)

    monkeypatch.setattr(FlatColor, "handles_lenses", handles_lenses)
    monkeypatch.setattr(FlatColor, "sample_batch", recording_sample_batch)
    frames = [frame(lens) for lens in lenses]
    config = nerfjax.TrainConfig(steps=len(frames), image_memory_gib=image_memory_gib)
    nerfjax.train(nerfjax.Capture(frames), tmp_path, config, FlatColorConfig(), show_progress=False)

    if handed_lens == "pinhole":
        expected = {(0, load_view(frame).rgba[..., :3].tobytes()) for frame in frames}
        assert (0, PHOTO.tobytes()) not in expected
    else:
        expected = {(float(np.float32(frame.camera.distortion[0])), PHOTO.tobytes()) for frame in frames}
    assert {camera.lens for camera, _ in handed} == {handed_lens}
    assert {
        (float(camera.distortion[:24].sum()), np.asarray(rgba)[..., :3].tobytes()) for camera, rgba in handed
    } == expected
