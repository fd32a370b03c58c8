import copy
import functools
import json
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import nerfjax
from nerfjax.data.capture import Normalization
from nerfjax.geometry import poses
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.methods.drive.export import ground
from nerfjax.methods.drive.export.local import LocalDrive
from nerfjax.methods.drive.start.surfaces import road_planes
from nerfjax.scene.ground import Ground

RUN = Path(__file__).parents[1] / "stored_runs" / "v1" / "drive"


@pytest.fixture(scope="module")
def run():
    return nerfjax.Run(RUN)


def test_an_export_shows_the_first_frame_with_its_actors_and_sky(run, tmp_path):
    run.export(tmp_path / "drive.ply")
    camera = run.scene().refined(next(iter(run.cameras.values())))
    render = jax.jit(functools.partial(nerfjax.render_gaussians, capacity=8192))
    picture = render(nerfjax.read_splats(tmp_path / "drive.ply").gaussians, camera).rgb
    squares = np.square(picture - np.load(RUN / "view.npy"))
    # The sky's texture becomes a few splats, which blur it. Below the horizon it lacks only the camera's exposure.
    assert -10 * np.log10(squares.mean()) > 29
    assert -10 * np.log10(squares[camera.height // 2 :].mean()) > 40


def test_actors_follow_their_tracks_in_usd(run, tmp_path):
    pytest.importorskip("pxr")
    from pxr import Usd, UsdGeom

    drive = run.scene()
    for name in ("drive.usdz", "drive.ply"):
        run.export(tmp_path / name)
    usd, ply = (nerfjax.read_splats(tmp_path / name).gaussians for name in ("drive.usdz", "drive.ply"))
    np.testing.assert_allclose(usd.means, ply.means, atol=1e-3)

    stage, elapsed = Usd.Stage.Open(str(tmp_path / "drive.usdz")), 0.77 * np.ptp(drive.times)
    for actor, prim in zip(drive.actors, stage.GetPrimAtPath("/World/Actors").GetChildren(), strict=True):
        assert prim.GetDisplayName() == f"{actor.label} {actor.id}"
        pose = UsdGeom.Xformable(prim).ComputeLocalToWorldTransform(elapsed * stage.GetTimeCodesPerSecond())
        np.testing.assert_allclose(np.array(pose).T, actor.trajectory.at(drive.times[0] + elapsed), atol=2e-3)


def test_an_upright_drive_keeps_its_actors_on_the_street(run, tmp_path):
    pytest.importorskip("pxr")
    run.export(tmp_path / "drive.ply")
    run.export(tmp_path / "upright.usdz", upright=True)
    plain, upright = (nerfjax.read_splats(tmp_path / name) for name in ("drive.ply", "upright.usdz"))
    assert plain.up.tolist() == [0, 0, 1]
    np.testing.assert_allclose(upright.gaussians.means, plain.gaussians.means[:, [0, 2, 1]] * [1, -1, 1], atol=1e-3)


def test_a_usdz_has_what_simulators_read(run, tmp_path):
    pytest.importorskip("pxr")
    run.export(tmp_path / "drive.usdz")
    drive, package = run.scene(), zipfile.ZipFile(tmp_path / "drive.usdz")
    names = "metadata.yaml", "data_info.json", "rig_trajectories.json", "sequence_tracks.json"
    metadata, info, rig, tracks = (json.loads(package.read(name)) for name in names)
    assert metadata["scene_id"] == info["sequence_id"] == "drive"
    assert metadata["time_range"] == {"start": 0, "end": 1_200_000}

    (path,) = rig["rig_trajectories"]
    times = np.divide(path["T_rig_world_timestamps_us"], 1e6)
    np.testing.assert_allclose(path["T_rig_worlds"], drive.ego.at(times), atol=1e-6)
    assert path["cameras_frame_timestamps_us"]["front"][1] == [100_000, 100_001]
    front, camera = rig["camera_calibrations"]["front"], drive.rig.cameras["front"]
    np.testing.assert_allclose(front["T_sensor_rig"], camera.world_from_camera)
    angle = np.polynomial.polynomial.polyval(30, front["camera_model"]["parameters"]["pixeldist_to_angle_poly"])
    assert camera.intrinsics[1] * np.tan(angle) == pytest.approx(30, abs=0.05)

    columns = tracks["dummy_chunk_id"]["tracks_data"]
    assert columns["tracks_id"] == [*"01234"] and columns["tracks_label_class"] == [*["automobile"] * 4, "person"]
    oncoming, rows = drive.actors[2], np.array(columns["tracks_poses"][2])
    boxes = poses.from_parts(Rotation.from_quat(rows[:, 3:]).as_matrix(), rows[:, :3])
    np.testing.assert_allclose(
        boxes, oncoming.trajectory.at(np.divide(columns["tracks_timestamps_us"][2], 1e6)), atol=1e-5
    )

    header, _, body = package.read("mesh_ground.ply").partition(b"end_header\n")
    vertices, faces = (int(line.split()[-1]) for line in header.splitlines() if line.startswith(b"element"))
    assert len(body) == 12 * vertices + 13 * faces
    assert np.abs(np.frombuffer(body, "<f4", 3 * vertices)[2::3]).max() < 0.1  # the street is at z = 0


def test_a_far_world_a_raised_ego_and_an_early_clock_become_local(run):
    near, far, place = LocalDrive(run.scene()), copy.copy(run.scene()), np.array([4e5, 5e6, 300])
    far.to_model = Normalization(tuple(far.to_model.shift - place), epoch=far.to_model.epoch - 7)
    far.times, raised = far.times - 7, far.ego.mounted(poses.mount((0, 0, 0.93)))
    far.ego = Trajectory(raised.times - 7, raised.positions + place, raised.quats_wxyz)
    local = LocalDrive(far)
    assert local.microseconds(local.times) == near.microseconds(near.times) and local.seconds(0) == -7
    np.testing.assert_allclose(local.rig_poses, poses.mount((0, 0, -1)) @ near.rig_poses, atol=0.02)
    np.testing.assert_allclose(local.log_from_world[:3, 3], (4e5, 5e6, 301))


def test_a_run_that_has_a_ground_exports_that(run):
    drive, level = run.scene(), poses.mount((0, 0, 0), (0, 0, np.pi / 2))[:3, :3]
    shift, across = drive.to_model.shift, 0.5 * np.arange(200) - 50
    heights = np.tile(shift[2] + 0.05 * (-across - shift[1])[:, None], 200)  # The level x is the model's -y.
    sky = drive.model.graph.sky._replace(level_from_world=level, ground=Ground(heights, None, [-50, -50], 0.5, 0, 0))
    drive.model = drive.model._replace(graph=drive.model.graph._replace(sky=sky))
    _, y, z = LocalDrive(drive).ground_mesh().vertices.T
    np.testing.assert_allclose(z, 0.05 * y, atol=0.02)


def test_the_ground_follows_a_cambered_hill_and_not_what_stands_on_it():
    def height(x, y):
        return 0.08 * x - 0.03 * np.abs(y)

    random, along = np.random.default_rng(0), np.arange(40.0)
    route = poses.mount(np.outer(along, (1, 0, 0.08)), np.tile([0, -np.arctan(0.08), 0], (40, 1)))
    x, y = random.uniform((-5, -12), (45, 12), (20_000, 2)).T
    car, wall = (np.abs(x - 20) < 2.5) & (np.abs(y - 4) < 1), np.abs(y + 9) < 0.5
    z = height(x, y) + random.normal(0, 0.02, len(x)) + (car | wall) * random.uniform(0.3, 2, len(x))
    points, ego = np.column_stack([x, y, z]), Trajectory.from_poses(along, route)
    vertices, triangles = ground.mesh(route[:, :3, 3], points[road_planes(points, ego).any(axis=1)])

    x, y, z = vertices[(np.abs(vertices[:, 0] - 20) < 20) & (np.abs(vertices[:, 1]) < 11)].T
    assert np.abs(z - height(x, y)).max() < 0.05
    a, b, c = vertices[triangles].swapaxes(0, 1)
    assert (np.cross(b - a, c - a)[:, 2] == 1).all() and len(triangles) > 1.9 * len(vertices)
