"""Launches that take several steps must end where single steps do."""

import json
import types

import pytest

import nerfjax
from nerfjax.method import Setup
from nerfjax.splat.method import SplatMethod
from nerfjax.training.loop import burst_for
from nerfjax.training.stepper import Stepper
from tests.training.flat_color import FlatColor, FlatColorConfig, grey_capture


@pytest.fixture
def fit(monkeypatch, tmp_path):
    """Returns the scene, the log without its times, and the steps of each launch."""
    queue = Stepper.__call__

    def fit(method=None, *, bursts, refine_every=20, on_start=None, **config):
        launches, folder = [], tmp_path / f"bursts-{bursts}"
        monkeypatch.setattr(FlatColor, "has_short_steps", bursts)
        monkeypatch.setattr(FlatColor, "refine_steps", lambda _: range(refine_every, 60, refine_every))
        monkeypatch.setattr(Stepper, "__call__", lambda x, steps, *y: launches.append(steps) or queue(x, steps, *y))
        settings = nerfjax.TrainConfig(devices=1, **config), method or FlatColorConfig()
        run = nerfjax.train(grey_capture(), folder, *settings, show_progress=False, on_start=on_start)
        log = [json.loads(line) | {"seconds": 0} for line in (folder / "log.jsonl").read_text().splitlines()]
        return run.scene(), log, launches

    return fit


@pytest.mark.parametrize(
    ("method", "on_start"),
    [
        (FlatColorConfig(), None),
        (FlatColorConfig(demand_per_step=45), None),
        (FlatColorConfig(nan_from=8, nan_until=13), lambda trainer: trainer.advance_to(11)),
    ],
    ids=["plain", "overflowing", "paused among skipped steps"],
)
def test_bursts_give_the_scene_and_the_log_of_single_steps(fit, method, on_start):
    *single, _ = fit(method, bursts=False, on_start=on_start)
    *together, launches = fit(method, bursts=True, on_start=on_start)
    assert together == single
    assert launches[-1] == range(50, 60), "after a pause or a replay, launches are whole again"


@pytest.mark.parametrize(
    ("settings", "length"),
    [
        ({}, 10),
        ({"refine_every": 15}, 5),
        ({"checkpoint_every": 14}, 2),
        ({"steps": 61}, 1),
        ({"image_memory_gib": 5e-6}, 1),
    ],
    ids=str,
)
def test_no_launch_has_turns_to_spare(fit, settings, length):
    *_, launches = fit(bursts=True, **settings)
    assert {len(steps) for steps in launches} == {length}


@pytest.mark.parametrize(("kernels", "devices", "length"), [("pallas", 1, 10), ("pallas", 2, 1), ("xla", 1, 1)])
def test_splats_take_bursts_on_one_gpu(kernels, devices, length):
    method = SplatMethod(nerfjax.SplatConfig(), Setup(12_000, kernels, (0, 0, 0), devices=devices))
    assert burst_for(method, types.SimpleNamespace(is_resident=True), 0) == length
