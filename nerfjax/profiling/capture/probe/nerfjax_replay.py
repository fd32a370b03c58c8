"""Keeps each compiled program with the inputs of its first call. Run as a script, it calls those given once more.

That lets ncu measure a command's kernels without a second run of the command.
"""

from __future__ import annotations

import hashlib
import pickle
import sys
from pathlib import Path
from typing import Any

MOST_BYTES = 4 * 2**30
"""Of all inputs together, which go to a temporary folder."""


def digest_of(text: bytes) -> str:
    """Tells programs apart, in the names of their files."""
    return hashlib.sha256(text).hexdigest()[:8]


class Keeper:
    def __init__(self, folder: str) -> None:
        self._folder, self._room = Path(folder), MOST_BYTES

    def keep(self, call: Any, arguments: tuple[Any, ...]) -> None:
        """`call` is JAX's `ExecuteReplicated`. A callback would be missing, and other devices would be waited for."""
        import numpy as np

        executable = call.xla_executable
        if call.has_host_callbacks or call.ordered_effects or call.mut or len(executable.local_devices()) > 1:
            return
        path = self._folder / digest_of(executable.hlo_modules()[0].to_string().encode())
        if path.exists():
            return
        inputs = call.in_handler([x for number, x in enumerate(arguments) if number in call.kept_var_idx])
        if (size := sum(array.nbytes for array in inputs)) <= self._room:
            self._room -= size
            (self._folder / "python").write_text(sys.executable)
            with path.open("wb") as file:
                pickle.dump((executable.client.serialize_executable(executable), list(map(np.array, inputs))), file)


def replay(path: Path) -> list[Any]:
    import jax
    from jaxlib.xla_client import DeviceList

    with path.open("rb") as file:
        serialized, inputs = pickle.load(file)
    device = jax.local_devices()[0]
    executable = device.client.deserialize_executable(serialized, executable_devices=DeviceList((device,)))
    with jax.enable_x64():  # Or wide inputs would be narrowed.
        results = executable.execute_sharded(jax.device_put(inputs, device))
    return jax.block_until_ready(results.disassemble_into_single_device_arrays())


if __name__ == "__main__":
    for name in sys.argv[1:]:
        replay(Path(name))
