"""Makes a capture of a video or of photos without poses, whole or not at all, and keeps it for next time."""

import contextlib
import fcntl
import logging
import os
import platform
import shlex
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from nerfjax.data.formats import colmap
from nerfjax.data.formats.blame import blaming
from nerfjax.data.posing.sfm import ADVICE, Posed, PosesConfig, pose
from nerfjax.data.posing.unposed import MIN_PHOTOS, Report, Unposed
from nerfjax.runtime import environment, limits, outputs
from nerfjax.runtime.errors import InputError

logger = logging.getLogger(__name__)

_LEAST_SHARE = 0.3  # of the photos, that must be posed for training to go ahead unasked


def kept_poses(unposed: Unposed, report: Report) -> Path:
    """The capture that was made of this video or these photos. If there is none yet, it is made now."""
    with _taking_turns(unposed.source):
        if kept := unposed.kept():
            logger.info(f"Using the poses that are kept in {kept}.")
            return kept
        posed = _keep(unposed, PosesConfig(), report, _LEAST_SHARE)
    logger.info(posed)
    return posed.capture


def find_poses(source: Path, out: Path | None, config: PosesConfig, report: Report) -> Posed:
    """Makes `out` a COLMAP project of the video or photos at `source`. Its `sparse/0` appears whole or not at all.

    By default that is `source` itself if COLMAP can read its photos as they are, and else where `load_capture` looks.
    """
    with blaming(source):
        source.stat()
        unposed = Unposed.at(source)
    if not unposed.videos and config.max_frames != PosesConfig.max_frames:
        raise InputError(f"{source}: --max_frames is for a video, and every photo is used. Leave it out")
    is_in_place = out is None or out.resolve() == source.resolve()
    _check_is_free(source if out is None else out, [] if is_in_place else ["images", "masks"])
    if is_in_place and (unposed.needs_converting or not os.access(source, os.W_OK)):
        if kept := unposed.kept():
            raise InputError(f"{kept}: there are poses here already. Train on them, or choose another --out")
        return _keep(unposed, config, report, 0)

    out = out or source
    _check_can_start(unposed)
    with outputs.claiming(out), _scratch_in(out) as scratch:
        if unposed.needs_converting:
            folder, names = scratch / "images", unposed.write_photos(scratch, config.max_frames, report)
        else:
            folder, names = unposed.folder, unposed.photos
            for name, target in {"images": folder, "masks": unposed.masks}.items():
                if target and not is_in_place:
                    (scratch / name).symlink_to(target.resolve())
        posed = pose(unposed.source, folder, names, scratch, config, report)
        for made in sorted(scratch.iterdir()):  # `sparse` is last
            made.rename(out / made.name)
    return posed._replace(capture=out)


def _keep(unposed: Unposed, config: PosesConfig, report: Report, least_share: float) -> Posed:
    _check_can_start(unposed)
    beside, elsewhere = unposed.places
    place = beside if os.access(beside.parent, os.W_OK) else elsewhere
    with _scratch_in(place.parent) as scratch:
        (project := scratch / "capture").mkdir()
        names = unposed.write_photos(project, config.max_frames, report)
        posed = pose(unposed.source, project / "images", names, project, config, report)
        if (count := len(names) - len(posed.left_out)) < least_share * len(names):
            raise InputError(
                f"{unposed.source}: only {count} of {len(names)} views could be posed. {ADVICE}. To train on those "
                f"few, first run `nerfjax poses --data={shlex.quote(str(unposed.source))}`"
            )
        if not unposed.kept():  # Where there are no locks, another process may have been quicker.
            project.rename(place)
    return posed._replace(capture=place)


@contextlib.contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    """It may hold gigabytes of frames, so SIGTERM removes it too, and what `kill -9` left goes now."""
    prefix = f".nerfjax-poses-{platform.node()}-"  # On NFS, another host's lock on a folder does not show.
    with outputs.writing(folder), contextlib.ExitStack() as stack:
        folder.mkdir(parents=True, exist_ok=True)
        for left in {path.parent for path in folder.glob(f"{prefix}*.partial/*")}:  # An empty one may be brand new.
            with contextlib.suppress(OSError), _opened(left) as descriptor:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(left)
        previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        stack.callback(signal.signal, signal.SIGTERM, previous)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(".partial", prefix, folder)))
        with outputs.claiming(scratch):
            yield scratch


@contextlib.contextmanager
def _taking_turns(source: Path) -> Iterator[None]:
    """Of the processes of a run or a sweep, one poses and the others wait for it."""
    with _opened(source) as descriptor:
        outputs.take_turn(descriptor, f"another process that is posing {source}")
        yield


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _check_is_free(out: Path, folders: list[str]) -> None:
    taken = [*out.glob("transforms*.json"), *colmap.find_models(out), *out.glob("sparse")]
    if taken:
        raise InputError(f"{taken[0]}: there are poses here already. Train on them, or choose another --out")
    for name in folders:
        if os.path.lexists(out / name):
            raise InputError(f"{out / name}: is in the way of the capture's own {name}. Choose another --out")


def _check_can_start(unposed: Unposed) -> None:
    found, note = unposed.describe(), unposed.unused_note()
    with blaming(unposed.source):
        limits.check_frames(len(unposed.photos))
        if not unposed.videos and len(unposed.photos) < MIN_PHOTOS:
            needs = f"a video, or {MIN_PHOTOS} or more photos as JPEG, PNG or HEIC"
            raise InputError(f"it holds {found}, and posing needs {needs}. {note}".strip())
    if unposed.needs_converting:
        environment.import_extra("pillow_heif" if unposed.photos else "av", "video")
    environment.import_extra("pycolmap", "poses")  # On Linux for Arm, the video extra does without it.
    logger.info(f"Posing {found}. {note}".strip())
