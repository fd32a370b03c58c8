"""Takes environment variables out of NVIDIA's files, which stay fit for NVIDIA's viewers.

nsys is started without the user's environment (see `launcher`), but it also records that of every other process
that it may read, such as the user's shell. Those go into its table of strings. Their command lines, which may set
variables too, go among its events.
"""

import contextlib
import os
import re
import sqlite3
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

import lz4.block

from nerfjax.profiling.capture.wire_format import Field, decode, encode, read_varint, sized, values, varint
from nerfjax.profiling.readers.nsys import rows_of

_ENVIRONMENT = re.compile(rb"[A-Z_][A-Z0-9_]*=|.*\0", re.DOTALL)  # One variable, or several as /proc gives them.
_SHORTEST_ENTRY = 6  # In bytes. A shorter one could turn up among the counters by chance.
_TRAILER = struct.Struct("<Q8s")  # Where the list of sections starts, and a mark.
_EVENTS, _EVENTS_INDEX, _EVENTS_MARK = b"Raw Sampling Data", b"Sampling Data Offsets", b"QDTEXT00"
_HEADERS = 2  # The messages between that mark and the first block.
# The numbers of fields.
_NAME, _OFFSET, _SIZE = 1, 2, 3  # Of a section's entry.
_STRINGS_AT = 2  # Of the index.
_PROCESS, _ARGUMENT = 113, 9  # Of an event, and of its process.


def redact_export(path: Path) -> int:
    """Blanks each environment in a SQLite export, and returns how many there were."""
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        strings = database.execute("SELECT id, CAST(value AS BLOB) FROM StringIds").fetchall()
        ranges = set(rows_of(database, "NVTX_EVENTS", "textId"))  # One may be called N=128.
        found = [(key,) for key, text in strings if _ENVIRONMENT.match(text) and (key,) not in ranges]
        database.executemany("UPDATE StringIds SET value = '' WHERE id = ?", found)
        database.execute("VACUUM")  # Or the old text stays in free pages.
    return len(found)


def redact_timeline(path: Path) -> None:
    """Rewrites a `.nsys-rep`. NVIDIA does not publish its layout, so raises ValueError if that has changed."""
    try:
        path.write_bytes(_redacted_timeline(path.read_bytes()))
    except (LookupError, TypeError, OverflowError, struct.error, lz4.block.LZ4BlockError) as error:
        raise ValueError(f"unknown layout: {error!r}") from error


def redact_counters(path: Path) -> None:
    """A `.ncu-rep` is uncompressed, so each variable is overwritten where it stands."""
    report = path.read_bytes()
    entries = sorted(map(b"=".join, os.environb.items()), key=len, reverse=True)  # TOKEN= lies inside MY_TOKEN=secret.
    for entry in entries:
        report = report.replace(entry, b"_" * len(entry)) if len(entry) >= _SHORTEST_ENTRY else report
    path.write_bytes(report)


def _redacted_timeline(report: bytes) -> bytes:
    """The file is a title, some sections, and their list."""
    listed_at, mark = _TRAILER.unpack(report[-_TRAILER.size :])
    entries = list(decode(report[listed_at : -_TRAILER.size]))
    places = [values(entry.value) for entry in entries]
    sections = {place[_NAME]: report[place[_OFFSET] : place[_OFFSET] + place[_SIZE]] for place in places}
    index, old_size = values(sections[_EVENTS_INDEX]), len(sections[_EVENTS])
    sections[_EVENTS], strings_at = _redacted_events(sections[_EVENTS], index[_STRINGS_AT])
    # Later blocks move too, such as the schemas of NVTX payloads, which XLA registers.
    later = {number: at for number, at in index.items() if isinstance(at, int) and at > index[_STRINGS_AT]}
    moved = {number: at + len(sections[_EVENTS]) - old_size for number, at in later.items()}
    sections[_EVENTS_INDEX] = _with(sections[_EVENTS_INDEX], {**moved, _STRINGS_AT: strings_at})

    content, listing = bytearray(report[: min(place[_OFFSET] for place in places)]), []
    for entry, place in zip(entries, places, strict=True):
        section = sections[place[_NAME]]
        listing.append(entry._replace(value=_with(entry.value, {_OFFSET: len(content), _SIZE: len(section)})))
        content += section
    return bytes(content) + encode(listing) + _TRAILER.pack(len(content), mark)


def _redacted_events(section: bytes, strings_at: int) -> tuple[bytes, int]:
    """Headers, LZ4 blocks of events, a block of strings, and more. Returns where the strings now are, too."""
    body, at = section[len(_EVENTS_MARK) :], 0
    for _ in range(_HEADERS):
        at = sum(read_varint(body, at))
    events = bytearray(body[:at])
    while at < strings_at:
        block, at = _rewritten(body, at, _without_arguments)
        events += block
    if at != strings_at or not section.startswith(_EVENTS_MARK):
        raise ValueError("unknown layout of events")
    strings, at = _rewritten(body, at, _without_environments)
    return _EVENTS_MARK + events + strings + body[at:], len(events)


def _rewritten(body: bytes, at: int, change: Callable[[Iterator[Field]], Iterator[Field]]) -> tuple[bytes, int]:
    """The block at `at` with its message changed, and where the old one ended."""
    packed_size, at = read_varint(body, at)
    size, at = read_varint(body, at)
    block, messages, start = lz4.block.decompress(body[at : at + packed_size], uncompressed_size=size), b"", 0
    while start < len(block):
        size, start = read_varint(block, start)
        messages += sized(encode(change(decode(block[start : start + size]))))
        start += size
    packed = lz4.block.compress(messages, store_size=False)
    return varint(len(packed)) + varint(len(messages)) + packed, at + packed_size


def _without_arguments(events: Iterator[Field]) -> Iterator[Field]:
    key = varint(8 * _PROCESS + 2)  # A quick test, as there may be millions.
    for event in events:
        if isinstance(event.value, bytes) and key in event.value and (process := values(event.value).get(_PROCESS)):
            bare = encode(field for field in decode(process) if field.number != _ARGUMENT)
            event = event._replace(value=_with(event.value, {_PROCESS: bare}))
        yield event


def _without_environments(strings: Iterator[Field]) -> Iterator[Field]:
    """A string's id is its place, so each gets a stand-in of its own."""
    for place, field in enumerate(strings):
        is_secret = isinstance(field.value, bytes) and _ENVIRONMENT.match(field.value)
        yield field._replace(value=b"(environment %d removed)" % place) if is_secret else field


def _with(message: bytes, changes: dict[int, int | bytes]) -> bytes:
    return encode(field._replace(value=changes.get(field.number, field.value)) for field in decode(message))
