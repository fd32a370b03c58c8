"""The training log, as curves for TensorBoard."""

import json
from pathlib import Path
from typing import Any

from nerfjax import environment


def import_tensorboard() -> Any:
    return environment.import_extra("tensorboardX", "tensorboard")


class Curves:
    """Written afresh from `log` at each start, so that they are whole however the run was stopped and resumed."""

    def __init__(self, log: Path) -> None:
        folder = log.absolute().parent / "tensorboard"
        for stale in folder.glob("events.out.tfevents.*"):
            stale.unlink()
        self._writer = import_tensorboard().SummaryWriter(str(folder), purge_step=0, flush_secs=2)
        for line in log.read_text().splitlines():
            self.add(json.loads(line))

    def add(self, entry: dict[str, Any]) -> None:
        for name, value in entry.items():
            if name != "step" and value is not None:
                self._writer.add_scalar(name, value, entry["step"])

    def close(self) -> None:
        self._writer.close()
