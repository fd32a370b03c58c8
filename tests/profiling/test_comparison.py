"""`nerfjax compare`, on made-up ops that it has never heard of, and on real rows from ncu."""

import dataclasses
import functools
import itertools
import json
import math
import time
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nerfjax.benchmark import ceilings, measure, output, programs, replay, timing
from nerfjax.benchmark.results import Comparison, Cost, Entry, Passes, Row
from nerfjax.benchmark.timing import DeviceTime, Seconds
from nerfjax.benchmark.workloads import find_workloads, trained_scene
from nerfjax.cli.main import main
from nerfjax.gaussians import Gaussians
from nerfjax.geometry.camera import Camera
from nerfjax.profiling import tools
from nerfjax.runtime.errors import InputError
from pallas_kernels import case, dispatch
from pallas_kernels.case import Case, Work
from pallas_kernels.project.maths import BLOCK
from pallas_kernels.scenes import random_scene
from tests.profiling.browser import layout_faults

NCU_ROWS = Path(__file__).parent / "captures" / "ssim_forward_xla_then_kernels.csv"


def made_up_case(kernel, dtype=np.float32, differentiable=True, **fields):
    def square(x, *, implementation):
        return x * x if implementation == "xla" else kernel(x)

    x, work = np.linspace(1, 2, 64).astype(dtype), Work(64, 512)
    return Case(square, (x,), {}, forward=work, backward=work if differentiable else None, **fields)


@pytest.fixture
def compare(tmp_path, monkeypatch):
    """Runs the command on one new op. Returns the exit status and the JSON."""
    monkeypatch.setattr(dispatch, "available", lambda: ("xla", "interpret"))
    monkeypatch.setattr(measure, "_on_gpu", lambda: False)

    def run(made_up, *flags):
        cases = {"<b>64": lambda: made_up}
        monkeypatch.setattr(case, "ops", lambda: {"square": SimpleNamespace(CHECKS=cases, BENCHMARKS=cases)})
        try:
            status = main(["compare", f"--out={tmp_path}", *flags])
        except SystemExit as error:
            status = error.code
        record = tmp_path / "compare.json"
        return status, json.loads(record.read_text()) if record.exists() else None

    return run


@pytest.fixture
def pretend_ncu(compare, tmp_path, monkeypatch):
    """Stands in for the GPU's clock too. Returns a function that installs an ncu with the given log and status."""
    monkeypatch.setattr(dispatch, "available", lambda: ("xla", "pallas", "interpret"))
    monkeypatch.setattr(measure, "_on_gpu", lambda: True)
    monkeypatch.setattr(timing, "device_time", lambda *_: DeviceTime(Seconds.of([1e-3]), 1, {"fusion": 1e-3}))
    monkeypatch.setattr(ceilings, "measure_flops_per_second", lambda: 6e13)
    monkeypatch.setattr(ceilings, "measure_bytes_per_second", lambda: 3e12)
    monkeypatch.setattr(measure, "_product_roof", lambda: 7e14)
    monkeypatch.setattr(tools, "find_ncu", lambda: None)

    def install(log, status=0):
        ncu = tmp_path / "ncu"
        (tmp_path / "log").write_text(log)
        ncu.write_text(
            f'#!/bin/sh\n[ "$1" = --query-metrics ] && exit\necho "$@" > "{tmp_path}/arguments"\n'
            'while [ "$1" != --log-file ]; do shift; done\n'
            f'cp "{tmp_path}/log" "$2"\nexit {status}\n'
        )
        ncu.chmod(0o755)
        monkeypatch.setattr(tools, "find_ncu", lambda: ncu)

    return install


def test_interpreted_kernels_are_not_timed(compare, tmp_path, capsys):
    status, record = compare(made_up_case(jnp.square, np.float16))
    assert status is None
    assert [(row["op"], row["passes"]) for row in record["rows"]] == [("square", passes) for passes in Passes]
    for row in record["rows"]:
        assert row["agreement"]["holds"]
        assert row["xla"]["wall"]["median"] > 0 and row["xla"]["peak_bytes"] >= 256
        assert row["pallas"] is row["speedup"] is None
    assert "need an NVIDIA GPU" in capsys.readouterr().out
    page = (tmp_path / "compare.html").read_text(encoding="utf-8")
    assert "need an NVIDIA GPU" in page and "&lt;b&gt;64" in page and "<b>64" not in page


