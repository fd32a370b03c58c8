"""A small drive in NumPy, and any drive written as nuScenes, PandaSet or Argoverse 2 would have it."""

import dataclasses
import functools
import gzip
import json
import pickle

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from nerfjax import Actor, Camera, Capture, Frame, Lidar, Returns, Rig, Sweep, Trajectory
from nerfjax.data.media.images import load_view
from nerfjax.geometry import poses
from nerfjax.geometry.boxes import crossing

EPOCH, ORIGIN = 1.55e9, np.array([400.0, 1200, 0])
ELEVATIONS = np.radians([6, 2, 0, -1, -1.5, -2, -3, -4, -5, -7, -10, -15])
TOP = Lidar(poses.mount((1, 0, 1.9)), ELEVATIONS, 240)
FRONT = Camera(poses.mount((1.5, 0, 1.5)) @ poses.BODY_FROM_CAMERA, np.array([20.0, 21, 16.2, 9.1]), 32, 18)
LEFT = Camera(poses.mount((1, 0.4, 1.5), (0, 0, 1.5)) @ poses.BODY_FROM_CAMERA, np.array([20.0, 20, 9, 16]), 18, 32)


def path(start, speed, turning):
    times = np.arange(-100, 500) / 500
    headings = start[3] + turning * times
    steps = speed / 500 * np.column_stack([np.cos(headings), np.sin(headings), 0 * times])
    turns = Rotation.from_euler("z", headings[:, None]).as_matrix()
    return Trajectory.from_poses(times, poses.from_parts(turns, ORIGIN + start[:3] + steps.cumsum(axis=0)))


EGO = path(np.array([0, 0, 0, 0.3]), 10, 0.02)
ACTORS = [
    Actor("b2c3", "car", (4.4, 1.8, 1.6), path(np.array([-12, -1, 0.8, 0.3]), 15, 0)),
    Actor("a1b2", "pedestrian", (0.6, 0.7, 1.8), path(np.array([15, 12, 0.9, 2]), 1, 0)),
]


def scanned(lidar, mount):
    """The ground, the actors, and whatever is 30 m away."""
    times = lidar.time + lidar.delays(lidar.azimuths)
    moving = poses.compose(EGO.at(times), mount)
    origins, rays = moving[:, :3, 3], poses.rotate(moving, lidar.directions())
    ranges = np.minimum(origins[:, 2] / np.maximum(-rays[..., 2], 1e-6), 30)
    for actor in ACTORS:
        box_from_world = poses.invert(actor.trajectory.at(times))
        starts = poses.transform(box_from_world, origins)
        ends = starts + poses.rotate(box_from_world, rays)
        enters, leaves = crossing(np.outer((-0.49, 0.49), actor.size), starts, ends)
        ranges = np.where((enters > 0) & (enters < leaves), np.minimum(enters, ranges), ranges)
    return Returns.from_grid(lidar, ranges, np.full(ranges.shape, 0.2) + 0.4 * (ranges < 30))


def small_drive(cameras=(FRONT, LEFT), lidars=(TOP,)):
    """Each camera is 20 ms after the one before."""
    rig = Rig(dict(zip(("front", "left"), cameras, strict=False)), dict(zip(("top", "low"), lidars, strict=False)))
    frames, sweeps = [], []
    for i, (name, camera) in enumerate(rig.cameras.items()):
        for n in range(7):
            image = np.full((camera.height, camera.width, 3), 30 * n, np.uint8)
            frames.append(Frame(f"{name}/{n}", rig.camera(name, EGO, n / 10 + i / 50), image, None, n % 4 == 2, n))
    for name, mounted in rig.lidars.items():
        for n in range(7):
            lidar = rig.lidar(name, EGO, n / 10)
            sweeps.append(Sweep(f"{name}/{n}", lidar, scanned(lidar, mounted.world_from_lidar), n % 4 == 2, n))
    return Capture(frames, ego=EGO, rig=rig, sweeps=sweeps, actors=ACTORS)


usual_drive = functools.cache(small_drive)


def parts(pose):
    return np.roll(Rotation.from_matrix(pose[:3, :3]).as_quat(), 1).tolist(), pose[:3, 3].tolist()


