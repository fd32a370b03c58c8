"""Actors that a caller poses, hides or adds for one step. It all comes to arrays, and so compiles nothing."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from nerfjax.data.checks import check_pose, checking, finite
from nerfjax.data.drive import MAX_ACTOR_ID, Actor, ActorId
from nerfjax.geometry.arrays import Values
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.runtime import limits
from nerfjax.runtime.errors import InputError
from nerfjax.scene.graph import Nodes
from nerfjax.simulation.motion import VELOCITY_SPAN, advanced, twist

_LARGEST_FLOAT32 = 2.0**15  # seconds or metres; beyond it, float32's steps are 0.004 or more


class Posed(NamedTuple):
    """An actor in one step.

    Attributes:
        world_from_box: [4, 4], about the box's centre, with x forward and z up.
        velocity: [6] linear and angular, in the world's axes. By default, what brought it there from the last
            earlier step, or none if that step did not pose it.
        like: for a new actor, the one that it is a copy of.
    """

    world_from_box: Values
    velocity: Values | None = None
    like: ActorId | None = None


Poses = Mapping[ActorId, Posed | Values | None]


class Body(NamedTuple):
    """An actor or an obstacle, wherever it is: its node, and the first and the last of its slots, plus one.

    In a spare, those slots belong to the node `original`.
    """

    actor: Actor
    node: int
    span: tuple[int, int]
    box_from_slots: np.ndarray
    original: int | None = None


class Overrides(NamedTuple):
    """In few arrays, since each is a transfer to the device.

    Attributes:
        states: [nodes, 24] whether the node is overridden, whether it is shown, its pose and its twist.
        copies: [spares, 4] or None: each spare's instance id, and the node and the span that it copies.
    """

    states: Any
    copies: Any

    @classmethod
    def none(cls, nodes: int, spares: int) -> Self:
        return cls(np.zeros((nodes, 24), np.float32), np.zeros((spares, 4), np.int32) if spares else None)

    def apply(self, nodes: Nodes) -> Nodes:
        given, shown = self.states[:, :2].T > 0
        if self.copies is not None:
            spares, (ids, originals, _, _) = slice(-len(self.copies), None), self.copies.T
            sizes = nodes.sizes.at[spares].set(nodes.sizes[originals])
            nodes = nodes._replace(instance_ids=nodes.instance_ids.at[spares].set(ids), sizes=sizes)
        return nodes._replace(
            world_from_node=jnp.where(
                shown[:, None, None], self.states[:, 2:18].reshape(-1, 4, 4), nodes.world_from_node
            ),
            twists=jnp.where(shown[:, None], self.states[:, 18:], nodes.twists),
            shown=jnp.where(given, shown, nodes.shown),
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Posing:
    """What a step says of actors. `world_from_box` and `twists` have a row for each of `shown`."""

    time: float
    hidden: Mapping[ActorId, Body]
    shown: Mapping[ActorId, Body]
    world_from_box: np.ndarray
    twists: np.ndarray

    @classmethod
    def of(
        cls, time: float, given: Poses, bodies: Mapping[ActorId, Body], spares: range, before: "Posing | None"
    ) -> Self:
        """`spares` are the nodes that new actors may take, and `before` is of the last earlier step."""
        if not isinstance(given, Mapping):
            raise InputError(f"actors must be a dict of poses by id, not a {type(given).__name__}")
        if not given:
            return cls(time, {}, {}, np.empty((0, 4, 4)), np.empty((0, 6)))
        hidden = {key: _body(bodies, key) for key, state in given.items() if state is None}
        states = {key: x if isinstance(x, Posed) else Posed(x) for key, x in given.items() if x is not None}
        added = [key for key, state in states.items() if state.like is not None]
        if len(added) > len(spares):
            raise InputError(f"there is room to add {len(spares)} actors. Set spares = {len(added)} in the scenario")
        free = max((x.actor.instance for x in bodies.values()), default=0)
        for key in added:
            if not (isinstance(key, int | np.integer) and free <= key <= MAX_ACTOR_ID):
                raise InputError(f"a new actor's id must be a number from {free} to {MAX_ACTOR_ID:,}; not {key!r}")
        originals = {key: _body(bodies, states[key].like) for key in added}
        copies = {key: x._replace(node=spares[i], original=x.node) for i, (key, x) in enumerate(originals.items())}
        shown = {key: copies.get(key) or _body(bodies, key) for key in states}
        world_from_box, twists = _checked(states)
        if before:
            then = {key: row for row, key in enumerate(before.shown)}
            rows = [
                (row, then[key]) for row, (key, x) in enumerate(states.items()) if x.velocity is None and key in then
            ]
            now, earlier = np.array(rows, int).reshape(-1, 2).T
            twists[now] = twist(before.world_from_box[earlier], world_from_box[now], time - before.time)
        return cls(time, hidden, shown, world_from_box, twists)

    def overrides(self, time: float, origin: np.ndarray, nodes: int, spares: int) -> Overrides:
        """As things are at `time`, in a frame that is about `origin`."""
        states, copies = overrides = Overrides.none(nodes, spares)
        states[[body.node for body in self.hidden.values()], 0] = 1
        if self.shown:
            bodies = self.shown.values()
            places = advanced(self.world_from_box, self.twists, time - self.time) @ [x.box_from_slots for x in bodies]
            places[:, :3, 3] -= origin
            states[[x.node for x in bodies]] = np.hstack(
                [np.ones((len(places), 2)), places.reshape(-1, 16), self.twists]
            )
        for key, body in self.shown.items():
            if body.original:
                copies[body.node - nodes] = int(key) + 1, body.original, *body.span
        return overrides

    def actors(self, scripted: Sequence[Actor]) -> tuple[Actor, ...]:
        """Those that are there. A posed one's track is a short one through its pose, at its velocity."""
        actors = {x.id: x for x in scripted if x.is_present(self.time) and x.id not in self.hidden}
        for (key, body), pose, velocity in zip(self.shown.items(), self.world_from_box, self.twists, strict=True):
            track = Trajectory.from_poses(self.time + VELOCITY_SPAN, advanced(pose, velocity, VELOCITY_SPAN))
            actors[key] = dataclasses.replace(body.actor, id=key, trajectory=track)
        return tuple(actors.values())


