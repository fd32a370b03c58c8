"""The settings of training on a drive. Lengths are in metres."""

import dataclasses
from typing import Annotated

from nerfjax.methods.engine.config import check_settings


@dataclasses.dataclass(frozen=True, kw_only=True)
class Parts:
    """What the model is made of. Each can be switched off, to see its worth or to spare a log that misleads it."""

    actors: Annotated[bool, "Give each tracked box a node of its own."] = True
    tracking: Annotated[bool, "Find what moves without a box, and continue the boxes that end too soon."] = True
    deformation: Annotated[bool, "Let pedestrians and cyclists change shape."] = True
    shutter: Annotated[bool, "Model rolling shutter and motion blur."] = True
    lidar: Annotated[bool, "Seed from the sweeps, and learn to predict them."] = True
    refinement: Annotated[bool, "Refine the ego trajectory, the tracks and the cameras' mounts."] = True
    exposure: Annotated[bool, "Learn each camera's gain and black level."] = True
    false_color: Annotated[bool, "Model the coloured fringes that demosaicing leaves at fixed pixels."] = True
    flat_road: Annotated[bool, "Keep the road's splats flat, on the surface that the LiDAR saw."] = True


@dataclasses.dataclass(frozen=True, kw_only=True)
class DriveRates:
    """Adam's learning rates, in a run of 10,000 steps or more. Shorter runs raise them."""

    means: Annotated[float, "Learning rate of positions, as a share of a splat's size; it decays to 2%."] = 0.06
    quats: Annotated[float, "Learning rate of rotations."] = 3e-3
    scales: Annotated[float, "Learning rate of log scales."] = 7.5e-3
    opacities: Annotated[float, "Learning rate of opacity logits."] = 0.03
    color: Annotated[float, "Learning rate of the base colour."] = 5e-3
    harmonics: Annotated[float, "Learning rate of view-dependent colour."] = 7.5e-4
    surface: Annotated[float, "Learning rate of what only a LiDAR sees."] = 0.015
    beam_opacity: Annotated[float, "Learning rate of how a beam's opacity differs from light's, as in glass."] = 0.01
    poses: Annotated[float, "Learning rate of the ego's position; it decays to 2%."] = 5e-4
    deformation: Annotated[float, "Learning rate of deformation; it decays to 2%."] = 3e-3
    sky: Annotated[float, "Learning rate of the sky; it decays to 2%."] = 3e-3
    exposure: Annotated[float, "Learning rate of exposure; it decays to 2%."] = 5e-4


@dataclasses.dataclass(frozen=True, kw_only=True)
class DriveConfig:
    """Trains splats for a driving log's street and for each of its actors."""

    max_splats: Annotated[int | None, "Cap on splats. Default: by device and capture size."] = None
    sh_degree: Annotated[int | None, "Degree of the spherical harmonics, 0 to 3. Default: 2, or 0 on a CPU."] = None
    ssim_weight: Annotated[float, "Share of 1 - SSIM in the photometric loss; the rest is L1."] = 0.2
    l2_weight: Annotated[float, "Weight of the mean squared error, which is added to that."] = 8.0
    depth_weight: Annotated[float, "Weight of the LiDAR's mean range error, per metre."] = 0.15
    camera_depth_weight: Annotated[float, "Weight of the error in the logarithm of a camera's depth."] = 0.075
    sky_weight: Annotated[float, "Weight of the opacity in front of the sky."] = 0.2
    opacity_penalty: Annotated[float, "Weight of the mean opacity of the background that is in view."] = 0.01
    parts: Parts = Parts()
    rates: DriveRates = DriveRates()

    def __post_init__(self) -> None:
        check_settings(self, "depth_weight", "camera_depth_weight", "sky_weight", "opacity_penalty", "rates")