def save(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Frame):
        Image.fromarray(load_view(content).rgba[..., :3]).save(file, quality=95)
    else:
        file.write_bytes(content if isinstance(content, bytes) else json.dumps(content, indent=0).encode())


def of_sensor(items, sensor):
    return [x for x in items if (x.camera if isinstance(x, Frame) else x.lidar).sensor == sensor]


def boxes(drive, sweep, stamp, as_scanned):
    """`as_scanned` puts each where the LiDAR met it, as a person who labels a sweep does."""
    for actor in drive.actors:
        x, y, _ = poses.transform(poses.invert(sweep.lidar.world_from_lidar), actor.trajectory.at(stamp)[:3, 3])
        if actor.is_present(stamp):
            time = sweep.lidar.time + sweep.lidar.delays(np.arctan2(y, x)) if as_scanned else stamp
            yield actor, np.asarray(actor.trajectory.at(time))


def write_nuscenes(drive, root, scenes=("scene-0001",), lyft=False, as_scanned=False):
    """Every other frame is a keyframe. Each scene is the same drive, with tokens of its own."""
    names = "calibrated_sensor category ego_pose instance sample sample_annotation sample_data scene sensor"
    tables = {name: [] for name in names.split()}
    tables["category"] = [{"token": label, "name": label} for label in {x.label for x in drive.actors}]
    tables["instance"] = [{"token": str(x.id), "category_token": x.label} for x in drive.actors]
    turn = poses.mount((0, 0, 0), (0, 0, np.pi * lyft))

    def posed(pose, **fields):
        return dict(zip(("rotation", "translation"), parts(np.asarray(pose)), strict=True)) | fields

    for name, sensor in (drive.rig.cameras | drive.rig.lidars).items():
        is_camera, matrix = isinstance(sensor, Camera), []
        if is_camera:
            fx, fy, cx, cy = sensor.intrinsics.tolist()
            matrix = [[fx, 0, cx - 0.5], [0, fy, cy - 0.5], [0, 0, 1]]
        modality, mount = (
            ("camera", sensor.world_from_camera) if is_camera else ("lidar", sensor.world_from_lidar @ turn)
        )
        tables["sensor"].append({"token": name, "channel": f"{modality[:3]}_{name}".upper(), "modality": modality})
        tables["calibrated_sensor"].append(posed(mount, token=name, sensor_token=name, camera_intrinsic=matrix))

    def add(scene, sensor, number, time, filename, content, **fields):
        token, stamp = f"{scene}{sensor}{number}", round(1e6 * (EPOCH + time))
        tables["ego_pose"].append(posed(drive.ego.at(time), token=token, timestamp=0 if lyft else stamp))
        links = {"sample_token": f"{scene}{number // 2}", "ego_pose_token": token, "calibrated_sensor_token": sensor}
        tables["sample_data"].append({"token": token, "timestamp": stamp, "filename": filename, **links, **fields})
        save(root / (f"train_{filename}" if lyft else filename), content)

    for scene in scenes:
        tables["scene"].append({"token": f"t{scene}", "name": scene})
        for frame in drive.frames:
            name, (n, camera) = [*drive.rig.cameras][int(frame.camera.sensor)], (frame.number, frame.camera)
            file = f"{'images' if lyft else 'sweeps' if n % 2 else 'samples'}/{scene}_{name}_{n}.jpg"
            add(scene, name, n, camera.time, file, frame, width=camera.width, height=camera.height)
        for sweep in of_sensor(drive.sweeps, 0):
            (name, mounted), n, scan = next(iter(drive.rig.lidars.items())), sweep.number, sweep.scan(drive.ego)
            end, order = sweep.lidar.time + mounted.period / 2, np.lexsort((-scan.beams, scan.columns))
            points = poses.transform(poses.invert(drive.ego.at(end) @ mounted.world_from_lidar @ turn), scan.points)
            rings = 0 * scan.beams + 1 if lyft else mounted.beams - 1 - scan.beams
            rows = np.column_stack([points, 255 * scan.intensities, rings])[order].astype("<f4")
            file = f"lidar/host-{scene}_{n}.bin" if lyft else f"{'sweeps' if n % 2 else 'samples'}/{scene}_{n}.pcd.bin"
            add(scene, name, n, end, file, rows.tobytes())
            if n % 2 == 0:
                sample = f"{scene}{n // 2}"
                tables["sample"].append({"token": sample, "scene_token": f"t{scene}", "timestamp": 1e6 * (EPOCH + end)})
                for actor, pose in boxes(drive, sweep, end, as_scanned):
                    box = posed(pose, token=f"{sample}{actor.id}", size=actor.size[[1, 0, 2]].tolist())
                    tables["sample_annotation"].append(box | {"sample_token": sample, "instance_token": str(actor.id)})
    for name, records in tables.items():
        save(root / ("train_data" if lyft else "v1.0-mini") / f"{name}.json", records)
    return root