@pytest.mark.parametrize(
    ("kernel", "holds", "culprit"),
    [
        (lambda x: x * x + 0.1, [False, False], "result"),
        (lambda x: x * jax.lax.stop_gradient(x), [True, False], "gradient.0"),
        (lambda x: (x * x).at[3].set(jnp.nan), [False, False], "result"),
    ],
)
def test_a_disagreement_is_reported_and_fails_the_command(compare, capsys, kernel, holds, culprit):
    status, record = compare(made_up_case(kernel))
    assert status == 1
    assert [row["agreement"]["holds"] for row in record["rows"]] == holds
    assert f"pallas: its {culprit} differs" in capsys.readouterr().err


def test_a_case_sets_its_own_tolerance(compare):
    status, record = compare(made_up_case(lambda x: 1.01 * x * x, differentiable=False, tolerance=0.02))
    assert status is None
    assert [row["agreement"]["errors"] for row in record["rows"]] == [{"result": pytest.approx(0.01, rel=1e-3)}]


def test_an_unknown_op_is_refused_with_the_choices(compare, capsys):
    assert compare(made_up_case(jnp.square), "--ops=cube") == (1, None)
    assert "no op named 'cube'. Choose from square." in capsys.readouterr().err


def test_counters_are_summed_over_each_implementations_kernels(compare, pretend_ncu, tmp_path):
    pretend_ncu(NCU_ROWS.read_text())
    _, record = compare(made_up_case(jnp.square, differentiable=False))
    (row,) = record["rows"]
    xla, pallas = row["xla"]["counters"], row["pallas"]["counters"]
    assert (xla["kernels"], xla["dram_bytes"]) == (8, 2_250_143_744)
    assert (pallas["kernels"], pallas["dram_bytes"]) == (3, 548_894_208)
    assert pallas["pipes"]["float"] == pytest.approx(0.58, abs=0.01)  # The long kernel outweighs two idle ones.
    assert "--clock-control none" in (tmp_path / "arguments").read_text()
    assert (tmp_path / "compare.html").read_text(encoding="utf-8").count("<circle") >= 2


@pytest.mark.parametrize(
    ("ncu", "reason"),
    [
        (None, "ncu was not found"),
        (("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission", 1), "not allowed to read the counters"),
        (("", 9), "ended with status 9"),
        ((NCU_ROWS.read_text(), 0), "counted 2 of 4 programs"),
    ],
    ids=["absent", "refused", "crashed", "cut_short"],
)
def test_without_counters_the_times_remain(compare, pretend_ncu, ncu, reason):
    if ncu:
        pretend_ncu(*ncu)
    status, record = compare(made_up_case(jnp.square))
    assert status is None
    assert reason in record["missing"][0]
    assert [(row["speedup"], row["pallas"]["counters"]) for row in record["rows"]] == [(1, None)] * 2


def test_the_winner_is_named_and_overlapping_quartiles_are_level():
    def row(*samples):
        costs = (Cost(Seconds.of(seconds), None, 0, None) for seconds in samples)
        entries = [Entry(name, cost=cost) for name, cost in zip(("xla", "pallas", "triton"), costs, strict=False)]
        return Row("op", "inputs", Passes.FORWARD, 1, 1, entries)

    rows = [row([3], [1]), row([1], [4], [2]), row([8, 10, 12], [9, 11, 13]), row([8], [4], [2]), row([8], [4], [1, 6])]
    assert [output.verdict(row) for row in rows] == [
        "Pallas 3.00x",
        "XLA 2.00x",
        "level",
        "Triton 4.00x",
        "Pallas 2.00x",
    ]
    headline = output.headline(Comparison("GPU", {}, None, [], rows))
    assert headline == "Pallas is fastest in 2 of 5 comparisons, XLA in 1, Triton in 1"


def test_triton_stands_beside_the_others_and_is_checked_apart(compare, pretend_ncu, monkeypatch):
    def square(x, *, implementation):
        return x * x + (implementation == "pallas")

    monkeypatch.setattr(dispatch, "available", lambda: ("xla", "pallas", "triton"))
    status, record = compare(dataclasses.replace(made_up_case(None, differentiable=False), op=square))
    (row,) = record["rows"]
    assert status == 1 and not row["agreement"]["holds"] and row["implementations"]["triton"]["agreement"]["holds"]
    assert row["pallas"] is None and row["triton"]["device"]["launches"] == row["xla"]["device"]["launches"] == 1


def test_a_donated_input_is_updated_in_place_and_each_implementation_starts_from_the_same(compare):
    plain, donated = (
        compare(made_up_case(jnp.square, differentiable=False, donated=donated)) for donated in (False, True)
    )
    assert plain[0] is donated[0] is None
    assert (plain[1]["rows"][0]["xla"]["peak_bytes"], donated[1]["rows"][0]["xla"]["peak_bytes"]) == (512, 256)


