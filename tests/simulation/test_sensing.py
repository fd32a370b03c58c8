"""What the sensors measure, and what reaches the disk. Scenarios share their shapes, so few programs compile."""

import dataclasses
import json
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

from nerfjax import InputError, Posed, Run, Simulator, Sweep, load_capture
from nerfjax.cli.main import main
from nerfjax.data.formats.kitti.writer import occlusion
from nerfjax.geometry import lens, poses, rotations
from nerfjax.simulation.motion import VELOCITY_SPAN, twist
from nerfjax.simulation.weather import AIRLIGHT, GAMMA

pytestmark = pytest.mark.optimized

ROOT = Path(__file__).parents[2]
RUN = Run(ROOT / "tests" / "stored_runs" / "v1" / "drive")
RESUMED = ROOT / "tests" / "stored_runs" / "v2" / "drive"
CRATE = {"shape": "box", "size": [1.5, 1.5, 2], "color": [1, 0, 1], "at": [7, 0]}
SHARP = {"readout": 0, "exposure_time": 0}
CROWDED = {
    "obstacles": [CRATE],
    "cameras": {"front": SHARP},
    "actors": [{"id": 4, "clone": True, "shift": 2, "move": [-4, 0, 0]}],
}
CLONE_ID, CRATE_ID = 5, 6


def observe(scenario, sensors=("front", "top")):
    simulator = Simulator(RUN, scenario)
    return simulator, jax.device_get(simulator.step(simulator.times[1], sensors=sensors))


def ranges_of(photo):
    return photo.depth * np.sqrt(1 + (lens.pixel_centres(photo.camera) ** 2).sum(axis=-1))


def test_an_obstacle_is_at_one_place_in_image_depth_mask_box_and_lidar():
    simulator, seen = observe(CROWDED)
    photo, turn, box = seen.cameras["front"], seen.lidars["top"], seen.actors[-1]
    assert box.id == CRATE_ID and box.trajectory.at(seen.time)[:3, 3] == pytest.approx([7, 0.2, 1], abs=0.1)
    mask = photo.instances == CRATE_ID + 1
    red, green, blue = np.moveaxis(photo.rgb.astype(int), -1, 0)
    tint = (red + blue) / 2 - green
    magenta = tint > np.median(tint[mask]) / 2  # A mask holds what has half of a pixel.
    assert (magenta & mask).sum() > 0.97 * (magenta | mask).sum()
    outline, _ = lens.project(photo.camera, box.corners(seen.time))
    pixels = np.argwhere(mask)[:, ::-1]
    np.testing.assert_allclose(
        [pixels.min(axis=0), pixels.max(axis=0) + 1], [outline.min(axis=0), outline.max(axis=0)], atol=2
    )
    rays = np.dstack([lens.pixel_centres(photo.camera), np.ones(mask.shape)])
    seen_points = poses.transform(photo.camera.world_from_camera, (rays * photo.depth[..., None])[mask])
    scan = Sweep("", turn.lidar, turn.returns()).scan(simulator.ego)
    echoes = scan.points[turn.instances[scan.beams, scan.columns] == CRATE_ID + 1]
    for points in (seen_points, echoes):
        local = poses.transform(poses.invert(box.trajectory.at(seen.time)), points)
        assert len(local) > 10 and np.median(local[:, 0]) == pytest.approx(-0.75, abs=0.03)
    assert box.contains(echoes, seen.time, margin=0.2).mean() > 0.9

    # It hides the car ahead, and when it is behind that car, the car hides it.
    def masks(height):
        far = CROWDED | {"obstacles": [CRATE | {"at": [19, 0], "size": [1, 2, height]}]}
        no_car = far | {"actors": [*CROWDED["actors"], {"id": 0, "remove": True}]}
        return (observe(scenario, ["front"])[1].cameras["front"].instances for scenario in (far, no_car))

    behind, alone = masks(1)
    assert (behind[mask] == 1).sum() > 20 and not (photo.instances == 1).any()
    assert (behind == CRATE_ID + 1).sum() < 0.5 * (alone == CRATE_ID + 1).sum()
    behind, alone = masks(0.4)  # Below the car's windows, which are half clear, none of it shows.
    assert not (behind == CRATE_ID + 1).any() and (alone == CRATE_ID + 1).sum() > 5


