"""Inputs for `composite`."""

import functools

import numpy as np

from pallas_kernels import scenes
from pallas_kernels.bin_tiles.cases import CHECK_CAPACITY, OVERFLOWING_CAPACITY, binned
from pallas_kernels.case import Case, Work, size_in_bytes
from pallas_kernels.composite import composite
from pallas_kernels.composite.segments import SMALLEST_BUFFER
from pallas_kernels.project.cases import projected
from pallas_kernels.scenes import Scene
from pallas_kernels.splatting import TILE_PIXELS


def from_scene(
    scene: Scene, capacity: int | None = None, channels: int | None = None, with_depth: bool = False, blank: int = 0
) -> Case:
    """Blends the scene's colours, or `channels` random ones. Work counts every pair, even behind opaque pixels."""
    splats, colors = projected(scene)
    features = colors if channels is None else np.random.default_rng(0).normal(size=(len(colors), channels))
    bins = binned(splats, scene, capacity)
    pairs, planes = int(bins.starts[-1]), features.shape[1] + with_depth
    inputs = splats, features.astype(np.float32)
    traffic = size_in_bytes(inputs) + 4 * pairs + 4 * scene.width * scene.height * (planes + 1)
    return Case(
        composite,
        inputs,
        {**scene.size, "with_depth": with_depth, "blank": blank},
        forward=Work(pairs * TILE_PIXELS * (8 + 2 * planes), traffic),
        backward=Work(pairs * TILE_PIXELS * (20 + 4 * planes), traffic + size_in_bytes(inputs)),
        constants=(bins,),
    )


CHECKS = scenes.as_cases(scenes.CHECKS, functools.partial(from_scene, capacity=CHECK_CAPACITY, with_depth=True)) | {
    "overflow_one_channel": lambda: from_scene(scenes.CHECKS["opaque"](), OVERFLOWING_CAPACITY, channels=1),
    "eleven_channels": lambda: from_scene(scenes.CHECKS["odd_size"](), CHECK_CAPACITY, channels=11),
    "cut_lists_blank_channels": lambda: from_scene(
        scenes.random_scene(7000, 20, 8, pixels=0.3, spread=0.2, opacity_logit=-3), SMALLEST_BUFFER, 4, True, blank=2
    ),
}
BENCHMARKS = scenes.as_cases(scenes.BENCHMARKS, from_scene)
