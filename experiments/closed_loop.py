"""A small policy drives `demo-street` over gRPC. It keeps its lane by the camera, and brakes by the LiDAR for a cut-in.

nerfjax train --data=demo-street --out=runs/street
python -m experiments.closed_loop --run=runs/street [--picture=closed_loop.jpg]

The client plays the simulator's part, as AlpaSim would: it moves the ego and the other car, and asks what the sensors
see. The policy gets only their data.
"""

import io
import json
from typing import Any, NamedTuple

import numpy as np
from absl import app, flags, logging
from PIL import Image, ImageDraw
from scipy.ndimage import map_coordinates

from nerfjax.geometry import poses
from nerfjax.serving.protocol import connect, pose_pair, read_poses
from nerfjax.serving.server import serving
from nerfjax.serving.service import Service
from nerfjax.training.run import Run

_RUN = flags.DEFINE_string("run", None, "Of demo-street.", required=True)
_PICTURE = flags.DEFINE_string("picture", None, "Where to save what the policy saw and did.")

STEP, LANE = 0.1, 3.5  # seconds and metres
CRUISE, BRAKING, CLEARANCE, LOOK_AHEAD = 7.0, 6.0, 3.0, 7.0
NOSE, OTHER_LENGTH = 3.6, 4.2  # from the rig's origin to its bumper, and of the car that cuts in
RIG_FROM_LIDAR = poses.mount((1.0, 0, 1.9))


class Moment(NamedTuple):
    time: float
    ego: np.ndarray
    other: np.ndarray
    speed: float
    photo: Image.Image

    @property
    def gap(self) -> float:
        return float(self.other[0, 3] - OTHER_LENGTH / 2 - self.ego[0, 3] - NOSE)


def curvature(photo: Image.Image, camera: Any) -> float:
    """Finds the pair of lines on the road that has the most paint, and pursues the middle between them."""
    offset, slope, side, ahead = np.meshgrid(
        np.linspace(-1.3, 1.3, 53), np.linspace(-0.25, 0.25, 21), (-LANE / 2, LANE / 2), np.linspace(5, 10, 20)
    )
    lens, camera_from_rig = camera.intrinsics.opencv_pinhole_param, poses.invert(read_poses([camera.rig_to_camera])[0])

    def brightness(left: np.ndarray) -> np.ndarray:
        points = poses.transform(camera_from_rig, np.stack([ahead, left, 0 * left], axis=-1))
        x, y, z = np.moveaxis(np.asarray(points), -1, 0)
        pixels = (
            lens.focal_length_y * y / z + lens.principal_point_y,
            lens.focal_length_x * x / z + lens.principal_point_x,
        )
        return map_coordinates(np.asarray(photo, float).min(axis=-1), np.subtract(pixels, 0.5), order=1, mode="nearest")

    line = offset + slope * ahead + side
    paint = brightness(line) - np.maximum(brightness(line - 0.35), brightness(line + 0.35))
    best = paint.clip(0).sum(axis=(2, 3)).argmax()
    return float(2 * (offset + slope * LOOK_AHEAD)[..., 0, 0].flat[best] / LOOK_AHEAD**2)


def safe_speed(points: np.ndarray) -> float:
    """From which it could stop short of whatever stands in its lane, braking at half its hardest."""
    ahead, left, up = poses.transform(RIG_FROM_LIDAR, points).T
    in_the_way = np.sort(ahead[(ahead > NOSE) & (np.abs(left) < LANE / 2) & (up > 0.4) & (up < 2)])
    room = in_the_way[2] - NOSE - CLEARANCE if len(in_the_way) > 2 else np.inf  # One or two may be strays.
    return float(min(CRUISE, np.sqrt(BRAKING * max(room, 0))))


def cutting_in(time: float) -> np.ndarray:
    """It starts in the next lane, pulls over, and slows to a walk."""

    def place(time: float) -> np.ndarray:
        gone = 0.5 * time + 15 * np.tanh(time / 2.5)
        return np.array([12 + gone, LANE * (1 + np.cos(np.pi * min(gone / 14, 1))) / 2, 0.75])

    forward = place(time + 0.01) - place(time)
    return poses.mount(place(time), (0, 0, np.arctan2(forward[1], forward[0])))


