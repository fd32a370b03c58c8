"""A real server on loopback, with two stored runs."""

import concurrent.futures
import dataclasses
import io
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("grpc")

from nerfjax import InputError, Posed, Run, Simulator
from nerfjax.geometry import poses
from nerfjax.serving import scene as scene_module
from nerfjax.serving.protocol import SERVICES, connect, grpc, pose_pair, read_poses, trajectory
from nerfjax.serving.server import serving
from nerfjax.serving.service import Service
from nerfjax.simulation.motion import twist

STORED = Path(__file__).parents[1] / "stored_runs"
RUN = Run(STORED / "v4" / "drive")
DRIVE = RUN.scene()
FRONT = DRIVE.rig.camera("front", DRIVE.ego, 0.0)
LEAD = DRIVE.actors[0].trajectory.at(0.0)
NEAR = poses.mount((7, 1, 0.75))


@pytest.fixture(scope="module")
def service():
    return Service([RUN, Run(STORED / "kitti_clock")])


@pytest.fixture(scope="module")
def address(service):
    with serving(service, port=0) as address:
        yield address


@pytest.fixture(scope="module")
def client(address):
    return connect(address)


def instant(pose, **more):
    return {"scene_id": "drive", "frame_start_us": 0, "frame_end_us": 1, "sensor_pose": pose_pair(pose), **more}


def front(**more):
    size = {"resolution_w": 64, "resolution_h": 40, "camera_intrinsics": {"logical_id": "front"}}
    return instant(FRONT.world_from_camera, **size, image_format="PNG") | more


def at(**places):
    return [{"track_id": name.removeprefix("_"), "pose_pair": pose_pair(pose)} for name, pose in places.items()]


def decoded(reply):
    return np.asarray(Image.open(io.BytesIO(reply.image_bytes)), int)


def raw(address, path, request):
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        return channel.unary_unary(path)(request)


def refusal(call, *arguments, **fields):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **fields)
    return f"{caught.value.code().name}: {caught.value.details()}"


def test_it_answers_to_both_names_and_to_a_health_check(address):
    assert address.startswith("127.0.0.1:")
    for name in SERVICES:
        assert raw(address, f"/{name}/get_available_scenes", b"") == b"\x0a\x05drive\x0a\x0bkitti_clock"
        assert raw(address, f"/{name}/get_version", b"").startswith(b"\x0a\x0dnerfjax ")
        assert raw(address, f"/{name}/get_available_ego_masks", b"") == b""
        assert raw(address, f"/{name}/get_external_asset_objects", b"\x0a\x0bkitti_clock") == b"\x0a\x010"
        assert refusal(raw, address, f"/{name}/shut_down", b"").startswith("UNIMPLEMENTED")
        assert refusal(raw, address, f"/{name}/render_rgb", b"\xff\xff").startswith("INVALID_ARGUMENT")
    assert refusal(raw, address, f"/{SERVICES[0]}/render_rgb", bytes(5 << 20)).startswith("RESOURCE_EXHAUSTED")
    assert raw(address, "/grpc.health.v1.Health/Check", b"") == b"\x08\x01"
    assert refusal(raw, address, "/grpc.health.v1.Health/Check", b"\x0a\x01x").startswith("NOT_FOUND")


def test_what_it_lists_leads_to_the_runs_own_picture(client):
    camera = client.get_available_cameras(scene_id="drive").available_cameras[0]
    first = client.get_available_trajectories(scene_id="drive").available_trajectories[0].trajectory.poses[0]
    rig, mount = read_poses([first.pose, camera.rig_to_camera])
    request = front(camera_intrinsics=camera.intrinsics, sensor_pose=pose_pair(rig @ mount))
    picture = decoded(client.render_rgb(**request))
    assert np.abs(picture - 255 * np.load(RUN.folder / "view.npy").clip(0, 1)).max() < 3

    planar = client.render_rgb(**request | {"image_format": "RGB_UINT8_PLANAR"}).image_bytes
    np.testing.assert_array_equal(np.frombuffer(planar, np.uint8).reshape(3, 40, 64), picture.transpose(2, 0, 1))
    for asked, quality in ((0, 95), (20, 20)):
        Image.fromarray(picture.astype(np.uint8)).save(jpeg := io.BytesIO(), "JPEG", quality=quality)
        reply = client.render_rgb(**request | {"image_format": "JPEG", "image_quality": asked})
        assert reply.image_bytes == jpeg.getvalue()


