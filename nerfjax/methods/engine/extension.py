"""What a subclass declares and is handed, to add to a recipe. docs/extending.md shows them in use."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float

from nerfjax.data.capture import Frame
from nerfjax.gaussians import Gaussians
from nerfjax.gaussians.pool import Slots
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.padding import padded_image
from nerfjax.method import Arrays
from nerfjax.methods.engine.state import Aux, Params
from nerfjax.runtime.errors import InputError

MAX_SQUASH = 4


class Learned(NamedTuple):
    """An array to learn beside the scene.

    Attributes:
        per: whether there is one for each splat, one for each training view, or one for the scene.
        start: the value that each starts from, of any shape.
        optimizer: a learning rate for `SparseAdam`, or any optax transformation.
    """

    per: Literal["splat", "view", "scene"]
    start: ArrayLike
    optimizer: float | optax.GradientTransformation


@dataclasses.dataclass(frozen=True)
class TrainingView:
    """One step's photo, and the scene as it was drawn for it, under `jit`.

    Attributes:
        rgb: as it is compared with `photo`.
        channels: those of the method's `channels`, blended like colours, over zero.
        mask: which pixels count.
        maps: this photo's `photo_maps`.
        index: its place among the capture's training frames.
        camera, gaussians: in the frame that training works in. `gaussians` has every slot, and `used` says which count.
        learned: the method's `learned` arrays. Of those for each view, this one's; of those for each splat, a row each.
        extras: the method's `extras`.
    """

    rgb: Float[Array, "height width 3"]
    alpha: Float[Array, "height width"]
    channels: Mapping[str, Float[Array, "height width channels"]]
    photo: Float[Array, "height width 3"]
    mask: Bool[Array, "height width"]
    maps: Mapping[str, Array]
    index: Array
    step: Array
    camera: Camera
    gaussians: Gaussians
    used: Bool[Array, " slots"]
    learned: Mapping[str, Array]
    extras: Any
    _depth: Array | None

    @property
    def depth(self) -> Float[Array, "height width"]:
        """Of the splats' centres, along the optical axis and in the capture's units. 0 where nothing is seen."""
        if self._depth is None:
            raise TypeError("depth is drawn in training only if the method sets `trains_depth = True`")
        return self._depth


def _resized(image: np.ndarray, camera: Camera) -> np.ndarray:
    """Each of the camera's pixels takes its nearest."""
    sizes = zip((camera.height, camera.width), image.shape[:2], strict=True)
    return image[np.ix_(*(((np.arange(new) + 0.5) * old / new).astype(int) for new, old in sizes))]


def stacked_maps(frames: Sequence[Frame], maps_of: Callable[[Frame], Arrays], downscale: int) -> Arrays:
    """All frames' maps, by name, on the pixels that training draws: resized and padded as photos are."""
    cameras = [frame.camera.downscaled(downscale) for frame in frames]
    width, height = max(x.width for x in cameras), max(x.height for x in cameras)

    def fitted(frame: Frame, camera: Camera) -> Arrays:
        maps = {name: _as_stored(np.asarray(x), frame, name) for name, x in maps_of(frame).items()}
        return {name: padded_image(_resized(x, camera), width, height) for name, x in maps.items()}

    return jax.tree.map(lambda *maps: np.stack(maps), *map(fitted, frames, cameras))


def _as_stored(image: np.ndarray, frame: Frame, name: str) -> np.ndarray:
    """Like a mask, a map may have been made from the photo as that is shown. A network may have squashed it, too."""
    width, height = frame.camera.width, frame.camera.height
    if image.ndim >= 2 and image.size:
        sideways = (image.shape[1] - image.shape[0]) * (width - height) < 0
        if sideways and frame.turns % 2:
            return np.rot90(image, -frame.turns)
        if not sideways and 1 / MAX_SQUASH < image.shape[1] * height / (image.shape[0] * width) < MAX_SQUASH:
            return image
    raise InputError(
        f"{frame.name}: its map {name!r} is {image.shape}, and must be shaped like ({height}, {width}, ...)"
    )


def checked_terms(terms: dict[str, Array]) -> dict[str, Array]:
    if not isinstance(terms, dict):
        raise TypeError("loss_terms must return a dict of scalars by name")
    for name, term in terms.items():
        if np.shape(term):
            raise ValueError(f"the loss term {name!r} must be one number, not an array of {np.shape(term)}")
    return terms


def checked_learned(learned: dict[str, Learned]) -> dict[str, Learned]:
    for name, array in learned.items():
        if not name.isidentifier() or name in (*Params._fields, *Slots._fields, *Aux._fields):
            raise ValueError(f"a learned array needs a name of its own, made as a variable's is; not {name!r}")
        if array.per not in ("splat", "view", "scene"):
            raise ValueError(f"{name} must be learned per splat, view or scene, not {array.per!r}")
    return learned
