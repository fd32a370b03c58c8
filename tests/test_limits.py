import functools
import json
import struct
import time
import tracemalloc
import zlib

import jax
import numpy as np
import pytest

from nerfjax import Camera, Gaussians, read_splats, render_gaussians
from nerfjax.cli.main import main
from nerfjax.data.formats.ply import write_ply
from nerfjax.data.load import load_capture
from nerfjax.gaussians.formats import usd
from nerfjax.gaussians.formats.stored import SplatFile
from nerfjax.gaussians.motion import MovingSplats
from nerfjax.gaussians.strategies.by_gradient import ByGradient
from nerfjax.methods.splat.seeding import seed_gaussians
from nerfjax.runtime import limits
from nerfjax.runtime.errors import InputError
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


@pytest.mark.parametrize(("name", "row_bytes"), [("a.ply", 4), ("a.splat", 32)])
def test_too_many_splats_are_refused_before_any_is_read(tmp_path, name, row_bytes):
    count = limits.MAX_SPLATS + 1
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {count}\nproperty float x\nend_header\n"
    with (tmp_path / name).open("wb") as file:
        file.truncate(file.write(header.encode() if name == "a.ply" else b"") + row_bytes * count)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=f"{name}: 40,000,001 splats are over the limit"):
            read_splats(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()


def test_the_splat_limit_counts_all_of_a_usd_stage_before_any_is_read(tmp_path, monkeypatch):
    pytest.importorskip("pxr")
    five = Gaussians(np.eye(5, 3), np.ones((5, 4)), np.zeros((5, 3)), np.zeros(5), np.zeros((5, 1, 3)))
    actor = MovingSplats("car", five, np.zeros(1), np.eye(4)[None])
    usd.write(tmp_path / "a.usdz", SplatFile(five, False), [actor])
    monkeypatch.setattr(limits, "MAX_SPLATS", 10)
    assert len(read_splats(tmp_path / "a.usdz").gaussians.means) == 10
    monkeypatch.setattr(limits, "MAX_SPLATS", 9)
    monkeypatch.delattr(usd, "_read_field")
    with pytest.raises(InputError, match=r"a\.usdz: 10 splats are over the limit"):
        read_splats(tmp_path / "a.usdz")


def test_twenty_million_seed_points_are_thinned_from_first_to_last(tmp_path):
    count = 20_000_000
    vertices = np.zeros(count, [("x", "f4"), ("y", "u1"), ("z", "u1")])
    vertices["x"] = np.linspace(0, 10, count, dtype=np.float32)
    write_ply(tmp_path / "points.ply", vertices)
    write_photos(tmp_path, "a.png")
    write_transforms(tmp_path / "transforms.json", ["a"], ply_file_path="points.ply")
    capture = load_capture(tmp_path)
    (tmp_path / "points.ply").unlink()
    seeds = seed_gaussians(capture, [], cap=4000, strategy=ByGradient(None), seed=0)
    assert (len(capture.points), len(seeds.means)) == (count, 2001) and np.isfinite(seeds.log_scales).all()
    tenths, _ = np.histogram(capture.normalization.world_points(seeds.means)[:, 0], 10, (0, 10))
    assert tenths.min() > 150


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


def test_a_large_buffer_compiles_in_seconds_as_xla_fuses_it_for_users(usual_fusions):
    """On a CPU, an unrolled search that is fused into its users makes this take minutes."""
    began, count = time.process_time(), 20_000
    gaussians = Gaussians(*(np.ones((count, *shape), np.float32) for shape in [(3,), (4,), (3,), (), (1, 3)]))
    camera = Camera(np.eye(4), np.array([80.0, 80, 50, 50]), 100, 100)
    jax.jit(functools.partial(render_gaussians, capacity=98_304)).lower(gaussians, camera).compile()
    assert time.process_time() - began < 90
