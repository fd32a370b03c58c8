"""Gaussians as training and drives store them: a fixed number of slots, with the slot as every array's last axis.

That order lets neighbouring threads read neighbouring bytes. Densifying rewrites slots and never resizes. A node of the
scene graph owns whole blocks of slots, since the projection kernel takes one pose for a block.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nerfjax.gaussians import Gaussians
from nerfjax.geometry.arrays import Values, namespace
from pallas_kernels.project.maths import BLOCK, dot, rotation_columns
from pallas_kernels.project_adam.maths import EMPTY_LOGIT
from pallas_kernels.runs import search_sorted

MIN_OPACITY = 0.005
"""Fainter splats are not worth their slots."""
MORTON_BITS = 10
PLAIN_SURFACE = (-1.0, 4.0, 0.0)
"""Dull, and nearly sure to echo."""


class Slots(NamedTuple):
    """All that is learned for each splat. The first five are `Gaussians`, in their node's frame.

    Attributes:
        surface: what a LiDAR sees; see `pallas_kernels.project.HalfTurn`.
        screen, blend: zeros, which are there for their gradients; see `Strategy.gradients`.
        own: by name, what a subclass of the method learns.
        visibility: zeros too. Their gradient is 1 where the step's photo shows the splat, and else 0.
    """

    means: Any
    quats_wxyz: Any
    log_scales: Any
    opacity_logits: Any
    sh: Any
    surface: Any = None
    screen: Any = None
    blend: Any = None
    own: Mapping[str, Any] = {}
    visibility: Any = None

    @classmethod
    def of(cls, gaussians: Gaussians, coefficients: int, surface: Any = None) -> "Slots":
        """On the host. It cuts or pads the harmonics to `coefficients`. `surface` is one row, or one for each."""
        sh = np.asarray(gaussians.sh[:, :coefficients])
        sh = np.pad(sh, [(0, 0), (0, coefficients - sh.shape[1]), (0, 0)])
        rows = Slots(*gaussians[:4], sh, None if surface is None else np.broadcast_to(surface, (len(sh), 3)))
        return jax.tree.map(lambda x: np.ascontiguousarray(np.moveaxis(np.asarray(x, np.float32), 0, -1)), rows)


class GaussianPool(NamedTuple):
    """Slots, and all that goes with each. Whatever copies or reorders one carries the rest along.

    Attributes:
        nodes: [blocks] the node of each block, in rising order. None if the scene is one static node.
        notes: by name, arrays that no optimiser touches.
        moments: the optimisers' state, while a strategy has the pool.
    """

    slots: Slots
    nodes: Any = None
    notes: Mapping[str, Any] = {}
    moments: Any = None

    @property
    def size(self) -> int:
        return len(self.slots.opacity_logits)

    @property
    def used(self) -> Any:
        """Which slots hold a splat."""
        return self.slots.opacity_logits > EMPTY_LOGIT

    @property
    def opacities(self) -> Array:
        return jax.nn.sigmoid(self.slots.opacity_logits)

    @property
    def gaussians(self) -> Gaussians:
        """Every slot, used or not, with a row for each."""
        return Gaussians(*(namespace(x).moveaxis(x, -1, 0) for x in self.slots[:5]))

    def updated(self, **arrays: Any) -> "GaussianPool":
        """With other values for these fields of `slots`."""
        return self._replace(slots=self.slots._replace(**arrays))

    def noted(self, **arrays: Any) -> "GaussianPool":
        return self._replace(notes={**self.notes, **arrays})

    def killed(self, which: Any) -> "GaussianPool":
        """Frees the slots of a mask."""
        logits = self.slots.opacity_logits
        return self.updated(opacity_logits=namespace(which, logits).where(which, EMPTY_LOGIT, logits))

    def with_none_added_to(self, before: "GaussianPool") -> "GaussianPool":
        """Keeps free what was free. Only its opacity marks a slot so, and momentum or a clamp can raise that."""
        return self if self.slots.opacity_logits is before.slots.opacity_logits else self.killed(~before.used)

    def copied(self, source: Any) -> "GaussianPool":
        """Gives slot `i` what slot `source[i]` holds, which must be of the same node."""

        def gather(x: Any) -> Any:
            if namespace(x, source) is np:
                return x.take(source, axis=-1)
            # By flat index: to gather along an axis, XLA would make two transposed copies.
            rows = jnp.arange(x.size // self.size).reshape(*x.shape[:-1], 1)
            return jnp.ravel(x).at[rows * self.size + source].get(mode="promise_in_bounds", wrap_negative_indices=False)

        slots, notes, moments = jax.tree.map(
            lambda x: gather(x) if self._is_by_slot(x) else x, (self.slots, self.notes, self.moments)
        )
        return GaussianPool(slots, self.nodes, notes, moments)

    def without_moments(self, which: Array) -> "GaussianPool":
        """Zeroes the optimisers' state in the slots of a mask."""
        moments = jax.tree.map(lambda x: jnp.where(which, 0, x) if self._is_by_slot(x) else x, self.moments)
        return self._replace(moments=moments)

    def in_morton_order(self, radius: Any = 1.0) -> "GaussianPool":
        """With unused slots last in each node. A view then touches runs of slots, and skips the rest."""
        means = self.slots.means
        cells = ((means / (radius + jnp.abs(means)) + 1) * 2 ** (MORTON_BITS - 1)).astype(jnp.uint32)
        code = sum(((cells[axis] >> bit) & 1) << (3 * bit + axis) for bit in range(MORTON_BITS) for axis in range(3))
        return self.copied(self.order_by(jnp.where(self.used, code, 1 << 3 * MORTON_BITS)))

    def order_by(self, keys: Array) -> Array:
        """Sorts each node's slots among themselves."""
        order = jnp.argsort(keys)
        # Two sorts of one key each, since only those are radix sorts on a GPU.
        return order if self.nodes is None else order[jnp.argsort(self.node_of_slot[order])]

    def stretched(self, vectors: Array) -> Array:
        """Multiplies [3, slots] vectors by the square root of each Gaussian's covariance."""
        axes = rotation_columns(jnp.unstack(self.slots.quats_wxyz))
        scales = jnp.unstack(jnp.exp(self.slots.log_scales))
        amounts = [scale * dot(axis, jnp.unstack(vectors)) for axis, scale in zip(axes, scales, strict=True)]
        return jnp.stack([dot(amounts, row) for row in zip(*axes, strict=True)])

    @property
    def node_of_slot(self) -> Any:
        return np.zeros(self.size, np.int32) if self.nodes is None else namespace(self.nodes).repeat(self.nodes, BLOCK)

    def by_slot(self, by_node: Values) -> Array:
        """From [nodes, ...] to [..., slots]."""
        return jnp.repeat(jnp.moveaxis(jnp.asarray(by_node)[self.nodes], 0, -1), BLOCK, axis=-1)

    def node_bounds(self) -> tuple[Any, Any]:
        """For each slot, the first of its node and the one after its last."""
        if self.nodes is None:
            return 0, self.size
        edges = (search_sorted(self.nodes, self.nodes, side=side) for side in ("left", "right"))
        first, end = (jnp.repeat(BLOCK * x, BLOCK) for x in edges)
        return first, end

    def node_sums(self, values: Array) -> Array:
        """For each slot, the sum over its node."""
        if self.nodes is None:
            return values.sum()
        sums = jax.ops.segment_sum(in_blocks(values).sum(axis=1), self.nodes, len(self.nodes), indices_are_sorted=True)
        return self.by_slot(sums)

    def span_of(self, node: int) -> tuple[int, int]:
        """On the host: a node's first slot, and the one after its last."""
        first, end = BLOCK * np.searchsorted(self.nodes, [node, node + 1])
        return int(first), int(end)

    def padded(self, size: int) -> "GaussianPool":
        """With unused slots at the end, up to `size`."""
        slot = np.arange(size)
        return self if size == self.size else self.copied(np.minimum(slot, self.size - 1)).killed(slot >= self.size)

    @classmethod
    def of_nodes(cls, nodes: Sequence[Slots], sizes: Any = 0, first: int = 0) -> "GaussianPool":
        """Numbered from `first`, each in whole blocks of at least its size. It holds only what is drawn."""
        sizes = whole_blocks(np.maximum(sizes, [len(x.opacity_logits) for x in nodes]), np.ceil)
        parts = [cls(Slots(*x[:6])).padded(size).slots for x, size in zip(nodes, sizes, strict=True)]
        return cls(_joined(*parts), first + nodes_of_blocks(sizes))

    def with_nodes(self, nodes: Sequence[Slots], first: int) -> "GaussianPool":
        """Adds them after its own, of which there are `first`. Their notes are 0."""
        if not nodes:
            return self
        added = GaussianPool.of_nodes(nodes, first=first)
        notes = {name: np.zeros((*x.shape[:-1], added.size), x.dtype) for name, x in self.notes.items()}
        return GaussianPool(*_joined((Slots(*self.slots[:6]), self.nodes, dict(self.notes)), (*added[:2], notes)))

    def divisible_by(self, devices: int) -> "GaussianPool":
        """On the host: adds unused slots, so that each device can take as many of every node."""
        if self.nodes is None:
            return self.padded(self.size + -self.size % devices)
        old = np.bincount(self.nodes)
        new = old + -old % devices
        node = np.repeat(np.arange(len(new), dtype=np.int32), BLOCK * new)
        place = np.arange(len(node)) - BLOCK * (np.cumsum(new) - new)[node]
        source = BLOCK * (np.cumsum(old) - old)[node] + place % (BLOCK * old)[node]
        return self.copied(source).killed(place >= (BLOCK * old)[node])._replace(nodes=node[::BLOCK])

    def _is_by_slot(self, array: Any) -> bool:
        return np.shape(array)[-1:] == (self.size,)


def _joined(*trees: Any) -> Any:
    return jax.tree.map(lambda *x: namespace(*x).concatenate(x, axis=-1), *trees)


def nodes_of_blocks(sizes: np.ndarray) -> np.ndarray:
    """`GaussianPool.nodes`, from each node's count of slots."""
    return np.repeat(np.arange(len(sizes), dtype=np.int32), sizes // BLOCK)


def whole_blocks(slots: Any, rounding: Callable[[Any], Any]) -> Any:
    """Counts of slots, as one or more whole blocks hold."""
    return BLOCK * np.maximum(rounding(slots / BLOCK), 1).astype(int)


def in_blocks(by_slot: Any, last: int | None = None) -> Any:
    """From [..., slots] to [..., blocks, slots of a block]; or only the `last` so many blocks."""
    blocks = by_slot.reshape(*by_slot.shape[:-1], -1, BLOCK)
    return blocks if last is None else blocks[..., -last:, :]
