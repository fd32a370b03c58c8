"""Turns one variant of a scenario into what is rendered: a rig, an ego path, traffic and weather."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nerfjax.data.checks import checking
from nerfjax.data.drive import Actor, ActorId, Rig
from nerfjax.gaussians.pool import GaussianPool, Slots
from nerfjax.geometry import poses
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.methods.drive.trained import Drive
from nerfjax.runtime.errors import InputError
from nerfjax.scene.graph import Nodes, SceneGraph, Snapshot
from nerfjax.scene.tracks import Paths, knot_weights
from nerfjax.simulation.collisions import Vehicle
from nerfjax.simulation.motion import Choreography, last_change
from nerfjax.simulation.obstacles import Props
from nerfjax.simulation.posing import Body, Overrides
from nerfjax.simulation.rig import Schedule, edit_rig, schedules
from nerfjax.simulation.road import Road
from nerfjax.simulation.scenario import EGO, ActorEdit, Edits, Obstacle
from nerfjax.simulation.weather import Atmosphere

Origin = Literal["labelled", "found", "extrapolated", "scenario", "unknown"]

LONGEST_WAIT = 3600.0
"""Seconds after the last frame for which a scenario goes on."""

_KNOT_SECONDS = 0.1
_KNOTS_ROUNDING = 64  # so that scenarios of other lengths have paths of one shape
_LATE_KNOTS = np.geomspace(_KNOT_SECONDS, LONGEST_WAIT, 64)  # ever farther apart, since by then all goes straight on
_TOLERANCE = 0.02  # seconds by which a knot may miss a labelled time
_NEVER = (np.inf, -np.inf)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Traffic:
    """Every node, in the model's frame and on its clock: the model's own, then clones, obstacles and spares.

    Attributes:
        clocks: [nodes, knots] the recorded moment whose shape a node has.
        cloned: for each clone, the first and the last slot, plus one, that it copies.
        spare_slots: how many each spare has.
    """

    paths: Paths
    lifetimes: Any
    instance_ids: Any
    sizes: Any
    clocks: Any
    obstacles: tuple[Slots, ...]
    overrides: Overrides
    cloned: tuple[tuple[int, int], ...] = dataclasses.field(metadata={"static": True})
    spare_slots: int = dataclasses.field(metadata={"static": True})

    def snapshot(self, graph: SceneGraph, time: Any) -> Snapshot:
        copies = () if self.overrides.copies is None else self.overrides.copies
        count = len(self.instance_ids) - len(self.cloned) - len(self.obstacles) - len(copies)
        moments = (self.clocks * knot_weights(self.paths.times, time)).sum(axis=1)
        clones = [
            Slots(*(x[..., start:stop] for x in graph.pool_at(moments[count + i]).slots[:6]))
            for i, (start, stop) in enumerate(self.cloned)
        ]
        shown = (self.lifetimes[:, 0] <= time) & (time <= self.lifetimes[:, 1])
        pool = graph.pool_at(moments[:count]).with_nodes([*clones, *self.obstacles], first=count)
        spares = [self._copy(pool, start, stop) for _, _, start, stop in copies]
        nodes = self.overrides.apply(Nodes(*self.paths.at(time), shown, self.instance_ids, self.sizes))
        return Snapshot(pool.with_nodes(spares, first=len(shown) - len(spares)), nodes, graph.sky)

    def _copy(self, pool: GaussianPool, start: Any, stop: Any) -> Slots:
        first = jnp.minimum(start, pool.size - self.spare_slots)
        slots = jax.tree.map(
            lambda x: jax.lax.dynamic_slice_in_dim(x, first, self.spare_slots, -1), Slots(*pool.slots[:6])
        )
        index = first + jnp.arange(self.spare_slots)
        return GaussianPool(slots).killed((index < start) | (index >= stop)).slots


@dataclasses.dataclass(frozen=True, eq=False)
class Staging:
    """All but `traffic` is in the input's world, on the log's clock. `actors` includes clones and obstacles.

    `bodies` has them all by id, even those that the scenario never shows. `ids` says whom each of its tables moves.
    """

    edits: Edits
    times: np.ndarray
    road: Road
    ego: Trajectory
    vehicle: Vehicle
    rig: Rig
    schedules: dict[tuple[str, str], Schedule]
    actors: tuple[Actor, ...]
    bodies: dict[ActorId, Body]
    ids: dict[str, ActorId]
    origins: dict[ActorId, Callable[[np.ndarray], list[Origin]]]
    traffic: Traffic
    atmosphere: Atmosphere


class _Node(NamedTuple):
    """`actor` has a pose at every knot, and is there at those that are `present`. `clock` is its own at each."""

    actor: Actor
    present: np.ndarray
    clock: np.ndarray
    origins: Callable[[np.ndarray], list[Origin]] = lambda times: ["scenario"] * len(times)
    box_from_slots: np.ndarray = np.eye(4)

    @property
    def size_about_slots(self) -> np.ndarray:
        return np.asarray(self.actor.size @ np.abs(self.box_from_slots[:3, :3]))

    def shown(self) -> Actor | None:
        track = self.actor.trajectory
        kept = Trajectory(*(x[self.present] for x in (track.times, track.positions, track.quats_wxyz)))
        return dataclasses.replace(self.actor, trajectory=kept) if self.present.any() else None


def last_event(drive: Drive, edits: Edits) -> float:
    """The time of the last frame, or of the last change that the scenario makes, which `step` may still reach."""
    zero, last_frame = drive.times[0], _frame_times(drive.times, edits)[-1]
    recorded = float(drive.ego.times[-1] - zero)
    changes = [last_change(x, recorded) + bool(x.when) * (last_frame - zero) for x in edits.tables().values()]
    return float(np.clip(zero + max(changes), last_frame, last_frame + LONGEST_WAIT))


def stage(drive: Drive, road: Road, props: Props, edits: Edits, until: float, event: float) -> Staging:
    """Raises `InputError`, naming the key, for whatever the scenario asks that this drive cannot give.

    Paths are exact through the frames, and `until` then. After a later `event` they are exact for as long again.
    """
    times = _frame_times(drive.times, edits)
    moves = Choreography(
        road, _knots(drive, max(times[-1], until), event if event > times[-1] else -np.inf), float(times[0])
    )
    changed, clones = _sort_edits(drive, edits)
    nodes = [_actor(drive, moves, actor, changed.get(actor.id, ActorEdit(id=actor.id))) for actor in drive.actors]
    first_id, cloned, obstacles = max((actor.instance for actor in drive.actors), default=0) - len(nodes), [], []
    for index, edit in clones:
        nodes.append(_actor(drive, moves, dataclasses.replace(drive.actors[index], id=first_id + len(nodes)), edit))
        cloned.append(drive.model.graph.pool.span_of(index + 1))
    for index, obstacle in enumerate(edits.obstacles):
        with checking(f"obstacles[{index}]"):
            slots, node = _obstacle(props, moves, obstacle, first_id + len(nodes))
        obstacles.append(slots)
        nodes.append(node)

    spans = [drive.model.graph.pool.span_of(index + 1) for index in range(len(drive.actors))]
    sizes = [stop - start for start, stop in cloned] + [len(slots.opacity_logits) for slots in obstacles]
    spans += itertools.pairwise(itertools.accumulate(sizes, initial=drive.model.graph.pool.size))
    bodies = {x.actor.id: Body(x.actor, i + 1, spans[i], x.box_from_slots) for i, x in enumerate(nodes)}
    if edits.spares and not bodies:
        raise InputError("spares are copies of actors or obstacles, and there are none. Add an obstacle")

    to_model, shown, spares = drive.to_model, [node.shown() for node in nodes], edits.spares
    still = Trajectory.from_poses(np.zeros(1), np.eye(4)[None])
    paths = [to_model.trajectory(node.actor.trajectory.mounted(node.box_from_slots)) for node in nodes]
    lifetimes = [(-np.inf, np.inf), *(x.lifetime if x else _NEVER for x in shown), *[_NEVER] * spares]
    traffic = Traffic(
        Paths.through(moves.times - to_model.epoch, [still, *paths, *[still] * spares]),
        np.array(lifetimes) - to_model.epoch,
        np.array([0, *(node.actor.instance for node in nodes), *[0] * spares], np.int32),
        np.pad(np.reshape([x.size_about_slots for x in nodes], (-1, 3)), [(1, spares), (0, 0)]),
        np.array([moves.times, *(node.clock for node in nodes), *[moves.times] * spares]) - to_model.epoch,
        tuple(obstacles),
        Overrides.none(len(lifetimes), spares),
        tuple(cloned),
        max(stop - start for start, stop in spans) if spares else 0,
    )
    added = iter([*bodies][len(drive.actors) :])
    ids = [EGO, *(next(added) if edit.clone else edit.id for edit in edits.actors), *added]
    rig = edit_rig(_as_trained(drive), edits)
    return Staging(
        edits=edits,
        times=times,
        road=road,
        ego=moves.move(drive.ego, edits.ego)[0],
        vehicle=Vehicle(road, edits.ego),
        rig=rig,
        schedules=schedules(rig, edits, times),
        actors=tuple(x for x in shown if x),
        bodies=bodies,
        ids=dict(zip(edits.tables(), ids, strict=True)),
        origins={node.actor.id: node.origins for node in nodes if node.present.any()},
        traffic=traffic,
        atmosphere=Atmosphere.of(edits.weather, edits.light),
    )


def _frame_times(recorded: np.ndarray, edits: Edits) -> np.ndarray:
    """The log's own, unless the scenario sets a rate. More frames than it has follow at its usual rate."""
    if edits.rate:
        return recorded[0] + np.arange(edits.frames or int(np.ptp(recorded) * edits.rate + 1e-3) + 1) / edits.rate
    count, step = edits.frames or len(recorded), np.median(np.diff(recorded)) if len(recorded) > 1 else _KNOT_SECONDS
    return np.append(recorded, recorded[-1] + step * np.arange(1, count - len(recorded) + 1))[:count]


