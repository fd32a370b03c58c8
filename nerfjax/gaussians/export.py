"""A scene on its way to a splat file: turned upright and cropped, if that is asked."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from nerfjax.gaussians.files import check_format, write_file
from nerfjax.gaussians.formats import ply
from nerfjax.gaussians.formats.spz import SpzAxes
from nerfjax.gaussians.formats.stored import SplatFile
from nerfjax.gaussians.motion import MovingSplats, joined, moved, turn_between
from nerfjax.runtime.errors import InputError
from nerfjax.runtime.outputs import Pathlike

logger = logging.getLogger(__name__)

UPRIGHT = np.array([0.0, -1, 0])
"""Up in PLY's axes, which is +y in those of glTF and `.spz`. Viewers take a file to stand so."""


def export_splats(
    path: Path,
    splats: SplatFile,
    actors: Sequence[MovingSplats] = (),
    side_files: Mapping[str, bytes] = {},
    *,
    crop: Sequence[float] | None = None,
    upright: bool = False,
    spz_axes: SpzAxes = "rub",
    inputs: Iterable[Pathlike] = (),
) -> SplatFile:
    """Returns what it wrote. OpenUSD keeps the actors' motion, and other formats hold them where they start."""
    check_format(path)
    if path.is_file() and ply.is_point_cloud(path):  # Even that of a capture that has moved, and is not in `inputs`.
        raise InputError(f"{path}: holds points or a mesh, and may be a capture's input. Choose another --out")
    if path.suffix.lower() != ".usdz" and actors:
        present = [moved(actor.gaussians, actor.world_from_local[0]) for actor in actors if actor.times[0] == 0]
        splats, actors = dataclasses.replace(splats, gaussians=joined([splats.gaussians, *present])), ()
    if upright:
        if splats.up is None:
            raise InputError("nothing says which way is up in this scene. Give --up")
        turn = turn_between(splats.up, UPRIGHT)
        splats = dataclasses.replace(splats, gaussians=moved(splats.gaussians, turn), up=UPRIGHT)
        actors = [actor._replace(world_from_local=turn @ actor.world_from_local) for actor in actors]
    if crop is not None:
        splats, actors = _cropped(splats, actors, crop)
    write_file(path, splats, actors, side_files, spz_axes=spz_axes, inputs=inputs)
    if path.suffix.lower() == ".splat" and (splats.antialiased or splats.gaussians.sh_degree):
        logger.warning(f"{path}: this format keeps no view-dependent colour or antialiasing. A .sog keeps both.")
    return splats


def _cropped(
    splats: SplatFile, actors: Sequence[MovingSplats], crop: Sequence[float]
) -> tuple[SplatFile, list[MovingSplats]]:
    """Keeps the splats whose centres are in the box, and the whole of each actor that is ever in it."""
    try:
        low, high = np.array(crop, np.float64).reshape(2, 3)
    except (TypeError, ValueError):
        raise InputError("crop must be six numbers: X0,Y0,Z0,X1,Y1,Z1") from None
    if not (low < high).all():
        raise InputError("crop must give the box's low corner and then its high one: X0,Y0,Z0,X1,Y1,Z1")

    def inside(points: np.ndarray) -> np.ndarray:
        return ((low <= points) & (points <= high)).all(axis=1)

    means = np.asarray(splats.gaussians.means)
    kept, actors = inside(means), [actor for actor in actors if inside(actor.world_from_local[:, :3, 3]).any()]
    if len(means) and not kept.any() and not actors:
        most = ",".join(f"{x:.8g}" for x in np.nanpercentile(means, [5, 95], axis=0).ravel().round(3))
        raise InputError(f"no splat is inside the crop. Most are inside {most}")
    return dataclasses.replace(splats, gaussians=splats.gaussians.subset(kept)), actors
