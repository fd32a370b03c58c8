"""A posed camera, in OpenCV axes: x right, y down, z forward. Pixel centres lie at +0.5."""

import dataclasses
from typing import Any, Literal

import jax
import numpy as np

from nerfjax.geometry.arrays import Values

Lens = Literal["pinhole", "opencv", "brown", "fisheye", "ftheta"]
DISTORTION_SIZE = 8
ROUNDING = 1e-5
"""Cameras no further apart are on a tripod, and say nothing of the scene's size."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Camera:
    """A pytree: size and lens model are static, and all else is a leaf.

    Attributes:
        world_from_camera: [4, 4] rigid transform.
        intrinsics: fx, fy, cx, cy in pixels.
        distortion: eight numbers or twelve. "opencv": k1, k2, p1, p2, k3, the denominator's k4, k5, k6, and perhaps
            s1 to s4. "brown": k1, k2, p1, p2, k3, k4, then zeros. "fisheye": k1 to k4, then p1, p2, sx1, sy1, which
            are zero in OpenCV's own. "ftheta": the factors of the angle's powers 2 to 9, p1, p2, and two of shear.
        time: seconds, halfway through the exposure of the image's centre. The pose is that moment's.
        readout: a rolling shutter's seconds from the left edge to the right, and from the top to the bottom.
        exposure_time: seconds for which each pixel gathers light.
        sensor: its place among the cameras of a drive's rig; -1 if it is none of them.
        max_angle: radians from the axis at which its lens's image ends.
        windshield: [2, n, n] polynomials that bend a ray before the lens. They take the arcsines of its x and y to new
            ones, and entry [k, i, j] multiplies their powers i and j. Only those with i + j < n count.
    """

    world_from_camera: Values
    intrinsics: Values
    width: int = dataclasses.field(metadata={"static": True})
    height: int = dataclasses.field(metadata={"static": True})
    lens: Lens = dataclasses.field(default="pinhole", metadata={"static": True})
    distortion: Values = dataclasses.field(default_factory=lambda: np.zeros(DISTORTION_SIZE))
    time: Values | float = 0.0
    readout: Values = dataclasses.field(default_factory=lambda: np.zeros(2))
    exposure_time: Values | float = 0.0
    sensor: Values | float = -1.0  # a float, so that `jax.grad` takes a camera
    max_angle: Values | float = np.pi
    windshield: Values | None = None

    @property
    def position(self) -> Values:
        return self.world_from_camera[..., :3, 3]

    @property
    def forward(self) -> Values:
        return self.world_from_camera[..., :3, 2]

    def delays(self) -> Values:
        """[height, width] seconds after `time` at which each pixel is read."""
        across, down = ((np.arange(x) + 0.5) / x - 0.5 for x in (self.width, self.height))
        return self.readout[0] * across + self.readout[1] * down[:, None]

    def resized(self, width: int, height: int) -> "Camera":
        """The same view at another resolution."""
        ratios = np.array([width / self.width, height / self.height] * 2)
        return dataclasses.replace(self, intrinsics=self.intrinsics * ratios, width=width, height=height)

    def downscaled(self, factor: int) -> "Camera":
        return self.resized(max(1, round(self.width / factor)), max(1, round(self.height / factor)))

    def turned(self, turns: int) -> "Camera":
        """The camera whose picture is `np.rot90(picture, turns)`: turned anticlockwise by quarters. On the host."""
        if turns % 4 == 0:
            return self
        fx, fy, cx, cy = self.intrinsics
        distortion, windshield = np.array(self.distortion, float), self.windshield
        if self.lens == "fisheye":
            distortion[4:8] = distortion[[5, 4, 7, 6]] * (-1, 1, 1, -1)
        elif self.lens == "ftheta":
            distortion[8:] = distortion[[9, 8, 11, 10]] * (-1, 1, -1, -1)
        else:
            distortion[2:4] = distortion[[3, 2]] * (-1, 1)
            distortion[8:] = np.append(distortion[10:], -distortion[8:10])
        if windshield is not None:
            windshield = np.array([windshield[1].T, -windshield[0].T]) * (-1) ** np.arange(windshield.shape[-1])
        return dataclasses.replace(
            self,
            world_from_camera=np.asarray(self.world_from_camera)[:, [1, 0, 2, 3]] * (1, -1, 1, 1),
            intrinsics=np.array([fy, fx, cy, self.width - cx]),
            width=self.height,
            height=self.width,
            distortion=distortion,
            readout=np.asarray(self.readout)[::-1] * (1, -1),
            windshield=windshield,
        ).turned(turns - 1)

    def without_lens(self) -> "Camera":
        """The ideal pinhole with the same pose, intrinsics and size."""
        ideal: dict[str, Any] = {"distortion": np.zeros(DISTORTION_SIZE), "max_angle": np.pi, "windshield": None}
        return dataclasses.replace(self, lens="pinhole", **ideal)
