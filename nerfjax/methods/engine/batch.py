"""What a step of the engine takes, and what it draws."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jax import Array

from nerfjax.geometry.camera import Camera
from nerfjax.methods.engine import fusion


class Extras(NamedTuple):
    """What training keeps on the device beside the photos. `scale` takes the capture's units to the scene's."""

    scale: Any
    maps: Mapping[str, Any]
    own: Any
    sweeps: Any = None


class Batch(NamedTuple):
    """`extras` has this view's maps, and what the recipe drew of its sweeps."""

    camera: Camera
    rgba: Array
    mask: Array | None
    background: Array
    view_index: Array
    step: Array
    extras: Extras
    tap: fusion.Tap | None = None


class Drawn(NamedTuple):
    """For a recipe's loss: the blend of its `recipe_features`, the colours behind the splats, and their opacities."""

    features: Any
    behind: Array
    own_opacities: Array


class Blend(NamedTuple):
    """The splats' images, over black. Those that a method does not ask for are None.

    Attributes:
        features, channels: of `recipe_features`, and of a subclass's `channels`.
        weights, shown: zeros, of the probes `Slots.blend` and `Slots.visibility`.
        own_opacities: as in `Delivery`.
    """

    rgb: Array
    alpha: Array
    depth_sum: Any
    features: Any
    channels: Any
    weights: Any
    shown: Any
    own_opacities: Array
    demand: Array
