"""Speed profiles, relative places and triggers. Nothing here renders. The ego drives along x at 7 m/s."""

from pathlib import Path

import jax
import numpy as np
import pytest

from nerfjax import InputError, Run, Simulator
from nerfjax.geometry import poses

RUN = Run(Path(__file__).parents[1] / "stored_runs" / "v1" / "drive")
BOX = {"shape": "box", "size": [1, 1, 1]}
BONNET = 3.6
WALKER = BOX | {"path": [[0, 20, -2], [1, 20, -1], [2, 20, 1], [3, 20, 1]]}


def place(simulator, actor, seconds):
    """Ahead and left, on the road."""
    track = simulator.ego if actor == "ego" else next(x for x in simulator.actors if x.id == actor).trajectory
    return np.array([simulator._road.place_of(x) for x in track.at(np.atleast_1d(seconds) + 0.0)[:, :3, 3]])


@pytest.mark.parametrize("actor", ["ego", 0, 3])  # 3 is parked
def test_a_speed_profile_retimes_a_track(actor):
    speeds = {"speeds": [[1, 2], [3, 6], [4, 0]]}
    simulator = Simulator(RUN, {"ego": speeds} if actor == "ego" else {"actors": [{"id": actor} | speeds]})
    places = place(simulator, actor, [0, 1, 2, 3, 4, 90])
    assert np.linalg.norm(places - places[0], axis=1) == pytest.approx([0, 2, 5, 10, 13, 13], abs=0.03)
    assert places[0] == pytest.approx(place(Simulator(RUN), actor, 0)[0], abs=0.01)


def test_things_are_placed_relative_to_the_ego_or_to_each_other():
    oncoming = {"id": 1, "clone": True, "at": [30, 3], "relative_to": 6, "speeds": [[0, -5]]}
    crate, late = BOX | {"at": [2, -1], "relative_to": 0}, BOX | {"at": [9, 0], "relative_to": "ego", "start": 0.5}
    simulator = Simulator(RUN, {"ego": {"shift": 1}, "actors": [oncoming], "obstacles": [crate, late]})
    lead = place(simulator, 0, 0)[0]
    np.testing.assert_allclose(place(simulator, 6, 1)[0] - lead, [2, -1], atol=0.05)
    np.testing.assert_allclose(place(simulator, 5, [0, 2]) - lead, [[32, 2], [22, 2]], atol=0.05)
    assert simulator.actors[-3].trajectory.at(1.0)[0, 0] < -0.99
    np.testing.assert_allclose(place(simulator, 7, 1), [[12.5, 1]], atol=0.06)
    for time in (0.0, 0.3, 0.6):  # A policy that drives slower meets it sooner.
        simulator.step(time, poses.mount((2 * time, 0, 0)), sensors=[])
    assert place(simulator, 7, 1)[0, 0] == pytest.approx(10, abs=0.06)


@pytest.mark.parametrize(("when", "time"), [({"distance": 12}, 0.6), ({"time_to_collision": 2}, 0.4)])
def test_a_trigger_starts_a_path(when, time):
    simulator = Simulator(RUN, {"obstacles": [WALKER | {"when": when}]})
    assert simulator.triggered == {5: pytest.approx(time, abs=0.11)}
    left = place(simulator, 5, np.array([-0.2, 0, 1, 2]) + simulator.triggered[5])[:, 1]
    assert left == pytest.approx([-2, -2, -1, 1], abs=0.02)


def test_one_trigger_sets_off_another_and_one_that_is_never_met_changes_nothing():
    crate = BOX | {"at": [18, 0], "when": {"distance": 12}}
    brakes = {"speed": 0, "duration": 0.5, "when": {"distance": 30, "between": ["ego", 5]}}
    never = {"id": 1, "remove": True, "when": {"distance": 0.1, "between": [1, 3]}}
    simulator = Simulator(RUN, {"ego": brakes, "actors": [never], "obstacles": [crate]})
    assert simulator.triggered == {5: pytest.approx(0.3), "ego": pytest.approx(0.3)}
    assert [len(simulator.step(time, sensors=[]).actors) for time in (0.2, 0.3, 1.0)] == [5, 6, 6]
    assert place(simulator, "ego", 9)[0, 0] == pytest.approx(7 * 0.55, abs=0.1)


def test_a_trigger_waits_for_the_ego_that_a_policy_drives_and_keeps_the_shapes():
    simulator = Simulator(RUN, {"obstacles": [WALKER | {"when": {"distance": 12}}]})
    shapes = jax.tree.map(np.shape, simulator._traffic)
    for time, ahead in (0, 0), (0.8, 0), (100, 20 - 0.5 - BONNET - 12.2):
        simulator.step(time, poses.mount((ahead, 0, 0)), sensors=[])
        assert not simulator.triggered and place(simulator, 5, time + 2)[0, 1] == pytest.approx(-2, abs=0.02)
    simulator.step(100.05, poses.mount((4.2, 0, 0)), sensors=[])
    assert simulator.triggered == {5: 100.05} and jax.tree.map(np.shape, simulator._traffic) == shapes
    assert place(simulator, 5, [100.05, 101.05, 102.05])[:, 1] == pytest.approx([-2, -1, 1], abs=0.02)
    simulator.reset()
    assert simulator.triggered[5] < 1


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ({"ego": {"when": {}}}, "ego.when: give distance or time_to_collision"),
        ({"ego": {"when": {"distance": 5}}}, "ego.when watches 'ego' against itself"),
        ({"ego": {"speeds": [[0, 5]], "speed": 2}}, "With at or speeds, use speeds"),
        ({"ego": {"speeds": []}}, "speeds needs a row or more"),
        ({"ego": {"relative_to": 0}}, "relative_to says where at or path"),
        ({"ego": {"at": [0, 0], "relative_to": "car"}}, "ego.relative_to must name one of 'ego', 0, 1, .*not 'car'"),
        (
            {"ego": {"at": [0, 0], "relative_to": 5}, "obstacles": [BOX | {"at": [9, 0], "relative_to": "ego"}]},
            "circle",
        ),
        ({"cameras": {"front": {"phase": 5}}}, "cameras.front: .* would fire 0 times"),
    ],
)
def test_mistakes_are_named(scenario, message):
    with pytest.raises(InputError, match=message):
        Simulator(RUN, scenario)
