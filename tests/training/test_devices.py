"""Training on four virtual CPU devices. JAX fixes their number as it starts, so these tests run in a child."""

import dataclasses
import functools
import json
import sys
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nerfjax
from nerfjax import methods
from nerfjax.data.feed import Feed, sample_views
from nerfjax.data.feeds import Feeds
from nerfjax.gaussians.pool import GaussianPool
from nerfjax.gaussians.strategies.mcmc import McmcConfig
from nerfjax.method import Setup
from nerfjax.methods.splat.method import SplatMethod
from nerfjax.render.exchange import deliver
from nerfjax.runtime import sharding
from nerfjax.training import plan
from nerfjax.training.checkpoint import Checkpoints, History
from nerfjax.training.state import initial_state, layout
from nerfjax.training.step import Tally, mean_gradient
from nerfjax.training.stepper import lower_refinement
from pallas_kernels.splatting import Splats
from tests.splat.steps import model_of, photos
from tests.training import children
from tests.training.flat_color import FlatColor, FlatColorConfig, grey_capture
from tests.training.test_every_method import drive_to_a_wall

DEVICES = 4
SPLATS = nerfjax.SplatConfig(max_splats=102, sh_degree=1, mcmc=McmcConfig(opacity_penalty=0.1, scale_penalty=0.1))
STREET = "demo-street:frames=8,cameras=1,width=32,beams=8,columns=64"


class SummedConfig(nerfjax.SplatConfig):
    pass


class Summed(SplatMethod):
    """Its terms are of all the Gaussians at once, and so cannot be found shard by shard."""

    name, config_type = "summed", SummedConfig

    def learned(self):
        return {"heat": nerfjax.Learned("splat", 0.5, 0.1)}

    def loss_terms(self, view):
        steps = jnp.diff(view.gaussians.means[:, 0] * view.learned["heat"] * view.used)
        return {"steps": 0.01 * jnp.square(steps).sum()}


CONFIGS = {
    "summed": SummedConfig(**vars(SPLATS)),
    "mcmc": SPLATS,
    "classic": dataclasses.replace(SPLATS, strategy="classic"),
    "nerf": nerfjax.NerfConfig(unbounded=False, samples=1024, ray_steps=32, levels=4, log2_entries=8),
    "drive": nerfjax.DriveConfig(max_splats=1024, sh_degree=0),
}
CAPACITIES = {"summed": 512, "mcmc": 512, "classic": 512, "nerf": 0, "drive": 16384}
SLOW = pytest.mark.slow


@pytest.fixture(scope="module")
def child():
    with children.with_devices(DEVICES) as pool:
        yield pool


def on_four_devices(test):
    """The child finds the test by its name."""

    @functools.wraps(test)
    def run(child, **arguments):
        child.submit(_run_here, test.__name__, arguments).result()

    return run


def _run_here(name, arguments):
    getattr(sys.modules[__name__], name).__wrapped__(None, **arguments)


@functools.cache
def subject(name):
    """A capture, a complete config, and `params` and `aux`."""
    capture = (
        nerfjax.load_capture(STREET) if name == "drive" else drive_to_a_wall() if name == "nerf" else photos(DEVICES)
    )
    capture, samples = capture.for_training(), sample_views(capture, 1)
    with mock.patch("nerfjax.scene.camera_model.LEAST_VIEWS", 1):  # So that the poses have gradients to compare.
        config = plan.complete(capture, samples, nerfjax.TrainConfig(), CONFIGS[name]).method_config
    method = method_of(config)
    if not isinstance(method, SplatMethod):
        params, aux = jax.device_get(method.init(capture, samples, 0))
        rng = np.random.default_rng(0)  # Off the start, where symmetry leaves some gradients as mere rounding.
        return capture, config, jax.tree.map(lambda x: x + np.float32(rng.normal(0, 0.01, x.shape)), params), aux
    return capture, config, *model_of(method, capture)


def method_of(config, implementation="xla", devices=1, sharded=False):
    return methods.configured_by(config)(config, Setup(100, implementation, (1, 0.5, 0), False, devices, sharded))


