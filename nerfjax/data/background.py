"""Encodes and writes in threads, while the caller goes on."""

import collections
import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from nerfjax.data.images import THREADS


@contextlib.contextmanager
def background_jobs() -> Iterator[Callable[..., None]]:
    """Gives `submit(function, *arguments)`, which waits only when too many are pending. Their errors surface here."""
    pending: collections.deque[Future[object]] = collections.deque()

    def submit(function: Callable[..., object], *arguments: object) -> None:
        pending.append(pool.submit(function, *arguments))
        if len(pending) > 2 * THREADS:
            pending.popleft().result()

    with ThreadPoolExecutor(THREADS, thread_name_prefix="writing") as pool:
        yield submit
    for job in pending:
        job.result()
