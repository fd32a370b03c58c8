"""Which row of the table of stages an instruction belongs in."""

import functools
import re
from collections import Counter
from typing import NamedTuple

from nerfjax.profiling.readers.hlo_text import Module
from nerfjax.profiling.readers.source import Source, is_in_nerfjax
from nerfjax.runtime.stages import STAGES, stage_of

CLEAR_MAJORITY = 0.75
"""A fusion belongs to the narrowest scope that does this share of its work."""

_TRANSFORMS = re.compile(r"((jvp|transpose|vmap)\()*")
_CONTROL_FLOW = re.compile(r"(?<![^/])(while/(body(_pred)?|cond)|cond/branch_\d+_fun)(?![^/])")
_ADDED_BY_JAX = re.compile(
    r"|(p?jit|pmap)\(.*\)|while|scan|eval_jaxpr|checkpoint|remat\w*|shard_map|(closed|core|custom_[jv][vj]p)_call\w*|.*->.*"
)


class Label(NamedTuple):
    """A row in the table of stages."""

    stage: str
    backward: bool = False

    def __str__(self) -> str:
        return f"{self.stage}, backward" if self.backward else self.stage


MIXED = Label("mixed")
UNATTRIBUTED = Label("unattributed")
TRANSFERS = Label("transfers")


@functools.lru_cache(maxsize=4096)
def label_of(op_name: str, source: Source | None = None, *, ours: bool = False) -> Label | None:
    """From a path such as `jit(step)/transpose(jvp(Net))/Dense_0/mul`. None if XLA lost the path.

    In a program of `ours` that is the user's stages, and the innermost of ours within them. Elsewhere it is the scopes,
    or else the Python function.
    """
    path, _, primitive = op_name.partition(";")[0].rpartition("/")
    if not path:
        return None
    names = _CONTROL_FLOW.sub("", "/".join(filter(None, map(_untransformed, path.split("/"))))).split("/")
    scopes = [name for name in names if not _ADDED_BY_JAX.fullmatch(name)]
    if primitive == "pallas_call" and scopes and not stage_of(scopes[-1]):  # The kernel's own name.
        scopes = scopes[:-1] or scopes
    stages, backward = list(filter(stage_of, scopes)), "transpose(" in path
    if ours and stages:
        scopes = [*(name for name in stages if name not in STAGES), stages[-1]]
    elif ours and (source is None or is_in_nerfjax(source.file)):
        return UNATTRIBUTED
    if scopes:  # The backward pass repeats the scopes around it.
        return Label("/".join(stage_of(name) or name for name in dict.fromkeys(scopes)), backward)
    if source is None:
        return UNATTRIBUTED
    function = source.function.partition("<")[0].removesuffix(".")  # Without <lambda> or <module>.
    return Label(f"{function}()" if function else source.file, backward)


def _untransformed(name: str) -> str:
    """`f(1)` for `vmap(jvp(f(1)))`. A scope with slashes in its name may have only one end of that."""
    name = _TRANSFORMS.sub("", name, count=1)
    return name[: len(name) - max(name.count(")") - name.count("("), 0)]


def is_ours(module: Module) -> bool:
    """By its source files. One that lists none is ours if it names a stage."""
    if module.files:
        return any(map(is_in_nerfjax, module.files))
    labels = (label_of(instruction.op_name, ours=True) for instruction in module.instructions.values())
    return any(label not in (None, UNATTRIBUTED) for label in labels)


def majority(work: Counter[Label]) -> Label:
    """The label of a fusion, from the work that it does under each."""
    scopes = Counter[str]()
    for (stage, _), amount in work.items():
        parts = stage.split("/")
        scopes.update({"/".join(parts[:depth]): amount for depth in range(1, len(parts) + 1)})
    clear = [scope for scope, amount in scopes.items() if amount >= CLEAR_MAJORITY * work.total()]
    if not clear and scopes.keys() <= {*STAGES, UNATTRIBUTED.stage}:
        return MIXED
    stage = max(clear, key=len) if clear else work.most_common(1)[0][0].stage
    # XLA recomputes forward values inside backward fusions, so any backward work decides the direction.
    return Label(stage, any(label.backward and f"{label.stage}/".startswith(f"{stage}/") for label in work))


def users_stages(module: Module) -> set[str]:
    """The names that were given to `nerfjax.stage` in a program."""
    paths = {instruction.op_name for instruction in module.instructions.values()}
    return {stage for path in paths for scope in re.split("[/();]", path) if (stage := stage_of(scope))} - STAGES