def test_a_clone_is_drawn_in_its_box_and_a_removed_actor_is_gone():
    edits = [*CROWDED["actors"], {"id": 1, "remove": True}]
    (_, before), (_, after) = observe(CROWDED), observe(CROWDED | {"actors": edits})
    photo = after.cameras["front"]
    assert (before.cameras["front"].instances == 2).sum() > 50
    assert not (photo.instances == 2).any() and not (after.lidars["top"].instances == 2).any()
    (clone,) = (actor for actor in after.actors if actor.id == CLONE_ID)
    centre, _ = lens.project(photo.camera, clone.trajectory.at(after.time)[:3, 3])
    np.testing.assert_allclose(np.argwhere(photo.instances == CLONE_ID + 1).mean(axis=0)[::-1], centre, atol=3)


def test_actors_are_posed_and_hidden_from_outside_as_a_scenario_would_and_nothing_compiles(caplog):
    edits = [*CROWDED["actors"], {"id": 0, "move": [-2, -3, 0], "turn": 20}, {"id": 1, "remove": True}]
    _, scripted = observe(CROWDED | {"actors": edits, "obstacles": [CRATE | {"at": [9, 2], "turn": 30}]})
    simulator, plain = observe(CROWDED | {"actors": [*CROWDED["actors"], {"id": 0, "remove": True}]})
    around = {x.id: x.trajectory.at(plain.time + VELOCITY_SPAN) for x in scripted.actors if x.id in (0, CRATE_ID)}
    actors = {key: Posed(now, twist(before, after, 0.1)) for key, (before, now, after) in around.items()}
    own = {"mine": simulator.rig.cameras["front"], "top": simulator.rig.lidars["top"]}
    with jax.log_compiles():
        posed = jax.device_get(simulator.step(plain.time, sensors=own, actors=actors | {1: None}))
    assert "Compiling" not in caplog.text
    photo, expected = posed.cameras["mine"], scripted.cameras["front"]
    assert (
        np.mean(photo.instances == expected.instances)
        > 0.999
        > 0.95
        > np.mean(photo.instances == plain.cameras["front"].instances)
    )
    assert np.abs(photo.rgb.astype(int) - expected.rgb).mean() < 0.1
    assert np.mean(np.abs(posed.lidars["top"].ranges - scripted.lidars["top"].ranges) < 0.01) > 0.995


@pytest.mark.slow
def test_a_spare_becomes_a_copy_of_any_actor_and_nothing_compiles(caplog):
    simulator, plain = observe(CROWDED | {"spares": 2}, ["front"])
    for actor in (x for x in plain.actors if x.id in (1, 4, CRATE_ID)):
        before, now, after = actor.trajectory.at(plain.time + VELOCITY_SPAN)
        actors = {actor.id: None, 2**30: Posed(now, twist(before, after, 0.1), like=actor.id)}
        with jax.log_compiles():
            seen = simulator.step(plain.time, sensors="front", actors=actors)
        photo, expected = jax.device_get(seen.cameras["front"]), plain.cameras["front"]
        copy, original = photo.instances == 2**30 + 1, expected.instances == actor.id + 1
        assert (copy & original).sum() > 0.9 * (copy | original).sum() > 0
        assert np.abs(photo.rgb.astype(int) - expected.rgb).mean() < 0.1
        assert (seen.actors[-1].id, seen.actors[-1].label) == (2**30, actor.label)
    assert "Compiling" not in caplog.text


def test_fog_follows_beer_lambert_in_both_sensors():
    (_, clear), (_, foggy) = observe(CROWDED), observe(CROWDED | {"weather": {"visibility": 30}})
    photo = clear.cameras["front"]
    before, after = ((seen.cameras["front"].rgb / 255) ** GAMMA - AIRLIGHT for seen in (clear, foggy))
    telling = (photo.depth[..., None] > 0) & (np.abs(before) > 0.3)
    expected = np.broadcast_to(0.05 ** (ranges_of(photo)[..., None] / 30), before.shape)[telling]
    assert np.ptp(expected) > 0.4 and np.percentile(np.abs(after[telling] / before[telling] - expected), 90) < 0.02
    dry, wet = clear.lidars["top"], foggy.lidars["top"]
    kept = wet.ranges > 0
    np.testing.assert_array_equal(wet.ranges[kept], dry.ranges[kept])
    np.testing.assert_allclose(
        wet.intensities[kept], (dry.intensities * 0.05 ** (2 * dry.ranges / 30))[kept], rtol=1e-4
    )
    assert kept[dry.ranges > 0].mean() > 0.5 and wet.ranges.max() < 25 < dry.ranges.max()


