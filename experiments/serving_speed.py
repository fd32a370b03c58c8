"""How fast does the server answer over loopback, and does it stay as it is under load? Clients are processes.

python -m experiments.serving_speed --run=runs/kitti

Requests are as AlpaSim makes them: four cameras with a rolling shutter of 30 ms, every actor posed, and JPEG at 95.
"""

import concurrent.futures
import itertools
import json
import multiprocessing
import resource
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import app, flags, logging

from nerfjax.geometry import poses
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.runtime import environment
from nerfjax.runtime.transfers import through_pinned_memory
from nerfjax.serving import images
from nerfjax.serving.protocol import SERVICES, grpc, messages, pose_pair
from nerfjax.serving.scene import Scene
from nerfjax.serving.server import serving
from nerfjax.serving.service import Service
from nerfjax.training.run import Run

_RUN = flags.DEFINE_string("run", None, "Of the drive method.", required=True)
_BATCHES = flags.DEFINE_integer("batches", 150, "How many are timed, for each kind of lens.")
_WIDTH = flags.DEFINE_integer("width", 1920, "Of their pictures, which are 16:9.")
_REQUESTS = flags.DEFINE_integer("requests", 10_000, "Of one picture each, shared among the clients.")
_SMALL_WIDTH = flags.DEFINE_integer("small_width", 568, "Of those pictures. AlpaSim's default comes to 568.")
_MOMENTS = flags.DEFINE_integer("moments", 20, "Along the drive, which the requests go round.")
_PICTURES = flags.DEFINE_string("pictures", None, "A folder for one batch of each kind.")

CLIENTS, ROUNDS, SHUTTER = 4, 10, 0.03
CAMERAS = {"front_wide": (0, 120), "front_tele": (0, 30), "cross_left": (55, 120), "cross_right": (-55, 120)}
"""Degrees: the heading, and the field of view."""


def spec(lens: str, degrees: float) -> dict[str, Any]:
    half, centre = np.radians(degrees) / 2, {"principal_point_x": 960, "principal_point_y": 540}
    if lens == "pinhole":
        model: dict[str, Any] = {
            "opencv_pinhole_param": centre | dict.fromkeys(("focal_length_x", "focal_length_y"), 960 / np.tan(half))
        }
    else:
        polynomial = {"reference_poly": "ANGLE_TO_PIXELDIST", "angle_to_pixeldist_poly": [0, 960 / half]}
        model = {"ftheta_param": {**centre, **polynomial}}
    return {"resolution_w": 1920, "resolution_h": 1080, "shutter_type": "ROLLING_TOP_TO_BOTTOM", **model}


def batches(name: str, scene: Scene, lens: str, width: int) -> list[Any]:
    local, made = scene.local, []
    rig = Trajectory.from_poses(local.times, local.rig_poses)
    for start in np.linspace(local.times[0], local.times[-1] - SHUTTER, _MOMENTS.value):
        span = np.array([start, start + SHUTTER])
        frame: dict[str, Any] = dict(zip(("frame_start_us", "frame_end_us"), local.microseconds(span), strict=True))
        frame |= {"scene_id": name, "resolution_w": width, "resolution_h": width * 9 // 16, "image_format": "JPEG"}
        frame["dynamic_objects"] = [
            {"track_id": key, "pose_pair": pose_pair(*local.world_from_log @ track.actor.trajectory.at(span))}
            for key, track in local.tracks.items()
            if track.actor.is_present(start)
        ]
        made.append(batch := messages.BatchRGBRenderRequest())
        for camera, (heading, degrees) in CAMERAS.items():
            mount = poses.mount((1.5, 0, 1.6), (0, 0, np.radians(heading))) @ poses.BODY_FROM_CAMERA
            own = {"camera_intrinsics": spec(lens, degrees), "sensor_pose": pose_pair(*rig.at(span) @ mount)}
            batch.items.add(camera_name=camera, request=frame | own)
    return made


def client(address: str, method: str, requests: list[bytes], count: int) -> tuple[list[float], list[bytes]]:
    """Each call's seconds, and the last one's pictures. A call is made once the one before has been read."""
    options, seconds = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)], []
    with grpc.insecure_channel(address, options) as channel:
        call = channel.unary_unary(f"/{SERVICES[0]}/{method}")
        for request in itertools.islice(itertools.cycle(requests), count):
            began = time.perf_counter()
            if method == "render_rgb":
                pictures = [messages.RGBRenderReturn.FromString(call(request)).image_bytes]
            else:
                items = messages.BatchRGBRenderReturn.FromString(call(request)).items
                assert all(x.success for x in items), [x.error_message for x in items]
                pictures = [x.result.image_bytes for x in items]
            seconds.append(time.perf_counter() - began)
    return seconds, pictures


