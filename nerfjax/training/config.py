"""The settings that every method's training shares."""

import dataclasses
from typing import Annotated, Literal

from nerfjax.data.capture import Capture
from nerfjax.method import Setup
from nerfjax.runtime import sharding
from nerfjax.runtime.errors import InputError
from pallas_kernels.dispatch import Implementation, resolve

BACKGROUNDS = {"black": (0.0, 0.0, 0.0), "white": (1.0, 1.0, 1.0)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """How long, at what size and on what a run trains. `None` means that the run chooses, and records it."""

    steps: Annotated[int | None, "Steps in all; schedules scale with it. Default: by device and capture."] = None
    downscale: Annotated[int, "Divides the photos' width and height."] = 1
    seed: Annotated[int, "Seeds the start, the order of views and densification."] = 0
    deterministic: Annotated[bool, "On a GPU too, the same seed gives the same bits. For splats only."] = False
    implementation: Annotated[
        Implementation, "auto is pallas on an NVIDIA GPU, and xla elsewhere. triton needs JAX 0.12.1 or older."
    ] = "auto"
    devices: Annotated[int | None, "How many to train on, over all processes. Default: all."] = None
    shard: Annotated[bool, "Split the Gaussians among the devices, in place of a copy on each."] = False
    checkpoint_every: Annotated[int, "Steps between checkpoints; 0 saves only at the end."] = 10_000
    background: Annotated[
        Literal["black", "white"] | None,
        "Behind the scene. Default: white for transparent photos, else black.",
    ] = None
    image_memory_gib: Annotated[
        float | None, "Photos beyond this are streamed to the device. Default: a quarter of a GPU, or 4."
    ] = None
    hold_out: Annotated[bool, "Keep some photos out of training, to score on. --nohold_out trains on all."] = True
    hold_out_camera: Annotated[str | None, "Also keep every photo of this camera of a drive out, by name."] = None
    evals: Annotated[int, "Times to score the held-out views into the log, evenly spaced up to the last step."] = 0
    tensorboard: Annotated[bool, "Also write the log as curves, in the run's tensorboard folder."] = False

    def __post_init__(self) -> None:
        least = {"steps": 1, "downscale": 1, "seed": 0, "devices": 1, "checkpoint_every": 0, "image_memory_gib": 0}
        for name, minimum in (least | {"evals": 0}).items():
            value = getattr(self, name)
            if value is not None and not minimum <= value < 2**31:
                raise InputError(f"{name} must be from {minimum} to {2**31 - 1}, not {value}")
        if self.background not in (None, *BACKGROUNDS):
            raise InputError(f"background must be black or white, not {self.background!r}")

    def split(self, capture: Capture) -> Capture:
        """The capture, with nothing held out, or a whole camera too, if that is asked for."""
        if self.hold_out and self.hold_out_camera is None:
            return capture
        sensors = {name: i for i, name in enumerate(capture.rig.cameras if capture.rig else ())}
        if self.hold_out_camera not in (None, *sensors):
            known = f"one of {', '.join(sensors)}" if sensors else "a camera of a drive, which this capture is not"
            raise InputError(f"hold_out_camera must be {known}; not {self.hold_out_camera!r}")
        sensor = sensors.get(self.hold_out_camera or "")
        frames = [
            dataclasses.replace(x, held_out=bool((self.hold_out and x.held_out) or x.camera.sensor == sensor))
            for x in capture.frames
        ]
        sweeps = [dataclasses.replace(x, held_out=self.hold_out and x.held_out) for x in capture.sweeps]
        return dataclasses.replace(capture, frames=frames, sweeps=sweeps)

    def setup(self) -> Setup:
        """For drawing the result, which one device does."""
        assert self.steps and self.background, "only a config that a run has completed has a setup"
        implementation = choose_implementation(self.implementation)
        return Setup(
            self.steps, implementation, BACKGROUNDS[self.background], self.deterministic, downscale=self.downscale
        )

    def training_setup(self) -> Setup:
        return dataclasses.replace(self.setup(), devices=sharding.mesh(self.devices).size, sharded=self.shard)


def choose_implementation(implementation: Implementation) -> Implementation:
    try:
        return resolve(implementation)
    except ValueError as error:
        raise InputError(str(error)) from None