@functools.cache
def one_devices_gradient(name, implementation):
    method = method_of(subject(name)[1], implementation)
    return jax.jit(jax.value_and_grad(functools.partial(method.loss, capacity=CAPACITIES[name]), has_aux=True))


@pytest.mark.parametrize(
    ("name", "implementation", "sharded"),
    [
        ("mcmc", "xla", False),
        ("summed", "xla", True),
        pytest.param("mcmc", "xla", True, marks=SLOW),
        ("classic", "xla", True),
        *(pytest.param("mcmc", "interpret", sharded, marks=SLOW) for sharded in (False, True)),
        pytest.param("classic", "xla", False, marks=SLOW),
        *(pytest.param("drive", x, sharded, marks=SLOW) for x in ("xla", "interpret") for sharded in (False, True)),
        *(pytest.param("nerf", kernels, False, marks=SLOW) for kernels in ("xla", "interpret")),
    ],
)
@on_four_devices
def test_gradients_are_one_devices_on_the_same_batch(child, name, implementation, sharded):
    capture, config, params, aux = subject(name)
    method, mesh = method_of(config, implementation, DEVICES, sharded), sharding.mesh()
    state = initial_state(method, params, aux, seed=0)

    def open_feed(device, share):
        extras = method.share_of_extras(capture, share)
        return Feed(capture, steps=1, downscale=1, seed=0, memory=1e9, extras=extras, device=device, share=share)

    def on_each(state, views):
        batch = method.sample_batch(views, state, sharding.own(state.key))
        return jax.tree.map(lambda x: x[None], batch), *mean_gradient(method, state, batch, CAPACITIES[name])

    views = Feeds(mesh, open_feed).views(0)
    inputs = layout(method, state), jax.tree.map(sharding.stacked, views)
    outputs = jax.P(sharding.AXIS), sharding.SAME, sharding.SAME, layout(method, state.params)
    spread = jax.shard_map(on_each, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)
    batches, loss, measures, gradients = jax.jit(spread)(state, views)
    assert measures.demand <= CAPACITIES[name]

    whole, alone = sharding.collect((state.params, state.aux)), one_devices_gradient(name, implementation)
    each = [alone(*whole, jax.tree.map(lambda x, i=i: x[i], jax.device_get(batches))) for i in range(DEVICES)]
    assert len({float(loss) for (loss, _), _ in each}) == DEVICES, "each device has a batch of its own"
    (expected_loss, counted), expected = jax.tree.map(lambda *x: np.mean(np.float64(x), axis=0), *each)
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    assert measures.logged.get("splats") == counted.logged.get("splats")

    errors = jax.tree.map(lambda a, b: np.linalg.norm(a - b) / np.linalg.norm(b), sharding.collect(gradients), expected)
    print(f"Largest relative error: {max(jax.tree.leaves(errors)):.2g}")
    assert all(error <= 1e-5 for error in jax.tree.leaves(errors)), errors
    if name == "classic":
        whole = sharding.collect(state), sharding.collect(gradients)
        observed = method.after_step(*whole, state.key).aux.notes
        lengths, sightings = sum(gradient.slots.screen for _, gradient in each)
        np.testing.assert_allclose(observed["screen_gradient"], lengths, rtol=1e-4)
        assert observed["sightings"].tolist() == sightings.tolist() and sightings.max() == DEVICES


@on_four_devices
def test_an_exchange_buffer_that_is_too_small_says_what_it_needs(child):
    """Device `d` has 8 splats, numbered from `8 d + 1`. View `v` sees the first `v + d` of them."""

    def on_each(capacity, view):
        def project(view):
            seen, numbers = jnp.arange(8) < view + device, 8.0 * device + jnp.arange(1, 9)
            return Splats(jnp.zeros((8, 2)), jnp.zeros((8, 3)), 1.0 * seen, numbers), numbers[:, None]

        device = jax.lax.axis_index(sharding.AXIS)
        delivery = deliver(project, view[0], 8, capacity)
        return delivery.features.T, sharding.highest(delivery.demand)

    def received(capacity):
        specs = {"in_specs": jax.P(sharding.AXIS), "out_specs": (jax.P(sharding.AXIS), sharding.SAME)}
        spread = jax.shard_map(functools.partial(on_each, capacity), mesh=sharding.mesh(), check_vma=False, **specs)
        numbers, demand = jax.device_get(jax.jit(spread)(np.arange(DEVICES)))
        return [row[row > 0].tolist() for row in numbers], int(demand)

    due = [[8 * device + 1 + i for device in range(DEVICES) for i in range(view + device)] for view in range(DEVICES)]
    some, demand = received(64)
    assert demand > 64 and some != due
    assert received(demand) == (due, demand)


