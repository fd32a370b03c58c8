"""`pickles/VERSION-PROTOCOL.pkl.gz` is `DataFrame(TABLE)`, with a further column of dates, as that pandas wrote it."""

import gzip
import pickle
from pathlib import Path

import pytest

from nerfjax import InputError
from nerfjax.data.formats.pandaset import pickles
from nerfjax.data.formats.pandaset.pickles import read_columns

TABLE = {"x": [1.5, -2.0], "uuid": ["a", "bé"], "d": [0, 1], "y": [3.0, 4.0], "still": [True, False], "z": [5.0, 6.0]}
FILES = sorted((Path(__file__).parent / "pickles").glob("*.gz"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_every_pandas_gives_the_same_table(file, tmp_path):
    (plain := tmp_path / "00.pkl").write_bytes(gzip.decompress(file.read_bytes()))
    for source in (file, plain):
        assert {name: x.tolist() for name, x in read_columns(source, [*TABLE]).items()} == TABLE


@pytest.mark.parametrize(("module", "name"), [("os", "mkdir"), ("numpy", "save"), ("pandas", "io.common.os.mkdir")])
def test_what_a_pickle_names_is_never_called(module, name, tmp_path):
    arguments = pickle.dumps((str(tmp_path / "made"), 0o700), 2)[2:-1]
    (file := tmp_path / "00.pkl").write_bytes(f"c{module}\n{name}\n".encode() + arguments + b"R.")
    with pytest.raises(InputError, match=r"asks to run 'os\.mkdir'|not a whole pickle of a DataFrame"):
        read_columns(file, ["x"])
    assert [*tmp_path.iterdir()] == [file]


def test_a_cut_or_oversized_pickle_is_refused(tmp_path, monkeypatch):
    whole, file = gzip.decompress(FILES[0].read_bytes()), tmp_path / "00.pkl"
    for size in range(0, len(whole), 7):
        file.write_bytes(whole[:size])
        with pytest.raises(InputError, match="not a whole pickle"):
            read_columns(file, ["x"])
    monkeypatch.setattr(pickles, "_MOST_BYTES", 100)
    with pytest.raises(InputError, match="over the limit"):
        read_columns(FILES[0], ["x"])
