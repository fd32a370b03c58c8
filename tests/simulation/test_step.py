"""What `step` makes of its time and pose. The sensors are only asked what they would draw."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from nerfjax import InputError, Posed, Run, Simulator
from nerfjax.geometry import poses
from nerfjax.simulation.collisions import gap
from nerfjax.simulation.output.dataset import write_dataset
from nerfjax.simulation.sensing import Measured

RUN = Run(Path(__file__).parents[1] / "stored_runs" / "v1" / "drive")
WALL = {"shape": "box", "size": [1, 3, 2], "at": [20, 0]}


def asking(scenario=None):
    """A simulator, and the list of what its cameras are asked for."""
    simulator, requests = Simulator(RUN, scenario), []
    blank = Measured._make([None] * len(Measured._fields))
    simulator._photograph = simulator._scan = SimpleNamespace(start=lambda x: requests.append(x) or (lambda: blank))
    return simulator, requests


@pytest.mark.parametrize("wait", [7, 60, 3000])
def test_actors_and_obstacles_are_there_however_long_a_policy_waits(wait):
    simulator, requests = asking({"obstacles": [WALL]})
    pose, end = simulator.ego.at(simulator.times[0]), simulator.times[-1]
    first, late = (simulator.step(time, pose, sensors="front") for time in (end, end + wait))
    assert [x.id for x in late.actors] == [x.id for x in first.actors] and [*late.cameras] == ["front"]
    traffic, time = requests[-1].traffic, requests[-1].moment.time
    assert ((traffic.lifetimes[:, 0] <= time) & (time <= traffic.lifetimes[:, 1])).all()
    drawn = RUN.scene().to_model.world_points(np.asarray(traffic.paths.at(time)[0])[1:, :3, 3])
    np.testing.assert_allclose(drawn, [x.trajectory.at(late.time)[:3, 3] for x in late.actors], atol=0.02)
    np.testing.assert_allclose(late.actors[-1].corners(late.time), first.actors[-1].corners(end), atol=1e-6)


def test_what_a_scenario_does_long_after_the_log_still_happens():
    walker = {"shape": "cylinder", "path": [[0, 5, 4], [40, 5, 4], [42, 5, 0], [43, 5, 0]]}
    simulator = Simulator(RUN, {"obstacles": [WALL | {"start": 25}, walker]})
    pose = simulator.ego.at(0.0)
    assert [len(simulator.step(time, pose, sensors=[]).actors) for time in (24.8, 25)] == [6, 7]
    left = simulator.actors[-1].trajectory.at(np.array([39.9, 41, 42.1, 500]))[:, 1, 3]
    assert left - left[-1] == pytest.approx([4, 2, 0, 0], abs=0.05)


@pytest.mark.parametrize("time", [-5, 500, 1.7e9])
def test_a_time_on_another_clock_is_refused(time):
    with pytest.raises(InputError, match=r"log's clock, where the frames run from 0\.000 to 1\.100"):
        Simulator(RUN).step(time, sensors=[])


def test_a_pose_in_another_world_is_refused():
    with pytest.raises(InputError, match=r"from the recorded route\. Give its pose in the log's world"):
        Simulator(RUN).step(0.0, poses.mount((4e5, 5e6, 0)), sensors=[])


def test_steps_at_one_time_share_their_velocity():
    simulator, requests = asking()
    for time, ahead in (0.0, 0), (0.1, 0.2), (0.1, 0.2), (0.1 + 1e-9, 0.2), (0.1, 0.3), (0.2, 0.3), (0.2, 0.3):
        simulator.step(time, poses.mount((ahead, 0, 0)), sensors=["front"])
    assert [x.moment.twist[0] for x in requests[1:]] == pytest.approx([2, 2, 2, 3, 0, 0])


@pytest.mark.parametrize("arguments", [(np.float32(1.7e9),), (0.0, np.float32(poses.mount((4e5, 5e6, 0))))])
def test_float32_is_refused_where_it_is_too_coarse(arguments):
    simulator = Simulator(RUN)
    assert simulator.step(np.float32(0.5), np.eye(4, dtype=np.float32), sensors=[]).time == 0.5
    with pytest.raises(InputError, match="too large for float32"):
        simulator.step(*arguments, sensors=[])


def test_a_posed_actor_has_the_velocity_that_brought_it_there():
    simulator, _ = asking()
    simulator.step(0.0, sensors=[], actors={0: poses.mount((9, 0, 1))})
    actors = {0: poses.mount((10, 0, 1), (0, 0, 0.02)), 1: poses.mount((5, 3, 1)), 2: None}
    seen = simulator.step(0.1, sensors=[], actors=actors | {3: Posed(np.eye(4), np.arange(6))})
    velocities = {x.id: np.hstack(x.trajectory.velocity(0.1)) for x in seen.actors}
    np.testing.assert_allclose(
        [velocities[i] for i in (0, 1, 3)], [[10, 0, 0, 0, 0, 0.2], [0] * 6, range(6)], atol=1e-6
    )
    assert [*velocities] == [0, 1, 3, 4] and len(simulator.step(0.2, sensors=[]).actors) == 5


@pytest.mark.parametrize(
    ("actors", "message"),
    [
        ({9: None}, "no actor 9; there are 0, 1, 2, 3, 4"),
        ({0: np.eye(3)}, r"actor 0: the pose must be an array of shape \(4, 4\)"),
        ({0: np.eye(4), 1: np.diag([1.0, 1, -1, 1])}, "actor 1: the pose is mirrored"),
        ({0: poses.mount((1, 2, 3)).T}, "actor 0: .*is it transposed"),
        ({0: Posed(np.eye(4), np.full(6, np.nan))}, "actor 0: NaN or infinity in the velocity"),
        ({0: Posed(np.eye(4), like=1)}, "a new actor's id must be a number from 5 to"),
        ({7: Posed(np.eye(4), like=1), 8: Posed(np.eye(4), like=1)}, "room to add 1 actors. Set spares = 2"),
        ([np.eye(4)], "actors must be a dict"),
    ],
)
def test_a_mistake_in_an_actor_is_named(actors, message):
    with pytest.raises(InputError, match=message):
        Simulator(RUN, {"spares": 1}).step(0.0, sensors=[], actors=actors)


def test_collisions_and_the_distance_from_the_recorded_path():
    simulator = Simulator(RUN, {"obstacles": [WALL | {"at": [30, 0]}, WALL | {"at": [-10, 0], "lift": 1.7}]})
    for time in simulator.times:
        seen = simulator.step(time, sensors=[])
        assert not seen.collisions and seen.off_path < 0.01
    wall, bridge = (x.trajectory.at(0.0) @ poses.mount((0, 0, -1)) for x in simulator.actors[-2:])

    def hit(pose, **actors):
        return simulator.step(0.0, pose, sensors=[], **actors).collisions

    assert [hit(wall @ poses.mount((x, 0, 0))) for x in (-4.15, -4.05)] == [(), (5,)]  # The bonnet ends at 3.6 m.
    assert hit(wall, actors={5: None}) == hit(bridge @ poses.mount((0, 0, -1.7))) == ()
    assert hit(np.eye(4), actors={1: poses.mount((2, 1, 0.7))}) == (1,)
    assert hit(poses.mount((15, -8.5, 0))) == (None,)  # a house
    aside = simulator.ego.at(0.55) @ poses.mount((0, -0.3, 0))
    assert simulator.step(0.0, aside, sensors=[]).off_path == pytest.approx(0.3, abs=0.01)


def test_the_gap_between_boxes():
    size = np.array([4.0, 2, 1])
    others = poses.mount([(7, 0, 0), (7, 6, 0), (0, 4, 0), (0, 0, 0)], np.outer([0, 0, 1, 1], (0, 0, np.pi / 2)))
    assert gap(np.eye(4), size, others, size) == pytest.approx([3, 5, 1, 0])


def test_a_sensor_fires_at_its_own_rate_and_phase():
    simulator, requests = asking({"cameras": {"front": {"rate": 4, "phase": 0.03}}, "lidars": {"top": {"phase": 0}}})
    steps = [simulator.step(time, poses.mount((2 * time, 0, 0))) for time in np.arange(12) / 20]
    photos = [x.cameras["front"].camera for x in steps if "front" in x.cameras]
    assert [x.time for x in photos] == pytest.approx([0.03, 0.28, 0.53])
    ahead = simulator.rig.cameras["front"].position[0]
    assert [x.position[0] - ahead for x in photos] == pytest.approx([0.06, 0.56, 1.06])
    assert [len(x.lidars) for x in steps] == [1, 0] * 6 and all("front_right" in x.cameras for x in steps)
    assert simulator.step(0.6, sensors="front").cameras["front"].camera.time == pytest.approx(0.53)
    assert requests[-1].moment.time == pytest.approx(0.53 - RUN.scene().to_model.epoch)


def test_a_lens_that_nuscenes_cannot_describe_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"cameras\.front: nuScenes' layout cannot describe a lens"):
        write_dataset(Simulator(RUN, {"cameras": {"front": {"lens": "fisheye"}}}), tmp_path / "out", "nuscenes")
    assert not [*tmp_path.iterdir()]
