"""Imports run one way."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]
NERFJAX_LAYERS = """
    runtime tracing profiling geometry data losses metrics lpips method gaussians scene render methods training
    simulation serving benchmark studies viewer cli
"""
LAYERS = ["pallas_kernels", *(f"nerfjax.{name}" for name in NERFJAX_LAYERS.split())]
EXEMPT = {"nerfjax.__init__", "nerfjax.__main__"}


def imports():
    """Each module, with the full name of each thing that it imports."""
    for path in [*ROOT.glob("pallas_kernels/**/*.py"), *ROOT.glob("nerfjax/**/*.py")]:
        parts = path.relative_to(ROOT).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((".".join(parts), alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                source = [*parts[: -node.level], *filter(None, [node.module])]
                yield from ((".".join(parts), ".".join([*source, alias.name])) for alias in node.names)


def layer(name):
    return next((index for index, package in enumerate(LAYERS) if f"{name}.".startswith(f"{package}.")), None)


def test_imports_run_one_way():
    for module, imported in imports():
        if module in EXEMPT:
            continue
        offence = f"{module} imports {imported}"
        assert layer(module) is not None, f"{module} has no place in LAYERS"
        assert (layer(imported) or 0) <= layer(module), offence
        if module.startswith("pallas_kernels"):
            assert not imported.startswith("nerfjax"), offence
        if imported.startswith("jax.experimental.pallas.triton"):
            assert module == "pallas_kernels.backend.triton", offence
        if imported.startswith(("jax._src", "jaxlib")):
            assert module.startswith("pallas_kernels.backend."), offence
        if module.endswith(".xla"):
            assert {"pallas", "backend"}.isdisjoint(imported.split(".")), offence


def test_profiling_imports_nothing_of_the_engine():
    allowed = ("nerfjax.profiling.", "nerfjax.runtime.", "nerfjax.tracing.")
    for module, imported in imports():
        if module.startswith("nerfjax.profiling.") and imported.startswith(("nerfjax", "pallas_kernels")):
            is_probe = imported.startswith(("nerfjax_probe", "nerfjax_sampler"))
            assert is_probe or f"{imported}.".startswith(allowed), f"{module} imports {imported}"
