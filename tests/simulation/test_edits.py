"""What a scenario does to paths and rigs. Nothing here renders."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from nerfjax import Gaussians, InputError, Run, Simulator, write_splats
from nerfjax.geometry import poses
from nerfjax.simulation.scenario import worked_scenarios
from nerfjax.simulation.shapes import shape_gaussians

STORED = Path(__file__).parents[1] / "stored_runs" / "v1"
RUN = Run(STORED / "drive")
DRIVE = RUN.scene()
START = DRIVE.times[0]


def relative(recorded, edited, seconds):
    return poses.invert(recorded.at(START + seconds)) @ edited.at(START + seconds)


def yaw(pose):
    return np.degrees(np.arctan2(pose[1, 0], pose[0, 0]))


def by_id(actors):
    return {actor.id: actor for actor in actors}


def test_the_ego_changes_lane_and_steers_while_it_does():
    ego = Simulator(RUN, {"ego": {"shift": 1, "start": 0.1, "duration": 0.4}}).ego
    before, during, after = (relative(DRIVE.ego, ego, seconds) for seconds in (0.1, 0.3, 0.5))
    np.testing.assert_allclose(
        [before[:3, 3], during[:3, 3], after[:3, 3]], np.outer([0, 0.5, 1], [0, 1, 0]), atol=1e-4
    )
    assert [yaw(before), yaw(during), yaw(after)] == pytest.approx([0, np.degrees(np.arctan2(3.75, 7)), 0], abs=1)


def test_the_ego_changes_speed_or_follows_a_path():
    slow = Simulator(RUN, {"ego": {"speed": 0.5}, "frames": 30, "rate": 20})
    np.testing.assert_allclose(slow.ego.at(START + 0.4), DRIVE.ego.at(START + 0.2), atol=1e-5)
    np.testing.assert_allclose(slow.times, START + np.arange(30) / 20)
    on_road = Simulator(RUN, {"ego": {"path": [[0, 0, 0], [1, 4, 4]]}}).ego.at(START + 0.5)
    np.testing.assert_allclose(on_road[:3, 3], [2, 2.07, 0], atol=0.15)
    in_world = Simulator(RUN, {"ego": {"world_path": [[0, 1, 0, 0], [1, 1, -4, 0]]}}).ego.at(START + 0.5)
    np.testing.assert_allclose(in_world[:3, 3], [1, -2, 0], atol=1e-4)
    assert [yaw(on_road), yaw(in_world)] == pytest.approx([47, -90], abs=1.5)


def test_actors_are_removed_moved_retimed_and_cloned():
    edits = [
        {"id": 0, "remove": True},
        {"id": 1, "move": [1, -2, 0], "turn": 30},
        {"id": 2, "delay": 0.2},
        {"id": 0, "clone": True, "path": [[0, 10, 2], [1, 5, 2]]},
    ]
    recorded, edited = by_id(DRIVE.actors), by_id(Simulator(RUN, {"actors": edits}).actors)
    assert sorted(edited) == [1, 2, 3, 4, 5] and edited[5].label == "Car"
    moved = relative(recorded[1].trajectory, edited[1].trajectory, 0.2)
    np.testing.assert_allclose(moved, poses.mount((1, -2, 0), (0, 0, np.radians(30))), atol=1e-4)
    np.testing.assert_allclose(edited[2].trajectory.at(START + 0.3), recorded[2].trajectory.at(START + 0.1), atol=1e-4)
    assert edited[2].is_present(START)  # it was there when the log began, so it was there before
    clone = edited[5].trajectory.at(START + 0.2)
    assert clone[[0, 2], 3] == pytest.approx([9, 0.75], abs=0.15) and abs(yaw(clone)) > 175


def test_sensors_are_moved_changed_added_and_removed():
    cameras = {
        "front": {"move": [0, 0, 1], "width": 128, "fov": 90, "readout": 0.02},
        "front_right": {"remove": True},
        "left": {"position": [0, 1, 2], "rotation": [0, 0, 90], "distortion": [-0.1, 0.02]},
    }
    lidars = {"low": {"like": "top", "move": [0, 0, -1], "elevations": [1, -2], "rate": 20}}
    rig = Simulator(RUN, {"cameras": cameras, "lidars": lidars}).rig
    front, left = rig.cameras.values()
    assert [front.intrinsics[0], *front.readout] == pytest.approx([64, 0, 0.02]) and (front.sensor, left.sensor) == (
        0,
        -1,
    )
    np.testing.assert_allclose(front.position - DRIVE.rig.cameras["front"].position, [0, 0, 1], atol=1e-6)
    np.testing.assert_allclose(left.forward, [0, 1, 0], atol=1e-9)
    assert (left.lens, left.distortion[:3].tolist()) == ("opencv", [-0.1, 0.02, 0])
    low = rig.lidars["low"]
    assert [low.position[2], low.period, *np.degrees(low.elevations)] == pytest.approx([0.9, 0.05, 1, -2])


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        (
            {"actors": [{"id": 9}]},
            r"actors\[0\].id must be one of the run's actors: 0 \(Car\).*4 \(Pedestrian\); not 9",
        ),
        ({"variants": 30, "actors": [{"id": {"min": 4, "max": 5}}]}, r"variant \d+: actors\[0\].id must be one of"),
        ({"actors": [{"id": 1}, {"id": 1}]}, r"actors\[1\].id: actor 1 is edited twice"),
        ({"cameras": {"frnt": {"fov": 50}}}, "cameras.frnt: .*its cameras are front, front_right"),
        ({"lidars": {"new": {"like": "roof"}}}, "lidars.new: like must name one of the run's lidars: top"),
        (
            {"cameras": {"front": {"lens": "fisheye", "distortion": [0] * 5}}},
            "cameras.front: distortion takes at most 4",
        ),
        ({"cameras": {"front": {"intrinsics": [0, 1, 1, 1]}}}, "'front': focal lengths must be positive"),
        ({"cameras": {"front": {"remove": True}, "front_right": {"remove": True}}}, "cameras: all are removed"),
        ({"obstacles": [{"splats": "absent.ply", "at": [5, 0]}]}, r"obstacles\[0\]: .*absent.ply"),
        ({"obstacles": [{"run": str(STORED / "nerf"), "at": [5, 0]}]}, r"obstacles\[0\]: .*has no splats"),
    ],
)
def test_what_the_run_cannot_give_is_named_at_once(scenario, message):
    with pytest.raises(InputError, match=message):
        Simulator(RUN, scenario)


def test_a_run_of_photos_is_refused():
    with pytest.raises(InputError, match="not a run of a drive"):
        Simulator(STORED / "splat")


def test_obstacles_come_from_files_and_runs(tmp_path):
    Run(STORED / "splat").export(tmp_path / "toys.ply")
    (tmp_path / "s.toml").write_text(
        f"""obstacles = [
            {{ splats = "toys.ply", height = 2, at = [6, 1], lift = 0.5 }},
            {{ run = '{STORED / "splat"}', height = 2, at = [6, 1], lift = 0.5 }},
            {{ run = '{STORED / "drive"}', actor = 3, at = [8, 0], start = 0.3 }},
        ]"""
    )
    *_, from_file, from_run, car = Simulator(RUN, tmp_path / "s.toml").actors
    np.testing.assert_allclose(from_file.corners(START), from_run.corners(START), atol=1e-3)
    assert from_file.size[2] == pytest.approx(2)
    assert from_file.trajectory.positions[0, 2] == pytest.approx(1.5, abs=0.1)
    assert (car.label, car.is_present(START + 0.2), car.is_present(START + 0.3)) == ("Car", False, True)


def test_an_obstacle_from_a_run_stands_as_the_run_found_it(tmp_path):
    folder = shutil.copytree(STORED.parent / "v3/splat", tmp_path / "run")
    record = json.loads((folder / "run.json").read_text())
    record["up"]["direction"] = [1.0, 0, 0]
    (folder / "run.json").write_text(json.dumps(record))
    obstacles = [{"run": str(folder), "at": [6, 1]} | up for up in ({}, {"up": "x"}, {"up": "-y"})]
    *_, found, told, fallen = Simulator(RUN, {"obstacles": obstacles}).actors
    assert found.size.tolist() == told.size.tolist() != fallen.size.tolist()


@pytest.mark.parametrize("mover", ["ego", "actor"])
def test_a_change_of_speed_is_eased_in(mover):
    def speeds(**edit):
        simulator = Simulator(RUN, {"ego": edit} if mover == "ego" else {"actors": [{"id": 2} | edit]})
        path = simulator.ego if mover == "ego" else by_id(simulator.actors)[2].trajectory
        return np.linalg.norm(path.velocity(START + np.array([0.25, 10.95, 30]))[0], axis=1)

    logged = speeds()
    assert speeds(speed=0, start=10, duration=2) / logged == pytest.approx([1, 0.54, 0], abs=0.02)
    assert speeds(speed=2, start=10) / logged == pytest.approx([1, 2, 2], abs=0.02)
    assert speeds(speed=0.5, initial_speed=0.5, start=10, duration=2) == pytest.approx(speeds(speed=0.5))


def test_an_actor_is_removed_from_its_start():
    car = by_id(Simulator(RUN, {"actors": [{"id": 0, "remove": True, "start": 0.5}]}).actors)[0]
    assert car.is_present(START + 0.4) and not car.is_present(START + 0.6)


def test_a_splat_files_box_leaves_out_haze_and_shadow_and_can_be_set(tmp_path):
    body, shadow, haze = (shape_gaussians("box", size, (1, 1, 1)) for size in ([4, 2, 1.5], [5.5, 3, 0.01], [6, 4, 3]))
    shadow = shadow._replace(means=shadow.means - (0, 0, 0.75))
    haze = haze._replace(opacity_logits=haze.opacity_logits - 10)
    write_splats(tmp_path / "car.ply", Gaussians(*map(np.concatenate, zip(body, shadow, haze, strict=True))))
    car = {"splats": str(tmp_path / "car.ply"), "up": "z", "at": [9, 0]}
    simulator = Simulator(RUN, {"obstacles": [car, car | {"size": [4.4, 1.9, 2]}]})
    *_, fitted, given = simulator.actors
    assert fitted.size == pytest.approx([4, 2, 1.5], abs=0.03) and given.size.tolist() == [4.4, 1.9, 2]
    traffic = simulator._staging.traffic
    heights = [x.means[2] + traffic.paths.positions[i - 2, 0, 2] for i, x in enumerate(traffic.obstacles)]
    np.testing.assert_allclose(*heights, atol=1e-4)  # The splats stay on the road.


def test_worked_scenarios_go_by_name_and_a_users_file_comes_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fog").mkdir()
    edits = {name: Simulator(RUN, name).edits for name in worked_scenarios()}
    assert len({*map(repr, edits.values()), repr(Simulator(RUN).edits)}) == 7 and edits["fog"].weather.visibility == 40
    assert Simulator(RUN, STORED.parents[2] / "experiments/scenarios/fog.toml").edits == edits["fog"]
    (tmp_path / "fog.toml").write_text("weather.visibility = 9")
    assert Simulator(RUN, "fog").edits.weather.visibility == 9
    for absent in ("dusk.toml", "mist"):
        with pytest.raises(InputError, match=f"{absent}: no such scenario.*cut_in, dusk"):
            Simulator(RUN, absent)