def drive(client: Any, scene: str, *, brakes: bool) -> list[Moment]:
    """From 0.8 m off the lane's centre, for as long as the scene lasts."""
    camera = client.get_available_cameras(scene_id=scene).available_cameras[0]
    route = client.get_available_trajectories(scene_id=scene).available_trajectories[0].trajectory.poses
    ego, speed, moments = poses.mount((0, 0.8, 0)), CRUISE, list[Any]()
    for now in range(route[0].timestamp_us, route[-1].timestamp_us, round(1e6 * STEP)):
        other = cutting_in(time := STEP * len(moments))
        frame = {"scene_id": scene, "frame_start_us": now, "frame_end_us": now + 1}
        frame["dynamic_objects"] = [{"track_id": "1", "pose_pair": pose_pair(other)}]
        picture = client.render_rgb(
            **frame,
            camera_intrinsics=camera.intrinsics,
            resolution_w=camera.intrinsics.resolution_w,
            resolution_h=camera.intrinsics.resolution_h,
            sensor_pose=pose_pair(ego @ read_poses([camera.rig_to_camera])[0]),
            image_format="JPEG",
        )
        sweep = client.render_lidar(**frame, sensor_pose=pose_pair(ego @ RIG_FROM_LIDAR))
        photo, points = Image.open(io.BytesIO(picture.image_bytes)), np.frombuffer(sweep.point_xyzs_buffer, "<f4")
        moments.append(Moment(time, ego, other, speed, photo))

        wanted = safe_speed(points.reshape(-1, 3)) if brakes else CRUISE
        speed = float(np.clip(wanted, speed - BRAKING * STEP, speed + 2 * STEP))
        ego = ego @ poses.mount((speed * STEP, 0, 0), (0, 0, speed * STEP * curvature(photo, camera)))
    return moments


def draw(moments: list[Moment]) -> Image.Image:
    """Four of its photos, over the road from above with both cars' outlines at the same moments."""
    sheet = Image.new("RGB", (1280, 454), "white")
    pen, scale = ImageDraw.Draw(sheet), 38

    def on_map(points: Any) -> list[tuple[float, float]]:
        return [(60 + scale * x, 381 - scale * y) for x, y, *_ in points]

    pen.rectangle([0, 180, *sheet.size], "#55575c")
    for left in (-LANE / 2, LANE / 2, 1.5 * LANE):
        pen.line(on_map([(-3, left), (40, left)]), "#dddddd", 3)
    shown = [moments[i] for i in np.linspace(0, len(moments) - 1, 4, dtype=int)]
    for name, color, back, front in (("ego", "#6fd0ff", -1.0, NOSE), ("other", "#ffc23c", -2.1, 2.1)):
        pen.line(on_map(getattr(x, name)[:3, 3] for x in moments), color, 2)
        corners = np.array([(back, -0.9, 0), (front, -0.9, 0), (front, 0.9, 0), (back, 0.9, 0)])
        for moment in shown:
            outline = on_map(poses.transform(getattr(moment, name), corners))
            pen.polygon(outline, outline=color, width=2)
            pen.text(np.add(outline[2], (-6, 4)).tolist(), f"{moment.time:.1f} s", color, anchor="ra", font_size=14)
    for index, moment in enumerate(shown):
        sheet.paste(moment.photo.resize((318, 180), Image.Resampling.LANCZOS), (321 * index, 0))
        caption = f"{moment.time:.1f} s, {moment.speed:.1f} m/s"
        pen.text((321 * index + 8, 6), caption, "white", font_size=18, stroke_width=2, stroke_fill="black")
    return sheet


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    run = Run(_RUN.value)
    with serving(Service([run]), port=0) as address:  # as `nerfjax serve` does
        for brakes in (False, True):
            moments = drive(connect(address), run.name, brakes=brakes)
            in_lane = [x.gap for x in moments if abs(x.other[1, 3] - x.ego[1, 3]) < 1.8]
            result = {"brakes": brakes, "least_gap": min(in_lane), "last_speed": moments[-1].speed}
            print(json.dumps(result | {"last_offset": moments[-1].ego[1, 3]}))
    if _PICTURE.value:
        draw(moments).save(_PICTURE.value, quality=90)


if __name__ == "__main__":
    app.run(main)