def pickled_table(columns):
    """As pandas 1.0 pickles a DataFrame, with a block for each column."""

    def value(x):
        return pickle.dumps(x, 3)[2:-1]

    def mapping(**items):
        return b"}(" + b"".join(value(key) + x for key, x in items.items()) + b"u"

    names = mapping(data=value(np.array([*columns], object)))
    axes = b"](cpandas.core.indexes.base\n_new_Index\ncpandas.core.indexes.base\nIndex\n" + names + b"\x86Re"
    arrays = (np.asarray(x, object if np.asarray(x).dtype.kind == "U" else None) for x in columns.values())
    blocks = [{"values": x[None], "mgr_locs": slice(i, i + 1, 1)} for i, x in enumerate(arrays)]
    state = b"(NNN" + mapping(**{"0.14.1": mapping(axes=axes, blocks=value(blocks))}) + b"t"
    manager = b"cpandas.core.internals.managers\nBlockManager\n)\x81" + state + b"b"
    return gzip.compress(b"\x80\x03cpandas.core.frame\nDataFrame\n)\x81" + mapping(_data=manager) + b"b.", 1)


def write_pandaset(drive, root, on_ground=False, as_scanned=False):
    """The LiDAR's poses are its own, with y forward, or else as in the dataset: on the ground, at another time."""
    mounted, sweeps = next(iter(drive.rig.lidars.values())), of_sensor(drive.sweeps, 0)
    stamps, sideways = [x.lidar.time + mounted.period / 2 for x in sweeps], poses.mount((0, 0, 0), (0, 0, -np.pi / 2))

    def stream(folder, times, places):
        records = [
            {"heading": dict(zip("wxyz", quat, strict=True)), "position": dict(zip("xyz", position, strict=True))}
            for quat, position in map(parts, places)
        ]
        save(folder / "poses.json", records)
        save(folder / "timestamps.json", [EPOCH + time for time in times])

    logged = drive.ego.at(np.array(stamps) - 0.1 * on_ground) @ (np.eye(4) if on_ground else mounted.world_from_lidar)
    stream(root / "lidar", stamps, logged @ sideways)
    for sensor, (name, camera) in enumerate(drive.rig.cameras.items()):
        folder, frames = root / "camera" / f"{name}_camera", of_sensor(drive.frames, sensor)
        stream(folder, [x.camera.time for x in frames], [x.camera.world_from_camera for x in frames])
        intrinsics = (camera.intrinsics - (0, 0, 0.5, 0.5)).tolist()
        save(folder / "intrinsics.json", dict(zip(("fx", "fy", "cx", "cy"), intrinsics, strict=True)))
        for frame in frames:
            save(folder / f"{frame.number:02}.jpg", frame)
    for sweep, stamp in zip(sweeps, stamps, strict=True):
        scan, file = sweep.scan(drive.ego), f"{sweep.number:02}.pkl.gz"
        rows = np.column_stack([scan.points, 255 * scan.intensities, EPOCH + scan.times, 0 * scan.times])
        rows = np.vstack([rows, np.add(rows[:50], (1, 1, 1, 0, 0, 1))])
        save(root / "lidar" / file, pickled_table(dict(zip("xyzitd", rows.T, strict=True))))
        labels = [
            (f"{x.id}{'-twin' * lidar}", x.label, np.arctan2(-pose[0, 0], pose[1, 0]), *pose[:3, 3], *x.size, lidar)
            for x, pose in boxes(drive, sweep, stamp, as_scanned)
            for lidar in (0, 1)
        ]
        names = ["uuid", "label", "yaw", *(f"position.{x}" for x in "xyz"), *(f"dimensions.{x}" for x in "yxz")]
        columns = dict(zip([*names, "cuboids.sensor_id"], zip(*labels, strict=True), strict=True))
        save(root / "annotations/cuboids" / file, pickled_table(columns))
    return root