@pytest.mark.parametrize("name", ["mcmc", "drive"])
@on_four_devices
def test_sharding_divides_the_state_and_any_devices_resume_it(child, name, tmp_path):
    _, config, params, aux = subject(name)
    if name == "mcmc":
        params, aux = jax.tree.map(lambda x: x[..., :96], (params, aux))
    else:  # Only the slots, once they need no more padding.
        params, aux = sharding.collect(initial_state(method_of(config, "xla", 4, True), params, aux, 0)[1:4:2])

    def bytes_on_each(state):
        arrays = [x.slots for x in state[1:3]]
        held = [[shard.data.nbytes for shard in x.addressable_shards] for x in jax.tree.leaves(arrays) if x.ndim]
        return np.sum(held, axis=0).tolist()

    state = initial_state(method_of(config), params, aux, 0)
    state = state._replace(opt_state=jax.tree.map(lambda x: x + np.arange(x.size).reshape(x.shape), state.opt_state))
    expected, [whole] = jax.device_get(state), bytes_on_each(state)
    for step, (devices, sharded) in enumerate([(4, True), (2, True), (3, False), (1, True)], 1):
        checkpoints = Checkpoints(tmp_path)
        checkpoints.save(state, History(step))
        checkpoints.wait()
        state = checkpoints.restore(method_of(config, "xla", devices, sharded))
        assert bytes_on_each(state) == [whole / devices if sharded else whole] * devices
        jax.tree.map(np.testing.assert_array_equal, sharding.collect(state), expected)


@on_four_devices
def test_padding_a_drive_keeps_every_splat_in_its_node(child):
    _, config, params, aux = subject("drive")
    padded = sharding.collect(initial_state(method_of(config, "xla", 3, True), params, aux, 0))

    def splats(params, aux):
        pool = GaussianPool(params.slots, aux.nodes)
        return np.vstack([pool.node_of_slot, pool.slots.means, aux.notes["road"]])[:, pool.used]

    np.testing.assert_array_equal(splats(padded.params, padded.aux), splats(params, aux))
    blocks = np.bincount(padded.aux.nodes)
    assert not (blocks % 3).any()
    assert np.bincount(padded.aux.deformation.actor_of_block).tolist() == blocks[-len(params.lattices) :].tolist()


@on_four_devices
def test_a_method_that_knows_nothing_of_devices_trains_on_all_and_resumes_on_fewer(child, tmp_path):
    def fit(**settings):
        config, capture = nerfjax.TrainConfig(**settings), grey_capture(levels=(60, 90, 130, 160) * 2)
        run = nerfjax.train(capture, tmp_path, config, FlatColorConfig(rate=0.05), resume=True, show_progress=False)
        return run.evaluate(capture), run.scene()["color"]

    metrics, _ = fit()
    assert (metrics["devices"], metrics["step"]) == (4, 60), "its own schedule stands"
    metrics, color = fit(devices=2, steps=140, image_memory_gib=0)
    assert (metrics["devices"], metrics["resumed_from"]) == (2, 60)
    assert color == pytest.approx([110 / 255] * 3, abs=0.03), "no single device's photos have that mean"
    assert fit(steps=145)[0]["devices"] == 2, "the limit is the run's own"
    with pytest.raises(nerfjax.InputError, match="5 devices were asked for, and JAX has 4"):
        fit(devices=5)
    with pytest.raises(nerfjax.InputError, match="no Gaussians to shard"):
        fit(shard=True, steps=150)


