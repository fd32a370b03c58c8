"""Every op, on every one of its checks, against its XLA reference and its oracle. An op is found by its folder."""

import dataclasses
import functools
import re
from unittest import mock

import jax
import numpy as np
import pytest

from pallas_kernels.backend import ptx, target
from pallas_kernels.case import Case, ops
from pallas_kernels.composite import CHANNELS_PER_FORWARD_PASS
from pallas_kernels.composite.segments import Segments, cut
from pallas_kernels.mlp.cases import random_network
from pallas_kernels.project.maths import sigmoid
from pallas_kernels.project_adam import maths
from tests.kernels import oracles
from tests.kernels.assembler import ARCHITECTURES, assemble
from tests.kernels.emulator import emulating
from tools.compile_for_gpu import kernels_of, targeting_gpu

TOLERANCE, LOWERINGS_TOLERANCE = 2e-4, 2e-5
CHECKS = [(op, name) for op, cases in ops().items() for name in cases.CHECKS]
KERNELS = ["interpret", pytest.param("pallas", marks=pytest.mark.gpu)]
# These programs are long and run for milliseconds. A GPU ignores both options.
QUICKLY = {"xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE", "xla_cpu_parallel_codegen_split_count": 1}
needs_triton = pytest.mark.skipif(not target.has_triton(), reason="this JAX has no Triton lowering")


def is_emulated_by_default(op, name):
    """Each op's first check, and those of the kernels which it does not launch."""
    return name in (next(iter(ops()[op].CHECKS)), "shutter", "lidar", "fisheye", "harmonics_only")


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize(("op", "name"), CHECKS)
def test_kernels_reference_and_oracle_agree(op, name, kernels):
    case = check(op, name)
    cotangent = random_cotangent(case)
    with jax.enable_x64():
        expected = evaluate(case, getattr(oracles, op), cotangent, np.float64)
    xla = evaluate(case, implemented(case.op, "xla"), cotangent)
    ours = evaluate(case, implemented(case.op, kernels), cotangent)
    tolerance = TOLERANCE if case.tolerance == Case.tolerance else case.tolerance
    for actual, reference in (xla, expected), (ours, expected), (ours, xla):
        assert_close(actual, reference, tolerance)


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("op", ops())
def test_kernels_and_reference_agree_on_random_inputs(op, kernels):
    """They have the shapes of the op's first check, so nothing compiles again."""
    case, rng = first_check(op), np.random.default_rng(1)
    cotangent, tolerance = random_cotangent(case), TOLERANCE if case.tolerance == Case.tolerance else case.tolerance
    for _ in range(3):
        inputs = jax.tree.map(lambda x: np.asarray(x) * rng.uniform(0.9, 1, np.shape(x)), case.inputs)
        if op == "project_adam":  # Its constants are the projection of these values, so only the running means vary.
            inputs = (inputs[0]._replace(value=case.inputs[0].value),)
        shaken = dataclasses.replace(case, inputs=inputs)
        ours, xla = (evaluate(shaken, implemented(case.op, name), cotangent) for name in (kernels, "xla"))
        assert_close(ours, xla, tolerance)


@pytest.mark.gpu
@needs_triton
@pytest.mark.parametrize(("op", "name"), CHECKS)
def test_both_lowerings_agree(op, name):
    case = check(op, name)
    cotangent = random_cotangent(case)
    ours, tritons = (evaluate(case, implemented(case.op, name), cotangent) for name in ("pallas", "triton"))
    assert_close(ours, tritons, LOWERINGS_TOLERANCE if case.tolerance == Case.tolerance else case.tolerance)


@pytest.mark.parametrize(
    ("op", "name"),
    [pytest.param(op, name, marks=[] if is_emulated_by_default(op, name) else pytest.mark.slow) for op, name in CHECKS],
)
def test_the_ptx_gives_the_references_values_in_the_emulator(op, name):
    assert_emulates_rightly(check(op, name))