def test_a_posed_actor_moves_and_a_sunk_or_unlisted_one_is_gone(client):
    def picture(objects):
        return decoded(client.render_rgb(**front(dynamic_objects=objects)))

    tracks = client.get_dynamic_objects(scene_id="drive").dynamic_objects
    recorded = {x.id: read_poses([x.trajectory.poses[0].pose])[0] for x in tracks}
    assert np.abs(picture(at(**recorded)) - picture([])).max() <= 1
    sunk = picture(at(**recorded | {"0": poses.mount((0, 0, -100)) @ LEAD}))
    np.testing.assert_array_equal(sunk, picture(at(**{f"{k}@log": x for k, x in recorded.items() if k != "0"})))

    def middle_of_change(pose):
        rows, columns = np.nonzero(np.abs(picture(at(**recorded | {"0": pose})) - sunk).max(axis=-1) > 30)
        return columns.mean() + 0.5, rows.mean() + 0.5

    for pose in (LEAD, poses.mount((0, -2, 0)) @ LEAD):
        x, y, z = poses.transform(poses.invert(FRONT.world_from_camera), pose[:3, 3])
        assert middle_of_change(pose) == pytest.approx(FRONT.intrinsics[:2] * (x, y) / z + FRONT.intrinsics[2:], abs=2)


@pytest.mark.parametrize(
    ("shutter", "first", "last"),
    [
        ("ROLLING_TOP_TO_BOTTOM", np.s_[:3], np.s_[-3:]),
        ("ROLLING_BOTTOM_TO_TOP", np.s_[-3:], np.s_[:3]),
        ("ROLLING_LEFT_TO_RIGHT", np.s_[:, :3], np.s_[:, -3:]),
        ("ROLLING_RIGHT_TO_LEFT", np.s_[:, -3:], np.s_[:, :3]),
        ("GLOBAL", np.s_[:], None),
    ],
)
def test_a_shutter_sees_its_first_line_from_the_first_pose(client, shutter, first, last):
    spec = client.get_available_cameras(scene_id="drive").available_cameras[0].intrinsics
    spec.shutter_type = shutter
    start, end = (FRONT.world_from_camera @ poses.mount((0, 0, 0), (0, x, 0)) for x in (-0.02, 0.02))
    moving, *still = (
        decoded(client.render_rgb(**front(camera_intrinsics=spec, frame_end_us=30_000, sensor_pose=pose_pair(*pair))))
        for pair in ((start, end), (start, start), (end, end))
    )
    for lines, (own, other) in ((first, still), (last, still[::-1])):
        if lines is not None:
            assert np.abs(moving - own)[lines].mean() < 0.6 * np.abs(moving - other)[lines].mean()


def test_clients_at_once_get_their_own_pictures_and_a_bad_item_fails_alone(address, client):
    requests = [front(dynamic_objects=at(_0=poses.mount((0, y, 0)) @ LEAD)) for y in range(4)]
    alone = [client.render_rgb(**x).image_bytes for x in requests]
    assert len(set(alone)) == 4

    def batch(index):
        items = [
            {"camera_name": "bad", "request": front(scene_id="x")},
            {"camera_name": "a", "request": requests[index]},
        ]
        return connect(address).batch_render_rgb(items=items).items

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        for expected, (bad, good) in zip(alone * 2, threads.map(batch, [0, 1, 2, 3] * 2), strict=True):
            assert (good.camera_name, good.success, good.result.image_bytes) == ("a", True, expected)
            assert (bad.camera_name, bad.success) == ("bad", False) and bad.error_message.startswith("NOT_FOUND")


