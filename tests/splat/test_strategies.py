import jax
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import expit, logit

from nerfjax.gaussians import Gaussians
from nerfjax.gaussians.pool import GaussianPool, Slots
from nerfjax.gaussians.strategies.by_gradient import ByGradient
from nerfjax.gaussians.strategies.classic import Classic, ClassicConfig
from nerfjax.gaussians.strategies.guided import Guided
from nerfjax.gaussians.strategies.mcmc import Mcmc, McmcConfig
from nerfjax.gaussians.strategies.relocation import share_among
from nerfjax.method import Setup
from nerfjax.methods.splat.config import Rates

KEY = jax.random.PRNGKey(0)
SETUP = Setup(1000, "xla", (0, 0, 0))


def pool_of(opacities, scales, *, capacity, **notes):
    """Splat `i` is known by its colour, `i`."""
    count = len(opacities)
    log_scales = np.log(scales)[:, None].repeat(3, axis=1)
    sh = np.arange(count)[:, None, None].repeat(3, axis=2)
    slots = Slots.of(Gaussians(np.zeros((count, 3)), np.ones((count, 4)), log_scales, logit(opacities), sh), 1)
    return GaussianPool(slots).padded(capacity)._replace(notes=notes, moments={"momentum": np.ones(capacity)})


def colors(pool):
    return np.asarray(pool.slots.sh[0, 0])[pool.used].tolist()


@pytest.mark.parametrize(("opacity", "copies"), [(0.1, 2), (0.7, 3), (0.999, 20)])
def test_copies_match_the_splat_they_replace(opacity, copies):
    shared, shrink = (float(x[0]) for x in share_among(np.float32([opacity]), np.int32([copies])))
    area = quad(lambda x: 1 - (1 - shared * np.exp(-0.5 * (x / shrink) ** 2)) ** copies, -9, 9)[0]
    assert 1 - (1 - shared) ** copies == pytest.approx(opacity, rel=1e-4)
    assert area == pytest.approx(opacity * np.sqrt(2 * np.pi), rel=1e-3)


def test_only_short_runs_get_higher_rates_and_only_up_to_a_limit():
    rates = Rates()
    assert rates.for_run_of(7_000) == rates.for_run_of(30_000) == rates
    short = rates.for_run_of(1_750)
    assert (short.means, short.scales, short.opacities) == (4 * rates.means, 2 * rates.scales, rates.opacities)
    assert rates.for_run_of(1) == rates.for_run_of(200)


def test_mcmc_moves_dead_splats_onto_live_ones_and_grows_to_the_cap_on_time():
    refine = jax.jit(Mcmc(McmcConfig(), SETUP).refine)
    early = refine(pool_of([0.9, 0.001, 0.9, 0.001], [0.1] * 4, capacity=64), 20, KEY)
    assert len(colors(early)) == 5 and set(colors(early)) == {0, 2}
    assert not early.moments["momentum"][1] and early.moments["momentum"][:5].sum() < 2
    assert len(colors(refine(early, 390, KEY))) == 64
    assert colors(refine(pool_of([0.001] * 4, [0.1] * 4, capacity=64), 20, KEY)) == [0, 1, 2, 3]


def test_sorting_puts_neighbours_together_and_unused_slots_last_with_all_that_is_theirs():
    pool = pool_of([0.5] * 4, [0.1] * 4, capacity=6, mine=np.arange(6)).killed(np.arange(6) == 2)
    pool.slots.means[:, :4] = [0.5, -0.5, 0.51, -0.51]
    pool = pool.updated(own={"mine": np.arange(6)})._replace(moments={"momentum": np.arange(6), "count": np.int32(3)})
    result = jax.jit(GaussianPool.in_morton_order)(pool)
    assert colors(result) == [3, 1, 0] and result.used[:3].all() and result.moments["count"] == 3
    for carried in result.moments["momentum"], result.notes["mine"], result.slots.own["mine"]:
        assert carried.tolist() == [3, 1, 0, 2, 4, 5]