def test_rain_and_light():
    changes = [
        {},
        {"weather": {"rain": 25}},
        {"light": {"exposure": -1}},
        {"light": {"temperature": 3000}},
        {"light": {"dusk": 1}},
    ]
    clear, rain, dim, warm, dusk = (observe(CROWDED | change)[1] for change in changes)
    dry, wet = clear.lidars["top"], rain.lidars["top"]
    extinction = -np.log(wet.intensities[wet.ranges > 0] / dry.intensities[wet.ranges > 0]) / (
        2 * wet.ranges[wet.ranges > 0]
    )
    np.testing.assert_allclose(extinction, 0.365e-3 * 25**0.63, rtol=0.01)
    day, dim, warm, dusk = (
        ((seen.cameras["front"].rgb / 255) ** GAMMA).mean(axis=(0, 1)) for seen in (clear, dim, warm, dusk)
    )
    np.testing.assert_allclose(dim / day, 0.5, atol=0.01)
    assert warm[0] > day[0] and warm[2] < 0.6 * day[2] and (dusk < 0.4 * day).all()


def test_a_policy_closes_the_loop():
    simulator = Simulator(RUN, CROWDED)
    start, pose = simulator.times[0], simulator.ego.at(simulator.times[0])
    gaps = []
    for step in range(3):
        pose = pose @ poses.mount((1, 0, 0))
        seen = simulator.step(start + step / 10, pose, sensors=["front", "top"])
        photo = jax.device_get(seen.cameras["front"])
        gaps.append(np.median(photo.depth[photo.instances == CRATE_ID + 1]))
    assert [*seen.cameras] == ["front"] and np.diff(gaps) == pytest.approx([-1, -1], abs=0.05)
    skewed = [simulator.step(seen.time, pose, np.r_[v * pose[:3, 0], 0, 0, 0]).lidars["top"].ranges for v in (10, 0)]
    same, other = (np.mean(np.abs(seen.lidars["top"].ranges - ranges) < 1e-2) for ranges in skewed)
    assert same > 0.99 > 0.9 > other  # the velocity came from the last step
    with pytest.raises(InputError, match="step: the pose is mirrored"):
        simulator.step(start, np.diag([1.0, 1, -1, 1]))


def test_variants_compile_nothing(caplog):
    varied = {
        "variants": 3,
        "ego": {"shift": {"min": -0.3, "max": 0.3}},
        "obstacles": [CRATE | {"size": [1, {"min": 1, "max": 1.5}, 1]}],
        "cameras": {"front": {"fov": {"min": 60, "max": 70}}},
        "weather": {"visibility": {"min": 20, "max": 90}},
    }
    simulator, first = observe(CROWDED | varied)
    with jax.log_compiles():
        for variant in (1, 2):
            simulator.reset(variant)
            last = simulator.step(first.time)
    assert "Compiling" not in caplog.text
    assert np.abs(np.asarray(last.cameras["front"].rgb, int) - first.cameras["front"].rgb).mean() > 2


@pytest.mark.slow
def test_a_fisheye_sees_the_obstacle_where_its_lens_says():
    wide = {"like": "front", "lens": "fisheye", "fov": 120, "turn": 35, "distortion": [0.05]} | SHARP
    simulator = Simulator(RUN, CROWDED | {"cameras": {"wide": wide}})
    seen = simulator.step(simulator.times[1], sensors=["wide"])
    photo = seen.cameras["wide"]
    mask, box = np.asarray(photo.instances == CRATE_ID + 1), seen.actors[-1]
    rays = np.asarray(lens.pixel_rays(photo.camera)[0])
    rays = rays / rays[..., 2:] * np.asarray(photo.depth)[..., None]
    points = poses.transform(photo.camera.world_from_camera, rays[mask])
    local = poses.transform(poses.invert(box.trajectory.at(seen.time)), points)
    assert len(local) > 50
    np.testing.assert_allclose(np.median(local[:, :2], axis=0), [-0.75, 0], atol=0.15)
    assert np.mean(np.abs(local[:, 2]) < 1.15) > 0.9
    # Its ends, and not its median: a fisheye gives fewer pixels to what is low down.
    on_face = local[np.abs(local[:, 0] + 0.75) < 0.15]
    np.testing.assert_allclose([on_face[:, 2].min(), on_face[:, 2].max()], [-1, 1], atol=0.15)


