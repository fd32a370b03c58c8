"""Writes files that appear whole or not at all."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from nerfjax.data.formats.blame import blaming


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` if the block ends well."""
    partial = path.parent / f".nerfjax-{os.urandom(8).hex()}.partial"
    with blaming(path):
        try:
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
