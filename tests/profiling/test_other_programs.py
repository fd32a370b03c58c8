"""`nerfjax profile` on a program that knows nothing of it, by way of `jax.profiler`."""

import gc
import json
import lzma
import sys

import jax
import jax.numpy as jnp
import pytest

from nerfjax.cli.main import main
from nerfjax.profiling.analysis.memory import memory_of
from nerfjax.profiling.capture.nsight import Span
from nerfjax.profiling.capture.passes import capture
from nerfjax.profiling.capture.probe.nerfjax_sampler import Sampler
from nerfjax.profiling.readers.hlo import parse_program
from nerfjax.profiling.readers.host import Host
from nerfjax.runtime.errors import InputError
from tests.profiling import real_captures

PROGRAM = """import os, sys, time, jax, numpy as np, sitecustomize
def loss(w, x):
    with jax.named_scope("encoder"), jax.named_scope("mlp"):
        x = jax.lax.tanh(x @ w)
    return (x * x).sum()
@jax.jit
def update(w, x):
    return w - jax.grad(loss)(w, x)
def save():
    time.sleep(0.25)
w, x, times = *jax.device_put((np.ones((256, 256), "f"), np.ones((512, 256), "f"))), []
def train(w):
    for step in range(33):
        yield (w := update(w, x).block_until_ready())
        if step % 10 == 5:
            save()
for w in train(w):
    times.append(time.perf_counter())
with open(sys.argv[1], "a") as log:
    print((times[-1] - times[1]) / 31, os.environ["MY_TOKEN"], sitecustomize.THEIRS, file=log)
"""


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    """The capture's folder, its report, and the words that the program logged."""
    folder = tmp_path_factory.mktemp("secret")
    (folder / "theirs.py").write_text(PROGRAM)
    (folder / "sitecustomize.py").write_text("THEIRS = 'kept'")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"JAX_PLATFORMS": "cpu", "MY_TOKEN": "hunter2", "PYTHONPATH": str(folder)}.items():
            patch.setenv(name, value)
        patch.delenv("XLA_FLAGS", raising=False)
        command = ["sh", "-c", '"$@"', "sh", sys.executable, str(folder / "theirs.py"), str(folder / "log")]
        main(["profile", f"--out={folder / 'out'}", "--", *command])
    return folder / "out", json.loads((folder / "out/report.json").read_bytes()), (folder / "log").read_text().split()