@pytest.mark.parametrize("op", ["project", "project_adam", "lidar"])
def test_our_ops_on_gaussians_are_timed_in_trainings_layout(op):
    cases, scene = case.ops().get(op, case.ops()["project"]), random_scene(3 * BLOCK, 37, 21)
    made = cases.as_in_training(cases.CHECKS[op]()) if op == "lidar" else cases.from_scene(scene)
    result = jax.eval_shape(functools.partial(made.run, implementation="xla"), made.inputs, made.constants)
    shapes = [np.shape(x) for x in jax.tree.leaves((made.inputs, made.constants, result))]
    assert {shape[-1] for shape in shapes if 3 * BLOCK in shape} == {3 * BLOCK}


def test_only_an_earlier_comparison_is_replaced(compare, tmp_path):
    made_up = made_up_case(jnp.square, differentiable=False)
    compare(made_up)
    (tmp_path / ".nerfjax-compare.json").unlink()  # The first release kept no such list.
    assert compare(made_up)[0] is None
    assert compare(made_up, f"--baseline={tmp_path}")[0] == 1
    (tmp_path / "compare.html").write_text("mine")
    assert compare(made_up)[0] == 1 and (tmp_path / "compare.html").read_text() == "mine"


def test_the_page_can_be_read_on_a_tablet_and_a_phone(compare, pretend_ncu, tmp_path, monkeypatch):
    times = itertools.cycle(DeviceTime(Seconds.of([x]), 12, {"long_name_" * 9: x}) for x in (1e-3, 4e-4))
    monkeypatch.setattr(timing, "device_time", lambda *_: next(times))
    pretend_ncu(NCU_ROWS.read_text())
    compare(dataclasses.replace(made_up_case(jnp.square, differentiable=False), forward=Work(2e9, 4e8)))
    assert "<b>Pallas 2.50x</b>" in (tmp_path / "compare.html").read_text(encoding="utf-8")
    assert layout_faults(tmp_path / "compare.html", 390, 768) == []


def test_only_zeros_agree_with_zeros():
    errors = programs.relative_errors(
        {"same": np.zeros(2), "off": np.ones(2)}, {"same": np.zeros(2), "off": np.zeros(2)}
    )
    assert errors == {"same": 0, "off": math.inf}


def test_indices_that_are_off_by_one_disagree():
    assert programs.relative_errors({"order": np.arange(10**4) + 1}, {"order": np.arange(10**4)}) == {"order": 1}


def test_a_gradient_that_is_zero_but_for_rounding_agrees_and_a_small_one_must_be_right():
    def error(actual, expected):
        return programs.relative_errors(*({"gradient": [1.0, x]} for x in (actual, expected)))["gradient.1"]

    assert error(-2e-8, 1e-8) == pytest.approx(3e-8)
    assert error(2e-5, 1e-5) == pytest.approx(1)
    assert error(1e-3, 1e-8) > 1


def test_a_saved_program_runs_again(tmp_path):
    arguments = ({"x": jnp.arange(3.0)},)
    fresh = time.time_ns() % 2**20  # On a CPU, XLA cannot save again a program that came from the cache.
    compiled = jax.jit(lambda tree: tree["x"] + fresh).lower(*arguments).compile()
    replay.save([(compiled, arguments)], tmp_path / "programs")
    ((loaded, arguments),) = replay.load(tmp_path / "programs")
    np.testing.assert_array_equal(loaded(*arguments), np.arange(3) + fresh)


def test_a_scene_far_from_the_origin_keeps_its_shape_and_is_the_one_counted():
    near, far = random_scene(5, 16, 8), np.array([4e6, 0, 0])
    pose = near.world_from_camera.astype(np.float64)
    pose[:3, 3] += far
    gaussians = functools.partial(Gaussians, near.means + far, *near[1:5])
    scene = trained_scene(SimpleNamespace(scene=gaussians, cameras={"a": Camera(pose, near.intrinsics, 16, 8)}))
    offsets = [x.means - x.world_from_camera[:3, 3] for x in (scene, near)]
    np.testing.assert_allclose(*offsets, atol=1e-5)
    featured = [workload.inputs for workload in find_workloads(["project"], scene) if workload.featured]
    assert featured == ["trained_0k_16x8"]


def test_a_run_without_splats_is_refused():
    with pytest.raises(InputError, match="runs/nerf: this run holds no splats"):
        trained_scene(SimpleNamespace(scene=dict, folder="runs/nerf"))
