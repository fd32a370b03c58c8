"""Keeps two processes from training into one folder, where each would delete the other's checkpoints."""

import contextlib
import fcntl
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from nerfjax.errors import InputError

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def claiming(folder: Path) -> Iterator[None]:
    """Makes and locks the folder. The lock dies with the process, and a new folder that stays empty is removed."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        descriptor = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{folder}: another process is training into it. Wait, or choose another --out") from None
        except OSError as error:  # Some clusters' file systems have no locks.
            logger.info(f"{folder} cannot be locked ({error.strerror}), so start no other run in it.")
        try:
            yield
        finally:
            if is_new and not any(folder.iterdir()):
                folder.rmdir()
