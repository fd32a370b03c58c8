"""Posed photos to 3D scenes in JAX. The names below are the public API; docs/api.md shows them in use."""

import importlib
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nerfjax.benchmark.benchmark import Benchmark as Benchmark
    from nerfjax.benchmark.benchmark import compare as compare
    from nerfjax.data.capture import Capture as Capture
    from nerfjax.data.capture import Frame as Frame
    from nerfjax.data.drive import Actor as Actor
    from nerfjax.data.drive import Returns as Returns
    from nerfjax.data.drive import Rig as Rig
    from nerfjax.data.drive import Sweep as Sweep
    from nerfjax.data.inspection import inspect as inspect
    from nerfjax.data.load import load_capture as load_capture
    from nerfjax.data.media.overlay import draw_overlay as draw_overlay
    from nerfjax.gaussians import Gaussians as Gaussians
    from nerfjax.gaussians.files import read_splats as read_splats
    from nerfjax.gaussians.files import write_splats as write_splats
    from nerfjax.gaussians.optimizer import SparseAdam as SparseAdam
    from nerfjax.gaussians.pool import GaussianPool as GaussianPool
    from nerfjax.gaussians.strategies import Strategy as Strategy
    from nerfjax.gaussians.strategies.by_gradient import ByGradient as ByGradient
    from nerfjax.gaussians.strategies.classic import Classic as Classic
    from nerfjax.gaussians.strategies.guided import Guided as Guided
    from nerfjax.gaussians.strategies.mcmc import Mcmc as Mcmc
    from nerfjax.geometry.camera import Camera as Camera
    from nerfjax.geometry.lidar import Lidar as Lidar
    from nerfjax.geometry.trajectory import Trajectory as Trajectory
    from nerfjax.method import Rendering as Rendering
    from nerfjax.methods.drive.config import DriveConfig as DriveConfig
    from nerfjax.methods.drive.method import DriveMethod as DriveMethod
    from nerfjax.methods.engine.extension import Learned as Learned
    from nerfjax.methods.engine.extension import TrainingView as TrainingView
    from nerfjax.methods.nerf.config import NerfConfig as NerfConfig
    from nerfjax.methods.splat.config import SplatConfig as SplatConfig
    from nerfjax.methods.splat.method import SplatMethod as SplatMethod
    from nerfjax.render.camera import render_gaussians as render_gaussians
    from nerfjax.runtime.errors import InputError as InputError
    from nerfjax.simulation.posing import Posed as Posed
    from nerfjax.simulation.simulator import Simulator as Simulator
    from nerfjax.tracing import stage as stage
    from nerfjax.training.config import TrainConfig as TrainConfig
    from nerfjax.training.run import Run as Run
    from nerfjax.training.train import train as train

__version__ = "0.1.0"
IMPORTED_AT = time.time()

# Imported on first use, so that `nerfjax --help` does not wait for JAX.
_MODULES = {
    "Actor": "data.drive",
    "Benchmark": "benchmark.benchmark",
    "ByGradient": "gaussians.strategies.by_gradient",
    "Camera": "geometry.camera",
    "Capture": "data.capture",
    "Classic": "gaussians.strategies.classic",
    "DriveConfig": "methods.drive.config",
    "DriveMethod": "methods.drive.method",
    "Frame": "data.capture",
    "GaussianPool": "gaussians.pool",
    "Gaussians": "gaussians",
    "InputError": "runtime.errors",
    "Learned": "methods.engine.extension",
    "Lidar": "geometry.lidar",
    "Guided": "gaussians.strategies.guided",
    "Mcmc": "gaussians.strategies.mcmc",
    "NerfConfig": "methods.nerf.config",
    "Posed": "simulation.posing",
    "Rendering": "method",
    "Returns": "data.drive",
    "Rig": "data.drive",
    "Run": "training.run",
    "Simulator": "simulation.simulator",
    "SparseAdam": "gaussians.optimizer",
    "SplatConfig": "methods.splat.config",
    "SplatMethod": "methods.splat.method",
    "Strategy": "gaussians.strategies",
    "Sweep": "data.drive",
    "TrainConfig": "training.config",
    "TrainingView": "methods.engine.extension",
    "Trajectory": "geometry.trajectory",
    "compare": "benchmark.benchmark",
    "draw_overlay": "data.media.overlay",
    "inspect": "data.inspection",
    "load_capture": "data.load",
    "read_splats": "gaussians.files",
    "render_gaussians": "render.camera",
    "stage": "tracing",
    "train": "training.train",
    "write_splats": "gaussians.files",
}
__all__ = [*_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'nerfjax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"nerfjax.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
