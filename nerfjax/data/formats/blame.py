"""Turns a failure to parse into a message that says where it happened."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from nerfjax.errors import InputError
from nerfjax.limits import MAX_NESTING


@contextlib.contextmanager
def blaming(place: Path | str) -> Iterator[None]:
    """Raises bad values and failed I/O as `InputError`. Nested uses read "file: line 3: cause"."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{place}: {error.strerror or error}") from error
    except RecursionError:
        raise InputError(f"{place}: it is nested beyond the limit of {MAX_NESTING} levels") from None
    except (ValueError, OverflowError) as error:
        raise InputError(f"{place}: {error}") from error
