"""Turns one variant of a scenario into what is rendered: a rig, an ego path, traffic and weather."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from nerfjax.data.checks import checking
from nerfjax.data.drive import Actor, ActorId, Rig
from nerfjax.gaussians.pool import Slots
from nerfjax.geometry import poses
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.methods.drive.trained import Drive
from nerfjax.runtime.errors import InputError
from nerfjax.scene.graph import Nodes, SceneGraph, Snapshot
from nerfjax.scene.tracks import Paths, knot_weights
from nerfjax.simulation.motion import Choreography, last_change
from nerfjax.simulation.obstacles import Props
from nerfjax.simulation.rig import edit_rig
from nerfjax.simulation.road import Road
from nerfjax.simulation.scenario import ActorEdit, Edits, Obstacle
from nerfjax.simulation.weather import Atmosphere

Origin = Literal["labelled", "extrapolated", "scenario", "unknown"]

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
    """Every node, in the model's frame and on its clock: the model's own, then clones, then obstacles.

    Attributes:
        clocks: [nodes, knots] the recorded moment whose shape a node has.
        cloned: for each clone, the first and the last slot, plus one, that it copies.
    """

    paths: Paths
    lifetimes: Any
    instance_ids: Any
    clocks: Any
    obstacles: tuple[Slots, ...]
    cloned: tuple[tuple[int, int], ...] = dataclasses.field(metadata={"static": True})

    def snapshot(self, graph: SceneGraph, time: Any) -> Snapshot:
        count = len(self.instance_ids) - len(self.cloned) - len(self.obstacles)
        moments = (self.clocks * knot_weights(self.paths.times, time)).sum(axis=1)
        clones = [
            Slots(*(x[..., start:stop] for x in graph.pool_at(moments[count + i]).slots[:6]))
            for i, (start, stop) in enumerate(self.cloned)
        ]
        shown = (self.lifetimes[:, 0] <= time) & (time <= self.lifetimes[:, 1])
        pool = graph.pool_at(moments[:count]).with_nodes([*clones, *self.obstacles], first=count)
        return Snapshot(pool, Nodes(*self.paths.at(time), shown, self.instance_ids), graph.sky)


class Staging(NamedTuple):
    """All but `traffic` is in the input's world, on the log's clock. `actors` includes clones and obstacles."""

    edits: Edits
    times: np.ndarray
    ego: Trajectory
    rig: Rig
    actors: tuple[Actor, ...]
    origins: dict[ActorId, Callable[[np.ndarray], list[Origin]]]
    traffic: Traffic
    atmosphere: Atmosphere


class _Node(NamedTuple):
    """`path` places its slots, and `clock` is its own at each knot. `actor` is None if it never appears."""

    path: Trajectory
    actor: Actor | None
    clock: np.ndarray
    origins: Callable[[np.ndarray], list[Origin]] = lambda times: ["scenario"] * len(times)


def last_event(drive: Drive, edits: Edits) -> float:
    """The time of the last frame, or of the last change that the scenario makes, which `step` may still reach."""
    zero, last_frame = drive.times[0], _frame_times(drive.times, edits)[-1]
    changes = [last_change(edit, float(drive.ego.times[-1] - zero)) for edit in (edits.ego, *edits.actors)]
    changes += [max(x.start or 0, x.path[-1][0] if x.path else 0) for x in edits.obstacles]
    return float(np.clip(zero + max(changes), last_frame, last_frame + LONGEST_WAIT))


def stage(drive: Drive, road: Road, props: Props, edits: Edits, until: float = -np.inf) -> Staging:
    """Raises `InputError`, naming the key, for whatever the scenario asks that this drive cannot give.

    Paths are exact through the frames, and `until` then.
    """
    times = _frame_times(drive.times, edits)
    moves = Choreography(road, _knots(drive, max(times[-1], until)), float(times[0]))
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

    to_model = drive.to_model
    still = Trajectory.from_poses(np.zeros(1), np.eye(4)[None])
    lifetimes = [np.subtract(node.actor.lifetime if node.actor else _NEVER, to_model.epoch) for node in nodes]
    traffic = Traffic(
        Paths.through(moves.times - to_model.epoch, [still, *(to_model.trajectory(node.path) for node in nodes)]),
        np.array([(-np.inf, np.inf), *lifetimes]),
        np.array([0, *(node.actor.instance if node.actor else 0 for node in nodes)], np.int32),
        np.array([moves.times, *(node.clock for node in nodes)]) - to_model.epoch,
        tuple(obstacles),
        tuple(cloned),
    )
    actors = tuple(node.actor for node in nodes if node.actor)
    ego, rig = moves.move(drive.ego, edits.ego), edit_rig(_as_trained(drive), edits)
    origins = {node.actor.id: node.origins for node in nodes if node.actor}
    return Staging(edits, times, ego, rig, actors, origins, traffic, Atmosphere.of(edits.weather, edits.light))


def _frame_times(recorded: np.ndarray, edits: Edits) -> np.ndarray:
    """The log's own, unless the scenario sets a rate. More frames than it has follow at its usual rate."""
    if edits.rate:
        return recorded[0] + np.arange(edits.frames or int(np.ptp(recorded) * edits.rate + 1e-3) + 1) / edits.rate
    count, step = edits.frames or len(recorded), np.median(np.diff(recorded)) if len(recorded) > 1 else _KNOT_SECONDS
    return np.append(recorded, recorded[-1] + step * np.arange(1, count - len(recorded) + 1))[:count]


