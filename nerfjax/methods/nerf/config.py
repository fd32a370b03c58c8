"""The settings of NeRF training. `None` means that the run chooses, by device and capture, and records it."""

import dataclasses
from typing import Annotated, Any, Literal

from nerfjax.runtime.errors import InputError
from nerfjax.scene.camera_model import CorrectionsConfig
from pallas_kernels.march import STEP_COUNTS
from pallas_kernels.mlp import WIDTHS

MANY_PIXELS = 50_000_000
"""Training photos that show more than this get a larger table."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class NerfConfig:
    """Trains a neural radiance field."""

    field: Annotated[Literal["hash", "frequency"], "A hash grid with small MLPs, or the original large MLP."] = "hash"
    unbounded: Annotated[bool | None, "Model all of space, not one box. Default: unless photos are cut out."] = None
    radius: Annotated[float | None, "Half the box's side, in the capture's units. Default: from the cameras."] = None
    near: Annotated[float | None, "Where rays start, in the capture's units. Default: from the capture."] = None
    samples: Annotated[int | None, "Samples a step, on each device. Default: 131,072 on a GPU."] = None
    ray_steps: Annotated[int | None, "Steps along a ray, a power of two from 32 to 4096."] = None
    occupancy_resolution: Annotated[int | None, "Cells along a side of the occupancy grid."] = None
    levels: Annotated[int, "Levels of the hash grid."] = 8
    features: Annotated[int, "Features of each level."] = 4
    log2_entries: Annotated[int | None, "A level has at most 2 to this power entries."] = None
    finest_resolution: Annotated[int | None, "Cells along a side of the finest level."] = None
    rate: Annotated[float | None, "The learning rate at its peak."] = None
    distortion_weight: Annotated[float, "Weight of the distortion loss, in unbounded scenes."] = 0.003
    corrections: CorrectionsConfig = CorrectionsConfig()

    def __post_init__(self) -> None:
        if self.field not in ("hash", "frequency"):
            raise InputError(f"field must be hash or frequency, not {self.field!r}")
        if self.ray_steps not in (None, *STEP_COUNTS):
            raise InputError(f"ray_steps must be one of {STEP_COUNTS}, not {self.ray_steps}")
        if self.levels * self.features not in WIDTHS:
            raise InputError(f"levels x features must be one of {WIDTHS}, not {self.levels} x {self.features}")
        ranges = {
            "radius": (1e-9, 1e9),
            "near": (0, 1e9),
            "levels": (2, WIDTHS[-1]),
            "samples": (1024, 2**22),
            "occupancy_resolution": (8, 256),
            "log2_entries": (3, 23),
            "finest_resolution": (16, 2**16),
            "rate": (0, 1),
            "distortion_weight": (0, 1e3),
        }
        for name, (low, high) in ranges.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise InputError(f"{name} must be from {low} to {high}, not {value}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A `NerfConfig` in which everything has been chosen, but for the radius and the near distance."""

    field: str
    unbounded: bool
    radius: float | None
    near: float | None
    samples: int
    ray_steps: int
    occupancy_resolution: int
    levels: int
    features: int
    log2_entries: int
    finest_resolution: int
    rate: float
    distortion_weight: float
    corrections: CorrectionsConfig


def with_defaults(config: NerfConfig, *, transparent: bool, on_cpu: bool, pixels: int = 0) -> NerfConfig:
    unbounded = not transparent if config.unbounded is None else config.unbounded
    defaults: dict[str, Any] = {
        "unbounded": unbounded,
        "samples": 2**12 if on_cpu else 2**17,
        "ray_steps": 128 if on_cpu else 2048 if unbounded else 1024,
        "occupancy_resolution": (32 if on_cpu else 128) * (3 if unbounded else 2) // 2,
        "log2_entries": 14 if on_cpu else 20 if pixels > MANY_PIXELS else 19,
        "finest_resolution": (128 if on_cpu else 2048) * (2 if unbounded else 1),
        "rate": 1e-2 if config.field == "hash" else 5e-4,
    }
    return NerfConfig(**vars(config) | {name: x for name, x in defaults.items() if getattr(config, name) is None})