def _knots(drive: Drive, end: float, event: float) -> np.ndarray:
    """The model's own, so that what is not edited moves exactly as it was trained to, and more past `end`.

    Those others move on to begin just before a later `event`, so that their number stays.
    """
    own = np.asarray(drive.ego.times)
    more = 4 + int(max(end - own[-1], 0) / _KNOT_SECONDS)
    added = max(own[-1], event - 2 * _KNOT_SECONDS) + _KNOT_SECONDS * np.arange(1, more + -more % _KNOTS_ROUNDING + 1)
    return np.concatenate([own, added, added[-1] + _LATE_KNOTS])


def _as_trained(drive: Drive) -> Rig:
    return Rig(
        {name: drive.model.corrections.with_shutter(x) for name, x in drive.rig.cameras.items()}, drive.rig.lidars
    )


def _sort_edits(drive: Drive, edits: Edits) -> tuple[dict[ActorId, ActorEdit], list[tuple[int, ActorEdit]]]:
    """Edits by actor id; and clones, each with its original's place among the actors."""
    ids, changed, clones = [actor.id for actor in drive.actors], {}, []
    for index, edit in enumerate(edits.actors):
        if edit.id not in ids:
            known = ", ".join(f"{x.id!r} ({x.label})" for x in sorted(drive.actors, key=lambda x: x.instance))
            cause = f"must be one of the run's actors: {known or 'there are none'}; not {edit.id!r}"
            raise InputError(f"actors[{index}].id {cause}")
        if edit.clone:
            clones.append((ids.index(edit.id), edit))
        elif edit.id in changed:
            raise InputError(f"actors[{index}].id: actor {edit.id} is edited twice. Use one table, or set clone = true")
        else:
            changed[edit.id] = edit
    return changed, clones


