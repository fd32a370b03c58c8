"""One run of a sweep, as a process. Its files alone say how it went, so any launcher can be followed by another."""

import dataclasses
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, TextIO

from nerfjax.runtime import outputs

_PROMPT = "$ "


@dataclasses.dataclass(frozen=True)
class Job:
    """`nerfjax train` with `flags`, into `name` under the sweep's folder."""

    sweep: Path
    name: str
    flags: dict[str, Any]
    program: str = "nerfjax"

    @property
    def folder(self) -> Path:
        return self.sweep / self.name

    @property
    def log(self) -> Path:
        return self.sweep / f"{self.name}.log"

    @property
    def arguments(self) -> list[str]:
        flags = self.flags | {"out": self.folder, "cluster.processes": 1}
        return [self.program, "train", *(f"--{name}={value}" for name, value in flags.items()), "--resume"]

    @property
    def command(self) -> str:
        return shlex.join(self.arguments)

    def is_finished(self) -> bool:
        """Scores alone do not show it, since `nerfjax eval` also scores a run that is part of the way."""
        try:
            record, metrics = (json.loads((self.folder / x).read_bytes()) for x in ("run.json", "metrics.json"))
            return metrics["step"] == record["config"]["steps"]
        except (OSError, ValueError, KeyError):
            return False

    def open_log(self) -> TextIO:
        """Waits for any process that is still writing to it, as one does that saves after its sweep was killed."""
        with outputs.writing(self.log):
            self.log.parent.mkdir(parents=True, exist_ok=True)
            log = self.log.open("a", buffering=1, encoding="utf-8", errors="replace")
        outputs.take_turn(log.fileno(), f"the process that has {self.name} to end")
        return log

    def begin_attempt(self, log: TextIO) -> None:
        with outputs.writing(self.log):
            print(_PROMPT + self.command, file=log)

    def failure(self) -> str:
        """Why the last attempt ended, in its own words."""
        attempt = ("\n" + self.log.read_text(encoding="utf-8", errors="replace")).rpartition("\n" + _PROMPT)[2]
        lines = [line for line in attempt.splitlines()[1:] if line.strip()]
        errors = [line for line in lines if re.match(r"nerfjax: |[\w.]*(Error|Exception)\b", line)]
        return (errors or lines or ["it ended without a word"])[-1].removeprefix("nerfjax: ")


class Process:
    """A job that is running here. It saves and ends on `stop`, or when this process dies."""

    def __init__(self, job: Job, variables: dict[str, str]) -> None:
        self.job = job
        with job.open_log() as log:  # The child inherits the lock.
            job.begin_attempt(log)
            self._child = subprocess.Popen(
                [sys.executable, "-u", "-m", "nerfjax.studies.tether", *job.arguments],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | variables,
                start_new_session=True,  # Or Ctrl-C would reach it twice, and cut its checkpoint short.
            )

    def has_ended(self) -> bool:
        return self._child.poll() is not None

    def stop(self) -> None:
        assert self._child.stdin
        self._child.stdin.close()

    def close(self) -> None:
        """Stops it, waits, and logs what a process that was killed cannot."""
        self.stop()
        if (status := self._child.wait()) < 0:
            hint = ", as when the host runs out of memory" * (-status == signal.SIGKILL)
            with outputs.writing(self.job.log), self.job.log.open("a") as log:
                print(f"\nnerfjax: ended by signal {-status} ({signal.strsignal(-status)}){hint}", file=log)