def write_argoverse(drive, root, as_scanned=False):
    import pyarrow.feather

    def table(name, records):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        build = pyarrow.table if isinstance(records, dict) else pyarrow.Table.from_pylist
        pyarrow.feather.write_feather(build(records), root / name)

    def posed(pose, **fields):
        quat, position = parts(np.asarray(pose))
        return fields | dict(zip(("qw", "qx", "qy", "qz", "tx_m", "ty_m", "tz_m"), quat + position, strict=True))

    def nanoseconds(time):
        return int(EPOCH) * 10**9 + round(1e9 * time)

    cameras = {f"ring_{name}": camera for name, camera in drive.rig.cameras.items()}
    mounts = {name: x.world_from_camera for name, x in cameras.items()}
    mounts |= zip(("up_lidar", "down_lidar"), (x.world_from_lidar for x in drive.rig.lidars.values()), strict=False)
    table("calibration/egovehicle_SE3_sensor.feather", [posed(x, sensor_name=name) for name, x in mounts.items()])
    keys = "sensor_name", "fx_px", "fy_px", "cx_px", "cy_px", "width_px", "height_px", "k1"
    rows = [(name, *x.intrinsics - (0, 0, 0.5, 0.5), x.width, x.height, -0.28) for name, x in cameras.items()]
    table("calibration/intrinsics.feather", [dict(zip(keys, row, strict=True)) for row in rows])
    times = np.arange(-0.1, drive.frames[-1].camera.time + 0.1, 0.01)
    logged = [posed(x, timestamp_ns=nanoseconds(time)) for time, x in zip(times, drive.ego.at(times), strict=True)]
    table("city_SE3_egovehicle.feather", [*logged, logged[0] | {"timestamp_ns": logged[0]["timestamp_ns"] + 1}])
    for frame in drive.frames:
        name = [*cameras][int(frame.camera.sensor)]
        save(root / f"sensors/cameras/{name}/{nanoseconds(frame.camera.time)}.jpg", frame)
    labels = []
    for sweep in of_sensor(drive.sweeps, 0):
        start = sweep.lidar.time - sweep.lidar.period / 2 - 0.002
        scans, ego_from_world = (
            [x.scan(drive.ego) for x in drive.sweeps if x.number == sweep.number],
            np.linalg.inv(drive.ego.at(start)),
        )
        points = poses.transform(ego_from_world, np.vstack([x.points for x in scans])).astype(np.float32)
        columns = {
            **dict(zip("xyz", points.T, strict=True)),
            "intensity": np.hstack([np.rint(255 * x.intensities) for x in scans]).astype(np.uint8),
            "laser_number": np.hstack([x.beams + 32 * i for i, x in enumerate(scans)]).astype(np.uint8),
            "offset_ns": np.hstack([np.rint(1e9 * (x.times - start)) for x in scans]).astype(np.int32),
        }
        table(f"sensors/lidar/{nanoseconds(start)}.feather", columns)
        for actor, pose in boxes(drive, sweep, start, as_scanned):
            size = dict(zip(("length_m", "width_m", "height_m"), actor.size, strict=True))
            names = {"track_uuid": str(actor.id), "category": actor.label, "timestamp_ns": nanoseconds(start)}
            labels.append(posed(ego_from_world @ pose, **names, **size))
    table("annotations.feather", labels)
    return root


def without_grids(drive):
    """Its sweeps have neither a table of beams nor columns, and their returns no beams."""

    def bare(lidar):
        return Lidar(lidar.world_from_lidar, period=lidar.period, time=lidar.time, sensor=lidar.sensor)

    sweeps = [dataclasses.replace(x, lidar=bare(x.lidar), returns=Returns(*x.read()[:2])) for x in drive.sweeps]
    return {"rig": Rig(drive.rig.cameras, {name: bare(x) for name, x in drive.rig.lidars.items()}), "sweeps": sweeps}
