"""Samples the Python stacks of the threads that give the device its work."""

from __future__ import annotations

import gc
import inspect
import itertools
import linecache
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

PERIOD = 0.003
_PROMPT_SWITCH = 0.0002
_JAX = re.compile(r"/jax/(_src|experimental)/")
_JAX_WAITS = {"_value", "block_until_ready", "device_get", "item", "__array__"}
_WAITING_LINE = re.compile(r"\.(block_until_ready|synchronize|item|cpu)\(")  # Compiled methods leave no frame.


class Sampler:
    """`record` is given each new stack. `samples` collects [time, thread, the stack's number].

    `project` matches the start of a path in the script's folder or the working one. What follows tells files apart.
    """

    def __init__(self, record: Callable[..., None]) -> None:
        self.threads = {threading.main_thread().ident or 0}
        self.samples: list[tuple[int, int, int]] = []
        self.project = "|".join(f"^{re.escape(str(Path(folder).absolute()))}/" for folder in (*sys.path[:1], "."))
        self._record = record
        self._stacks: dict[tuple[tuple[int, int], ...], int] = {}
        self._codes: list[CodeType] = []  # Kept, so that their ids stay theirs.
        self._usual_switch = sys.getswitchinterval()
        self._drivers: set[CodeType] = set()
        self._jitted: set[str] = set()

    def follow_this_thread(self) -> None:
        """It is compiling, so it gives the device work. A generator that does so is a loop of steps, not a loader."""
        self.threads = self.threads | {threading.get_ident()}
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        self._drivers |= {frame.f_code for frame in frames}
        # Once compiled, a jitted function is called with no frame of its own, so it is known by its name.
        callers = (x.f_back for x in frames if x.f_back and _JAX.search(x.f_code.co_filename))
        names = (_callee(x) for x in callers if not _JAX.search(x.f_code.co_filename))
        self._jitted |= {re.sub(r"\.(lower|trace)$", "", name) for name in names if name}

    def wait_and_sample(self) -> None:
        # Busy Python yields only every 5 ms, so a sample would land after short work and never in it. A shorter
        # interval would change how the program's own threads take turns, so it is set only if it has none.
        if (switch := sys.getswitchinterval()) > 2 * _PROMPT_SWITCH:
            self._usual_switch = switch
        sys.setswitchinterval(_PROMPT_SWITCH if threading.active_count() == 1 else self._usual_switch)
        time.sleep(PERIOD)
        now = time.time_ns()
        self.samples += [(now, thread, self._number(frames)) for thread, frames in self._look().items()]

    def _look(self) -> dict[int, list[FrameType]]:
        # Before Python 3.12, making a frame's object can collect garbage, in which its thread may run on and free it.
        is_unsafe = sys.version_info < (3, 12) and gc.isenabled()
        if is_unsafe:
            gc.disable()
        frames = sys._current_frames()
        stacks = {x: [frame for frame, _ in traceback.walk_stack(frames[x])] for x in self.threads & frames.keys()}
        if is_unsafe:
            gc.enable()
        frames.clear()  # It holds this frame too, and the cycle would keep the program's arrays alive.
        return stacks

    def _number(self, frames: list[FrameType]) -> int:
        if (stack := tuple((id(frame.f_code), frame.f_lasti) for frame in frames)) not in self._stacks:
            self._stacks[stack] = len(self._stacks)
            calls = [(frame.f_code, frame.f_lineno or 0) for frame in frames]
            self._codes += [code for code, _ in calls]
            role = self._role(calls, is_in_jit=_callee(frames[0]) in self._jitted)
            self._record(
                frames=[(re.sub(self.project, "", x.co_filename), line, x.co_name) for x, line in calls], role=role
            )
        return self._stacks[stack]

    def _role(self, calls: list[tuple[CodeType, int]], is_in_jit: bool) -> str:
        """Whether the thread waits for the device, gets a batch, dispatches work, or does something of its own."""
        innermost, line = calls[0]
        in_jax = [code.co_name for code, _ in calls if _JAX.search(code.co_filename)]
        if _JAX_WAITS.intersection(in_jax) or _WAITING_LINE.search(linecache.getline(innermost.co_filename, line)):
            return "waiting"
        own = [code for code, _ in calls if not (_JAX.search(code.co_filename) or code.co_name.startswith("<"))]
        own = [code for code in own if code not in self._drivers]
        if any(code.co_name in ("__next__", "next") or code.co_flags & inspect.CO_GENERATOR for code in own):
            return "loading"
        if any(code.co_name == "get" and code.co_filename.endswith(("/queue.py", "/queues.py")) for code in own):
            return "loading"
        is_uploading = {"device_put", "asarray", "array"}.intersection(in_jax)
        return "dispatching" if (in_jax or is_in_jit) and not is_uploading else "working"


def _callee(frame: FrameType) -> str:
    """`self.step`, for a frame that is in the call `self.step(x)`. Empty before Python 3.11, which keeps no columns."""
    positions: Any = getattr(frame.f_code, "co_positions", tuple)()
    line, _, start, end = next(itertools.islice(positions, max(frame.f_lasti, 0) // 2, None), [None] * 4)
    text = linecache.getline(frame.f_code.co_filename, line or 0).encode()[start:]
    call = re.match(rb"[\w.]+(?=\()", text) if end else None
    return call[0].decode() if call else ""
