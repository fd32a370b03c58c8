import orbax.checkpoint as ocp
import pytest

import nerfjax
from nerfjax.training import checkpoint
from tests.training.flat_color import FlatColorConfig, grey_capture


def fit(folder, steps):
    config = nerfjax.TrainConfig(steps=steps)
    return nerfjax.train(grey_capture(), folder, config, FlatColorConfig(), resume=True, show_progress=False)


def test_any_path_holds_a_run(tmp_path):
    folder = tmp_path / "Scans [2024]" / "a\\b **?%41#|{é}\udcff" / "x.__lock"
    fit(folder, 10)
    assert fit(folder, 20).evaluate(grey_capture())["resumed_from"] == 10
    assert nerfjax.Run(folder.rename(tmp_path / "plain")).step == 20


def test_a_checkpoint_stays_until_the_next_has_been_read_back(tmp_path, monkeypatch):
    before, save = fit(tmp_path, 10).scene(), ocp.Checkpointer.save

    def save_badly(checkpointer, path, items):
        save(checkpointer, path, items)
        (path / "optimizer/manifest.ocdbt").unlink()

    monkeypatch.setattr(ocp.Checkpointer, "save", save_badly)
    with pytest.raises(nerfjax.InputError, match="20: cannot write the checkpoint"):
        fit(tmp_path, 20)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["10"]
    assert nerfjax.Run(tmp_path).scene() == before


@pytest.mark.parametrize("item", ["history", "model"])
def test_a_run_opens_whole_while_its_checkpoint_is_replaced(tmp_path, monkeypatch, item):
    fit(tmp_path, 10)
    read, later = checkpoint._read, []

    def read_too_late(path, wanted):
        if wanted == item:
            monkeypatch.undo()
            monkeypatch.setattr(checkpoint, "LOCK_PATIENCE", 0)
            later.append(fit(tmp_path, 20))
        return read(path, wanted)

    monkeypatch.setattr(checkpoint, "_read", read_too_late)
    run = nerfjax.Run(tmp_path)
    assert (run.step, run.scene()) == (20, later[0].scene())
