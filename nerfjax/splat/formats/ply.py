"""Splat files in the PLY layout of the original 3D Gaussian Splatting code, which other tools open."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nerfjax import limits
from nerfjax.data.formats.blame import blaming
from nerfjax.data.formats.ply import read_ply, write_ply
from nerfjax.splat.formats import stored
from nerfjax.splat.formats.compressed_ply import decompress
from nerfjax.splat.formats.stored import SplatFile
from nerfjax.splat.gaussians import Gaussians

_POSITION = ("x", "y", "z")
_NORMAL = ("nx", "ny", "nz")
_BASE_COLOR = ("f_dc_0", "f_dc_1", "f_dc_2")
_SCALE = ("scale_0", "scale_1", "scale_2")
_ROTATION = ("rot_0", "rot_1", "rot_2", "rot_3")
_SPLAT_PROPERTIES = (*_BASE_COLOR, "opacity", *_SCALE, *_ROTATION)
_ANTIALIASED = "antialiased"


def write(path: Path, splats: SplatFile) -> None:
    """Writes float32 properties. Many viewers refuse doubles, so only means that need them get them."""
    means, quats, log_scales, opacity_logits, sh = map(np.asarray, splats.gaussians)
    rest_count = 3 * (sh.shape[1] - 1)
    blocks = {
        _POSITION: means,
        _NORMAL: np.zeros_like(means),
        _BASE_COLOR: sh[:, 0],
        stored.rest_names(rest_count): sh[:, 1:].swapaxes(1, 2).reshape(len(sh), rest_count),  # channel by channel
        ("opacity",): opacity_logits[:, None],
        _SCALE: log_scales,
        _ROTATION: quats,
    }
    doubles = _POSITION if stored.needs_doubles(splats.gaussians) else ()
    layout = [(name, np.float64 if name in doubles else np.float32) for names in blocks for name in names]
    vertices = np.empty(len(means), layout)
    for names, block in blocks.items():
        for name, column in zip(names, block.T, strict=True):
            vertices[name] = column
    write_ply(path, vertices, comments=[_ANTIALIASED] if splats.antialiased else [])


def read(path: Path) -> SplatFile:
    """Reads properties by name, from a binary, ASCII or compressed file with harmonics of degree 0 to 3."""
    ply = read_ply(path, limits.check_splats)
    with blaming(path):
        if "vertex" not in ply.elements:
            raise ValueError("this PLY file has no vertices, so it holds no splats.")
        vertices = ply.elements["vertex"]
        is_compressed = "packed_position" in (vertices.dtype.names or ())
        gaussians = decompress(ply.elements) if is_compressed else _from_properties(vertices)
    return SplatFile(gaussians, antialiased=_ANTIALIASED in ply.comments)


def _from_properties(vertices: np.ndarray) -> Gaussians:
    rest_names = _check_properties(vertices.dtype.names or ())

    def columns(names: Sequence[str], dtype: np.dtype | type = np.float32) -> np.ndarray:
        return np.array([vertices[name] for name in names], dtype).reshape(len(names), len(vertices)).T

    rest = columns(rest_names).reshape(len(vertices), 3, len(rest_names) // 3).swapaxes(1, 2)
    return Gaussians(
        columns(_POSITION, np.promote_types(vertices.dtype["x"], np.float32)),
        columns(_ROTATION),
        columns(_SCALE),
        vertices["opacity"].astype(np.float32),
        np.concatenate([columns(_BASE_COLOR)[:, None], rest], axis=1),
    )


def _check_properties(present: Sequence[str]) -> tuple[str, ...]:
    """Refuses anything but a whole splat file, and returns the names of its higher harmonics."""
    rest_names = stored.rest_names(sum(name.startswith("f_rest_") for name in present))
    missing = ", ".join(name for name in (*_POSITION, *_SPLAT_PROPERTIES, *rest_names) if name not in present)
    if set(present).isdisjoint(_SPLAT_PROPERTIES):
        raise ValueError(f"this is a plain point cloud or mesh, not a splat file. It lacks {missing}.")
    if missing:
        raise ValueError(f"this splat file lacks {missing}.")
    return rest_names