@on_four_devices
def test_one_device_is_jaxs_default(child):
    with jax.default_device(jax.devices()[2]):
        assert sharding.mesh(1).devices.tolist() == [jax.devices()[2]]
    assert jax.local_devices(0) == jax.devices(), "JAX's own list was reordered"


@on_four_devices
def test_the_built_in_methods_take_fewer_and_longer_steps(child):
    capture = photos(DEVICES)
    for method in methods.BUILT_IN:
        configs = (nerfjax.TrainConfig(devices=devices) for devices in (1, DEVICES))
        one, four = (plan.complete(capture, sample_views(capture, 1), x, method.config_type()) for x in configs)
        assert one.config.steps == (2 if method.name == "nerf" else DEVICES) * four.config.steps
        assert method(four.method_config, four.config.training_setup()).rate_gain == 2


@on_four_devices
def test_copies_that_refine_differently_are_made_alike(child):
    class Unrepeatable(FlatColor):
        def refine(self, state, key):
            return state._replace(aux=state.aux | {"noise": 7.0 + jax.lax.axis_index(sharding.AXIS)})

    method = Unrepeatable(FlatColorConfig(), Setup(10, "xla", (0, 0, 0), devices=DEVICES))
    state = initial_state(method, *method.init(grey_capture().for_training(), (), 0), 0)
    refined = lower_refinement(method, sharding.mesh(), state).compile()(state, Tally(), np.int32(0))
    assert [float(shard.data) for shard in refined.aux["noise"].addressable_shards] == [7] * DEVICES


@SLOW
@on_four_devices
def test_a_step_whose_exchange_buffer_overflows_is_replayed(child, tmp_path):
    """400 splats start in one tile. The smallest pair buffer is enough, but its exchange buffers are not."""
    rng = np.random.default_rng(0)
    camera = nerfjax.Camera(np.eye(4), np.array([12.0, 12, 6, 6]), 12, 12)
    frames = [nerfjax.Frame(f"{i}", camera, rng.integers(256, size=(12, 12, 3), dtype=np.uint8)) for i in range(4)]
    capture = nerfjax.Capture(frames, points=rng.normal([-0.7, -0.7, 4], 0.05, (800, 3)))
    scenes, configs = [], (nerfjax.TrainConfig(steps=12, shard=True), nerfjax.SplatConfig(max_splats=800, sh_degree=0))
    for capacity in 1024, 2048:
        with mock.patch.object(SplatMethod, "initial_capacity", return_value=capacity):
            scenes.append(nerfjax.train(capture, tmp_path / str(capacity), *configs, show_progress=False).scene())
    replayed = json.loads((tmp_path / "1024/log.jsonl").read_text().splitlines()[0])
    assert replayed["capacity"] > 1024 and replayed["demand"] % 16 == 0, (
        "an exchange buffer's demand is 16 for each splat"
    )
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), *scenes)


@SLOW
@pytest.mark.parametrize(
    ("data", "config"),
    [("demo", nerfjax.SplatConfig()), ("demo", nerfjax.NerfConfig()), ("demo-street", nerfjax.DriveConfig())],
    ids=["splat", "nerf", "drive"],
)
@on_four_devices
def test_the_demos_train_to_within_a_decibel_of_one_device(child, data, config, tmp_path):
    jax.config.update("jax_disable_most_optimizations", False)
    scores, capture = [], nerfjax.load_capture(data)
    for settings in [{"devices": 1}, {}, {"shard": True}][: 3 if methods.configured_by(config).slot_arrays else 2]:
        run = nerfjax.train(capture, tmp_path / str(len(scores)), nerfjax.TrainConfig(**settings), config)
        scores.append(run.evaluate(capture)["psnr"])
        assert json.loads((run.folder / "metrics.json").read_text())["devices"] == settings.get("devices", DEVICES)
    print(f"PSNR on one device, on copies and sharded: {np.round(scores, 2)}")
    assert min(scores) > scores[0] - 1 > 26
