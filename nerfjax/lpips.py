"""LPIPS (Zhang et al. 2018), version 0.1 on VGG-16: how unlike two images look. It is 0 for equal ones."""

import importlib.util
import io
import pickletools
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nerfjax.runtime import environment
from nerfjax.runtime.errors import InputError

HUB_MODEL, VGG_FILE, LINEAR_FILE = "timm/vgg16.tv_in1k", "model.safetensors", "vgg.pth"
LAYERS = (0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)
"""Torchvision's numbers for the convolutions of each block."""
CHANNELS = 64, 128, 256, 512, 512
_MEAN, _SPREAD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


class Lpips(NamedTuple):
    """For each block, its convolutions' kernels and biases, and the weight of each channel that it puts out."""

    blocks: list[list[tuple[Array, Array]]]
    linear: list[Array]

    @classmethod
    def load(cls, folder: Path | None = None) -> Self:
        """From a folder's two files; or else from Hugging Face, and from the `lpips` package, which is not imported."""
        safetensors = environment.import_extra("safetensors", "lpips")
        linear = _linear_weights(folder / LINEAR_FILE if folder else _packaged())
        vgg = folder / VGG_FILE if folder else _downloaded()
        try:
            with safetensors.safe_open(vgg, "numpy") as file:
                names = [[(f"features.{n}.weight", f"features.{n}.bias") for n in block] for block in LAYERS]
                blocks = jax.tree.map(lambda name: np.float32(file.get_tensor(name)), names)
        except (OSError, safetensors.SafetensorError) as error:
            raise InputError(f"{vgg}: cannot read VGG-16's weights ({error}). Take the file from {HUB_MODEL}") from None
        return jax.device_put(cls(blocks, list[Any](linear)))

    @jax.jit
    def __call__(self, image: Array, target: Array, mask: Array) -> Array:
        """Masked pixels are black in both, and are left out of the means. NaN for an image under 16 pixels a side."""
        both = (jnp.stack([jnp.clip(image, 0, 1), target]) * mask[..., None] - _MEAN) / _SPREAD
        counts, total = mask[None, ..., None].astype(jnp.float32), jnp.float32(0)
        for number, (block, weights) in enumerate(zip(self.blocks, self.linear, strict=True)):
            if number:
                both, counts = (
                    lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") for x in (both, counts)
                )
            for kernel, bias in block:
                layout = "NHWC", "OIHW", "NHWC"
                both = lax.conv_general_dilated(
                    both, kernel, (1, 1), "SAME", dimension_numbers=layout, precision="highest"
                )
                both = jax.nn.relu(both + bias)
            ours, theirs = both / (jnp.linalg.norm(both, axis=-1, keepdims=True) + 1e-10)
            total += (weights * jnp.square(ours - theirs) * counts[0]).sum() / counts.sum()
        return total


def _downloaded() -> Path:
    hub = environment.import_extra("huggingface_hub", "lpips")
    try:
        return Path(hub.hf_hub_download(HUB_MODEL, VGG_FILE))
    except OSError as error:
        raise InputError(f"cannot download {HUB_MODEL} ({error}). Give a folder with --lpips_weights") from None


def _packaged() -> Path:
    if not ((package := importlib.util.find_spec("lpips")) and package.origin):
        raise InputError("LPIPS's weights are missing: pip install --no-deps lpips, or give --lpips_weights")
    return Path(package.origin).parent / "weights" / "v0.1" / LINEAR_FILE


def _linear_weights(path: Path) -> list[np.ndarray]:
    """PyTorch's old format is five pickles, and then each tensor's length and floats. Nothing is unpickled.

    The fourth pickle gives the tensors' numeric keys in the model's order, and the fifth in the file's.
    """
    try:
        file = io.BytesIO(path.read_bytes())
        texts = [[x for _, x, _ in pickletools.genops(file) if isinstance(x, str) and x.isdecimal()] for _ in range(5)]
        stored = {key: np.frombuffer(file.read(4 * int.from_bytes(file.read(8), "little")), "<f4") for key in texts[4]}
        weights = [stored[key] for key in texts[3]]
        if tuple(map(len, weights)) != CHANNELS:
            raise ValueError("they are for another network")
    except (OSError, ValueError, KeyError, OverflowError) as error:
        raise InputError(
            f"{path}: cannot read LPIPS's weights ({error}). Take the file from the lpips package"
        ) from None
    return weights
