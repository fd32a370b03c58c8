"""The fused step against the plain one, which is `jax.grad` and optax."""

import functools

import jax
import numpy as np
import pytest

import nerfjax
from nerfjax.gaussians.pool import Slots
from nerfjax.method import Setup
from nerfjax.methods.nerf.method import NerfMethod
from nerfjax.training.state import initial_state
from nerfjax.training.step import Tally
from tests.splat.steps import CAPACITY, Steps, assert_learn_the_same
from tests.training.test_every_method import begin, drive_to_a_wall

GPU = pytest.mark.gpu


@functools.cache
def steps_of(strategy, implementation):
    is_classic = strategy == "classic"
    settings = {"strategy": strategy, "antialiased": is_classic, "distortion_weight": 0.5 * (not is_classic)}
    return Steps.of(nerfjax.SplatMethod, implementation, is_classic and implementation != "xla", **settings)


@pytest.mark.parametrize("kernels", ["interpret", pytest.param("pallas", marks=GPU)])
@pytest.mark.parametrize("strategy", ["guided", "classic"], ids=["guided", "classic, antialiased and deterministic"])
def test_the_fused_step_is_the_plain_one(strategy, kernels):
    plain = steps_of(strategy, "xla")
    after, before = assert_learn_the_same(plain, steps_of(strategy, kernels)).params.slots, plain.state.params.slots
    moved = Slots(*((x != y).reshape(-1, 100).any(axis=0) for x, y in zip(after[:5], before[:5], strict=True)))
    assert 0.2 < moved.sh.mean() < 0.8, "colours that are out of view stay as they are"
    assert moved.opacity_logits[:90].all() == (strategy == "guided"), "the prior acts out of view too"
    assert not any(x[90:].any() for x in moved[:5]), "unused slots stay as they are"


def drive_steps(implementation):
    method, model, views = begin("drive", drive_to_a_wall())
    model[0].slots.surface[0] += (
        0.5  # Seeds have the sweeps' own intensity, where rounding decides the gradient's sign.
    )
    method = type(method)(method.config, Setup(100, implementation, (1, 1, 1)))
    return Steps(method, jax.device_get(initial_state(method, *model, seed=0)), views)


def test_the_recipes_are_fused():
    assert [steps_of(strategy, "interpret").fused() for strategy in ("guided", "classic")] == ["everything"] * 2
    assert drive_steps("interpret").fused() == "harmonics"


@pytest.mark.parametrize(
    "kernels", [pytest.param("interpret", marks=pytest.mark.slow), pytest.param("pallas", marks=GPU)]
)
def test_a_drives_fused_step_is_the_plain_one(kernels, monkeypatch):
    """Adam's first step is the sign of the gradient, which may be mere rounding. Its running means tell more."""
    monkeypatch.setattr("tests.splat.steps.CAPACITY", 4096)
    (plain, _), (fused, _) = (drive_steps(name).take(1) for name in ("xla", kernels))
    for ours, theirs in zip(*map(jax.tree.leaves, (fused.opt_state, plain.opt_state)), strict=True):
        assert np.linalg.norm(ours - theirs) <= 2e-3 * np.linalg.norm(theirs) + 1e-9
    np.testing.assert_allclose(fused.params.slots.sh, plain.params.slots.sh, atol=1e-4)
    assert np.any(fused.opt_state.slots.sh.mu)


@pytest.mark.parametrize("implementation", ["xla", "interpret", pytest.param("pallas", marks=GPU)])
@pytest.mark.parametrize("fault", ["overflow", "infinite scale"])
def test_a_step_that_does_not_count_changes_nothing(implementation, fault):
    steps = steps_of("guided", implementation)
    state, tally = jax.tree.map(np.array, steps.take(1)[0]), Tally()
    if fault == "overflow":
        tally = Tally(peak_demand=np.int32(CAPACITY + 1))
    else:
        state.params.slots.log_scales[1, 40] = np.inf
    after, report = steps.step(state, tally, steps.views)
    jax.tree.map(np.testing.assert_array_equal, after[1:], state[1:])
    assert (report.step, report.tally.skipped) == ((1, 0) if fault == "overflow" else (2, 1))


def test_a_method_that_cannot_be_deterministic_says_so():
    with pytest.raises(nerfjax.InputError, match="nerf method cannot be made deterministic"):
        NerfMethod(nerfjax.NerfConfig(), Setup(1, "xla", (0, 0, 0), deterministic=True))
