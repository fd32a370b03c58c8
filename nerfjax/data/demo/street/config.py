"""The settings of `demo-street`, and their spelling in `--data`."""

import dataclasses
import typing
from typing import Any, Self

import jax

from nerfjax.data.checks import checking
from nerfjax.data.demo.street.materials import SKIES
from nerfjax.runtime import limits
from nerfjax.runtime.errors import InputError

NAME = "demo-street"

_LEAST = {"frames": 2, "cameras": 1}
_MOST = {
    "frames": 10_000,
    "cameras": 64,
    "width": 4096,
    "height": 4096,
    "beams": 512,
    "columns": 16_384,
    "blur": 0.1,
    "rolling_shutter": 0.1,
    "pose_noise": 10,
    "seed": 2**63,
}
_CHOICES = {"sky": tuple(SKIES), "walls": ("painted", "white")}
_MOST_GIB = 16
_BYTES_A_RETURN = 28


@dataclasses.dataclass(frozen=True)
class StreetConfig:
    """A size that is left at 0 follows from the device: 160x96 and 32x360, or 960x540 and 64x1200 on a GPU.

    Attributes:
        frames: at 10 Hz.
        cameras: the first faces forward, the second 50 degrees to the right, and the others round the car.
        blur: each photo's exposure, in seconds.
        rolling_shutter: seconds from a photo's top row to its bottom row.
        pose_noise: the error of the logged poses: this many metres, and three times as many degrees, as an RMS.
        seed: of that error.
        sky: clear, overcast or evening.
        walls: painted, or white, which makes every other building a tall, blank wall.
    """

    frames: int = 40
    cameras: int = 2
    width: int = 0
    height: int = 0
    beams: int = 0
    columns: int = 0
    blur: float = 0.0
    rolling_shutter: float = 0.0
    pose_noise: float = 0.0
    seed: int = 0
    sky: str = "clear"
    walls: str = "painted"

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"{NAME}: {name} must be one of {', '.join(choices)}, not {value!r}")
        for name, most in _MOST.items():
            least, value = _LEAST.get(name, 0), getattr(self, name)
            if not least <= value <= most:
                allowed = f"at least {least}" if value < least else f"from {least} to {most:,}"
                raise InputError(f"{NAME}: {name} must be {allowed}, not {value}")

    @classmethod
    def parse(cls, source: str) -> Self:
        """From "demo-street", or such as "demo-street:frames=20,blur=0.03"."""
        types, values = typing.get_type_hints(cls), {}
        for setting in filter(None, source.partition(":")[2].split(",")):
            name, _, text = setting.strip().partition("=")
            if name not in types:
                raise InputError(f"{NAME} has no setting {name!r}; it has {', '.join(types)}")
            try:
                values[name] = types[name](text)
            except ValueError:
                kind = "a whole number" if types[name] is int else "a number"
                raise InputError(f"{NAME}: {name} must be {kind}, not {text!r}") from None
        return cls(**values)

    @property
    def source(self) -> str:
        """What `parse` reads back."""
        changed = [f"{name}={value}" for name, value in vars(self).items() if value != getattr(StreetConfig, name)]
        return ":".join([NAME, ",".join(changed)]) if changed else NAME

    def check_memory(self) -> None:
        """Refuses a log that is too large to be made in memory."""
        with checking(NAME):
            limits.check_frames(self.frames * self.cameras)
        frame = 3 * self.cameras * self.width * self.height + _BYTES_A_RETURN * self.beams * self.columns
        if (gib := self.frames * frame / 2**30) > _MOST_GIB:
            raise InputError(f"{NAME}: it would take {gib:,.0f} GiB, over the limit of {_MOST_GIB}. Ask for less")

    def completed(self) -> Self:
        width, height, beams, columns = (960, 540, 64, 1200) if jax.default_backend() == "gpu" else (160, 96, 32, 360)
        scale = self.width / width or self.height / height or 1
        sizes = {"width": round(width * scale), "height": round(height * scale), "beams": beams, "columns": columns}
        chosen: dict[str, Any] = {name: getattr(self, name) or max(size, 1) for name, size in sizes.items()}
        return dataclasses.replace(self, **chosen)
