"""The wire format, held by bytes that were put together by hand from NuRec's field numbers."""

import io
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("grpc")

from nerfjax.serving import images, protocol
from nerfjax.serving.protocol import messages

POSE = "0a0f 0d0000803f 1500000040 1d00004040  1214 0d0000003f 15000000bf 1d0000003f 250000003f"  # 39 bytes
PAIR = f"0a27 {POSE} 1227 {POSE}"  # 82 bytes
A_POSE = {"vec": {"x": 1, "y": 2, "z": 3}, "quat": {"w": 0.5, "x": -0.5, "y": 0.5, "z": 0.5}}
A_PAIR = {"start_pose": A_POSE, "end_pose": A_POSE}
PATH, A_PATH = f"0a32 0a27 {POSE} 11 0700000000000000", {"poses": [{"pose": A_POSE, "timestamp_us": 7}]}  # 52 bytes
TRACK = f"0a0137 1203627573 1a34 {PATH} 220f 0d00008040 1500000040 1d0000803f 2a0131"  # 82 bytes
A_TRACK = {
    "id": "7",
    "semantic_class": "bus",
    "trajectory": A_PATH,
    "object_size": {"size_x": 4, "size_y": 2, "size_z": 1},
    "asset_id": "1",
}
ONE, TWO, THREE, FOUR, FIVE, SIX, SEVEN = (struct.pack("<d", x).hex() for x in range(1, 8))
CENTRE = {"principal_point_x": 1, "principal_point_y": 2}
OPENCV = CENTRE | {"focal_length_x": 3, "focal_length_y": 4, "radial_coeffs": [5]}
AN_OPENCV = f"09{ONE} 11{TWO} 19{THREE} 21{FOUR} 2a08{FIVE}"  # 46 bytes
ACTORS = [{"track_id": "7", "pose_pair": A_PAIR}]

