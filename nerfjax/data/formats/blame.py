"""Turns a failure to parse into a message that says where it happened."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from nerfjax.runtime.errors import InputError, cause_and_fix
from nerfjax.runtime.limits import MAX_NESTING


@contextlib.contextmanager
def blaming(place: Path | str) -> Iterator[None]:
    """Raises bad values and failed I/O as `InputError`. Nested uses read "file: line 3: cause"."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{place}: {cause_and_fix(error)}") from error
    except RecursionError:
        raise InputError(f"{place}: it is nested beyond the limit of {MAX_NESTING} levels") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{place}: it is not UTF-8 text ({error.reason}). Save it as UTF-8, or restore it") from error
    except (ValueError, OverflowError) as error:
        raise InputError(f"{place}: {error}") from error


@contextlib.contextmanager
def reading_fields(place: Path) -> Iterator[None]:
    """As `blaming`, for records whose fields may be missing or of another type."""
    with blaming(place):
        try:
            yield
        except KeyError as error:
            raise InputError(f"a record has no {error.args[0]!r}") from error
        except (TypeError, AttributeError, IndexError) as error:
            raise InputError(f"a record has a value of the wrong type ({error})") from error
