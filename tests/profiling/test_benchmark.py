"""`compare` on a user's own functions."""

import json
import re
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nerfjax
from nerfjax.benchmark import measure, timing
from nerfjax.benchmark.timing import Seconds
from nerfjax.cli.main import main

X = np.linspace(1, 2, 8, dtype=np.float32)
ALIKE = {"one": jnp.square, "other": lambda x: x * x}


@pytest.fixture(autouse=True)
def by_the_hosts_clock(monkeypatch):
    monkeypatch.setattr(measure, "_on_gpu", lambda: False)
    monkeypatch.setattr(timing, "BATCH_SECONDS", 0)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_the_manuals_kernel_is_checked_at_each_size_and_block_and_not_timed_when_interpreted(tmp_path, capsys):
    manual = (Path(__file__).parents[2] / "docs/compare.md").read_text()
    source = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1].replace('jax.default_backend() == "cpu"', "True")
    (file := tmp_path / "my_ops.py").write_text(source)
    main(["compare", f"--import={file}", f"--out={tmp_path}"])
    rows = json.loads((tmp_path / "compare.json").read_text())["rows"]
    assert [row["inputs"] for row in rows] == ["n=1024"] * 2 + ["n=65536"] * 2
    assert list(rows[1]["agreement"]["errors"]) == ["gradient.0", "gradient.1", "result"]
    assert all(row["xla"] and row["least_flops"] and row["pallas (block=256)"] is None for row in rows)
    assert "interpreter" in capsys.readouterr().out

    file.write_text(source.replace("(1 - s)", "(1 + s)").replace(", 2**16", "").replace("128, 256", "256"))
    with pytest.raises(SystemExit):
        main(["compare", f"--import={file}"])
    assert "backward: pallas (block=256): its gradient.0 differs" in capsys.readouterr().err


def test_results_may_hold_random_keys():
    splits = {"one": lambda key: jax.random.split(key)[0], "other": lambda key: jax.random.split(key)[1]}
    (row,) = nerfjax.compare(nerfjax.Benchmark("split", splits, (jax.random.key(0),)), check=False).rows
    assert row.entries[1].agreement.error == 1


def test_the_slower_of_two_loses():
    def slow(x):
        return jax.lax.fori_loop(0, 300, lambda _, y: jnp.sort(-y), x)

    benchmark = nerfjax.Benchmark("sort", {"slow": slow, "quick": jnp.sort}, (np.tile(X, 16),), gradients=False)
    (row,) = nerfjax.compare(benchmark).rows
    assert (row.inputs, row.winner) == ("float32[128]", "quick") and row.speedup("quick") > 2


def test_pytrees_integers_masks_and_half_precision_are_compared(tmp_path):
    def attend(tree, chosen):
        scores = tree["x"][tree["order"]] * tree["scale"]
        return jnp.where(chosen, scores, -jnp.inf), scores.argmax()

    def coarser(tree, chosen):
        return attend(tree | {"scale": tree["scale"] * 1.01}, chosen)

    tree = {"x": X.astype(jnp.bfloat16), "order": np.arange(8)[::-1], "scale": 2.0}
    benchmark = nerfjax.Benchmark("attend", {"exact": attend, "coarser": coarser}, (tree, X > 1.5), flops=8)
    forward, both = nerfjax.compare(benchmark, out=tmp_path).rows
    assert 1e-3 < forward.entries[1].agreement.error < 2e-2 and forward.least_flops == 8
    assert set(both.entries[1].agreement.errors) == {"result.0", "result.1", "gradient.0.x", "gradient.0.scale"}