def test_the_ptx_of_tensor_cores_and_of_fixed_point_sums_does_too():
    assert_emulates_rightly(random_network(131, (32, 64, 64, 3), half=True))
    case = check("composite", "empty_tiles")
    assert_emulates_rightly(dataclasses.replace(case, options=case.options | {"deterministic": True}))


@pytest.mark.slow
def test_the_widest_forward_pass_is_right_and_fits():
    case = check("composite", "cut_lists_blank_channels")
    features = np.random.default_rng(0).normal(size=(len(case.inputs[1]), CHANNELS_PER_FORWARD_PASS))
    options = case.options | {"with_depth": False, "blank": 0, "forward_only": True}
    blend = functools.partial(case.op, case.inputs[0], features, *case.constants, **options)
    with emulating() as kernels:
        ours = jax.device_get(jax.jit(lambda: blend(implementation="pallas"))())
    assert_close(ours, jax.jit(lambda: blend(implementation="xla"))(), TOLERANCE)
    assert re.findall(r"(\d+) bytes spill stores", assemble(kernels, "sm_90")) == ["0"] * 3


def test_the_ptx_of_older_gpus_adds_floats_one_at_a_time():
    assert_emulates_rightly(first_check("hash_encode"), capability=8.0)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_kernel_assembles_and_fits(architecture):
    capability = ARCHITECTURES[architecture]
    kernels = lowered_for(9.0 if capability >= 9 else 8.0)
    report = assemble(kernels, architecture)
    assert re.findall(r"(\d+) bytes spill stores", report) == ["0"] * len(kernels)
    assert max(kernel.shared_bytes for kernel in kernels) <= target.shared_memory_limit(capability)


@pytest.mark.parametrize("lowering", ["pallas", pytest.param("triton", marks=needs_triton)])
def test_kernels_become_xlas_custom_calls(lowering):
    for op in ops() if lowering == "triton" else ["march"]:
        function, arguments = kernels_of(first_check(op), lowering)
        with targeting_gpu():
            lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",))
        assert {"pallas": "xla.gpu.ptx", "triton": "xla.gpu.triton"}[lowering] in lowered.as_text()


def test_even_an_opaque_splats_opacity_has_its_slope():
    logits = np.linspace(-29, 40, 70)
    slopes = jax.vmap(jax.grad(sigmoid))(logits.astype(np.float32))
    np.testing.assert_allclose(slopes, 0.25 / np.cosh(logits / 2) ** 2, rtol=1e-5)
    assert jax.grad(sigmoid)(-200.0) == 0


def test_running_means_in_bfloat16_are_the_same_in_the_ptx():
    case = check("project_adam", "harmonics_only")
    value, *moments = case.inputs[0]
    state = maths.Adam(value, *jax.tree.map(lambda x: x.astype(maths.NARROW), moments))
    with emulating():
        ours, xla = (
            jax.device_get(forward(implemented(case.op, name), tuple(case.options.items()), (state,), case.constants))
            for name in ("pallas", "xla")
        )
    assert ours.square.appearance.dtype == maths.NARROW
    assert_close(*jax.tree.map(np.float32, (ours, xla)), TOLERANCE)


def test_a_second_moment_in_bfloat16_decays_as_in_float32():
    def last_square(dtype):
        def step(count, old):
            return maths.adam(old, np.float32(0.1), 0.0, (1.0, 1.0), maths.dither(count))

        start = np.linspace(1, 2, 8).astype(dtype)
        return np.float32(jax.lax.fori_loop(1, 3000, step, maths.Adam(np.float32(start), start, start)).square)

    np.testing.assert_allclose(last_square(maths.NARROW), last_square(np.float32), rtol=0.05)