def test_it_runs_once_with_its_environment_which_no_file_holds(profiled):
    out, _, logged = profiled
    assert logged[1:] == ["hunter2", "kept"]
    assert not [path for path in out.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_time_goes_by_scope_function_and_line(profiled):
    _, report, _ = profiled
    assert report["attributed_fraction"] > 0.9
    assert {("encoder/mlp", False), ("encoder/mlp", True)} <= {(x["name"], x["backward"]) for x in report["stages"]}
    assert report["functions"][0]["name"] == "update"
    assert [report["lines"][0][key] for key in ("file", "line", "name")] == ["theirs.py", 4, "loss"]
    assert [product["flops"] for product in report["products"]] == [2 * 512 * 256 * 256] * 2
    assert "no NVIDIA GPU" in report["missing"][0]


def test_the_step_and_its_stall_are_found(profiled):
    _, report, logged = profiled
    assert (report["steps"], report["step_is"]) == (pytest.approx(30, abs=1), "a call of update")
    assert report["steps"] * report["step_seconds"] == pytest.approx(31 * float(logged[0]), rel=0.1)
    assert [report["findings"][0][key] for key in ("kind", "where")] == ["periodic_stall", "save (theirs.py:10)"]
    assert "tracing and compiling" in report["host_outside_steps"]


def test_stripped_it_has_no_folders_and_reports_the_same(profiled, tmp_path, monkeypatch):
    out, report, _ = profiled
    main(["strip", f"--capture={out}", f"--out={tmp_path / 'stripped.tar.xz'}"])
    content = lzma.decompress((tmp_path / "stripped.tar.xz").read_bytes())
    assert out.parent.name.encode() not in content and sys.prefix.encode() + b"/lib" not in content
    monkeypatch.setattr(real_captures, "CAPTURES", tmp_path)
    stripped = real_captures.unpack("stripped", tmp_path)
    main(["report", f"--nsys={stripped / 'timeline.xplane.pb'}", f"--out={stripped}"])
    assert json.loads((stripped / "report.json").read_bytes()) == report


AWKWARD = """import multiprocessing, threading, jax, numpy as np, one.model, two.model
def train():
    step = jax.jit(lambda x: two.model.größe(one.model.größe(x)))
    for _ in range(5):
        step(np.ones((200, 200), "f")).block_until_ready()
multiprocessing.get_context("fork").Process(target=lambda: jax.profiler.trace("theirs")(train)()).start()
for thread in threading.enumerate()[1:]:
    thread.join()
"""
MODEL = """import jax
def größe(x):
    with jax.named_scope('a "wide" layer'):
        return x @ x
"""


def test_a_program_that_forks_joins_and_traces_itself_runs_and_keeps_its_names(tmp_path, monkeypatch):
    (tmp_path / "theirs.py").write_text(AWKWARD, encoding="utf-8")
    for package in ("one", "two"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "model.py").write_text(MODEL, encoding="utf-8")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    main(["profile", f"--out={tmp_path / 'out'}", "--", "timeout", "60", sys.executable, str(tmp_path / "theirs.py")])
    report = json.loads((tmp_path / "out/report.json").read_bytes())
    assert {(x["file"], x["name"]) for x in report["lines"]} == {("one/model.py", "größe"), ("two/model.py", "größe")}
    assert report["stages"][0]["name"] == 'a "wide" layer'
    assert any("own jax.profiler trace was skipped" in sentence for sentence in report["missing"])


def test_a_script_that_keeps_the_probe_out_is_told_so(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    with pytest.raises(InputError, match="by setting PYTHONPATH"):
        capture(["env", "PYTHONPATH=.", sys.executable, "-c", "pass"], tmp_path / "out", Span())


@pytest.mark.parametrize("collects", [True, False])
def test_on_python_3_11_no_garbage_is_collected_while_stacks_are_read(monkeypatch, collects):
    """A collection there can let the sampled thread free the frame that is being read."""
    collecting, frames, sampler = [], sys._current_frames, Sampler(lambda **_: None)
    (gc.enable if collects else gc.disable)()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", (3, 11))
        patch.setattr(sys, "setswitchinterval", lambda _: None)
        patch.setattr(sys, "_current_frames", lambda: collecting.append(gc.isenabled()) or frames())
        sampler.wait_and_sample()
    collecting.append(gc.isenabled())
    gc.enable()
    assert collecting == [False, collects] and sampler.samples


def test_the_peak_of_memory_is_near_xlas_and_names_its_arrays():
    def attend(queries):
        with jax.named_scope("scores"):
            scores = jnp.sort(queries @ queries.T)
        return scores @ queries

    compiled = jax.jit(attend).lower(jax.ShapeDtypeStruct((1024, 16), jnp.float32)).compile()
    memory = memory_of([parse_program(compiled.as_text(), "file")], {"file": "attend"}, Host())
    sizes = compiled.memory_analysis()
    needed = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    assert memory.peak_bytes == pytest.approx(needed, rel=0.1)
    assert (memory.arrays[0].shape, memory.arrays[0].stage) == ("f32[1024, 1024]", "scores")
    assert memory.arrays[0].source.startswith("test_other_programs.py:")
    assert memory.stages["arguments"] == 1024 * 16 * 4


def test_a_convolutions_flops_allow_for_strides_and_groups():
    def convolve(images, kernel):
        return jax.lax.conv_general_dilated(images, kernel, (2, 2), "VALID", feature_group_count=2)

    compiled = jax.jit(convolve).lower(jnp.ones((2, 8, 17, 17)), jnp.ones((6, 4, 3, 3))).compile()
    counted = [
        operation.product.flops for operation in parse_program(compiled.as_text()).operations if operation.product
    ]
    assert counted == [2 * (2 * 6 * 8 * 8) * (4 * 3 * 3)]
