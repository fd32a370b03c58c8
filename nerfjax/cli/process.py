"""Shortens the start and the end of a process that is only `nerfjax train`."""

import contextlib
import ctypes
import os
import sys
import threading

is_ours = False
"""Whether no code but ours runs in this process."""


def start_driver() -> None:
    """NVIDIA's driver starts while Python imports. JAX finds it started, and reports any fault."""
    if os.environ.get("JAX_PLATFORMS", "") != "cpu":
        threading.Thread(target=_start_driver, name="driver").start()


def leave() -> None:
    """Every file is closed by now, and Python would take long to free all that it holds. A profiler needs the exit."""
    if not _is_watched():
        for stream in filter(None, (sys.stdout, sys.stderr)):  # One that the shell closed is None.
            stream.flush()
        os._exit(0)


def _is_watched() -> bool:
    monitoring = getattr(sys, "monitoring", None)  # From Python 3.12, cProfile is one of its six tools.
    tools = sys.gettrace(), sys.getprofile(), *(map(monitoring.get_tool, range(6)) if monitoring else ())
    return any(tools) or not os.environ.keys().isdisjoint({"CUDA_INJECTION64_PATH", "LD_PRELOAD"})


def _start_driver() -> None:
    with contextlib.suppress(OSError, AttributeError):
        cuda, count, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_void_p()
        # Of several GPUs, some may be meant for other processes.
        if not (cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))) and count.value == 1:
            cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