def test_the_checks_are_as_awkward_as_their_names_say():
    def bins(name):
        return check("composite", name).constants[0]

    assert bins("nothing_visible").demand == 0
    assert np.diff(bins("empty_tiles").starts).min() == 0 < bins("empty_tiles").demand
    assert np.diff(bins("long_faint_tiles").starts).max() > 128
    assert bins("opaque").demand <= len(bins("opaque").splat_ids)
    assert bins("overflow_one_channel").demand > len(bins("overflow_one_channel").splat_ids)
    splat_ids, starts, _ = bins("cut_lists_blank_channels")
    cuts = Segments(*cut(starts, len(splat_ids)))
    assert cuts.earlier.max() >= 4 and cuts.earlier[-1] == 0
    opaque = check("composite", "opaque")
    assert opaque.inputs[0].opacities.max() > 0.999


@functools.cache
def check(op, name):
    return ops()[op].CHECKS[name]()


def first_check(op):
    return check(op, next(iter(ops()[op].CHECKS)))


@functools.cache
def implemented(op, implementation):
    return functools.partial(op, implementation=implementation)


def assert_emulates_rightly(case, capability=9.0):
    cotangent = random_cotangent(case)
    with emulating(capability) as kernels:
        ours = evaluate(case, functools.partial(case.op, implementation="pallas"), cotangent)
    assert kernels
    xla = evaluate(case, implemented(case.op, "xla"), cotangent)
    assert_close(ours, xla, TOLERANCE if case.tolerance == Case.tolerance else case.tolerance)


@functools.cache
def lowered_for(capability):
    lowerings = {(options["name"], len(jaxpr.eqns)): (jaxpr, options) for (jaxpr,), options in traced_kernels()}
    return [ptx.lower(jaxpr, **options | {"capability": capability}) for jaxpr, options in lowerings.values()]


@functools.cache
def traced_kernels():
    """The arguments with which each kernel is lowered. `mlp` is as a NeRF uses it."""
    composite = check("composite", "cut_lists_blank_channels")
    cases = [first_check(op) for op in ops() if op not in ("mlp", "composite")]
    cases += [dataclasses.replace(composite, options=composite.options | {"deterministic": True})]
    cases += [check("project", "shutter"), check("project", "lidar"), check("project_adam", "harmonics_only")]
    cases += [check("project", "fisheye"), check("mlp", "half_several_blocks_each")]
    with emulating(), mock.patch.object(ptx, "lower", return_value=ptx.Kernel("", "", 0, 0)) as lower:
        for case in cases:
            function, arguments = kernels_of(case, "pallas")
            before = lower.call_count
            jax.eval_shape(function, *arguments)
            assert lower.call_count > before
    return lower.call_args_list


def random_cotangent(case):
    if case.backward is None:
        return None
    shapes = forward.eval_shape(implemented(case.op, "xla"), tuple(case.options.items()), case.inputs, case.constants)
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: rng.normal(size=x.shape).astype(x.dtype), shapes)


def evaluate(case, function, cotangent, dtype=np.float32):
    inputs, cotangent = jax.tree.map(lambda x: np.asarray(x, dtype), (case.inputs, cotangent))
    arguments = function, tuple(case.options.items()), inputs, case.constants
    if cotangent is not None:
        return jax.device_get(with_gradients(*arguments, cotangent))
    result = function(*inputs, *case.constants, **case.options) if dtype == np.float64 else forward(*arguments)
    return jax.device_get(jax.jit(case.comparable)(result))


@functools.partial(jax.jit, static_argnums=(0, 1), compiler_options=QUICKLY)
def forward(function, options, inputs, constants):
    return function(*inputs, *constants, **dict(options))


@functools.partial(jax.jit, static_argnums=(0, 1), compiler_options=QUICKLY)
def with_gradients(function, options, inputs, constants, cotangent):
    result, vjp = jax.vjp(lambda *inputs: function(*inputs, *constants, **dict(options)), *inputs)
    return {"result": result, "gradients": vjp(cotangent)}


def assert_close(actual, expected, tolerance):
    for (path, a), b in zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True):
        error, size = np.linalg.norm(a - b), np.linalg.norm(b)
        assert error <= tolerance * size, f"{jax.tree_util.keystr(path)} is off by {error:.3g} in {size:.3g}"
