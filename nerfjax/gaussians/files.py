"""Reads and writes splat files, in the format that the extension names."""

import contextlib
import dataclasses
import logging
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType

import numpy as np

from nerfjax.data.formats.blame import blaming
from nerfjax.gaussians import Gaussians
from nerfjax.gaussians.formats import dot_splat, gltf, ksplat, ply, sog, spz, stored, usd
from nerfjax.gaussians.formats.spz import SpzAxes
from nerfjax.gaussians.formats.stored import SplatFile
from nerfjax.gaussians.motion import MovingSplats
from nerfjax.runtime import outputs
from nerfjax.runtime.errors import InputError
from nerfjax.runtime.outputs import Pathlike

logger = logging.getLogger(__name__)

_WRITTEN = {".ply": ply, ".sog": sog, ".glb": gltf, ".gltf": gltf, ".splat": dot_splat, ".spz": spz, ".usdz": usd}
_READ = _WRITTEN | {".ksplat": ksplat, ".usd": usd, ".usda": usd, ".usdc": usd, ".json": sog, ".zip": sog}


def read_splats(path: Pathlike, *, spz_axes: SpzAxes = "rub") -> SplatFile:
    """Reads a splat file, or the folder of an unbundled SOG, and logs whatever in it is approximated or not used.

    Args:
        spz_axes: "rdf" for an `.spz` from a tool that skips that format's half turn.
    """
    splats = read_quietly(path, spz_axes)
    for note in splats.notes:
        logger.warning(f"{path}: {note}.")
    return splats


def read_quietly(path: Pathlike, spz_axes: SpzAxes = "rub") -> SplatFile:
    path = _main_file(path)
    module = _READ.get(path.suffix.lower()) or _ply_if_it_is(path)
    splats = spz.read(path, _checked(spz_axes)) if module is spz else module.read(path)
    gaussians, notes = splats.gaussians, list(splats.notes)
    if gaussians.sh_degree > 3:
        gaussians = gaussians._replace(sh=gaussians.sh[:, :16])
        notes.append(stored.DEGREE_4_NOTE)
    kept = stored.drawable(gaussians)
    if lost := len(gaussians.means) - len(kept.means):
        notes.append(f"{lost:,} of its splats have values that are not finite, and are left out")
    return dataclasses.replace(splats, gaussians=kept, notes=tuple(dict.fromkeys(notes)))


def sources(path: Pathlike) -> list[Path]:
    """The file that `read_splats` opens, the pictures of an unbundled SOG, and the layers of a USD stage."""
    path = _main_file(path)
    if path.suffix.lower() in (".usd", ".usda", ".usdc") and path.is_file():
        return usd.layers(path)
    return [path, *(path.parent.glob("*.webp") if path.suffix.lower() == ".json" else ())]


def write_splats(
    path: Pathlike,
    gaussians: Gaussians,
    *,
    antialiased: bool = False,
    up: Sequence[float] | np.ndarray | None = None,
    spz_axes: SpzAxes = "rub",
) -> None:
    """A name that is no format's is written as PLY. The file appears whole or not at all.

    Args:
        up: a direction in the Gaussians' frame, for the file to state.
        spz_axes: "rdf" for a tool that skips the half turn of `.spz`.
    """
    splats = SplatFile(Gaussians._make(map(np.asarray, gaussians)), bool(antialiased), checked_up(up))
    write_file(outputs.as_path(path), splats, spz_axes=spz_axes)


def write_file(
    path: Path,
    splats: SplatFile,
    actors: Sequence[MovingSplats] = (),
    side_files: Mapping[str, bytes] = {},
    *,
    spz_axes: SpzAxes = "rub",
    inputs: Iterable[Pathlike] = (),
) -> None:
    """Only `.usdz` takes actors and side files."""
    if path.suffix.lower() in _READ:
        check_format(path)
    module = _READ.get(path.suffix.lower(), ply)
    if module in (sog, gltf):  # Both state their bounds, which must be finite.
        splats = dataclasses.replace(splats, gaussians=stored.drawable(splats.gaussians))
        if not len(splats.gaussians.means):
            raise InputError(f"{path}: this format cannot hold a scene of no splats")
    if path.name == sog.META:
        with outputs.files(path.parent, "sog", [sog.META], inputs=inputs) as staged, _refusing(path):
            sog.write(staged / sog.META, splats)
        return
    options = (actors, side_files) if module is usd else (_checked(spz_axes),) if module is spz else ()
    with outputs.file(path, inputs=inputs) as partial, _refusing(path):
        module.write(partial, splats, *options)


def check_format(path: Path) -> None:
    """Refuses a name that is not that of a format that is written."""
    if path.suffix.lower() not in _WRITTEN and path.name != sog.META:
        *others, last = _WRITTEN
        raise InputError(
            f"{path}: the extension chooses the format, and must be {', '.join(others)} or {last}. "
            f"For an unbundled SOG, give FOLDER/{sog.META}"
        )


def checked_up(up: Sequence[float] | np.ndarray | None) -> np.ndarray | None:
    if up is None:
        return None
    if (direction := stored.direction(up)) is None:
        raise InputError(f"up must be three finite numbers, not all 0, and is {up}")
    return direction


@contextlib.contextmanager
def _refusing(path: Path) -> Iterator[None]:
    """Writers see only a scratch file, so their refusals get the real name here."""
    try:
        with outputs.writing(path):
            yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error


def _main_file(given: Pathlike) -> Path:
    path = outputs.as_path(given)
    with blaming(path):
        return path / sog.META if (path / sog.META).is_file() else path


def _checked(spz_axes: SpzAxes) -> SpzAxes:
    if spz_axes not in typing.get_args(SpzAxes):
        raise InputError(f"spz_axes must be rub or rdf, not {spz_axes!r}")
    return spz_axes


def _ply_if_it_is(path: Path) -> ModuleType:
    with blaming(path), path.open("rb") as file:
        if b"ply" not in file.read(6):
            raise ValueError(
                f"{path.suffix or 'this'} is not a format that is read. Those are {', '.join(_READ)}. "
                "Convert it to .ply with the program that made it, or with PlayCanvas's splat-transform"
            )
    return ply
