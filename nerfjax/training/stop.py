"""Ends training early on Ctrl-C or SIGTERM: after a checkpoint, and at the same step in every process."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding

from nerfjax.runtime import sharding


class _Signalled(BaseException):
    """Unwinds to `deferring_signals`."""


class Stop:
    """A signal reaches each process at another moment, or only one. So several vote, on the devices, between steps."""

    def __init__(self, mesh: Mesh) -> None:
        self.received = self.agreed = 0
        self.is_urgent = False
        """Whether a signal cuts short what the block is doing. What it does on its way out is still done."""
        self._mesh = mesh
        self._count = jax.jit(jnp.max, out_shardings=NamedSharding(mesh, sharding.SAME))

    def is_set(self) -> bool:
        return bool(self.agreed if self._mesh.is_multi_process else self.received)

    def vote(self) -> Any:
        """Does not wait. Once read, the result is what to set `agreed` to."""
        if not self._mesh.is_multi_process:
            return 0
        ballots = [jax.device_put(np.array([self.received], np.int32), device) for device in self._mesh.local_devices]
        return self._count(sharding.stack(ballots, self._mesh))


@contextlib.contextmanager
def deferring_signals(mesh: Mesh) -> Iterator[Stop]:
    """Holds back the first Ctrl-C or SIGTERM until the block ends, and sets the `Stop` so that it can end soon."""
    stop = Stop(mesh)
    if threading.current_thread() is not threading.main_thread():  # Only that one may handle signals.
        yield stop
        return

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def defer(number: int, _: object) -> None:
        stop.received = number
        restore()
        if stop.is_urgent:
            raise _Signalled

    heeded = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) not in (signal.SIG_IGN, None)]
    previous = {number: signal.signal(number, defer) for number in heeded}
    try:
        with contextlib.suppress(_Signalled):
            yield stop
    finally:
        restore()
    if number := stop.received or stop.agreed:
        signal.raise_signal(number)
