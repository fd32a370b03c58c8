"""Against the `lpips` package, on random weights. With it, `python -m tests.test_lpips` prints its score."""

import pickle

import numpy as np
import pytest

from nerfjax import InputError
from nerfjax.lpips import CHANNELS, LAYERS, LINEAR_FILE, VGG_FILE, Lpips

safetensors = pytest.importorskip("safetensors.numpy")

PACKAGES_SCORE = 0.7625469
IMAGES = np.random.default_rng(1).random((2, 19, 21, 3), np.float32)


def write_weights(folder):
    rng, tensors, inputs = np.random.default_rng(0), {}, 3
    for block, outputs in zip(LAYERS, CHANNELS, strict=True):
        for n in block:
            tensors[f"features.{n}.weight"] = (rng.random((outputs, inputs, 3, 3), np.float32) - 0.5) * 2 / inputs**0.5
            tensors[f"features.{n}.bias"], inputs = rng.random(outputs, np.float32) - 0.5, outputs
    safetensors.save_file(tensors, folder / VGG_FILE)
    linear = {str(50 - i): rng.random(count, np.float32) for i, count in enumerate(CHANNELS)}
    parts = [pickle.dumps(x, 2) for x in (1, 2, {}, [*linear], sorted(linear))]
    parts += [len(linear[key]).to_bytes(8, "little") + linear[key].tobytes() for key in sorted(linear)]
    (folder / LINEAR_FILE).write_bytes(b"".join(parts))
    return tensors, [*linear.values()]


def test_the_score_is_the_packages_and_masked_pixels_do_not_count(tmp_path):
    write_weights(tmp_path)
    lpips, mask = Lpips.load(tmp_path), np.ones((19, 21), bool)
    assert lpips(*IMAGES, mask) == pytest.approx(PACKAGES_SCORE, rel=1e-4)
    mask[:, 10:] = False
    assert lpips(IMAGES[0], np.where(mask[..., None], *IMAGES), mask) == 0

    for name in VGG_FILE, LINEAR_FILE:
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:3000])
        with pytest.raises(InputError, match=f"{name}: cannot read"):
            Lpips.load(tmp_path)


if __name__ == "__main__":
    import tempfile
    from pathlib import Path

    import lpips
    import torch

    with tempfile.TemporaryDirectory() as scratch:
        tensors, linear = write_weights(Path(scratch))
    theirs = lpips.LPIPS(net="vgg", pnet_rand=True, pretrained=False, verbose=False)
    for name, parameter in theirs.net.named_parameters():
        parameter.data = torch.tensor(tensors["features." + name.partition(".")[2]])
    for layer, weights in zip(theirs.lins, linear, strict=True):
        layer.model[1].weight.data = torch.tensor(weights).reshape(1, -1, 1, 1)
    print(theirs(*torch.tensor(IMAGES).permute(0, 3, 1, 2)[:, None], normalize=True).item())
