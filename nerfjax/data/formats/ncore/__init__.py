"""NCore v4, read with NVIDIA's library: `<sequence>.ncore4[-<group>].zarr[.itar]`, and perhaps a JSON index."""

import collections
import contextlib
import functools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nerfjax.data.capture import Frame
from nerfjax.data.drive import Actor, Rig, Sweep, is_held_out
from nerfjax.data.formats.blame import blaming
from nerfjax.data.formats.drive_log import Box, DriveLog, actors_of, frame_numbers
from nerfjax.data.formats.ncore.cameras import StoredImage, ego_mask, read_camera
from nerfjax.data.formats.ncore.lidars import read_lidar
from nerfjax.geometry import poses
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.runtime.environment import import_extra
from nerfjax.runtime.errors import InputError

LOOKS_FOR = "*.ncore4*.zarr.itar (NCore v4)"

_STORES = ("*.ncore4*.zarr.itar", "*.ncore4*.zarr")


def read(source: Path) -> DriveLog | None:
    """Reads a sequence, given its index, any of its stores, or a folder that holds no other."""
    stores = _stores(source)
    if not stores:
        return None
    logging.getLogger("ncore").setLevel(logging.WARNING)
    with _blaming_damage(source):
        notes: list[str] = []
        return _read_sequence(_open(stores, notes), source, notes)


def _stores(source: Path) -> list[Path]:
    is_store = any(map(source.match, _STORES))
    folder = source.parent if is_store or source.is_file() else source
    sequences = collections.defaultdict(list)
    for store in sorted(path for pattern in _STORES for path in folder.glob(pattern)):
        sequences[store.name.partition(".ncore4")[0]].append(store)
    if is_store:
        return sequences[source.name.partition(".ncore4")[0]]
    if source.is_file():
        return [source] if source.suffix == ".json" and b'"component_stores"' in source.read_bytes() else []
    if len(sequences) > 1:
        listed = ", ".join(stores[0].name for stores in sequences.values())
        raise InputError(f"{source}: holds {len(sequences)} NCore sequences. Give one of them: {listed}")
    return next(iter(sequences.values()), [])


@contextlib.contextmanager
def _blaming_damage(source: Path) -> Iterator[None]:
    """The library reports a damaged or incomplete store with whichever exception it meets first."""
    with blaming(source):
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"not a whole NCore v4 sequence ({error!r}). Copy or convert it again") from error


def _open(stores: list[Path], notes: list[str]) -> Any:
    v4 = import_extra("ncore.data.v4", "ncore")
    reader = v4.SequenceComponentGroupsReader(stores)

    def instance(component: Any, required: str = "") -> str | None:
        names = sorted(reader.open_component_readers(component.Reader), key=lambda name: (name != "default", name))
        if required and not names:
            raise InputError(f"the {required} is missing. Put all of the sequence's stores in one folder")
        if names[1:]:
            notes.append(f"Not used: the {component.COMPONENT_NAME} {', '.join(names[1:])}. Read {names[0]}.")
        return names[0] if names else None

    for component in ("RadarSensorComponent", "PointCloudsComponent", "CameraLabelsComponent"):
        if (kind := getattr(v4, component, None)) and (unused := reader.open_component_readers(kind.Reader)):
            notes.append(f"Not used: the {kind.COMPONENT_NAME} {', '.join(sorted(unused))}.")
    required = instance(v4.PosesComponent, "pose component"), instance(v4.IntrinsicsComponent, "calibration")
    return v4.SequenceLoaderV4(reader, *required, instance(v4.MasksComponent), instance(v4.CuboidsComponent))


def _read_sequence(sequence: Any, source: Path, notes: list[str]) -> DriveLog:
    ego = _read_ego(sequence.pose_graph)
    cameras = _sensors(sequence.camera_ids, sequence.get_camera_sensor)
    lidars = _sensors(sequence.lidar_ids, sequence.get_lidar_sensor)
    if not cameras:
        raise InputError("it has no camera frames. Put all of the sequence's stores in one folder")
    for name, sensor in (cameras | lidars).items():
        if extra := sensor.get_frame_generic_data_names(0):
            notes.append(f"Not used: the {', '.join(sorted(extra))} of {name}'s frames.")
    start = min(_times(sensor)[0] for sensor in (*cameras.values(), *lidars.values()))
    spinning = {
        name: read_lidar(sensor, [i for i, number, _ in _moments(sensor, start) if not is_held_out(number)], notes)
        for name, sensor in lidars.items()
    }
    rig = Rig(
        {name: read_camera(sensor, notes) for name, sensor in cameras.items()},
        {name: lidar for name, (lidar, _) in spinning.items()},
    )
    frames, sweeps = [], []
    for name, sensor in cameras.items():
        mask = ego_mask(sensor, notes)
        for index, number, time in _moments(sensor, start):
            camera, image = rig.camera(name, ego, time), StoredImage(source, sensor, index)
            frames.append(Frame(f"{name}/{number:06}.png", camera, image, mask, is_held_out(number), number))
    for name, sensor in lidars.items():
        read_returns = _blaming_damage(source)(spinning[name][1])
        for index, number, time in _moments(sensor, start):
            returns = functools.partial(read_returns, index)
            sweeps.append(
                Sweep(f"{name}/{number:06}", rig.lidar(name, ego, time), returns, is_held_out(number), number)
            )
    actors, files = (
        _read_actors(sequence, notes),
        (*map(Path, map(str, sequence.sequence_paths)), *[source] * source.is_file()),
    )
    return DriveLog("ncore", source, ego, rig, frames, sweeps, actors, notes=notes, files=files)


def _read_ego(graph: Any) -> Trajectory:
    edge = graph.get_edge("rig", "world") or graph.get_edge("world", "rig")
    if edge is None or edge.timestamps_us is None:
        raise InputError("its poses have no trajectory from 'rig' to 'world'")
    return Trajectory.from_poses(edge.timestamps_us / 1e6, graph.evaluate_poses("rig", "world", edge.timestamps_us))


def _sensors(names: list[str], open_sensor: Any) -> dict[str, Any]:
    sensors = {}
    for name in sorted(names):
        try:
            sensor = open_sensor(name)
        except KeyError:
            raise InputError(f"the calibration of {name!r} is missing: it has no intrinsics") from None
        if name not in sensor.pose_graph.nodes or sensor.T_sensor_rig is None:
            raise InputError(f"the calibration of {name!r} is missing: it has no fixed pose on the rig")
        if sensor.frames_count:
            sensors[name] = sensor
    return sensors


def _times(sensor: Any) -> np.ndarray:
    return sensor.frames_timestamps_us.mean(axis=1) / 1e6


def _moments(sensor: Any, start: float) -> Iterator[tuple[int, int, float]]:
    """Each frame's index, number and time."""
    times = _times(sensor)
    return zip(range(len(times)), frame_numbers(times, start), times.tolist(), strict=True)


def _read_actors(sequence: Any, notes: list[str]) -> list[Actor]:
    boxes = []
    for seen in sequence.get_cuboid_track_observations():
        stamp = np.array(seen.reference_frame_timestamp_us, np.uint64)
        world_from_frame = sequence.pose_graph.evaluate_poses(seen.reference_frame_id, "world", stamp)
        pose = world_from_frame @ poses.mount(seen.bbox3.centroid, seen.bbox3.rot)
        boxes.append(Box(seen.track_id, seen.class_id, seen.timestamp_us / 1e6, pose, seen.bbox3.dim))
    return actors_of(boxes, notes)