def test_classic_clones_splits_and_prunes_within_its_cap():
    refine = jax.jit(Classic(ClassicConfig(), SETUP).refine)

    def refined(gradients, step=20):
        notes = {"screen_gradient": np.float32([*gradients, 0]), "sightings": np.ones(5, np.float32)}
        return refine(pool_of([0.5, 0.5, 0.5, 0.001], [0.001, 0.08, 0.08, 0.08], capacity=5, **notes), step, KEY)

    pool = refined([2e-3, 1e-3, 0, 1])
    assert colors(pool) == [0, 1, 2, 0, 1]
    assert np.exp(pool.slots.log_scales[0]) == pytest.approx([0.001, 0.05, 0.08, 0.001, 0.05], rel=1e-5)
    assert np.asarray(pool.slots.means).any(axis=0).tolist() == [False, True, False, False, True]
    assert colors(refined([1e-3, 2e-3, 3e-3, 0])) == [0, 1, 2, 2, 1]
    assert colors(refined([0, 0, 0, 0])) == [0, 1, 2]
    assert expit(refined([0, 0, 0, 0], step=300).slots.opacity_logits).max() == pytest.approx(0.01)


def test_guided_splits_where_the_picture_is_wrong_and_prunes_what_adds_nothing():
    refine = jax.jit(Guided(McmcConfig(), SETUP).refine)

    def refined(weights, errors, step=500, opacity=0.5):
        notes = {"blend_weight": np.float32([*weights, 0]), "blend_error": np.float32([*errors, 0])}
        pool = pool_of([opacity] * 4, [0.1] * 4, capacity=5, **notes)
        pool.slots.log_scales[0] = np.log(0.5)  # The rotation takes this axis to y.
        return refine(pool, step, KEY)

    pool = refined([1e9] * 4, [0, 1e9, 0, 0])
    assert colors(pool) == [0, 1, 2, 3, 1] and pool.moments["momentum"].tolist() == [1, 0, 1, 1, 0]
    halves, scales = np.asarray(pool.slots.means)[:, [1, 4]], np.exp(pool.slots.log_scales[:, 4])
    assert halves.sum(axis=1) == pytest.approx(0) and halves[[0, 2]] == pytest.approx(0, abs=1e-6)
    assert halves[1, 1] ** 2 + scales[0] ** 2 == pytest.approx(0.5**2) and scales[1:] == pytest.approx(0.1)
    assert colors(refined([1] * 4, [0.01, 0.01, 1e6, 0.01])) == [0, 1, 2, 3, 2]
    assert colors(refined([1] * 4, [1e-3] * 4)) == [0, 1, 2, 3], "nothing is wrong, so nothing grows"
    assert colors(refined([1, 1e-3, 0, 1], [0] * 4)) == [0, 2, 3]
    assert colors(refined([1, 1e-3, 0, 1], [0] * 4, step=100)) == [0, 1, 2, 3]
    assert colors(refined([1] * 4, [0] * 4, opacity=0.001)) == [0, 1, 2, 3]


def test_by_gradient_splits_what_the_loss_would_move_most():
    pool = pool_of([0.5, 0.5, 0.5, 0.001], [0.1] * 4, capacity=5, position_gradient=np.float32([0, 1, 0, 9, 0]))
    refined = jax.jit(ByGradient(SETUP).refine)(pool, 500, KEY)
    assert colors(refined) == [0, 1, 2, 1], "the dead one's slot is reused, and one splat splits only once"
    assert np.ptp(refined.slots.means[:, [1, 3]], axis=1).max() > 0.1


@pytest.mark.parametrize(
    "strategy",
    [Guided(McmcConfig(), SETUP), Mcmc(McmcConfig(), SETUP), Classic(ClassicConfig(), SETUP), ByGradient(SETUP)],
)
def test_no_splat_changes_its_node(strategy):
    """The middle node is empty, and stays so."""
    nodes = [pool_of([0.5] * 30, [0.1] * 30, capacity=30).slots for _ in range(3)]
    pool = GaussianPool.of_nodes(nodes, [256, 128, 128])
    node = pool.node_of_slot
    pool = pool.killed(node == 1).noted(node=node, **dict.fromkeys(strategy.notes, np.ones(512, np.float32)))
    refined = jax.jit(lambda pool: strategy.refine(pool, 200, KEY).in_morton_order())(pool)
    assert (refined.notes["node"] == node).all()
    first, middle, last = np.bincount(node, refined.used)
    assert first > 30 and middle == 0 and last >= 30
