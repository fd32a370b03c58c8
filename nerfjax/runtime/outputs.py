"""The one rule for output.

No input is replaced. In a folder, only what nerfjax wrote there is replaced. Either happens whole or not at all.

`inputs` are files, or folders with all that they hold, under any name that leads to them. They are gone through only
if something is to be replaced, so a generator may do slow work.
"""

import contextlib
import fcntl
import hashlib
import json
import logging
import os
import re
import shutil
import signal
import tempfile
import threading
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nerfjax.runtime.errors import InputError, cause_and_fix

logger = logging.getLogger(__name__)

Pathlike = str | os.PathLike[str]


def as_path(given: Pathlike, name: str = "the path") -> Path:
    """`Path("")` is the current folder, which is never what an unset variable meant."""
    if not os.fspath(given):
        raise InputError(f"{name} is empty. For the current folder, give a dot")
    return Path(given).expanduser()


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """A failure in the block names `path` and the cause."""
    try:
        yield
    except OSError as error:
        shown = re.sub(r"\.nerfjax-[^/]*\.partial/", "", str(path))
        raise InputError(f"{shown}: {cause_and_fix(error)}") from error


@contextlib.contextmanager
def file(path: Path, *, inputs: Iterable[Pathlike] = ()) -> Iterator[Path]:
    """Yields where to write a file that the user named. It takes the place of `path` if the block ends well.

    It has the same name, in a scratch folder. A link at `path` stays, and so do the permissions of a file there.
    """
    with writing(path):
        target = Path(os.path.realpath(path))
        if os.path.lexists(target) and not target.is_file():
            raise InputError(f"{path}: a file is needed here, and this is a folder or a device. Choose another name")
        spare([path], inputs)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", ".nerfjax-", target.parent) as scratch:
            yield (partial := Path(scratch, path.name))
            _make_ready(partial, target)
            partial.replace(target)


@contextlib.contextmanager
def files(
    folder: Path,
    kind: str,
    names: Iterable[str] = (),
    *,
    inputs: Iterable[Pathlike] = (),
    ours: Collection[str] = (),
    listed_in: Path | None = None,
) -> Iterator[Path]:
    """Yields an empty folder. If the block ends well, its files replace all those of the last such set in `folder`.

    Args:
        kind: one word, such as "render". Sets of different kinds leave each other alone.
        names: of files that will be written, so that one in the way is refused before the work as well as after.
        ours: names that the caller knows nerfjax to have written, for a folder that has no list of them.
        listed_in: where that list is kept, if not in `folder`.
    """
    listing, scratch = (listed_in or folder) / f".nerfjax-{kind}.json", folder / f".nerfjax-{kind}.partial"
    with writing(folder), _made(folder), claiming(scratch):
        try:
            shutil.rmtree(staged := scratch / ".nerfjax-new.partial", ignore_errors=True)  # what a kill left
            staged.mkdir()
            spare([folder / name for name in _replaceable(folder, listing, names, ours)], inputs)
            yield staged
            new = {path.relative_to(staged).as_posix(): _digest(path) for path in staged.rglob("*") if path.is_file()}
            old = _replaceable(folder, listing, new, ours)
            for name in new:
                with writing(folder / name):
                    _make_ready(staged / name, folder / name)
            with _uninterrupted():
                _swap(staged, folder, listing, old, new)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


@contextlib.contextmanager
def growing(folder: Path, kind: str, job: dict[str, Any] | None = None) -> Iterator[None]:
    """Holds a folder that is too large to write at once. It must be new or empty, or begun for the same `job`.

    `job` is JSON that says what is being made. Without one there is no going on. Write each piece within `writing`,
    and last, with `file`, whatever shows that the piece is whole.
    """
    note = folder / f".nerfjax-{kind}.json"
    with claiming(folder):
        if job is not None and note.exists():
            begun, asked = _read(note), json.loads(json.dumps(job))
            if changed := sorted(key for key in begun | asked if begun.get(key) != asked.get(key)):
                raise InputError(f"{folder}: was begun with another {' and '.join(changed)}. Choose another --out")
        elif any(not path.match(".nerfjax-*.partial") for path in folder.iterdir()):
            raise InputError(f"{folder}: is not an empty folder, and the two would mix. Choose another --out")
        elif job is not None:
            write_json(note, job)
        yield