def test_the_command_writes_a_drive_that_reads_back(tmp_path):
    scenario, out = tmp_path / "s.toml", tmp_path / "deep" / "out"
    scenario.write_text(
        'variants = 2\nframes = 3\nego.shift = { min = 0, max = 1 }\ncameras."../../up" = { like = "front" }\n'
        "[[actors]]\nid = 4\nclone = true\nshift = 2\n"
        '[[obstacles]]\nshape = "box"\nat = [7, 0]\nlabel = "../fallen\\ncrate"\n'
    )
    command = ["simulate", f"--run={RUN.folder}", f"--scenario={scenario}", f"--out={out}"]
    main(command)
    assert {*tmp_path.iterdir(), *out.parent.iterdir()} == {scenario, out.parent, out}
    simulator, capture = Simulator(RUN, scenario), load_capture(out / "training" / "image_02" / "0001")
    simulator.reset(1)
    seen = simulator.step(simulator.times[2])
    assert [*capture.rig.cameras] == ["front", "front_right", "../../up"] and len(capture.frames) == 9
    frame, photo = capture.held_out_frames[0], seen.cameras["front"]
    np.testing.assert_array_equal(Image.open(frame.image), photo.rgb)
    np.testing.assert_allclose(frame.camera.world_from_camera, photo.camera.world_from_camera, atol=1e-5)
    np.testing.assert_allclose(
        np.asarray(Image.open(out / "training/depth_02/0001/000002.png")) / 256, photo.depth, atol=2e-3
    )
    np.testing.assert_array_equal(Image.open(out / "training/instance_02/0001/000002.png"), photo.instances)
    written = dataclasses.replace(capture.sweeps[2], returns=seen.lidars["top"].returns())
    read, expected = (np.sort(sweep.scan(capture.ego).points, axis=0) for sweep in (capture.sweeps[2], written))
    np.testing.assert_allclose(read, expected, atol=1e-3)
    assert capture.actors[-1].label == "../fallen_crate"
    np.testing.assert_allclose(capture.actors[-1].corners(seen.time), seen.actors[-1].corners(seen.time), atol=0.02)
    assert json.loads((out / "variants/0001.json").read_text())["ego"]["shift"] == simulator.edits.ego.shift
    assert Image.open(out / "preview/0001.webp").n_frames == 3
    labels, origins = (
        [line.split() for line in (out / "training" / kind / "0001.txt").read_text().splitlines()]
        for kind in ("label_02", "origin_02")
    )
    assert [x[:2] for x in labels] == [x[:2] for x in origins] and origins[-1] == ["2", "6", "6", "scenario"]
    box = json.loads((out / "training/boxes/0001.jsonl").read_text().splitlines()[-1])
    points = np.fromfile(out / "training/velodyne/0001/000002.bin", "<f4").reshape(-1, 4)[:, :3]
    truth, (beams, columns) = np.load(out / "training/points/0001/000002.npy"), seen.lidars["top"].lidar.cells(points)
    lidar = seen.lidars["top"].lidar
    np.testing.assert_array_equal(truth["instance"], np.asarray(seen.lidars["top"].instances)[beams, columns])
    np.testing.assert_array_equal(np.sort(lidar.elevations)[truth["ring"]], lidar.elevations[beams])
    np.testing.assert_allclose(truth["time"], lidar.delays(lidar.azimuths)[columns], atol=1e-6)
    assert box["points"] == {"top": (truth["instance"] == 7).sum()} and [*box["cameras"]] == [*seen.cameras]
    third, second = ((out / f"training/label_0{i}/0001.txt").read_text().splitlines()[-1].split() for i in (4, 3))
    assert third == labels[-1] and second[6:10] != third[6:10] and second[10:] == third[10:]
    assert labels[-1][3:5] == ["1", "0"]  # The crate's foot is below the picture, and nothing hides it.


