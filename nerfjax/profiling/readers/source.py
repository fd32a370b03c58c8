"""Places in Python source, and which of a stack's is the user's own."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_INSTALLED, _STANDARD = "site-packages/", "lib/python/"
_LAUNCHERS = (f"{_INSTALLED}jax/", f"{_INSTALLED}absl/", "pallas_kernels/backend/")
_PLUMBING = (_STANDARD, *_LAUNCHERS, "<frozen", "nerfjax/profiling/capture/probe/")
# By the package's contents, since a checkout is called nerfjax too, and users keep their own programs in it.
_PARTS = "|".join(re.escape(path.stem) for path in Path(__file__).parents[2].iterdir())
_OURS = re.compile(rf"(?:.*/)?((?:nerfjax/(?:{_PARTS})|pallas_kernels)(?:/\w+)*\.py)")


class Source(NamedTuple):
    """`file` is as `short_path` gives it."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.function} ({self.place})"

    @property
    def place(self) -> str:
        return f"{self.file.removeprefix(_INSTALLED).removeprefix(_STANDARD)}:{self.line}"


def short_path(path: str) -> str:
    """Without the folders of this machine, since reports are shared. The probe gives paths within the project."""
    if match := re.fullmatch(r"(?:.*/)?(?:site|dist)-packages/(.*)", path):
        return match[1] if _OURS.fullmatch(match[1]) else _INSTALLED + match[1]
    if match := re.fullmatch(r"(?:.*/)?lib(?:64)?/python[\d.t]*/(.*)", path):
        return _STANDARD + match[1]
    match = _OURS.fullmatch(path)
    return match[1] if match else path.rpartition("/")[2] if path.startswith(("/", "../")) else path


def is_in_nerfjax(file: str) -> bool:
    return bool(_OURS.fullmatch(file))


def own_frame(stack: Sequence[Source]) -> Source | None:
    """The innermost frame outside libraries, or if the whole program is an installed one, outside JAX and Python."""
    frames = [frame for frame in stack if not frame.file.startswith(_PLUMBING)]
    # Libraries make code from strings too, and a console script has no suffix.
    suffixes = (".py", "<string>") if stack and stack[-1].file == "<string>" else ".py"
    own = (frame for frame in frames if not frame.file.startswith(_INSTALLED) and frame.file.endswith(suffixes))
    return next(own, frames[0] if frames else None)