def alone(scene: Scene, batch: Any) -> dict[str, list[float]]:
    """For each camera, with nothing else going on: the median milliseconds of each stage of a picture."""

    def moments(request: Any) -> Iterator[float]:
        yield time.perf_counter()
        wait = scene.photograph(request, scene.camera(request))
        yield time.perf_counter()
        colors = wait()
        yield time.perf_counter()
        pixels = through_pinned_memory(colors.rgbx)
        yield time.perf_counter()
        images.jpeg(pixels, images.USUAL_QUALITY)
        yield time.perf_counter()

    seconds = np.median(np.diff([[[*moments(x.request)] for x in batch.items] for _ in range(5)]), axis=0)
    return dict(zip(("request", "draw", "copy", "encode"), (1e3 * seconds.T).round(1).tolist(), strict=True))


def memory() -> tuple[int, int]:
    """The server's MiB, on the host and on the device."""
    host = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    return host >> 20, (jax.local_devices()[0].memory_stats() or {}).get("bytes_in_use", 0) >> 20


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    compiled: list[str] = []

    def note(event: str, duration_secs: float, **kwargs: Any) -> None:
        if event.endswith("jaxpr_to_mlir_module_duration"):
            compiled.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    began, run = time.perf_counter(), Run(_RUN.value)
    service = Service([run])
    scene = service.scenes[run.name]
    large = {
        lens: [x.SerializeToString() for x in batches(run.name, scene, lens, _WIDTH.value)]
        for lens in ("pinhole", "ftheta")
    }
    items = [x for batch in batches(run.name, scene, "ftheta", _SMALL_WIDTH.value) for x in batch.items]
    small = [x.request.SerializeToString() for x in items]

    def report(**figures: Any) -> None:
        print(json.dumps(figures | {"compilations": len(compiled)}), flush=True)
        compiled.clear()

    clients = concurrent.futures.ProcessPoolExecutor(CLIENTS, multiprocessing.get_context("spawn"))
    with serving(service, port=0) as address, clients:
        warming = [("batch_render_rgb", x) for x in large.values()] + [("render_rgb", small)] * 2
        for job in [clients.submit(client, address, method, requests, len(requests)) for method, requests in warming]:
            job.result()
        splats, actors = scene.local.drive.model.graph.pool.size, len(items[0].request.dynamic_objects)
        report(device=environment.device_name(), slots=splats, actors=actors, warm_up=time.perf_counter() - began)

        for lens, requests in large.items():
            seconds, pictures = clients.submit(client, address, "batch_render_rgb", requests, _BATCHES.value).result()
            report(
                lens=lens,
                batches_per_second=len(seconds) / sum(seconds),
                median_and_worst_ms=(1e3 * np.percentile(seconds, [50, 100])).round(1).tolist(),
                alone_ms=alone(scene, messages.BatchRGBRenderRequest.FromString(requests[0])),
                megabytes_a_batch=sum(map(len, pictures)) / 1e6,
            )
            if folder := _PICTURES.value:
                Path(folder).mkdir(parents=True, exist_ok=True)
                for camera, picture in zip(CAMERAS, pictures, strict=True):
                    Path(folder, f"{lens}_{camera}.jpg").write_bytes(picture)

        began, held, answered = time.perf_counter(), [], 0
        for _round in range(ROUNDS):
            count = _REQUESTS.value // (CLIENTS * ROUNDS)
            jobs = [clients.submit(client, address, "render_rgb", small[i::CLIENTS], count) for i in range(CLIENTS)]
            answered += sum(len(job.result()[0]) for job in jobs)
            held.append(memory())
        host, device = zip(*held, strict=True)
        report(requests=answered, per_second=answered / (time.perf_counter() - began), host_mib=host, device_mib=device)


if __name__ == "__main__":
    app.run(main)