def test_occlusion_follows_what_stands_in_front():
    def levels(**crate):
        _, seen = observe(CROWDED | {"obstacles": [CRATE | crate]}, ["front"])
        return [occlusion(seen.labels[actor].cameras.get("front")) for actor in (0, CRATE_ID)]

    assert levels(at=[30, -4])[0] == 0 and levels(at=[-9, 0]) == [0, 3]
    assert levels(at=[9, -1.2], size=[0.5, 1, 2]) == [1, 0]
    assert levels(at=[9, -0.6], size=[0.5, 1, 2]) == [2, 0]
    assert levels() == [3, 0]


def test_the_visible_share_is_what_is_left_of_an_actor_in_the_picture():
    def crate(**place):
        return observe(
            CROWDED | {"actors": [*CROWDED["actors"], *place.pop("edits", ())], "obstacles": [CRATE | place]}
        )[1]

    far = {"at": [19, -1], "size": [0.3, 3, 3]}
    behind, alone = (crate(**far, edits=x) for x in ([], [{"id": 0, "remove": True}]))
    partly, wholly = (seen.labels[CRATE_ID] for seen in (behind, alone))
    x0, y0, x1, y1 = np.rint(wholly.cameras["front"].outline).astype(int)  # Blur widens so small a mask beyond it.
    left = np.mean(behind.cameras["front"].instances[y0:y1, x0:x1] == CRATE_ID + 1)
    assert wholly.visible > 0.95 and left < 0.8 and partly.visible == pytest.approx(left, abs=0.1)
    assert 0 < partly.points["top"] == (behind.lidars["top"].instances == CRATE_ID + 1).sum() < wholly.points["top"]
    np.testing.assert_allclose(wholly.cameras["front"].box, wholly.cameras["front"].outline, atol=2)
    assert np.linalg.norm(behind.labels[0].velocity) == pytest.approx(8, abs=1) and not partly.velocity.round(6).any()


def test_no_mask_strays_from_its_box():
    _, seen = observe(CROWDED, ["front"])  # Here two actors' bits once spelt actor 3, which is out of view.
    shown = {x.id for x in seen.actors if (seen.cameras["front"].instances == x.instance).any()}
    assert shown == {1, 4, CLONE_ID, CRATE_ID}