def _knots(drive: Drive, end: float) -> np.ndarray:
    """The model's own, so that what is not edited moves exactly as it was trained to, and more past `end`."""
    own = np.asarray(drive.ego.times)
    more = 2 + int(max(end - own[-1], 0) / _KNOT_SECONDS)
    added = own[-1] + _KNOT_SECONDS * np.arange(1, more + -more % _KNOTS_ROUNDING + 1)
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
            known = (
                ", ".join(f"{x.id} ({x.label})" for x in sorted(drive.actors, key=lambda x: x.instance))
                or "there are none"
            )
            raise InputError(f"actors[{index}].id must be one of the run's actors: {known}; not {edit.id}")
        if edit.clone:
            clones.append((ids.index(edit.id), edit))
        elif edit.id in changed:
            raise InputError(f"actors[{index}].id: actor {edit.id} is edited twice. Use one table, or set clone = true")
        else:
            changed[edit.id] = edit
    return changed, clones


def _actor(drive: Drive, moves: Choreography, actor: Actor, edit: ActorEdit) -> _Node:
    """A track that reaches an end of the log goes on past it, and an actor on a path is there throughout."""
    path, clock = moves.move(actor.trajectory, edit, actor.size[2] / 2), moves.own_clock(edit)
    (born, dies), (first, last) = actor.lifetime, np.asarray(actor.trajectory.times)[[0, -1]]
    present = ((clock >= first - _TOLERANCE) | (born <= drive.times[0])) & (
        (clock <= last + _TOLERANCE) | (dies >= drive.times[-1])
    )
    stays = moves.times < moves.zero + edit.start + _TOLERANCE if edit.start > 0 else False
    present = (present | bool(edit.path)) & (stays if edit.remove else True)
    edited = dataclasses.replace(actor, trajectory=path.resampled(moves.times[present])) if present.any() else None
    if edit.path:
        return _Node(path, edited, clock)

    def origins(times: np.ndarray) -> list[Origin]:
        lived = np.interp(times, moves.times, clock)
        start, end = drive.labelled.get(edit.id, (first, last))
        within: Origin = "labelled" if edit.id in drive.labelled or actor.deforming else "unknown"
        return [within if start - _TOLERANCE <= x <= end + _TOLERANCE else "extrapolated" for x in lived]

    return _Node(path, edited, clock, origins)


def _obstacle(props: Props, moves: Choreography, obstacle: Obstacle, number: int) -> tuple[Slots, _Node]:
    prop = props.make(obstacle)
    if obstacle.path:
        places = moves.follow(obstacle.path, moves.times, height=0.0)
    else:
        places = moves.road.grounded(moves.road.at(*np.array(obstacle.at)[:, None])).repeat(len(moves.times), axis=0)
    standing = poses.mount((0, 0, obstacle.lift + prop.size[2] / 2), (0, 0, np.radians(obstacle.turn)))
    box = Trajectory.from_poses(moves.times, places @ standing)
    times = moves.times[
        moves.times >= (-np.inf if obstacle.start is None else moves.zero + obstacle.start - _TOLERANCE)
    ]
    actor = Actor(number, prop.label, prop.size, box.resampled(times)) if len(times) else None
    return prop.slots, _Node(box.mounted(prop.box_from_slots), actor, moves.times)