def test_a_sweep_is_deskewed_into_its_last_pose(client):
    def car(start, end):
        request = instant(start, frame_end_us=100_000, dynamic_objects=at(_0=poses.mount((8, 0, 0.75))))
        reply = client.render_lidar(**request | {"sensor_pose": pose_pair(start, end)})
        points = poses.transform(end, np.frombuffer(reply.point_xyzs_buffer, "<f4").reshape(reply.num_points, 3))
        intensities = np.frombuffer(reply.point_intensities_buffer, "<f4")
        assert len(intensities) == len(points) > 1000 and 0 <= intensities.min() < intensities.max() <= 1
        x, y, z = points.T
        assert np.median(np.abs(z[(np.abs(x) < 5) & (np.abs(y) < 3)])) < 0.1  # the road
        return np.median(points[(np.abs(x - 8) < 4) & (np.abs(y) < 2) & (z > 0.4), :2], axis=0)

    start, middle, end = (poses.mount((1 + x, 0, 1.9), (0, 0, x / 5)) for x in (-1, 0, 1))
    assert car(start, end) == pytest.approx(car(middle, middle), abs=0.15)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"scene_id": "../drive" + "é" * 9000}, "NOT_FOUND: there is no scene '../drive"),
        ({"camera_intrinsics": {"logical_id": "rear"}}, "NOT_FOUND: camera_intrinsics has no lens"),
        ({"insert_ego_mask": True}, "NOT_FOUND: this server has no ego masks"),
        ({"frame_start_us": 9_000_000, "frame_end_us": 2**64 - 1}, "OUT_OF_RANGE: 9000000 to"),
        ({"frame_end_us": 0}, "INVALID_ARGUMENT: frame_end_us must be after"),
        ({"frame_start_us": 5}, "INVALID_ARGUMENT: frame_end_us is before"),
        ({"resolution_w": 0}, "INVALID_ARGUMENT: resolution_w and resolution_h must be positive"),
        ({"resolution_h": 2**32 - 1}, "RESOURCE_EXHAUSTED: a picture of"),
        ({"image_format": "UNDEFINED"}, "INVALID_ARGUMENT: image_format must be"),
        ({"image_format": "AV1"}, "UNIMPLEMENTED: image_format must be"),
        ({"image_format": "JPEG", "image_quality": np.nan}, "INVALID_ARGUMENT: image_quality"),
        ({"sensor_pose": {}}, "INVALID_ARGUMENT: sensor_pose: a pose is missing"),
        ({"sensor_pose": pose_pair(poses.mount((np.nan, 0, 0)))}, "INVALID_ARGUMENT: sensor_pose: NaN"),
        ({"sensor_pose": pose_pair(poses.mount((4e5, 5e6, 0)))}, "INVALID_ARGUMENT: sensor_pose: it is 5.02e+06 m"),
        ({"dynamic_objects": at(bus=LEAD)}, "INVALID_ARGUMENT: dynamic_objects: there is no track 'bus'"),
        ({"dynamic_objects": at(_0=LEAD) * 2}, "INVALID_ARGUMENT: dynamic_objects: track '0' is listed 2 times"),
        ({"dynamic_objects": [{"track_id": "0"}]}, "INVALID_ARGUMENT: dynamic_objects: a pose is missing"),
    ],
)
def test_a_bad_request_gets_its_status_and_its_cause(client, changes, expected):
    assert refusal(client.render_rgb, **front(**changes)).startswith(expected)


def test_limits_and_failures_leave_the_server_answering(client, service, monkeypatch):
    good = client.render_rgb(**front())
    assert "33 pictures" in refusal(client.batch_render_rgb, items=[{"request": front()}] * 33)
    assert "batch's limit" in refusal(client.batch_render_rgb, items=[{"request": front(resolution_w=3200)}] * 11)
    assert refusal(client.render_lidar, **instant(LEAD, lidar_id="x")).startswith("NOT_FOUND")
    assert refusal(client.render_lidar, **instant(LEAD, output_mode=1)).startswith("UNIMPLEMENTED")
    with monkeypatch.context() as patch:
        patch.setattr(scene_module, "MAX_PROGRAMS", len(service.scenes["drive"]._renderers))
        assert refusal(client.render_rgb, **front(resolution_w=70)).startswith("RESOURCE_EXHAUSTED: this scene is")
        patch.setattr(drive := service.scenes["drive"].local.drive, "rig", dataclasses.replace(drive.rig, lidars={}))
        assert refusal(client.render_lidar, **instant(LEAD)).startswith("FAILED_PRECONDITION")
        patch.setattr(scene_module.Scene, "photograph", lambda *_: 1 / 0)
        assert refusal(client.render_rgb, **front()).startswith("INTERNAL")
    assert client.render_rgb(**front()) == good


def test_a_taken_port_and_two_runs_of_one_name_are_refused(service, address):
    with pytest.raises(InputError, match="already in use"), serving(service, port=int(address.split(":")[1])):
        pass
    with pytest.raises(InputError, match="would both be the scene 'drive'"):
        Service([RUN, RUN])