@contextlib.contextmanager
def claiming(folder: Path) -> Iterator[None]:
    """Makes and locks the folder. The lock dies with the process, and a new folder that stays empty is removed."""
    with _made(folder), contextlib.ExitStack() as stack:
        with writing(folder):
            descriptor = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            shown = folder.parent if folder.suffix == ".partial" else folder
            raise InputError(f"{shown}: another process is writing into it. Wait, or choose another --out") from None
        except OSError as error:  # Some clusters' file systems have no locks.
            logger.info(f"{folder} cannot be locked ({error.strerror}), so let nothing else write into it.")
        yield


def take_turn(descriptor: int, other: str) -> None:
    """Locks an open file or folder until it is closed, waiting for the `other` process if that has it."""
    with contextlib.suppress(OSError):  # Some clusters' file systems have no locks.
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            logger.info(f"Waiting for {other}.")
            fcntl.flock(descriptor, fcntl.LOCK_EX)


def spare(paths: Iterable[Path], inputs: Iterable[Pathlike]) -> None:
    """Refuses `paths` that are among `inputs`. `file` and `files` do this by themselves."""
    at_risk = {_identity(place): path for path in paths if path.exists() for place in (path, *path.resolve().parents)}
    for source in inputs if at_risk else ():
        if Path(source).exists() and (path := at_risk.get(_identity(Path(source)))):
            raise InputError(f"{path}: is an input ({source}), which is never replaced. Choose another --out")


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    with file(path) as partial:
        partial.write_text(json_text(value, indent))


def json_text(value: Any, indent: int | None = 2) -> str:
    return json.dumps(value, indent=indent, default=lambda array: np.asarray(array).tolist()) + "\n"


@contextlib.contextmanager
def _made(folder: Path) -> Iterator[None]:
    with writing(folder):
        if not (is_new := not os.path.lexists(folder)) and not folder.is_dir():
            raise InputError(f"{folder}: a folder is needed here, and this is not one. Choose another --out")
        folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        if is_new:
            with contextlib.suppress(OSError):  # It goes only if it is empty.
                folder.rmdir()


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C and SIGTERM take effect after the block. Only the main thread can put them off."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {x: signal.signal(x, lambda number, _: received.append(number)) for x in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _replaceable(folder: Path, listing: Path, names: Iterable[str], ours: Collection[str]) -> dict[str, str]:
    """The digest of each file of the last set that is still as it was written. Refuses `names` that others have."""
    listed = _read(listing) if listing.exists() else None
    found = {
        name: _digest(path)
        for name in (ours if listed is None else listed)
        if (path := folder / name).is_file() and path.resolve() == folder.resolve() / name  # no link, and no ".."
        if not Path(name).is_absolute()
    }
    old = {name: digest for name, digest in found.items() if listed is None or digest in listed[name]}
    for name in names:
        if name not in old and os.path.lexists(folder / name):
            raise InputError(
                f"{folder / name}: would be replaced, and is not on record as written there by this command. "
                "Move it, or choose another --out"
            )
    return old


def _swap(staged: Path, folder: Path, listing: Path, old: dict[str, str], new: dict[str, str]) -> None:
    """The list holds both sets meanwhile, so that after a power cut the next command can replace either."""
    write_json(listing, {name: [x[name] for x in (old, new) if name in x] for name in old | new})
    for name in new:
        with writing(target := folder / name):
            target.parent.mkdir(parents=True, exist_ok=True)
            (staged / name).replace(target)
    for name in old.keys() - new.keys():
        (folder / name).unlink()
    write_json(listing, {name: [digest] for name, digest in sorted(new.items())}, indent=None)


def _make_ready(partial: Path, target: Path) -> None:
    with partial.open("rb+") as written:
        os.fsync(written.fileno())
    if target.exists():
        with contextlib.suppress(OSError):  # Some file systems have neither, and only root gives a file away.
            shutil.copymode(target, partial)
            os.chown(partial, -1, target.stat().st_gid)
            os.chown(partial, target.stat().st_uid, -1)


def _digest(path: Path) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _read(note: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(note.read_bytes()))
    except (TypeError, ValueError):
        raise InputError(f"{note}: this record of what nerfjax wrote here is damaged. Choose another --out") from None
