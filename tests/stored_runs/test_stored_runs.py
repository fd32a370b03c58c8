"""Runs saved by earlier releases must still open whole. Never regenerate these; add a folder for a new format.

Each `<format>/<method>` has `view.npy`: its render from its first training camera, when it was saved.
Those of format 2 are those of format 1, resumed for ten steps by two processes, and sharded where they can be.
"""

from pathlib import Path

import jax
import numpy as np
import pytest

import nerfjax
from nerfjax import methods
from nerfjax.training.checkpoint import Checkpoints
from nerfjax.training.record import FORMAT_VERSION, Record

RUNS = sorted(path.parent for path in Path(__file__).parent.glob("*/*/run.json"))


def test_the_current_format_has_stored_runs():
    assert {run.name for run in RUNS if run.parent.name == f"v{FORMAT_VERSION}"} >= {"splat", "nerf", "drive"}


@pytest.mark.parametrize("folder", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def test_a_stored_run_renders_as_it_did_and_its_optimiser_restores(folder):
    run, expected = nerfjax.Run(folder), np.load(folder / "view.npy")
    assert expected.std() > 0.05
    assert np.abs(run.render(next(iter(run.cameras.values()))).rgb - expected).max() < 0.01

    record, checkpoints = Record.read(folder), Checkpoints(folder)
    method = methods.configured_by(record.method_config)(record.method_config, record.config.setup())
    state = checkpoints.restore(method)
    assert int(state.step) == run.step
    assert all(np.any(x) for x in jax.device_get(jax.tree.leaves(state.opt_state)))
