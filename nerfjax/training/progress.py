"""Tells of training as it goes: a progress bar, `log.jsonl` and, if asked, curves."""

import contextlib
import itertools
import json
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from rich import progress
from rich.console import Console

from nerfjax.runtime.outputs import writing
from nerfjax.training.curves import Curves
from nerfjax.training.step import Report
from nerfjax.training.stepper import Stepper

LINES_WITHOUT_TERMINAL = 10


class Progress:
    """Call it with each report. Where a bar cannot redraw itself, it is printed a few times instead.

    Without a `log` it only keeps the time.
    """

    def __init__(
        self, log: Path | None, stepper: Stepper, *, start: int, total: int, seconds: float, show: bool, curves: bool
    ) -> None:
        self._log, self._curves, show = None, None, show and bool(log)
        if log:
            with writing(log):
                _drop_lines_after(log, start)
                self._log = log.open("ab", buffering=0)
            self._curves = Curves(log) if curves else None
        self._stepper, self._total, self._step, self._scored = stepper, total, start, ""
        self._began = time.perf_counter() - seconds
        self._console = Console(stderr=True, quiet=not show)
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=20),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.TimeRemainingColumn(compact=True),
            "left",
            console=self._console,
            refresh_per_second=4,
            disable=not (show and self._console.is_terminal),
        )
        self._task = self._bar.add_task("", total=total, completed=start)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()
        if self._log:
            self._log.close()
        if self._curves:
            self._curves.close()
        self._bar.disable, self._log, self._curves = True, None, None

    @property
    def seconds(self) -> float:
        """Training time, with that of the run before it was resumed."""
        return time.perf_counter() - self._began

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """The block does not count as training time."""
        began = time.perf_counter()
        yield
        self._began += time.perf_counter() - began

    def add_scores(self, step: int, scores: dict[str, Any]) -> None:
        self._write(step, scores)
        if (psnr := scores["held_out_psnr"]) is not None:
            self._scored = f"  held-out {psnr:.2f} dB"

    def __call__(self, report: Report) -> None:
        if not self._log:
            return
        step, logged = int(report.step), {name: value.item() for name, value in report.logged.items()}
        finite = {name: value if math.isfinite(value) else None for name, value in logged.items()}
        counts = {"capacity": self._stepper.capacity, "skipped": int(report.tally.skipped)}
        self._write(step, finite | counts)

        del logged["demand"]
        shown = (f"{name} {x:,}" if isinstance(x, int) else f"{name} {x:.4f}" for name, x in logged.items())
        self._bar.update(self._task, completed=step, description="  ".join(shown) + self._scored)
        if self._bar.disable and self._line_due(step) > self._line_due(self._step):
            self._console.print(self._bar.get_renderable())
        self._step = step

    def _write(self, step: int, values: dict[str, Any]) -> None:
        entry = {"step": step, "seconds": round(self.seconds, 3), **values}
        if self._log:
            with writing(Path(self._log.name)):
                self._log.write(json.dumps(entry).encode() + b"\n")
        if self._curves:
            self._curves.add(entry)

    def _line_due(self, step: int) -> int:
        return step * LINES_WITHOUT_TERMINAL // self._total


def _drop_lines_after(log: Path, step: int) -> None:
    """A killed run has logged past its checkpoint, perhaps to the middle of a line; a power cut can leave zeros."""

    def is_kept(line: bytes) -> bool:
        try:
            return line.endswith(b"\n") and json.loads(line)["step"] <= step
        except ValueError:
            return False

    log.touch()
    with log.open("rb+") as file:
        file.truncate(sum(map(len, itertools.takewhile(is_kept, file))))