def test_edits_last_until_they_are_restored_and_a_bad_one_changes_nothing(client):
    def assets():
        return {x.id: x.asset_id for x in client.get_dynamic_objects(scene_id="drive").dynamic_objects}

    new, recorded = {"id": "new", "asset_id": "2", "trajectory": trajectory([0], NEAR[None])}, assets()
    swap = {"scene_id": "drive", "replace": [{"original_id": "0", "replacement_id": "1"}]}
    for insertions, status in (
        ([new | {"asset_id": "/etc/car.ply"}], "NOT_FOUND"),
        ([new | {"id": "1"}], "ALREADY_EXISTS"),
        ([new | {"trajectory": {}}], "INVALID_ARGUMENT"),
        ([new | {"object_size": {"size_x": 4, "size_y": 2, "size_z": np.nan}}], "INVALID_ARGUMENT"),
        ([new | {"id": f"n{i}"} for i in range(8)], "RESOURCE_EXHAUSTED"),
    ):
        assert refusal(client.edit_assets, **swap, insert=insertions).startswith(status)
    assert assets() == recorded
    assert client.edit_assets(**swap, insert=[new]).success and assets() == recorded | {"0": "1", "new": "2"}
    client.restore_model_parameters(scene_id="drive")
    assert assets() == recorded


@pytest.mark.slow
def test_pictures_are_the_simulators_with_edits_and_a_rolling_shutter(client):
    simulator, hidden = Simulator(RUN, {"spares": 2}), dict.fromkeys(range(5))
    new = {"id": "new", "asset_id": "2", "trajectory": trajectory([0, 10**6], np.array([NEAR, NEAR]))}
    client.edit_assets(scene_id="drive", replace=[{"original_id": "0", "replacement_id": "1"}], insert=[new])
    spec = client.get_available_cameras(scene_id="drive").available_cameras[0].intrinsics
    spec.shutter_type = "ROLLING_TOP_TO_BOTTOM"
    start, middle, end = (poses.mount((x, 0, 0)) @ FRONT.world_from_camera for x in (0, 0.2, 0.4))
    request = front(camera_intrinsics=spec, frame_end_us=39_000, sensor_pose=pose_pair(start, end))
    posed = decoded(client.render_rgb(**request, dynamic_objects=at(_0=LEAD, new=NEAR)))
    replayed = decoded(client.render_rgb(**request))
    client.restore_model_parameters(scene_id="drive")

    camera = {"own": dataclasses.replace(FRONT, world_from_camera=np.eye(4), readout=np.array([0, 0.04]))}
    track, still = DRIVE.actors[0].trajectory, np.zeros(6)
    for picture, actors in (
        (posed, hidden | {8: Posed(LEAD, still, 1)}),
        (replayed, {0: None, 8: Posed(track.at(0.0195), np.concatenate(track.velocity(0.0195)), 1)}),
    ):
        actors[9] = Posed(NEAR, still, 2)
        seen = simulator.step(0.0195, middle, twist(start, end, 0.039), sensors=camera, actors=actors)
        assert np.abs(picture - np.asarray(seen.cameras["own"].rgb)).max() <= 1


@pytest.mark.slow
def test_a_windshield_bends_the_view_and_a_lens_ends_at_its_widest_angle(client):
    """This windshield does no more than turn the camera."""
    model = {
        "principal_point_x": 31.5,
        "principal_point_y": 19.5,
        "reference_poly": 2,
        "angle_to_pixeldist_poly": [0, 40],
    }
    spec = {"resolution_w": 64, "resolution_h": 40, "ftheta_param": model}
    turned = pose_pair(FRONT.world_from_camera @ poses.mount((0, 0, 0), (0, -0.1, 0)))
    windshield = {"bivariate_windshield_model_param": {"horizontal_poly": [0.1, 1, 0], "vertical_poly": [0, 0, 1]}}
    plain, expected, warped = (
        decoded(client.render_rgb(**front(camera_intrinsics=spec) | changes))
        for changes in ({}, {"sensor_pose": turned}, {"camera_intrinsics": spec | windshield})
    )
    assert np.abs(warped - expected).mean() < 0.3 * np.abs(plain - expected).mean()
    narrow = decoded(client.render_rgb(**front(camera_intrinsics=spec | {"ftheta_param": model | {"max_angle": 0.4}})))
    np.testing.assert_array_equal(narrow.any(axis=-1), np.hypot(*(np.indices((40, 64)).T - (19.5, 31.5)).T) < 16)


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_the_command_serves_on_loopback_until_it_is_stopped(ending):
    command = [
        sys.executable,
        "-m",
        "nerfjax",
        "serve",
        f"--run={RUN.folder}/",
        f"--run={STORED}/kitti_clock",
        "--port=0",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("Serving drive, kitti_clock at 127.0.0.1:")
            assert connect(line.split()[4].rstrip(".")).get_loaded_scenes().loaded_instance_capacity == 2
        finally:
            process.send_signal(ending)
    assert process.returncode == 0
