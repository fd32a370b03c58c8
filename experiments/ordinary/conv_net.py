"""A convolutional classifier fed from JPEGs. `--fault` decodes each batch as it is needed, and not once beforehand."""

import argparse
import io
import itertools
import time
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

parser = argparse.ArgumentParser()
parser.add_argument("--fault", action="store_true")
parser.add_argument("--scale", type=int, default=1)
args = parser.parse_args()
SIDE, CHANNELS, BATCH, STEPS = 32 * args.scale, 8 * args.scale, 8, 16 if args.fault else 100

photo = io.BytesIO()
Image.fromarray(np.random.default_rng(0).integers(0, 256, (600, 600, 3), np.uint8)).save(photo, "JPEG")


def decode() -> np.ndarray:
    return np.asarray(Image.open(photo).resize((SIDE, SIDE)))


def batches() -> Iterator[np.ndarray]:
    while True:
        yield np.stack([decode() for _ in range(BATCH)])


def loss(kernels: list[jax.Array], images: jax.Array) -> jax.Array:
    x = images / 255
    for number, kernel in enumerate(kernels):
        with jax.named_scope(f"conv{number}"):
            x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
            x = jax.nn.relu(x)
    return -jax.nn.log_softmax(x.mean((1, 2)))[:, 0].mean()


@jax.jit
def update(kernels: list[jax.Array], images: jax.Array) -> list[jax.Array]:
    return jax.tree.map(lambda kernel, grad: kernel - 0.01 * grad, kernels, jax.grad(loss)(kernels, images))


loader = batches() if args.fault else itertools.cycle(jax.device_put(list(itertools.islice(batches(), 4))))
kernels = [jnp.full((3, 3, inputs, CHANNELS), 0.02, jnp.float32) for inputs in (3, CHANNELS, CHANNELS)]
kernels = jax.block_until_ready(update(kernels, next(loader)))
began = time.perf_counter()
for images in itertools.islice(loader, STEPS):
    kernels = update(kernels, images)
jax.block_until_ready(kernels)
print("seconds a step:", (time.perf_counter() - began) / STEPS)
