"""Projects 3D Gaussians onto a camera's image or a LiDAR's, each at the moment that the sensor sees it.

Gaussians may come in blocks that move as one. The sensor is then posed in each block's own frame, so no Gaussian is
ever moved into the world, and harmonics turn with their block.
"""

from collections.abc import Sequence
from typing import Literal

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Float32

from pallas_kernels.dispatch import Implementation, resolve
from pallas_kernels.lenses import Lens
from pallas_kernels.project import pallas, xla
from pallas_kernels.project.camera import Pinhole
from pallas_kernels.project.lidar import HalfTurn
from pallas_kernels.project.maths import BLOCK, Options, Planes, Sensor, View
from pallas_kernels.splatting import Splats

__all__ = ["HalfTurn", "Pinhole", "Planes", "View", "as_planes", "project", "project_planes"]

SH_COEFFICIENTS = (1, 4, 9, 16)


def project(
    means: Float[ArrayLike, "n 3"],
    quats_wxyz: Float[ArrayLike, "n 4"],
    log_scales: Float[ArrayLike, "n 3"],
    opacity_logits: Float[ArrayLike, " n"],
    sh: Float[ArrayLike, "n coefficients 3"],
    world_from_camera: Float[ArrayLike, "*blocks 4 4"],
    intrinsics: Float[Array, " numbers"],
    twist: Float[ArrayLike, "*blocks 6"] | None = None,
    shown: Bool[ArrayLike, "*blocks"] | None = None,
    *,
    width: int,
    height: int,
    near: float = 0.01,
    antialiased: bool = False,
    tight_frustum: bool = False,
    lens: Lens | None = None,
    sensor: Literal["camera", "lidar"] = "camera",
    implementation: Implementation = "auto",
) -> tuple[Splats, Float32[Array, "n channels"]]:
    """Returns each Gaussian's splat and colour, differentiable in every float, the camera's included.

    Gaussians that are nearer than `near`, off the image or too faint to see come out as zeros.

    Args:
        quats_wxyz: normalised on use.
        sh: 1, 4, 9 or 16 coefficients, for degrees 0 to 3.
        world_from_camera: a rigid transform, in OpenCV axes; or one for each 128 Gaussians, into their own frame.
        intrinsics: fx, fy, cx, cy. With a `twist`, also the seconds of readout across, readout down and exposure.
        twist: the camera's velocity against the Gaussians, linear and then angular, in their axes.
        antialiased, tight_frustum, lens: see `Pinhole`.
        sensor: a LiDAR needs a `twist`. `HalfTurn` says what it takes for `sh` and `intrinsics`, and what it returns.
    """
    planes = as_planes((means, quats_wxyz, log_scales, opacity_logits, sh), implementation, sensor == "lidar")
    camera, view = (
        Pinhole(width, height, near, antialiased, tight_frustum, lens),
        View(world_from_camera, intrinsics, twist, shown),
    )
    return project_planes(planes, view, HalfTurn(width, height) if sensor == "lidar" else camera, implementation)


def project_planes(
    planes: Planes, view: View, sensor: Sensor, implementation: Implementation = "auto"
) -> tuple[Splats, Float32[Array, "n channels"]]:
    """`project` for float32 arrays that have the Gaussian's index last, as training stores them. That is faster."""
    numbers, counts = view.packed()
    if numbers.ndim > 1 and len(planes.opacity_logits) != BLOCK * numbers.shape[1]:
        raise ValueError(f"expected {BLOCK} Gaussians for each of {numbers.shape[1]} poses, got {len(planes[3])}")
    of_lens = sensor.lens.size + 2 if isinstance(sensor, Pinhole) and sensor.lens else 0
    expected = (5, 6) if isinstance(sensor, HalfTurn) else (7 + of_lens, 6) if counts.twist else (4 + of_lens, 0)
    if counts[1:3] != expected:
        raise ValueError(
            "expected {} numbers of calibration and {} of twist, got {} and {}".format(*expected, *counts[1:3])
        )

    implementation = resolve(implementation)
    if implementation == "xla":
        rows = xla.project(planes, numbers, counts, sensor)
    else:
        rows = pallas.project(planes, numbers, Options(counts, sensor, implementation))
    centres, conics, opacities, depths, features = rows
    return Splats(centres.T, conics.T, opacities, depths), features.T


def as_planes(gaussians: Sequence[ArrayLike], implementation: Implementation, for_lidar: bool = False) -> Planes:
    """From arrays with a row for each Gaussian."""
    arrays = [jnp.asarray(x, jnp.float32) for x in gaussians]
    n, shapes = len(arrays[0]), tuple(x.shape for x in arrays)
    appearances = [(n, 3)] if for_lidar else [(n, k, 3) for k in SH_COEFFICIENTS]
    if not n or shapes[:4] != ((n, 3), (n, 4), (n, 3), (n,)) or shapes[4] not in appearances:
        raise ValueError(
            "expected means [n, 3], quats_wxyz [n, 4], log_scales [n, 3], opacity_logits [n] and "
            f"sh [n, {'' if for_lidar else '1|4|9|16, '}3] with n > 0; got {', '.join(map(str, shapes))}"
        )
    planes, sh_rows = Planes(*(jnp.moveaxis(x, 0, -1) for x in arrays)), arrays[-1].reshape(n, -1)
    # The kernels can do without the largest transpose.
    return (
        planes._replace(appearance=sh_rows)
        if resolve(implementation) != "xla" and sh_rows.shape[1] % 4 == 0
        else planes
    )
