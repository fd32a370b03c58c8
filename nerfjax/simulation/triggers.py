"""The parts of a scenario that wait on others: starts with a trigger, and places relative to the ego or an actor.

Once such an event has happened, its edit is rewritten in plain times and places, and the scene is staged again.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from nerfjax.data.drive import ActorId
from nerfjax.runtime.errors import InputError
from nerfjax.simulation.collisions import gap
from nerfjax.simulation.motion import VELOCITY_SPAN, advanced
from nerfjax.simulation.posing import Posing
from nerfjax.simulation.rig import INSTANT
from nerfjax.simulation.scenario import EGO, Edits, Obstacle, Placing
from nerfjax.simulation.staging import Staging

_NOT_YET = 1e6  # seconds

Driven = dict[ActorId, tuple[np.ndarray, np.ndarray] | None]
"""By id or `EGO`, the pose and twist that a step gives; None for an actor that it hides."""


class _Event(NamedTuple):
    """`kind` is the key that makes it: "when" or "relative_to"."""

    body: ActorId
    kind: str


class _Happened(NamedTuple):
    """`place` is where on the road the other body then was."""

    time: float
    place: Any = None


class Director:
    """It first plays the scenario's own frames through. Once a step poses anything, events follow the steps instead.

    `stage` takes edits, and the time of the latest event.
    """

    def __init__(self, edits: Edits, stage: Callable[[Edits, float], Staging]) -> None:
        self._edits, self._stage, self._live = edits, stage, False
        self._happened: dict[_Event, _Happened] = {}
        self.staging = stage(edits, -np.inf)
        self._zero, self._tables = float(self.staging.times[0]), edits.tables()
        self._scripts = {body: self._tables[key] for key, body in self.staging.ids.items()}
        kinds = "relative_to", "when"
        self._events = [
            _Event(x, k) for k in kinds for x, edit in self._scripts.items() if getattr(edit, k) is not None
        ]
        if self._events:
            self._check()
            self._restage()

    @property
    def triggered(self) -> dict[ActorId, float]:
        return {event.body: x.time for event, x in self._happened.items() if event.kind == "when"}

    def rehearse(self) -> None:
        self._play(self.staging.times, {})

    def follow(self, time: float, last: float, ego: tuple[np.ndarray, np.ndarray] | None, posing: Posing) -> None:
        """Of one step. `last` is the time of the step before, and `ego` is None unless this one poses it."""
        if not self._events:
            return
        driven: Driven = dict(zip(posing.shown, zip(posing.world_from_box, posing.twists, strict=True), strict=True))
        driven |= dict.fromkeys(posing.hidden) | ({EGO: ego} if ego else {})
        horizon = time + INSTANT if self._live else min(last, time) + INSTANT if driven else np.inf
        self._live |= bool(driven)
        if any(x.time > horizon for x in self._happened.values()):
            self._happened = {event: x for event, x in self._happened.items() if x.time <= horizon}
            self._restage()
        if self._live or time > self.staging.times[-1]:
            self._play(np.array([time]), driven)

    def _play(self, times: np.ndarray, driven: Driven) -> None:
        """One at a time and the earliest first, since each may change the rest."""
        while due := [*self._due(times, driven)]:
            event, happened = min(due, key=lambda x: x[1].time)
            self._happened[event], times = happened, times[times > happened.time - INSTANT]
            self._restage()

    def _due(self, times: np.ndarray, driven: Driven) -> Iterator[tuple[_Event, _Happened]]:
        pending = [x for x in self._events if x not in self._happened]
        unplaced = {x.body for x in pending if x.kind == "relative_to"}
        for event in (x for x in pending if unplaced.isdisjoint(self._watched(x))):
            if event.kind == "when":
                yield from ((event, _Happened(x)) for x in times[self._is_met(event, times, driven)][:1].tolist())
                continue
            edit = self._cued(event.body)
            time = self._zero + max((edit.start or 0) if isinstance(edit, Obstacle) else 0, 0)
            if time < times[-1] + INSTANT:
                pose = self._poses(edit.relative_to, np.array(time), times[-1], driven)
                yield event, _Happened(time, self.staging.road.place_of(pose[:3, 3]))

    def _is_met(self, event: _Event, times: np.ndarray, driven: Driven) -> np.ndarray:
        trigger, boxes, there = self._scripts[event.body].when, [], np.ones(len(times), bool)
        assert trigger
        for body in self._watched(event):
            poses = self._poses(body, np.add.outer(VELOCITY_SPAN, times), times[-1], driven)
            if body == EGO:
                boxes += [poses @ self.staging.vehicle.ego_from_box, self.staging.vehicle.size]
                continue
            boxes += [poses, self.staging.bodies[body].actor.size]
            if body in driven:
                there &= driven[body] is not None
            elif not (body == event.body and isinstance(self._scripts[body], Obstacle)):  # That may wait to appear.
                there &= next((x.is_present(times) for x in self.staging.actors if x.id == body), False)
        before, now, after = gap(*boxes)
        closing = (before - after) / np.ptp(VELOCITY_SPAN)
        reach = closing * trigger.time_to_collision if trigger.time_to_collision else trigger.distance
        return np.asarray(there & (now <= reach))

    def _poses(self, body: ActorId, times: np.ndarray, now: float, driven: Driven) -> np.ndarray:
        if state := driven.get(body):
            return advanced(*state, times - now)
        return np.asarray((self.staging.ego if body == EGO else self.staging.bodies[body].actor.trajectory).at(times))

    def _watched(self, event: _Event) -> tuple[Any, ...]:
        edit = self._scripts[event.body]
        return (edit.when.between or (event.body, EGO)) if event.kind == "when" and edit.when else (edit.relative_to,)

    def _cued(self, body: ActorId) -> Any:
        """Its edit, as far as its events have happened."""
        edit: Placing = self._scripts[body]
        if edit.when:
            fired = self._happened.get(_Event(body, "when"))
            edit = edit.delayed(fired.time - self._zero if fired else _NOT_YET)
        placed = self._happened.get(_Event(body, "relative_to"))
        return edit.offset(*placed.place) if placed else edit

    def _restage(self) -> None:
        cued = {key: self._cued(body) for key, body in self.staging.ids.items()}
        edits = dataclasses.replace(
            self._edits,
            ego=cued[EGO],
            actors=tuple(x for key, x in cued.items() if key.startswith("actors")),
            obstacles=tuple(x for key, x in cued.items() if key.startswith("obstacles")),
        )
        self.staging = self._stage(edits, max((x.time for x in self._happened.values()), default=-np.inf))

    def _check(self) -> None:
        known, keys = [EGO, *self.staging.bodies], {body: key for key, body in self.staging.ids.items()}
        for event in self._events:
            name, watched = f"{keys[event.body]}.{event.kind}", self._watched(event)
            if unknown := [x for x in watched if x not in known]:
                raise InputError(f"{name} must name one of {', '.join(map(repr, known))}; not {unknown[0]!r}")
            if len({*watched}) < len(watched):
                raise InputError(f'{name} watches {watched[0]!r} against itself. Give between = ["ego", ID]')
            chain = [event.body]
            while (edit := self._scripts.get(chain[-1])) and edit.relative_to is not None:
                if edit.relative_to in chain:
                    raise InputError(f"{keys[chain[-1]]}.relative_to goes round in a circle, by {edit.relative_to!r}")
                chain.append(edit.relative_to)