def _actor(drive: Drive, moves: Choreography, actor: Actor, edit: ActorEdit) -> _Node:
    """A track that reaches an end of the log goes on past it, and one that the scenario lays is there throughout."""
    path, clock = moves.move(actor.trajectory, edit, actor.size[2] / 2)
    scripted = bool(edit.path or edit.at or edit.speeds)
    (born, dies), (first, last) = actor.lifetime, np.asarray(actor.trajectory.times)[[0, -1]]
    present = ((clock >= first - _TOLERANCE) | (born <= drive.times[0])) & (
        (clock <= last + _TOLERANCE) | (dies >= drive.times[-1])
    )
    stays = moves.times < moves.zero + edit.start + _TOLERANCE if edit.start > 0 else False
    present = (present | scripted) & (stays if edit.remove else True)
    edited = dataclasses.replace(actor, trajectory=path)
    if scripted:
        return _Node(edited, present, clock)

    def origins(times: np.ndarray) -> list[Origin]:
        spans: dict[Origin, Any] = {"labelled": drive.labelled.get(edit.id), "found": drive.found.get(edit.id)}
        if not any(spans.values()):
            spans = {"labelled" if actor.deforming else "unknown": (first, last)}
        return [
            next((k for k, x in spans.items() if x and x[0] - _TOLERANCE <= lived <= x[1] + _TOLERANCE), "extrapolated")
            for lived in np.interp(times, moves.times, clock)
        ]

    return _Node(edited, present, clock, origins)


def _obstacle(props: Props, moves: Choreography, obstacle: Obstacle, number: int) -> tuple[Slots, _Node]:
    prop = props.make(obstacle)
    places = moves.on_road(obstacle, moves.times, height=0.0)
    standing = poses.mount((0, 0, obstacle.lift + prop.size[2] / 2), (0, 0, np.radians(obstacle.turn)))
    actor = Actor(number, prop.label, prop.size, Trajectory.from_poses(moves.times, places @ standing))
    present = moves.times >= (-np.inf if obstacle.start is None else moves.zero + obstacle.start - _TOLERANCE)
    return prop.slots, _Node(actor, present, moves.times, box_from_slots=prop.box_from_slots)