def check_precision(name: str, value: Any) -> None:
    """JAX's arrays are float32, in which Unix times are minutes apart, and UTM coordinates half a metre."""
    if getattr(value, "dtype", None) == np.float32 and np.abs(np.asarray(value)).max() > _LARGEST_FLOAT32:
        raise InputError(f"{name} is too large for float32 to hold exactly enough. Keep it in NumPy's float64")


def _body(bodies: Mapping[ActorId, Body], key: Any) -> Body:
    if key not in bodies:
        known = ", ".join(map(repr, sorted(bodies, key=lambda key: bodies[key].actor.instance))) or "none"
        raise InputError(f"there is no actor {key!r}; there are {known}. To add one, give it as Posed(pose, like=ID)")
    return bodies[key]


def _checked(states: Mapping[ActorId, Posed]) -> tuple[np.ndarray, np.ndarray]:
    """Poses and twists. They are screened together, since checking each would take longer than a frame."""
    places = [np.asarray(x.world_from_box) for x in states.values()]
    speeds = [np.zeros(6) if x.velocity is None else np.asarray(x.velocity) for x in states.values()]
    if not _are_plain(places, speeds):
        for key, pose, velocity in zip(states, places, speeds, strict=True):
            with checking(f"actor {key!r}"):
                check_pose(pose)
                check_precision("its pose", pose)
                finite("velocity", velocity, (6,))
    return np.array(places, float).reshape(-1, 4, 4), np.array(speeds, float).reshape(-1, 6)


def _are_plain(places: Sequence[np.ndarray], speeds: Sequence[np.ndarray]) -> bool:
    if {x.shape for x in places} != {(4, 4)} or {x.shape for x in speeds} != {(6,)}:
        return False
    stacked = np.array(places)
    if not np.abs(stacked).max() < (_LARGEST_FLOAT32 if any(x.itemsize < 8 for x in places) else limits.MAX_COORDINATE):
        return False
    axes = stacked[..., :3]
    rigid = np.abs(axes.mT @ axes - np.eye(3)).max() < 1e-5 and (np.linalg.det(axes[:, :3]) > 0).all()
    return bool(rigid and (stacked[:, 3, 3] == 1).all() and np.isfinite(np.array(speeds)).all())
