"""What goes on beside training, and what one run leaves for the next."""

import cProfile
import os
import signal
import threading
import time
from concurrent.futures import CancelledError

import jax
import pytest

import nerfjax
from nerfjax.cli import process
from nerfjax.runtime import environment, threads
from nerfjax.runtime.environment import programs
from nerfjax.training import held_out, stepper
from pallas_kernels.splatting import TileGrid
from tests.training.flat_color import FlatColor, FlatColorConfig, grey_capture

CAPTURE = grey_capture()


def fit(folder, method=None, **options):
    config = nerfjax.TrainConfig(steps=10)
    return nerfjax.train(CAPTURE, folder, config, method or FlatColorConfig(), show_progress=False, **options)


def test_a_run_is_scored_at_its_end_as_from_its_folder_and_traces_nothing_then(tmp_path, monkeypatch):
    render, tracers, scores = FlatColor.render, [], {}
    monkeypatch.setattr(FlatColor, "render", lambda *x: tracers.append(threading.current_thread().name) or render(*x))
    fit(tmp_path, on_end=lambda run: scores.update(run.evaluate(CAPTURE)))
    assert tracers == ["held-out_0"]
    again = []
    fit(tmp_path, resume=True, on_end=lambda run: again.append(run.evaluate(CAPTURE)))
    assert again == [scores]


def test_a_run_renders_though_it_ended_before_its_scoring_was_prepared(tmp_path, monkeypatch):
    ended = threading.Event()
    monkeypatch.setattr(held_out.HeldOut, "_compile", lambda *_: ended.wait(60))
    run = fit(tmp_path, on_start=lambda trainer: trainer.prepare_scoring(), on_end=lambda _: None)
    ended.set()
    assert run.render(CAPTURE.frames[0].camera).rgb.shape == (16, 16, 3)


def test_the_command_leaves_at_once_unless_it_is_profiled(monkeypatch):
    monkeypatch.setattr(os, "_exit", (exits := []).append)
    with cProfile.Profile():
        process.leave()
    assert not exits
    monkeypatch.setattr(process, "_is_watched", lambda: False)
    monkeypatch.setattr("sys.stdout", None)
    process.leave()
    assert exits == [0]


def test_ctrl_c_ends_scoring_at_once_but_not_the_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(held_out.HeldOut, "prepare", lambda *_: None)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fit(tmp_path, on_end=lambda _: os.kill(os.getpid(), signal.SIGINT) or time.sleep(5) or pytest.fail("late"))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert nerfjax.Run(tmp_path).step == 10


def test_a_thread_stands_still_for_the_loop_and_can_be_called_off(monkeypatch):
    monkeypatch.setattr(threads, "LONGEST_PAUSE", 60)
    unwanted, turns = threading.Event(), []

    @threads.giving_way(unwanted=unwanted)
    def work():
        while True:
            turns.append(TileGrid.covering(16, 16))

    with threads.right_of_way():
        future = threads.started("work", work)
        time.sleep(0.02)
        assert not turns
    while not turns:
        time.sleep(0.001)
    unwanted.set()
    with pytest.raises(CancelledError):
        future.result()


def test_a_step_that_was_kept_is_not_traced_again(tmp_path, monkeypatch):
    lower, traced, kept = stepper.lower_step, [], {}
    monkeypatch.setattr(stepper, "lower_step", lambda method, *x: traced.append(method.config) or lower(method, *x))
    monkeypatch.setattr(programs, "_save", lambda description, _, program: kept.update({description: program}))
    monkeypatch.setattr(programs, "load", lambda description, _: kept.get(description))
    for number, rate in enumerate([0.02, 0.02, 0.03]):
        fit(tmp_path / str(number), FlatColorConfig(rate=rate))
    assert [config.rate for config in traced] == [0.02, 0.03]


def test_a_program_is_kept_only_for_the_same_settings_and_sources(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "_folder", None)
    monkeypatch.setattr(programs, "_sources", lambda: "ours")
    environment.enable_compilation_cache()
    device = jax.local_devices()[0]
    programs.enable(tmp_path)
    for description in "sum", "another":  # JAX has the second in its cache.
        programs.compile_and_save(description, device, jax.jit(lambda x: x + 123).lower(1))
    jax.monitoring.unregister_event_listener(programs._note_hit)
    assert programs.load("sum", device)(1) == 124 and programs.load("another", device) is None
    for change in (
        (lambda x: x.setenv("XLA_FLAGS", "other")),
        (lambda x: x.setattr(programs, "_sources", lambda: "new")),
    ):
        with monkeypatch.context() as patch:
            change(patch)
            assert programs.load("sum", device) is None
    for path in (tmp_path / "programs").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert programs.load("sum", device) is None
