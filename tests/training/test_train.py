import dataclasses
import json
import os
import shutil
import signal
import time

import numpy as np
import pytest
from PIL import Image

import nerfjax
from nerfjax import InputError, TrainConfig
from nerfjax.training.progress import Progress
from nerfjax.training.validation import Validation
from tests.training.flat_color import FlatColorConfig, grey_capture


def fit(folder, method=None, capture=None, resume=False, **config):
    method = method or FlatColorConfig()
    capture = capture or grey_capture()
    return nerfjax.train(capture, folder, TrainConfig(**config), method, resume=resume, show_progress=False)


def log_of(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("plain"))


@pytest.fixture
def copy(plain, tmp_path):
    return shutil.copytree(plain.folder, tmp_path / "copy")


def test_a_new_method_trains_and_is_scored(plain):
    metrics = plain.evaluate(grey_capture())
    assert plain.scene()["color"] == pytest.approx([110 / 255] * 3, abs=0.02)
    assert plain.scene()["refinements"] == 19
    assert (metrics["step"], metrics["views"], metrics["resumed_from"]) == (60, 1, 0)
    assert metrics["psnr"] > 34
    assert json.loads((plain.folder / "metrics.json").read_text())["psnr"] == metrics["psnr"]
    assert (plain.folder / "pictures" / "5.png").is_file()


def test_the_run_records_what_was_chosen(plain):
    record = json.loads((plain.folder / "run.json").read_text())
    assert (record["config"]["steps"], record["config"]["background"]) == (60, "black")
    assert record["implementation"] in ("xla", "pallas")
    assert record["format_version"] == 4
    assert record["versions"]["nerfjax"] == nerfjax.__version__


def test_held_out_photos_do_not_reach_training(plain, tmp_path):
    assert fit(tmp_path, capture=grey_capture(held_out_level=255)).scene() == plain.scene()


@pytest.mark.parametrize("image_memory_gib", [None, 5e-6], ids=["resident", "streamed"])
def test_overflowing_steps_are_replayed_to_the_same_result(plain, tmp_path, image_memory_gib):
    run = fit(tmp_path, FlatColorConfig(demand_per_step=45), image_memory_gib=image_memory_gib)
    assert run.scene() == plain.scene()
    assert sorted({line["capacity"] for line in log_of(tmp_path)})[::2] == [1024, 2048]
    assert log_of(tmp_path)[-1]["capacity"] == 3072


def test_steps_without_finite_gradients_are_skipped_and_counted(tmp_path):
    run = fit(tmp_path, FlatColorConfig(nan_from=8, nan_until=11))
    assert run.evaluate(grey_capture())["skipped_steps"] == 3
    assert run.scene()["color"] == pytest.approx([110 / 255] * 3, abs=0.03)


def test_persistent_nans_stop_the_run_and_spare_the_last_good_checkpoint(tmp_path):
    with pytest.raises(InputError, match="not finite"):
        fit(tmp_path, FlatColorConfig(nan_from=25, nan_until=60), checkpoint_every=25)
    assert nerfjax.Run(tmp_path).step == 25


