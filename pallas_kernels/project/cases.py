"""Inputs for `project`."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.spatial.transform import Rotation

from pallas_kernels import scenes
from pallas_kernels.case import Case, Work, index_last, size_in_bytes
from pallas_kernels.lenses import Lens
from pallas_kernels.project import project, project_planes
from pallas_kernels.project.camera import Pinhole
from pallas_kernels.project.lidar import HalfTurn
from pallas_kernels.project.maths import BLOCK, Planes, View
from pallas_kernels.scenes import Scene, random_scene
from pallas_kernels.splatting import Splats

GEOMETRY_FLOPS, SHUTTER_FLOPS, FLOPS_PER_COEFFICIENT, LIDAR_FLOPS, LENS_FLOPS = 230, 110, 9, 420, 250
CAMERA_FROM_LIDAR = np.array([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])


def from_scene(scene: Scene) -> Case:
    return as_in_training(_still(scene))


def as_in_training(case: Case) -> Case:
    def op(planes: Planes, *view: Any, implementation: Any, sensor: str = "camera", **options: Any) -> Any:
        kind: Any = Pinhole if sensor == "camera" else HalfTurn
        return index_last(project_planes(planes, View(*view), kind(**options), implementation))

    return dataclasses.replace(case, op=op, inputs=(Planes(*index_last(case.inputs[:5])), *case.inputs[5:]))


def _still(scene: Scene, antialiased: bool = False) -> Case:
    flops = GEOMETRY_FLOPS + FLOPS_PER_COEFFICIENT * scene.sh.shape[1]
    return _case(scene.arrays, {**scene.size, "near": 0.2, "antialiased": antialiased}, flops)


def _shutter(scene: Scene) -> Case:
    flops = GEOMETRY_FLOPS + SHUTTER_FLOPS + FLOPS_PER_COEFFICIENT * scene.sh.shape[1]
    view, shown = moving_view(scene, scene.world_from_camera, [*scene.intrinsics, 0.01, 0.03, 0.02])
    return _case((*scene[:5], *view), {**scene.size, "near": 0.2, "tight_frustum": True}, flops, shown)


def _through(scene: Scene, lens: Lens, trusted: float) -> Case:
    """With a little of every kind of distortion that the lens has."""
    numbers = np.random.default_rng(0).uniform(-0.004, 0.004, lens.size)
    calibration = np.array([*scene.intrinsics, *numbers, trusted, 1.1], np.float32)
    flops = GEOMETRY_FLOPS + LENS_FLOPS + FLOPS_PER_COEFFICIENT * scene.sh.shape[1]
    return _case((*scene.arrays[:6], calibration), {**scene.size, "near": 0.2, "lens": lens}, flops)


def _all_round(scene: Scene) -> Scene:
    """With an image that spans 230 degrees of a fisheye."""
    return scene._replace(intrinsics=np.array([scene.width / 4, scene.width / 4, *scene.intrinsics[2:]], np.float32))


def _lidar(scene: Scene) -> Case:
    calibration = [-0.3, scene.height / 0.6, 0.025, -0.016, 0.5]
    view, shown = moving_view(scene, scene.world_from_camera @ CAMERA_FROM_LIDAR, calibration)
    return _case((*scene[:4], scene.sh[:, 0], *view), {**scene.size, "sensor": "lidar"}, LIDAR_FLOPS, shown)


def moving_view(scene: Scene, pose: np.ndarray, calibration: list[float]) -> tuple[list[np.ndarray], np.ndarray]:
    """Every block has a pose and a twist of its own, and every third is hidden."""
    blocks, rng = len(scene.means) // BLOCK, np.random.default_rng(0)
    poses = np.tile(pose, (blocks, 1, 1))
    poses[:, :3] = Rotation.from_rotvec(rng.normal(0, 0.05, (blocks, 3))).as_matrix() @ poses[:, :3]
    twists = rng.normal(size=(blocks, 6)) * np.repeat([5, 0.5], 3)
    return [np.asarray(x, np.float32) for x in (poses, calibration, twists)], np.arange(blocks) % 3 != 2


def _case(inputs: tuple[Any, ...], options: dict[str, Any], flops: int, *constants: np.ndarray) -> Case:
    count, read = len(inputs[0]), size_in_bytes(inputs[:5])
    written = count * 4 * (12 if "sensor" in options else 10)
    forward, backward = Work(count * flops, read + written), Work(2 * count * flops, 2 * read + written)
    return Case(project, inputs, options, forward, backward, constants)


def projected(scene: Scene) -> tuple[Splats, Array]:
    """What the later ops take."""
    return _project(*scene.arrays, **scene.size)


_project = jax.jit(functools.partial(project, near=0.2, implementation="xla"), static_argnames=("width", "height"))

CHECKS = scenes.as_cases(scenes.CHECKS, _still) | {
    "antialiased_degree_1": lambda: _still(random_scene(77, 16, 8, pixels=0.5, sh_degree=1), antialiased=True),
    "one_gaussian_degree_0": lambda: _still(random_scene(1, 5, 3, opacity_logit=3, sh_degree=0)),
    "shutter": lambda: _shutter(random_scene(3 * BLOCK, 37, 21, spread=0.7, depths=(-0.5, 5), sh_degree=1)),
    "fisheye": lambda: _through(
        _all_round(random_scene(77, 37, 21, spread=3.0, depths=(-1, 2), sh_degree=0)), Lens(("fisheye",), 8), 2.1
    ),
    "lidar": lambda: _lidar(random_scene(3 * BLOCK, 37, 21, spread=1.0, depths=(-2, 5), sh_degree=0)),
}
BENCHMARKS = {
    "shutter_1M_1920x1080": lambda: as_in_training(_shutter(random_scene(2**20, 1920, 1080, pixels=1.5, sh_degree=2))),
    "lidar_1M_1024x128": lambda: as_in_training(_lidar(random_scene(2**20, 1024, 128, pixels=1.5, sh_degree=0))),
    "opencv_1M_1920x1080": lambda: as_in_training(
        _through(random_scene(2**20, 1920, 1080, pixels=1.5), Lens(("opencv",), 12), 1.0)
    ),
    **scenes.as_cases(scenes.BENCHMARKS, from_scene),
}
