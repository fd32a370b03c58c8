"""What AlpaSim and CARLA read from a scene's `.usdz`. Neither opens its splats."""

import hashlib
import json
import uuid
from typing import Any

import numpy as np
from numpy.polynomial import polynomial
from scipy.spatial.transform import Rotation

import nerfjax
from nerfjax.geometry import lens
from nerfjax.geometry.camera import Camera
from nerfjax.methods.drive.export.local import LocalDrive, Track, shutter
from nerfjax.methods.drive.trained import Drive

VEHICLE = {"centroid": [1.3, 0.0, 0.75], "dim": [4.6, 1.8, 1.5], "rot": [0.0, 0.0, 0.0]}
"""A saloon's box about its rear axle, since a log does not say what carried its sensors."""


def side_files(drive: Drive, scene_id: str) -> dict[str, bytes]:
    local = LocalDrive(drive)
    start, *_, end = local.microseconds(local.times)
    digest = hashlib.sha256(local.surfaces.tobytes() + scene_id.encode(errors="replace")).hexdigest()
    documents = {
        "metadata.yaml": {  # JSON is YAML too.
            "scene_id": scene_id,
            "version_string": f"nerfjax {nerfjax.__version__}",
            "training_date": "unknown",
            "dataset_hash": "unknown",
            "uuid": str(uuid.UUID(digest[:32], version=4)),
            "is_resumable": False,
            "sensors": {"camera_ids": [*drive.rig.cameras], "lidar_ids": [*drive.rig.lidars]},
            "logger": {},
            "time_range": {"start": start, "end": end},
        },
        "data_info.json": {
            "sequence_id": scene_id,
            "pose-range": {"start-timestamp_us": start, "end-timestamp_us": end},
        },
        "rig_trajectories.json": _rig(local, scene_id),
        "sequence_tracks.json": {"dummy_chunk_id": _tracks(local.tracks)},  # the key that CARLA looks for
    }
    files = {
        name: json.dumps(document, ensure_ascii=False, default=lambda x: x.tolist()).encode(errors="replace")
        for name, document in documents.items()
    }
    return files | {"mesh_ground.ply": local.ground_mesh().as_ply()}


def _rig(local: LocalDrive, scene_id: str) -> dict[str, Any]:
    trajectory = {
        "sequence_id": scene_id,
        "T_rig_worlds": local.rig_poses,
        "T_rig_world_timestamps_us": local.microseconds(local.times),
        "cameras_frame_timestamps_us": {name: _frames(local, camera) for name, camera in local.cameras.items()},
        "rig_bbox": VEHICLE,
    }
    calibrations = {
        name: {
            "sequence_id": scene_id,
            "logical_sensor_name": name,
            "unique_sensor_idx": index,
            "T_sensor_rig": camera.world_from_camera,
            "camera_model": {"type": "ftheta", "parameters": _nearest_ftheta(camera)},
        }
        for index, (name, camera) in enumerate(local.cameras.items())
    }
    return {
        "T_world_base": local.log_from_world,
        "world_to_nre": {"matrix": np.eye(4)},
        "rig_trajectories": [trajectory],
        "camera_calibrations": calibrations,
    }


def _frames(local: LocalDrive, camera: Camera) -> list[tuple[int, int]]:
    """When the shutter opens and closes. A client needs the rig's pose at both."""
    half, (first, *_, last) = np.abs(camera.readout).max() / 2, local.microseconds(local.times)
    spans = zip(local.microseconds(local.times[:-1] - half), local.microseconds(local.times[:-1] + half), strict=True)
    return [(start, max(end, start + 1)) for start, end in spans if first <= start and end <= last]


def _nearest_ftheta(camera: Camera) -> dict[str, Any]:
    """CARLA parses no other lens here. It draws with the exact one, which it gets from the server."""
    (fx, fy), centre = camera.intrinsics[:2], camera.intrinsics[2:]
    angles = np.linspace(0, np.pi / 2, 512, endpoint=False)
    positions, has_image = lens.distort(camera, np.column_stack([0 * angles, np.sin(angles), np.cos(angles)]))
    radii = fy * np.linalg.norm(positions, axis=1)
    corner = np.hypot(*np.maximum(centre, np.array([camera.width, camera.height]) - centre))
    seen = np.logical_and.accumulate(has_image & (radii <= corner)) | (np.arange(512) < 6)
    angles, radii, powers = angles[seen], radii[seen], [1, 2, 3, 4, 5]
    return {
        "resolution": [camera.width, camera.height],
        "shutter_type": shutter(camera),
        "external_distortion_parameters": None,
        "principal_point": centre - 0.5,
        "reference_poly": "PIXELDIST_TO_ANGLE",
        "pixeldist_to_angle_poly": polynomial.polyfit(radii, angles, powers),
        "angle_to_pixeldist_poly": polynomial.polyfit(angles, radii, powers),
        "max_angle": angles[-1],
        "linear_cde": [fx / fy, 0.0, 0.0],
    }


def _tracks(tracks: dict[str, Track]) -> dict[str, Any]:
    rows = tracks.values()
    columns = {
        "tracks_id": [*tracks],
        "tracks_label_class": [x.kind for x in rows],
        "tracks_flags": ["DYNAMIC|CONTROLLABLE"] * len(rows),
        "tracks_timestamps_us": [x.microseconds for x in rows],
        "tracks_poses": [
            np.hstack([x.poses[:, :3, 3], Rotation.from_matrix(x.poses[:, :3, :3]).as_quat()]) for x in rows
        ],
    }
    return {"tracks_data": columns, "cuboidtracks_data": {"cuboids_dims": [x.actor.size for x in rows]}}