CASES = [
    (
        "RGBRenderRequest",
        f"0a0173 10c002 188004 2203 2a0166 29 40420f0000000000 31 70b70f0000000000 3a52 {PAIR}"
        f"4257 0a0137 1252 {PAIR} 4802 550000be42 5801",
        {"scene_id": "s", "resolution_h": 320, "resolution_w": 512, "camera_intrinsics": {"logical_id": "f"}}
        | {"frame_start_us": 1_000_000, "frame_end_us": 1_030_000, "sensor_pose": A_PAIR, "dynamic_objects": ACTORS}
        | {"image_format": "JPEG", "image_quality": 95, "insert_ego_mask": True},
    ),
    ("RGBRenderRequest", "4804", {"image_format": "RGB_UINT8_PLANAR"}),
    (
        "CameraSpec",
        f"124e 09{ONE} 11{TWO} 1802 2208{THREE} 2a08{FOUR} 31{FIVE} 3a1b 09{SIX} 11{SEVEN} 19{ONE}"
        f"38b808 40800f 4803 5214 1208{ONE} 1a08{TWO}",
        {
            "ftheta_param": CENTRE
            | {"reference_poly": "ANGLE_TO_PIXELDIST", "pixeldist_to_angle_poly": [3], "angle_to_pixeldist_poly": [4]}
            | {"max_angle": 5, "linear_cde": {"linear_c": 6, "linear_d": 7, "linear_e": 1}},
            "resolution_h": 1080,
            "resolution_w": 1920,
            "shutter_type": "ROLLING_BOTTOM_TO_TOP",
            "bivariate_windshield_model_param": {"horizontal_poly": [1], "vertical_poly": [2]},
        },
    ),
    (
        "CameraSpec",
        f"1a42 {AN_OPENCV} 3208{SIX} 3a08{SEVEN} 4805",
        {
            "opencv_pinhole_param": OPENCV | {"tangential_coeffs": [6], "thin_prism_coeffs": [7]},
            "shutter_type": "GLOBAL",
        },
    ),
    ("CameraSpec", f"2237 {AN_OPENCV} 31{SIX}", {"opencv_fisheye_param": OPENCV | {"max_angle": 6}}),
    (
        "BatchRGBRenderRequest",
        "0a08 0a0166 1203 0a0173",
        {"items": [{"camera_name": "f", "request": {"scene_id": "s"}}]},
    ),
    (
        "BatchRGBRenderReturn",
        "0a0d 0a0166 1203 0a01ff 1801 220165",
        {"items": [{"camera_name": "f", "result": {"image_bytes": b"\xff"}, "success": True, "error_message": "e"}]},
    ),
    (
        "LidarRenderRequest",
        f"0a0173 19 0100000000000000 21 0200000000000000 2a52 {PAIR} 3257 0a0137 1252 {PAIR} 42016c 4801",
        {"scene_id": "s", "frame_start_us": 1, "frame_end_us": 2, "sensor_pose": A_PAIR, "dynamic_objects": ACTORS}
        | {"lidar_id": "l", "output_mode": "PER_RAY"},
    ),
    (
        "LidarRenderReturn",
        "1801 220161 2a0162",
        {"num_points": 1, "point_xyzs_buffer": b"a", "point_intensities_buffer": b"b"},
    ),
    (
        "AvailableCamerasReturn",
        f"0a30 0a02 3801 1227 {POSE} 1a0166",
        {"available_cameras": [{"intrinsics": {"resolution_h": 1}, "rig_to_camera": A_POSE, "logical_id": "f"}]},
    ),
    ("AvailableTrajectoriesReturn", f"0a36 1234 {PATH}", {"available_trajectories": [{"trajectory": A_PATH}]}),
    ("AvailableDynamicObjectsReturn", f"0a52 {TRACK}", {"dynamic_objects": [A_TRACK]}),
    (
        "EditAssetsRequest",
        f"0a0173 1206 0a0130 120131 1a52 {TRACK}",
        {"scene_id": "s", "replace": [{"original_id": "0", "replacement_id": "1"}], "insert": [A_TRACK]},
    ),
    ("EditAssetsResponse", "0801 12016d", {"success": True, "message": "m"}),
    (
        "LoadedScenesReturn",
        "0a07 0a0173 1001 1802 1003",
        {"scenes": [{"scene_id": "s", "loaded_instance_count": 1, "reusable_instance_count": 2}]}
        | {"loaded_instance_capacity": 3},
    ),
]


@pytest.mark.parametrize(("name", "wire", "fields"), CASES, ids=[case[0] for case in CASES])
def test_a_message_is_these_bytes(name, wire, fields):
    assert getattr(messages, name)(**fields).SerializeToString().hex() == wire.replace(" ", "")


def test_a_pose_turns_and_then_moves():
    (matrix,) = protocol.read_poses([messages.Pose.FromString(bytes.fromhex(POSE))])
    np.testing.assert_allclose(matrix[:3], [[0, -1, 0, 1], [0, 0, 1, 2], [-1, 0, 0, 3]], atol=1e-9)
    np.testing.assert_allclose(protocol.read_poses([messages.Pose(**protocol.pose(matrix))]), [matrix], atol=1e-9)


def test_the_descriptor_is_that_of_the_proto(tmp_path):
    pytest.importorskip("grpc_tools")
    folder = Path(protocol.__file__).parent
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--descriptor_set_out={tmp_path / 'a'}"]
    subprocess.run([*protoc, "sensorsim.proto"], cwd=folder, check=True)
    assert (tmp_path / "a").read_bytes() == (folder / "sensorsim.binpb").read_bytes()


@pytest.mark.parametrize("size", [(1080, 1920), (701, 1001), (20, 8192 * 4)])
def test_a_jpeg_made_in_strips_has_the_pixels_of_a_plain_one(size):
    pixels = np.random.default_rng(0).integers(256, size=(*size, 4), dtype=np.uint8)
    Image.fromarray(pixels[..., :3]).save(plain := io.BytesIO(), "JPEG", quality=95)
    joined = images.jpeg(pixels, 95)
    assert b"\xff\xdd" in joined[:1000]
    np.testing.assert_array_equal(Image.open(io.BytesIO(joined)), Image.open(plain))
