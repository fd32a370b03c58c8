import json
import struct
import time
import zlib

import numpy as np
import pytest

from nerfjax import limits
from nerfjax.cli.main import main
from nerfjax.data.load import load_capture
from nerfjax.errors import InputError
from tests.data.tiny_captures import write_colmap_text, write_photos, write_transforms


def write_png_header(path, width, height):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">2I5B", width, height, 8, 2, 0, 0, 0))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"")))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_300, 2**30])
def test_a_photo_with_too_many_pixels_is_refused_by_its_header(tmp_path, side):
    write_png_header(tmp_path / "a.png", side, side)
    write_transforms(tmp_path / "transforms.json", ["a"])
    with pytest.raises(InputError, match=r"a\.png.*limit of"):
        load_capture(tmp_path)


def too_many_in_json(folder, count):
    (folder / "transforms.json").write_text(json.dumps({"frames": [{}] * count}))


def too_many_in_colmap(folder, count):
    (folder / "sparse").mkdir()
    with (folder / "sparse/images.bin").open("wb") as file:
        file.write(struct.pack("<Q", count))
        file.truncate(80 * count)


def too_many_in_llff(folder, count):
    np.lib.format.open_memmap(folder / "poses_bounds.npy", "w+", np.uint8, (count, 17))


@pytest.mark.parametrize("write", [too_many_in_json, too_many_in_colmap, too_many_in_llff])
def test_too_many_frames_are_refused_before_any_is_read(tmp_path, write):
    write(tmp_path, limits.MAX_FRAMES + 1)
    began = time.process_time()
    with pytest.raises(InputError, match=r"\.(json|bin|npy): 500,001 frames are over the limit"):
        load_capture(tmp_path)
    assert time.process_time() - began < 5


def test_the_frame_limit_holds_for_text_and_is_itself_allowed(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FRAMES", 2)
    write_photos(tmp_path, "a.png", "b.png", "c.png")
    write_colmap_text(tmp_path / "sparse", ["a.png", "b.png"])
    assert len(load_capture(tmp_path).frames) == 2
    write_colmap_text(tmp_path / "sparse", ["a.png", "b.png", "c.png"])
    with pytest.raises(InputError, match=r"images\.txt: 3 frames"):
        load_capture(tmp_path)


@pytest.mark.parametrize("depth", [limits.MAX_NESTING + 1, 200_000])
def test_deeply_nested_json_is_refused(tmp_path, depth):
    write_photos(tmp_path, "a.png")
    write_transforms(file := tmp_path / "transforms.json", ["a"], extra="here")
    text = file.read_text()

    def load(depth):
        file.write_text(text.replace('"here"', "[" * (depth - 1) + "]" * (depth - 1)))
        return load_capture(file)

    assert load(limits.MAX_NESTING).frames
    with pytest.raises(InputError, match=r"transforms\.json.*nested beyond the limit of 32"):
        load(depth)


def test_deeply_nested_flag_files_are_refused(tmp_path, capsys):
    for level in range(40):
        (tmp_path / str(level)).write_text(f"--flagfile={tmp_path / str(level + 1)}")
    with pytest.raises(SystemExit):
        main(["inspect", f"--flagfile={tmp_path / '0'}"])
    assert "nested beyond the limit" in capsys.readouterr().err