@pytest.fixture
def heeding_ctrl_c():
    """A shell starts its background jobs with the signal ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_saves_and_resuming_ends_as_an_unbroken_run(plain, tmp_path, monkeypatch, heeding_ctrl_c):
    with monkeypatch.context() as patch:
        patch.setattr(Progress, "__call__", lambda _, report: report.step == 10 and os.kill(os.getpid(), signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            fit(tmp_path)
    stopped_at = nerfjax.Run(tmp_path).step
    assert 10 <= stopped_at < 60

    run = fit(tmp_path, resume=True)
    assert run.scene() == plain.scene()
    assert run.evaluate(grey_capture())["resumed_from"] == stopped_at
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["60"]


def test_resuming_a_finished_run_trains_nothing(copy):
    log = log_of(copy)
    assert fit(copy, resume=True).step == 60
    assert log_of(copy) == log


def test_resuming_can_add_steps_and_drops_what_was_logged_past_the_checkpoint(copy):
    with (copy / "log.jsonl").open("a") as log:
        log.write('{"step": 70}\n{"ste')
    assert fit(copy, resume=True, steps=80).step == 80
    assert [line["step"] for line in log_of(copy)] == list(range(10, 90, 10))


def test_files_that_are_not_checkpoints_are_left_alone(copy):
    (copy / "checkpoints" / ".DS_Store").touch()
    shutil.copytree(copy / "checkpoints" / "60", copy / "checkpoints" / "best")
    fit(copy, resume=True, steps=70)
    assert sorted(path.name for path in (copy / "checkpoints").iterdir()) == [".DS_Store", "70", "best"]


def test_a_render_that_is_not_finite_lowers_the_score(copy, monkeypatch):
    run = nerfjax.Run(copy)
    view = run.render(next(iter(run.cameras.values())))
    monkeypatch.setattr(run, "render", lambda *_, **__: view._replace(rgb=view.rgb * float("nan")))
    assert run.evaluate(grey_capture())["psnr"] < 10


def test_resuming_with_no_whole_checkpoint_starts_afresh(plain, copy):
    (copy / "checkpoints" / "60").rename(copy / "checkpoints" / "60.orbax-checkpoint-tmp")
    with pytest.raises(InputError, match="no checkpoint"):
        nerfjax.Run(copy)
    assert fit(copy, resume=True).scene() == plain.scene()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "already holds a run"),
        ({"resume": True, "seed": 4}, "seed=4"),
        ({"resume": True, "steps": 30}, "past the 30"),
        ({"resume": True, "method": FlatColorConfig(rate=1.0)}, "rate=1.0"),
        ({"resume": True, "method": nerfjax.SplatConfig()}, "another method"),
        ({"resume": True, "capture": grey_capture(levels=(1, 2, 3))}, "3.png is missing"),
    ],
)
def test_a_run_is_never_trained_over(copy, arguments, message):
    before = {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()}
    with pytest.raises(InputError, match=message):
        fit(copy, **arguments)
    assert before == {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()}


def test_a_damaged_checkpoint_is_named(copy):
    shutil.rmtree(copy / "checkpoints" / "60" / "model")
    with pytest.raises(InputError, match="60: this checkpoint is damaged"):
        nerfjax.Run(copy)


def test_a_newer_format_is_refused(copy):
    record = json.loads((copy / "run.json").read_text())
    (copy / "run.json").write_text(json.dumps(record | {"format_version": 99}))
    with pytest.raises(InputError, match="format 99"):
        nerfjax.Run(copy)


def test_scores_along_the_way_change_nothing_and_take_no_training_time(plain, tmp_path, monkeypatch):
    clock, score, lost = time.perf_counter, Validation.score, []
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + sum(lost))
    monkeypatch.setattr(Validation, "score", lambda *arguments: lost.append(1000) or score(*arguments))
    run = fit(tmp_path, evals=3)
    scores, final = [line for line in log_of(tmp_path) if "held_out_psnr" in line], run.evaluate(grey_capture())
    assert run.scene() == plain.scene()
    assert [line["step"] for line in scores] == [20, 40, 60]
    assert (scores[-1]["held_out_psnr"], scores[-1]["held_out_ssim"]) == (final["psnr"], final["ssim"])
    assert scores[0]["held_out_psnr"] < final["psnr"]
    assert scores[-1]["seconds"] < 1000 and final["training_seconds"] < 1000


def test_training_on_all_photos_leaves_none_to_score(tmp_path):
    capture = grey_capture(held_out_level=255)
    with pytest.raises(InputError, match="--evals"):
        fit(tmp_path, capture=capture, hold_out=False, evals=2)
    fit(tmp_path, capture=capture, hold_out=False, steps=10)
    run = fit(tmp_path, capture=capture, resume=True, steps=20)
    metrics = run.evaluate(capture)
    assert (len(run.cameras), metrics["views"], metrics["psnr"]) == (6, 0, None)
    assert not (tmp_path / "pictures").exists()


def test_pictures_are_upright_and_the_run_knows_which_way_is_up(tmp_path):
    photo = np.zeros((12, 16, 3), np.uint8)
    photo[:, :4] = 255  # the sky, at the left
    frames = [
        dataclasses.replace(x, camera=x.camera.resized(16, 12), image=photo, turns=3) for x in grey_capture().frames
    ]
    fit(tmp_path, capture=(capture := nerfjax.Capture(frames)), steps=1).evaluate(capture)
    picture, run = np.asarray(Image.open(tmp_path / "pictures/5.png")), nerfjax.Run(tmp_path)
    assert picture.shape == (16, 24, 3) and picture[:4, :12].min() == 255 and picture[4:, :12].max() == 0
    assert run.up.direction.tolist() == [-1, 0, 0] and {*run.turns.values()} == {3}


@pytest.mark.parametrize("name", ["cameras.json", "capture.json", "log.jsonl", "checkpoints", "run.json"])
def test_another_programs_files_are_not_trained_over(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=name):
        fit(tmp_path, resume=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{}"]


def test_an_empty_path_is_not_the_current_folder(copy, monkeypatch):
    monkeypatch.chdir(copy)
    for call in (lambda: nerfjax.Run(""), lambda: fit("", resume=True), lambda: nerfjax.Run(".").export("")):
        with pytest.raises(InputError, match="is empty"):
            call()
