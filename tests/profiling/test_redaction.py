import contextlib
import os
import struct
import subprocess
import sys

import lz4.block
import pytest

from nerfjax.profiling.capture import launcher, nsight
from nerfjax.profiling.capture.redaction import redact_timeline
from nerfjax.profiling.capture.wire_format import Field, encode, read_varint, sized, varint
from nerfjax.profiling.tools import find_nsys


def block_of(*items):
    message = sized(encode(Field(1, 2, item) for item in items))
    packed = lz4.block.compress(message, store_size=False)
    return varint(len(packed)) + varint(len(message)) + packed


def timeline_of(arguments, *strings):
    """The parts of a .nsys-rep that are rewritten, laid out as nsys 2025.3 does."""
    process = encode([Field(2, 0, 77), *(Field(9, 2, argument) for argument in arguments)])
    events = sized(b"session") + sized(b"counts") + block_of(b"\x08\x01") + block_of(encode([Field(113, 2, process)]))
    before_schemas = events + block_of(*strings) + b"threads"
    offsets = [Field(2, 0, len(events)), Field(3, 0, len(before_schemas))]
    sections = {
        b"Raw Sampling Data": b"QDTEXT00" + before_schemas + block_of(b"XlaModule"),
        b"Sampling Data Offsets": encode([Field(1, 2, b"lz4"), *offsets]),
    }
    content, entries = b"NVIDIA", []
    for name, section in sections.items():
        entries.append(Field(1, 2, encode([Field(1, 2, name), Field(2, 0, len(content)), Field(3, 0, len(section))])))
        content += section
    return content + encode(entries) + struct.pack("<Q", len(content)) + b"U3w[END]"


def test_environments_and_command_lines_leave_the_compressed_blocks(tmp_path):
    strings = b"step=1", b"_=x\0TOKEN=hunter2" * 30, b"TOKEN=hunter2"
    (path := tmp_path / "a.nsys-rep").write_bytes(timeline_of([b"-c", b"TOKEN=hunter2 make"], *strings))
    redact_timeline(path)
    assert path.read_bytes() == timeline_of([], b"step=1", b"(environment 1 removed)", b"(environment 2 removed)")


def unpacked(content):
    """With every LZ4 block in it, wherever it lies."""
    for start in range(len(content)):
        with contextlib.suppress(IndexError, lz4.block.LZ4BlockError):
            packed_size, at = read_varint(content, start)
            size, at = read_varint(content, at)
            if 20 < packed_size < len(content) and size < 10**6:
                yield lz4.block.decompress(content[at : at + packed_size], uncompressed_size=size)
    yield content


def test_the_command_gets_its_environment_and_our_output_past_the_profiler(capfd):
    environment = {"PATH": os.defpath, "TOKEN": "a\nb", "LD_PRELOAD": "libm.so.6"}
    with launcher.standing_in_for(["env", "-0"], environment) as stand_in:
        added = {"INJECTED": "1", "LD_PRELOAD": "libc.so.6"}
        seen = subprocess.run(stand_in, env=launcher.bare_environment() | added, capture_output=True, check=True)
    assert not seen.stdout
    given = dict(entry.split("=") for entry in capfd.readouterr().out.split("\0")[:-1])
    assert given == environment | {"INJECTED": "1", "LD_PRELOAD": "libc.so.6:libm.so.6"}


@pytest.mark.skipif(not (find_nsys() and nsight.has_libdw()), reason="needs nsys, though no GPU")
def test_real_nsys_keeps_no_environment_and_opens_its_file(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("MY_TOKEN", "hunter2")
    program = "import nvtx, os\nwith nvtx.annotate('my range'), nvtx.annotate('N=5'): print(os.environ['MY_TOKEN'])"
    with subprocess.Popen(["sh", "-c", "read _; : MY_TOKEN=hunter2"], stdin=subprocess.PIPE):  # The user's shell.
        nsight.record_timeline(find_nsys(), [sys.executable, "-c", program], tmp_path, nsight.Span(), {})
    assert capfd.readouterr() == ("hunter2\n", "")
    assert b"N=5" in (tmp_path / "timeline.sqlite").read_bytes()
    export = ["export", "--type=sqlite", f"--output={tmp_path / 'again.sqlite'}", tmp_path / "timeline.nsys-rep"]
    subprocess.run([find_nsys(), *export], check=True, capture_output=True)
    assert b"my range" in (tmp_path / "again.sqlite").read_bytes()
    parts = list(unpacked((tmp_path / "timeline.nsys-rep").read_bytes()))
    assert any(b"my range" in part for part in parts)
    assert not any(b"hunter2" in part for part in [*parts, *(path.read_bytes() for path in tmp_path.iterdir())])
