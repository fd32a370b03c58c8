"""What a run records of the machine it ran on, the optional packages, and the compilation cache."""

import importlib.metadata
import platform
from typing import Any

import jax

import nerfjax
from nerfjax.runtime.environment.cache import enable_compilation_cache as enable_compilation_cache
from nerfjax.runtime.errors import InputError

UNTUNED = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
"""Compiler options for a program whose hot paths are our kernels. Timing variants of each of its other fusions would
be most of XLA's compilation. Any matrix product goes to cuBLAS, which needs no tuning."""

_LIBRARIES = ("jax", "jaxlib", "optax", "orbax-checkpoint", "numpy")


def versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {"python": platform.python_version(), "nerfjax": nerfjax.__version__, **libraries}


def device_name() -> str:
    """The default device, as in "NVIDIA H100 80GB HBM3" or "cpu"."""
    return jax.local_devices()[0].device_kind


def peak_device_memory() -> int | None:
    """The most bytes that this process has had in use on the default device; None on a CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")


def import_extra(module: str, extra: str) -> Any:
    """Imports an optional package, or says which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f'{error}. Install the {extra} extra: pip install "nerfjax[{extra}]"') from None
