"""Saves a process's compiled programs into `hlo/`, and what its host does into `host/PID.jsonl`."""

from __future__ import annotations

import _thread
import atexit
import collections
import contextlib
import hashlib
import importlib.util
import json
import os
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from nerfjax_sampler import Sampler

LONGEST_TRACE = 60
"""Seconds after the last new program. jax.profiler holds every event in memory, and cannot save over 2 GB."""

_FRAMEWORKS = ("jax", "torch", "cupy", "tensorflow", "numba", "warp")
_FLUSH_SECONDS = 0.5
_ARRAY_KINDS_KEPT = 12


class Probe:
    """An entry for `sys.meta_path`, which does nothing until the process imports a GPU framework.

    Args:
        trace: run `jax.profiler` from the first compilation on, or for `duration` seconds after `delay`.
    """

    def __init__(self, out: str, trace: bool = False, delay: int = 0, duration: int = 0) -> None:
        self._out, self._wants_trace, self._delay, self._duration = Path(out), trace, delay, duration
        self._began = time.monotonic()
        self._is_finding = self._is_tracing = self._has_backend = False
        self._process = 0
        self._jax: Any = None

    def _watches_this_process(self) -> bool:
        """Begins to, if it is a fork of one that had only imported JAX."""
        if os.getpid() != self._process and not self._has_backend:
            self._begin()
            self._record(versions={"jax": self._jax.__version__})
        return os.getpid() == self._process

    def _begin(self) -> None:
        self._process, self._last_new = os.getpid(), time.monotonic()
        self._sampler = Sampler(self._record)
        self._lock, self._ending, self._ended = threading.RLock(), threading.Event(), threading.Event()
        self._records: collections.deque[dict[str, Any]] = collections.deque()
        self._seen: set[tuple[int, Any]] = set()
        self._saved: set[str] = set()
        self._most_held = 0
        _thread.start_new_thread(self._watch, ())  # Unknown to `threading`, or a program that joins all would hang.

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name in _FRAMEWORKS and not self._process:
            self._begin()
            atexit.register(self._end)
        if name != "jax" or self._is_finding:
            return None
        self._is_finding = True
        spec: Any = importlib.util.find_spec(name)
        self._is_finding = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_attach(module: Any) -> None:
                execute(module)
                self._attach(module)

            spec.loader.exec_module = execute_and_attach
        return spec

    def _attach(self, jax: Any) -> None:
        self._jax = jax
        with self._reporting("watch JAX compile"):
            jax.monitoring.register_event_time_span_listener(self._on_event)
            jax.config.update("jax_hlo_source_file_canonicalization_regex", self._sampler.project)
        self._record(versions={"jax": jax.__version__})
        atexit.register(self._end)  # Again, so that it comes before JAX's own clean-up.
        if self._wants_trace:
            self._start_trace, self._stop_trace = jax.profiler.start_trace, jax.profiler.stop_trace
            jax.profiler.start_trace = jax.profiler.stop_trace = jax.profiler.trace = self._skip_own_trace
            self._exit, os._exit = os._exit, self._end_and_exit  # It skips atexit, and forked workers end by it.

    def _skip_own_trace(self, *_: Any, **__: Any) -> contextlib.AbstractContextManager[None]:
        if self._watches_this_process():
            self._record(missing="The program's own jax.profiler trace was skipped, as only one can run at a time.")
        return _no_trace()

    def _end_and_exit(self, status: int) -> NoReturn:
        try:
            self._end()
        finally:
            self._exit(status)

    def _on_event(self, event: str, start: float, end: float, **details: Any) -> None:
        if not (event.startswith("/jax/core/compile/") and self._watches_this_process()):
            return
        thread, is_compiled = threading.get_ident(), "backend_compile" in event
        if is_compiled:
            self._sampler.follow_this_thread()
            self._has_backend = True
            self._save_programs()
            self._run_trace()
        name = details.get("fun_name", "") if is_compiled else None
        self._record(compiled=name, start=int(start * 1e9), end=time.time_ns(), thread=thread)

    def _save_programs(self) -> None:
        """At each compilation, since a program may be gone by the end."""
        with self._lock, self._reporting("save the compiled programs"):
            backend = importlib.import_module("jax.extend.backend").get_backend()
            alive = {(id(executable), executable.fingerprint): executable for executable in backend.live_executables()}
            for executable in (executable for key, executable in alive.items() if key not in self._seen):
                module = executable.hlo_modules()[0]
                text = module.to_string().encode()
                if (digest := hashlib.sha256(text).hexdigest()[:8]) not in self._saved:
                    name = f"{len(self._saved):04}_{module.name[:100]}_{digest}"
                    self._saved.add(digest)
                    self._last_new = time.monotonic()
                    (self._out / "hlo").mkdir(exist_ok=True)
                    (self._out / "hlo" / f"{name}.txt").write_bytes(text)
                    sizes = executable.get_compiled_memory_stats()
                    kept = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
                    self._record(program=name, bytes=kept + sizes.temp_size_in_bytes)
            self._seen = set(alive)

    def _run_trace(self) -> None:
        """Starts or stops it, if that is due. Starting sooner would start JAX's backend before it is configured."""
        now = time.monotonic()
        with self._lock, self._reporting("run jax.profiler"):
            if self._wants_trace and self._has_backend and now - self._began >= self._delay:
                self._wants_trace, self._last_new = False, now
                options = self._jax.profiler.ProfileOptions()
                options.python_tracer_level, options.host_tracer_level = 0, 1
                self._start_trace(str(self._out / "trace" / str(self._process)), profiler_options=options)
                self._is_tracing = True
            is_over = self._duration and now - self._began >= self._delay + self._duration
            is_long = not self._duration and now - self._last_new > LONGEST_TRACE
            if self._is_tracing and (is_over or is_long or self._ending.is_set()):
                self._is_tracing = False
                self._stop_trace()
                if is_long:
                    self._record(missing=f"The trace ends after {LONGEST_TRACE} s of warm work. See --duration.")
            if is_over and not self._ending.is_set():
                self._duration = 0
                self._flush()
                os.kill(self._process, signal.SIGTERM)

    def _watch(self) -> None:
        with self._reporting("sample the host"):
            self._sample()
        self._ended.set()

    def _sample(self) -> None:
        next_measure = 0.0
        while not self._ending.is_set():
            due = time.monotonic() + _FLUSH_SECONDS
            while time.monotonic() < due and not self._ending.is_set():
                self._sampler.wait_and_sample()
            if self._has_backend and (time.monotonic() > next_measure or self._ending.is_set()):
                began = time.thread_time()
                self._measure_memory()
                next_measure = time.monotonic() + 100 * (time.thread_time() - began)  # There may be many arrays.
            self._flush()
            self._run_trace()

    def _measure_memory(self) -> None:
        with self._reporting("measure memory"):
            shapes = [array.aval for array in self._jax.live_arrays()]
            sizes = {(aval.dtype, aval.shape): aval.size * aval.dtype.itemsize for aval in shapes}
            counts = collections.Counter((aval.dtype, aval.shape) for aval in shapes)
            held = [(counts[key] * size, counts[key], f"{key[0]}{list(key[1])}") for key, size in sizes.items()]
            if (total := sum(size for size, _, _ in held)) > self._most_held:
                self._most_held = total
                self._record(held=sorted(held, reverse=True)[:_ARRAY_KINDS_KEPT], bytes=total)
            peaks = [(device.memory_stats() or {}).get("peak_bytes_in_use", 0) for device in self._jax.local_devices()]
            if any(peaks):
                self._record(peak=max(peaks))

    def _end(self) -> None:
        if os.getpid() != self._process or self._ending.is_set():
            return
        self._ending.set()
        self._ended.wait(timeout=5)  # A signal's handler may have come here with the lock held.
        if self._has_backend:
            self._save_programs()  # Those that were loaded, and not compiled.
            self._run_trace()
        self._flush()

    def _record(self, **fields: Any) -> None:
        self._records.append(fields)

    def _flush(self) -> None:
        """As it goes, since a process that is killed has no last word."""
        with self._lock, contextlib.suppress(OSError):  # A full disk must not end the program.
            samples, self._sampler.samples = self._sampler.samples, []
            records = [*(self._records.popleft() for _ in range(len(self._records))), {"samples": samples}]
            (self._out / "host").mkdir(exist_ok=True)
            with (self._out / "host" / f"{self._process}.jsonl").open("a") as file:
                file.write("".join(json.dumps(record) + "\n" for record in records))

    @contextlib.contextmanager
    def _reporting(self, task: str) -> Iterator[None]:
        """The probe's failure, as on a JAX that it does not know, goes to the report and never to the program."""
        try:
            yield
        except Exception as error:
            self._record(missing=f"nerfjax could not {task} in this process: {error!r}.")


@contextlib.contextmanager
def _no_trace() -> Iterator[None]:
    """Unlike `nullcontext`, it is a decorator too."""
    yield
