"""Between host and device. A GPU's transfers cost the host by their number, and pageable memory by its size."""

import dataclasses
import math
from typing import Any, Self

import jax
import numpy as np


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Packed:
    """A pytree whose floats on the host are joined into one array. `shapes` has None for each of the `others`."""

    floats: Any
    others: list[Any]
    shapes: tuple[tuple[int, ...] | None, ...] = dataclasses.field(metadata={"static": True})
    structure: Any = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, tree: Any) -> Self:
        leaves, structure = jax.tree.flatten(tree)
        floats, others, shapes = [np.zeros(0)], [], list[Any]()
        for leaf in leaves:
            if not isinstance(leaf, jax.Array) and (array := np.asarray(leaf)).dtype.kind == "f":
                floats.append(array)
                shapes.append(array.shape)
            else:
                others.append(leaf)
                shapes.append(None)
        return cls(np.concatenate(floats, axis=None, dtype=np.float32), others, tuple(shapes), structure)

    def unpacked(self) -> Any:
        leaves, others, end = [], iter(self.others), 0
        for shape in self.shapes:
            if shape is None:
                leaves.append(next(others))
            else:
                start, end = end, end + math.prod(shape)
                leaves.append(self.floats[start:end].reshape(shape))
        return jax.tree.unflatten(self.structure, leaves)


def through_pinned_memory(array: jax.Array) -> np.ndarray:
    return np.asarray(jax.device_put(array, array.sharding.with_memory_kind("pinned_host")))