def test_the_command_writes_nuscenes_and_says_what_went_wrong(tmp_path, capsys):
    (tmp_path / "s.toml").write_text(
        "variants = 2\nframes = 3\nego.shift = -1.5\ncameras.front_right = { rate = 20, phase = 0.02 }\n"
        '[[actors]]\nid = 4\nclone = true\nshift = 2\n[[obstacles]]\nshape = "box"\nsize = [1, 1, 2]\nat = [5.2, -1]\n'
    )
    out = tmp_path / "out"
    main(["simulate", f"--run={RUN.folder}", f"--scenario={tmp_path / 's.toml'}", f"--out={out}", "--layout=nuscenes"])
    said = capsys.readouterr().out
    assert "leaves the recorded path by 1.5 m" in said and "runs into actor 6, at 0.2 s of variant 0 (one of 2" in said
    tables = {x.stem: {row["token"]: row for row in json.loads(x.read_text())} for x in (out / "v1.0-sim").iterdir()}
    assert [len(tables[name]) for name in ("scene", "sample", "sample_data", "sensor")] == [2, 6, 20, 3]

    def pose(row):
        return poses.from_parts(rotations.to_matrix(np.array(row["rotation"])), np.array(row["translation"]))

    crate = [x for x in tables["sample_annotation"].values() if x["origin"] == "scenario"][-3]
    value, checked = tables["instance"][crate["instance_token"]]["mask_value"], []
    for row in (x for x in tables["sample_data"].values() if x["sample_token"] == crate["sample_token"]):
        mount, (_, channel, name) = (
            tables["calibrated_sensor"][row["calibrated_sensor_token"]],
            row["filename"].split("/"),
        )
        box_from_sensor = poses.invert(pose(crate)) @ pose(tables["ego_pose"][row["ego_pose_token"]]) @ pose(mount)
        if channel == "LIDAR_TOP":
            points, truth = (
                np.fromfile(out / row["filename"], "<f4").reshape(-1, 5),
                np.load(out / "points" / channel / f"{name[:11]}.npy"),
            )
            local = poses.transform(box_from_sensor, points[truth["instance"] == value, :3])
            assert len(local) == crate["num_lidar_pts"] and (points[:, 4] == truth["ring"]).all()
            assert -0.1 < truth["time"].min() < -0.09 and -0.01 < truth["time"].max() < 0
        elif channel == "CAM_FRONT":
            rows, columns = np.nonzero(np.asarray(Image.open(out / "instance" / channel / name)) == value)
            depths = np.asarray(Image.open(out / "depth" / channel / name))[rows, columns] / 256
            rays = np.linalg.solve(mount["camera_intrinsic"], [columns, rows, np.ones_like(rows)])
            local = poses.transform(box_from_sensor, (rays * depths).T)
        else:
            continue
        checked.append(channel)
        assert np.median(local[:, :2], axis=0) == pytest.approx([-0.5, 0], abs=0.08)
    assert checked == ["CAM_FRONT", "LIDAR_TOP"]
    capture, simulator = load_capture(f"{out}:scene-0001"), Simulator(RUN, tmp_path / "s.toml")
    seen = simulator.step(simulator.times[1])
    photo = [x.camera for x in capture.frames if x.camera.sensor == 0][1]
    np.testing.assert_allclose(photo.world_from_camera, seen.cameras["front"].camera.world_from_camera, atol=1e-4)
    np.testing.assert_allclose(photo.intrinsics, seen.cameras["front"].camera.intrinsics)
    turn = Sweep("", seen.lidars["top"].lidar, seen.lidars["top"].returns()).scan(simulator.ego)
    np.testing.assert_allclose(
        np.sort(capture.sweeps[1].scan(capture.ego).points, 0), np.sort(turn.points, 0), atol=1e-3
    )
    assert {x.id for x in capture.actors} == {x.id for x in seen.actors}


class Stopped(BaseException):
    """As Ctrl-C, which pytest would take for its own."""


def test_the_command_goes_on_where_it_was_stopped_and_never_mixes(tmp_path, monkeypatch, capsys):
    text = (
        "variants = 3\nframes = 2\nego.shift = { min = 0, max = 1 }\n"
        '[[actors]]\nid = 4\nclone = true\nshift = 2\n[[obstacles]]\nshape = "box"\nat = [7, 0]\n'
    )
    steps, step = [], Simulator.step

    def simulate(out, text=text, run=RUN.folder, stop_at=None):
        def counted(*arguments, **options):
            steps.append(arguments)
            if len(steps) == stop_at:
                raise Stopped
            return step(*arguments, **options)

        steps.clear()
        monkeypatch.setattr(Simulator, "step", counted)
        (tmp_path / "s.toml").write_text(text)
        main(["simulate", f"--run={run}", f"--scenario={tmp_path / 's.toml'}", f"--out={tmp_path / out}"])
        return {x.relative_to(tmp_path / out): x.read_bytes() for x in (tmp_path / out).rglob("*") if x.is_file()}

    whole = simulate("whole")
    with pytest.raises(Stopped):
        simulate("parts", stop_at=4)
    (tmp_path / "parts/training/image_02/0001/000000.png").write_bytes(b"\x89PNG")  # as a kill would leave it
    others = {"seed": ("seed = 1\n" + text,), "scenario": (text.replace("7", "8"),), "run": (text, RESUMED)}
    for key, other in others.items():
        with pytest.raises(SystemExit):
            simulate("parts", *other)
        assert re.search(f"parts: was begun with another .*{key}", capsys.readouterr().err) and not steps
    assert simulate("parts", "# the same\n" + text) == whole and len(steps) == 4
    assert simulate("parts") == whole and not steps
    with pytest.raises(SystemExit):
        simulate(".")
    assert "not an empty folder" in capsys.readouterr().err
