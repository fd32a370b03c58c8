"""Reads and writes splat files, in the format that the extension names."""

import os
from pathlib import Path

import numpy as np

from nerfjax.errors import InputError
from nerfjax.splat.formats import dot_splat, ply, spz, usd
from nerfjax.splat.formats.stored import SplatFile
from nerfjax.splat.gaussians import Gaussians

_FORMATS = {".ply": ply, ".splat": dot_splat, ".spz": spz, ".usdz": usd}


def read_splats(path: str | os.PathLike[str]) -> SplatFile:
    """Reads `.splat`, `.spz` or `.usdz`; any other name is read as PLY, plain or compressed."""
    path = Path(path)
    return _FORMATS.get(path.suffix.lower(), ply).read(path)


def write_splats(path: str | os.PathLike[str], gaussians: Gaussians, *, antialiased: bool = False) -> None:
    """Writes `.splat`, `.spz` or `.usdz`; any other name is written as PLY. The file appears whole or not at all."""
    path = Path(path)
    splats = SplatFile(Gaussians._make(map(np.asarray, gaussians)), antialiased)
    _FORMATS.get(path.suffix.lower(), ply).write(path, splats)


def prepare_export(path: Path) -> None:
    """Refuses an extension that names no format, and makes the file's folder."""
    if path.suffix.lower() not in _FORMATS:
        *others, last = _FORMATS
        raise InputError(f"{path}: the extension chooses the format, and must be {', '.join(others)} or {last}")
    path.parent.mkdir(parents=True, exist_ok=True)
