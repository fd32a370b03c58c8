"""Makes a capture small and safe to share: a `.tar.xz` of only what `nerfjax report` reads.

Captures hold host and user names, command lines and source paths, and those of one's own nsys the environment too.
This copies a fixed list of columns, so all else is left behind, and blanks folders and the host's name in the rest.
"""

import contextlib
import csv
import functools
import io
import json
import re
import sqlite3
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

from nerfjax.profiling.capture import wire_format
from nerfjax.profiling.ncu import COLUMNS
from nerfjax.profiling.readers.hlo_text import TABLES
from nerfjax.profiling.readers.host import records_of
from nerfjax.profiling.readers.nsys import GPU_FACTS, rows_of
from nerfjax.profiling.readers.source import short_path
from nerfjax.runtime import outputs
from nerfjax.runtime.errors import InputError

_ON_DEVICE = "start, end, deviceId, globalPid, correlationId"
_COLUMNS = {
    "CUPTI_ACTIVITY_KIND_KERNEL": f"{_ON_DEVICE}, demangledName",
    "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": f"{_ON_DEVICE}, graphId",
    "CUPTI_ACTIVITY_KIND_MEMSET": f"{_ON_DEVICE}, bytes",
    "CUPTI_ACTIVITY_KIND_MEMCPY": f"{_ON_DEVICE}, bytes, copyKind",
    "CUPTI_ACTIVITY_KIND_RUNTIME": "start, end, globalTid, correlationId, nameId",
    "NVTX_EVENTS": "start, end, eventType, globalTid, domainId, text, textId",
    "DIAGNOSTIC_EVENT": "text",
    "TARGET_INFO_GPU": "id, name",
    "TARGET_INFO_SESSION_START_TIME": "utcEpochNs",
}
_OPTIONAL_COLUMNS = {"CUPTI_ACTIVITY_KIND_KERNEL": "gridX, gridY, gridZ", "TARGET_INFO_GPU": GPU_FACTS}
_STRING_COLUMNS = {
    "CUPTI_ACTIVITY_KIND_KERNEL": "demangledName",
    "CUPTI_ACTIVITY_KIND_RUNTIME": "nameId",
    "NVTX_EVENTS": "textId",
}
_UNREAD_CALLS = re.compile("Ctx[GS]etCurrent|Event|GetName|HostFunc|GetAttribute|IsCapturing|CaptureInfo")
_PATH = re.compile(r"(?<![\w)>/])/[\w.+~-]+(?:/[\w.+~-]+)+")
_READ_IN_A_CONFIG = re.compile(
    r'\bname = \\?"\w+\\?"|known_trip_count|"kind":"[\w$]+"|"algorithm":"\w+"'
    r'|"(?:lhs_contracting_dimensions|operand_precision)":\[[\w",]*]'
)

Scrub = Callable[[str], str]


def strip_capture(capture: Path, archive: Path) -> None:
    files = list(_stripped_files(capture))
    inputs = (path for path in capture.rglob("*") if not path.name.endswith(".tar.xz") and path.is_file())
    with outputs.file(archive, inputs=inputs) as partial, tarfile.open(partial, "w:xz") as tar:
        for name, content in files:
            entry = tarfile.TarInfo(name)  # Unlike a real file's, it has no owner and no date.
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))


def _stripped_files(capture: Path) -> Iterator[tuple[str, bytes]]:
    export = capture / "timeline.sqlite"
    trace = max(capture.glob("trace/**/*.xplane.pb"), key=lambda path: path.stat().st_size, default=None)
    scrub = functools.partial(_scrub, hosts=[])
    try:
        if export.is_file():
            with contextlib.closing(sqlite3.connect(f"{export.absolute().as_uri()}?mode=ro", uri=True)) as source:
                source.text_factory = lambda text: text.decode(errors="replace")
                facts = rows_of(source, "TARGET_INFO_SYSTEM_ENV", "name, value")
                scrub = functools.partial(_scrub, hosts=[text for name, text in facts if name == "Hostname" and text])
                yield export.name, _strip_timeline(source, scrub)
        elif trace:
            yield "timeline.xplane.pb", _strip_trace(trace.read_bytes())
        else:
            raise InputError(f"{capture}: holds no timeline.sqlite and no trace. Give the --out of `nerfjax profile`.")
    except (sqlite3.DatabaseError, LookupError) as error:
        raise InputError(f"{capture}: its timeline is damaged ({error}). Capture it again.") from None
    for path in capture.glob("counters.csv"):
        yield path.name, _strip_counters(path.read_text()).encode()
    for path in capture.glob("context.json"):
        yield path.name, scrub(_strip_context(path.read_text())).encode()
    for path in sorted(capture.glob("hlo/*.txt")):
        yield f"hlo/{path.name}", scrub(_strip_program(path.read_text())).encode()
    for path in capture.glob("host/*.jsonl"):
        yield f"host/{path.name}", scrub(_strip_host(path)).encode()