def test_what_fails_is_named_and_the_rest_is_still_timed(capsys):
    def square(x, rows):
        return jnp.square(x.reshape(rows, -1)).ravel()

    def no_gradient(x):
        return jax.pure_callback(np.square, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    functions = {"ref": jnp.square, "tiled": square, "broadcasts": lambda x: x[None] ** 2, "opaque": no_gradient}
    benchmark = nerfjax.Benchmark("square", functions, (X,), parameters={"tiled": {"rows": [2, 3]}})
    comparison = nerfjax.compare(benchmark, check=False)
    assert [list(row.times) for row in comparison.rows] == [
        ["ref", "tiled (rows=2)", "opaque"],
        ["ref", "tiled (rows=2)"],
    ]
    with pytest.raises(nerfjax.InputError, match=r"(?s)rows=3.*reshape.*broadcasts.*\(1, 8\).*opaque.*gradients=False"):
        comparison.check()


@pytest.mark.parametrize(
    ("now", "passes"), [([10, 10.2], True), ([10.9, 11.1], True), ([9, 15, 16], True), ([12.4, 12.6], False)]
)
def test_the_gate_fails_only_on_a_slowdown_beyond_the_tolerance_and_the_noise(tmp_path, monkeypatch, now, passes):
    benchmark = nerfjax.Benchmark("square", ALIKE, (X,), gradients=False)
    monkeypatch.setattr(timing, "wall_time", lambda _: Seconds.of([9, 10, 12]))
    nerfjax.compare(benchmark, out=tmp_path / "before")
    monkeypatch.setattr(timing, "wall_time", lambda _: Seconds.of(now))
    comparison = nerfjax.compare(benchmark, out=tmp_path, baseline=tmp_path / "before", tolerance=0.1, check=False)
    assert bool(comparison.slowdowns) != passes
    assert "since the baseline" in (tmp_path / "compare.html").read_text(encoding="utf-8")
    if not passes:
        with pytest.raises(nerfjax.InputError, match="other is 25% slower"):
            comparison.check()


def test_a_baseline_that_does_not_fit_cannot_pass_the_gate(tmp_path):
    nerfjax.compare(nerfjax.Benchmark("square", ALIKE, (X,), gradients=False), out=tmp_path)
    smaller, file = nerfjax.Benchmark("square", ALIKE, (X[:4],), gradients=False), tmp_path / "compare.json"
    with pytest.raises(nerfjax.InputError, match="nothing that was timed is in the baseline"):
        nerfjax.compare(smaller, baseline=tmp_path, tolerance=0.1)
    for text, expected in [
        (json.dumps({"device": "H100", "rows": []}), "measured on H100"),
        ("[]", "not a comparison"),
    ]:
        file.write_text(text)
        with pytest.raises(nerfjax.InputError, match=expected):
            nerfjax.compare(smaller, baseline=file)
    with pytest.raises(nerfjax.InputError, match="needs --baseline"):
        nerfjax.compare(smaller, tolerance=0.1)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"implementations": {"one": jnp.square}}, "at least two"),
        ({"implementations": ALIKE | {"winner": jnp.square}}, "own use for the name 'winner'"),
        ({"implementations": {"one": lambda x: x @ x[1:], "other": jnp.square}}, "the reference, one, failed"),
        ({"implementations": {"one": jnp.sum, "other": jnp.sum}, "donate": True}, "take the place of the first"),
        ({"inputs": X}, r"write \(x,\)"),
        ({"inputs": (X, "text")}, "only arrays"),
        ({"sizes": {"n": [1]}}, "a function of them"),
        ({"parameters": {"third": {}}}, "no such implementation"),
        ({"parameters": {"one": {"block": 64}}}, "a list of the values of block"),
        ({"parameters": {"one": {"a": range(10**6), "b": range(10**6)}}}, "over the limit"),
        ({"gradients": [1]}, "some of the positions"),
    ],
)
def test_a_mistake_in_a_benchmark_is_named(fields, expected):
    with pytest.raises(nerfjax.InputError, match=expected):
        nerfjax.compare(nerfjax.Benchmark(**{"name": "square", "implementations": ALIKE, "inputs": (X,)} | fields))
