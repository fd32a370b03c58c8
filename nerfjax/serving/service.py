"""The calls of SensorsimService. Each takes its request, and returns its reply's fields."""

import concurrent.futures
import contextlib
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import nerfjax
from nerfjax.geometry.camera import Camera
from nerfjax.runtime.errors import InputError
from nerfjax.serving import images, protocol
from nerfjax.serving.protocol import Refusal
from nerfjax.serving.scene import Scene
from nerfjax.tracing import stage
from nerfjax.training.run import Run

logger = logging.getLogger(__name__)

MAX_BATCH, MAX_BATCH_PIXELS = 32, 2**26
_LONGEST_CAUSE = 500  # It may quote the request, and a client drops a status of over 8 kB.

Reply = dict[str, Any]


class Service:
    def __init__(self, runs: Sequence[Run]) -> None:
        for run in runs:
            if len(same := [str(x.folder) for x in runs if x.name == run.name]) > 1:
                raise InputError(f"{' and '.join(same)} would both be the scene {run.name!r}. Rename a folder")
        self.scenes = {run.name: Scene(run) for run in runs}
        self._threads = concurrent.futures.ThreadPoolExecutor(thread_name_prefix="encode")

    def get_version(self, _: Any) -> Reply:
        return {"version_id": f"nerfjax {nerfjax.__version__}"}

    def get_available_scenes(self, _: Any) -> Reply:
        return {"scene_ids": [*self.scenes]}

    def get_loaded_scenes(self, _: Any) -> Reply:
        scenes = [{"scene_id": name, "loaded_instance_count": 1, "reusable_instance_count": 1} for name in self.scenes]
        return {"scenes": scenes, "loaded_instance_capacity": len(scenes)}

    def get_available_ego_masks(self, _: Any) -> Reply:
        return {}

    def get_available_cameras(self, request: Any) -> Reply:
        scene = self._scene(request)
        cameras = [
            {"intrinsics": scene.specs[name], "rig_to_camera": protocol.pose(x.world_from_camera), "logical_id": name}
            for name, x in scene.local.cameras.items()
        ]
        return {"available_cameras": cameras}

    def get_available_trajectories(self, request: Any) -> Reply:
        local = self._scene(request).local
        path = protocol.trajectory(local.microseconds(local.times), local.rig_poses)
        return {"available_trajectories": [{"trajectory": path}]}

    def get_dynamic_objects(self, request: Any) -> Reply:
        actors = self._scene(request).actors
        tracks = [
            {
                "id": name,
                "semantic_class": track.kind,
                "trajectory": protocol.trajectory(track.microseconds, track.poses),
                "object_size": dict(zip(("size_x", "size_y", "size_z"), track.actor.size, strict=True)),
                "asset_id": str(actors.looks.get(name, track.actor).id),
            }
            for name, track in actors.tracks.items()
        ]
        return {"dynamic_objects": tracks}

    def render_rgb(self, request: Any) -> Reply:
        return self._start_picture(request, self._scene(request).camera(request))()

    def batch_render_rgb(self, request: Any) -> Reply:
        """Each picture is encoded while the device draws the next. One that fails leaves the others alone."""
        if len(request.items) > MAX_BATCH:
            raise Refusal("RESOURCE_EXHAUSTED", f"{len(request.items):,} pictures are over the limit of {MAX_BATCH}")
        replies, wanted, started = [{"camera_name": item.camera_name} for item in request.items], [], []
        for reply, item in zip(replies, request.items, strict=True):
            with _failing_alone(reply):
                wanted.append((reply, item.request, self._scene(item.request).camera(item.request)))
        if (pixels := sum(camera.width * camera.height for *_, camera in wanted)) > MAX_BATCH_PIXELS:
            raise Refusal("RESOURCE_EXHAUSTED", f"{pixels:,} pixels are over a batch's limit of {MAX_BATCH_PIXELS:,}")

        for reply, own, camera in wanted:
            with _failing_alone(reply):
                started.append((reply, self._threads.submit(self._start_picture(own, camera))))
        for reply, picture in started:
            with _failing_alone(reply):
                reply.update(result=picture.result(), success=True)
        return {"items": replies}

    def render_lidar(self, request: Any) -> Reply:
        with stage("sweep"):
            points, intensities = (x.astype("<f4") for x in self._scene(request).scan(request)[:2])
        buffers = {"point_xyzs_buffer": points.tobytes(), "point_intensities_buffer": intensities.tobytes()}
        return {"num_points": len(points), **buffers}

    def get_external_asset_objects(self, request: Any) -> Reply:
        return {"track_ids": [*self._scene(request).actors.recorded]}

    def edit_assets(self, request: Any) -> Reply:
        self._scene(request).edit(request.replace, request.insert)
        return {"success": True, "message": "Assets keep their own sizes."}

    def restore_model_parameters(self, request: Any) -> Reply:
        self._scene(request).restore()
        return {}

    def _scene(self, request: Any) -> Scene:
        if request.scene_id not in self.scenes:
            raise Refusal("NOT_FOUND", f"there is no scene {request.scene_id!r}; there are {', '.join(self.scenes)}")
        return self.scenes[request.scene_id]

    def _start_picture(self, request: Any, camera: Camera) -> Callable[[], Reply]:
        encode = images.encoder(protocol.name_of(request, "image_format"), request.image_quality)
        with stage("request"):
            wait = self._scene(request).photograph(request, camera)

        def finish() -> Reply:
            colors = wait()
            with stage("compress"):
                return {"image_bytes": encode(colors)}

        return finish


def status_of(error: Exception) -> tuple[str, str]:
    """The name of the status code that a failure comes to, and its cause."""
    if isinstance(error, InputError):
        return error.status if isinstance(error, Refusal) else "INVALID_ARGUMENT", str(error)[:_LONGEST_CAUSE]
    if isinstance(error, MemoryError) or re.search("RESOURCE_EXHAUSTED|OUT_OF_MEMORY", str(error)):
        return "RESOURCE_EXHAUSTED", "the server is out of memory. Ask for smaller pictures, or serve fewer runs"
    logger.error("A request failed.", exc_info=error)
    return "INTERNAL", f"the server failed with {type(error).__name__}; its log has the rest"


@contextlib.contextmanager
def _failing_alone(reply: Reply) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        reply["error_message"] = ": ".join(status_of(error))