def _scrub(text: str, hosts: list[str]) -> str:
    for host in hosts:
        text = re.sub(rf"\b{re.escape(host)}\b", "HOST", text)
    return _PATH.sub("PATH", text)


def _strip_timeline(source: sqlite3.Connection, scrub: Scrub) -> bytes:
    strings = dict(rows_of(source, "StringIds", "id, value"))
    used = {key for table, column in _STRING_COLUMNS.items() for (key,) in rows_of(source, table, column)} - {None}
    tables = {
        table: rows_of(source, table, columns, _OPTIONAL_COLUMNS.get(table, "")) for table, columns in _COLUMNS.items()
    }
    calls = tables["CUPTI_ACTIVITY_KIND_RUNTIME"]
    calls[:] = [call for call in calls if not _UNREAD_CALLS.search(strings[call[-1]])]
    tables["StringIds"] = [(key, strings[key]) for key in sorted(used & strings.keys())]

    with contextlib.closing(sqlite3.connect(":memory:")) as stripped:
        for table, columns in {**_COLUMNS, "StringIds": "id, value"}.items():
            columns = ", ".join(filter(None, [columns, _OPTIONAL_COLUMNS.get(table)]))
            rows = [[scrub(cell) if isinstance(cell, str) else cell for cell in row] for row in tables[table]]
            stripped.execute(f"CREATE TABLE {table} ({columns})")
            stripped.executemany(f"INSERT INTO {table} VALUES ({re.sub(r'[A-Za-z]+', '?', columns)})", rows)
        stripped.commit()
        return stripped.serialize()


def _strip_trace(space: bytes) -> bytes:
    """Its planes, but for the one that holds a copy of each program. The rest is the host's name, and warnings."""
    planes = (field for field in wire_format.decode(space) if field.number == 1)
    return wire_format.encode(x for x in planes if wire_format.values(x.value).get(2) != b"/host:metadata")


def _strip_counters(table: str) -> str:
    rows = csv.DictReader(line for line in table.splitlines() if line.startswith('"'))
    columns = [name for name in rows.fieldnames or () if name in COLUMNS]
    stripped = io.StringIO()
    writer = csv.DictWriter(stripped, columns, extrasaction="ignore", quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return stripped.getvalue()


def _strip_context(text: str) -> str:
    """Sorts each list, which leaves its histogram as it was. In order, the splats per tile would draw the scene."""
    context = json.loads(text)
    for values in context.get("workload", {}).values():
        if isinstance(values, list):
            values.sort()
    return json.dumps(context) + "\n"


def _strip_host(path: Path) -> str:
    records = list(records_of(path))
    for frame in (frame for record in records for frame in record.get("frames", ())):
        frame[0] = short_path(frame[0])
    return "".join(json.dumps(record) + "\n" for record in records)


def _strip_program(text: str) -> str:
    """Drops the folders of source files, the values of constants, and each kernel's code, which has paths in it."""

    def what_is_read(config: re.Match[str]) -> str:
        return f", backend_config={{{', '.join(kept)}}}" if (kept := _READ_IN_A_CONFIG.findall(config[0])) else ""

    lines, table = [], None
    for line in text.splitlines():
        table = line if line in TABLES else table
        if table == TABLES[0] and (entry := re.fullmatch(r'(\d+) "(.*)"', line)):
            lines.append(f'{entry[1]} "{short_path(entry[2])}"')
        elif line.startswith(("HloModule", "ENTRY", "%", " ", "}", *TABLES)) or (table and line[:1].isdigit()):
            lines.append(line)
    text = re.sub(r", backend_config=.*", what_is_read, "\n".join(lines))
    return re.sub(r' ?scheduling_name="[^"]*"|(?<= constant\()\{[^)]*', "", text) + "\n"
