"""Compiled programs on disk, found without tracing them. JAX's own cache is asked only once that is done.

A program is known by its description, by our source files and by what it was compiled with. That is all that it
depends on only where no other code can have changed ours, so this is off unless the command line turns it on.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import tempfile
import threading
import zlib
from pathlib import Path

import jax
from jax.experimental import serialize_executable

import nerfjax
import pallas_kernels
from nerfjax.runtime import environment

_SETTINGS = "JAX_", "XLA_", "NERFJAX_", "NVIDIA_TF32_"
_folder: Path | None = None
_thread = threading.local()


def enable(cache: Path) -> None:
    """`cache` is the folder of JAX's own."""
    global _folder
    _folder = cache / "programs"
    jax.monitoring.register_event_listener(_note_hit)


def load(description: str, device: jax.Device) -> jax.stages.Compiled | None:
    """None if there is none, or it is damaged or another user's."""
    with contextlib.suppress(Exception):  # Unpickling can raise anything.
        if (path := _path(description, device)) and path.stat().st_uid == os.getuid():
            code, inputs, outputs = pickle.loads(zlib.decompress(path.read_bytes()))
            return serialize_executable.deserialize_and_load(
                code, inputs, outputs, backend=device.client, execution_devices=[device]
            )
    return None


def compile_and_save(description: str, device: jax.Device, lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    """One that JAX found in its own cache is not saved, since XLA can break a loaded program by saving it again."""
    _thread.was_found = False
    program = lowered.compile()
    if not _thread.was_found:
        _save(description, device, program)
    return program


def _note_hit(event: str, **_: object) -> None:
    if event == "/jax/compilation_cache/cache_hits":
        _thread.was_found = True


def _save(description: str, device: jax.Device, program: jax.stages.Compiled) -> None:
    with contextlib.suppress(Exception):  # The folder may be read-only, and JAX cannot save every program.
        if path := _path(description, device):
            content = zlib.compress(pickle.dumps(serialize_executable.serialize(program)), 1)
            path.parent.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                (partial := Path(scratch, path.name)).write_bytes(content)
                partial.replace(path)


def _path(description: str, device: jax.Device) -> Path | None:
    if not (_folder and (sources := _sources())):
        return None
    settings = sorted(x for x in os.environ.items() if x[0].startswith(_SETTINGS))
    hardware = device.id, device.device_kind, getattr(device, "core_count", None), device.client.platform_version
    known = description, sources, settings, hardware, sys.version
    return _folder / hashlib.sha256(repr(known).encode()).hexdigest()


@functools.cache
def _sources() -> str | None:
    """None if a file has changed since we began to import them, or they are not plain files."""
    digest = hashlib.sha256(repr(environment.versions()).encode())
    for package in nerfjax, pallas_kernels:
        paths = sorted(Path(package.__path__[0]).rglob("*.py"))
        for path in paths:
            digest.update(path.name.encode() + path.read_bytes())
        if not paths or any(path.stat().st_ctime >= nerfjax.IMPORTED_AT for path in paths):
            return None
    return digest.hexdigest()
