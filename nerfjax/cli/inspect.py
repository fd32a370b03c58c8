"""Show what is read from a capture: its frames, cameras, split, seed points, sweeps and actors."""

import json
from typing import Any

from absl import flags as absl_flags
from rich.console import Console

from nerfjax.cli import common
from nerfjax.data.capture import Capture, Frame
from nerfjax.data.drive import Rig
from nerfjax.data.inspection import summary, write_overlays
from nerfjax.data.load import load_capture
from nerfjax.runtime import outputs


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string("data", "demo", "A capture's folder or file, demo or demo-street.", flag_values=flags)
    absl_flags.DEFINE_bool("json", False, "Print every frame as JSON, and nothing else.", flag_values=flags)
    absl_flags.DEFINE_string("out", None, "A folder for photos with LiDAR and boxes drawn on.", flag_values=flags)
    absl_flags.DEFINE_integer("frames", 8, "How many of each camera's to draw.", lower_bound=1, flag_values=flags)


def run(flags: absl_flags.FlagValues) -> None:
    if flags.out is None:
        common.warn_if_given(flags, "frames", "without --out")
    capture = load_capture(flags.data)
    drawn = (
        write_overlays(capture, outputs.as_path(flags.out, "--out"), flags.frames) if flags.out is not None else None
    )
    if flags.json:
        print(json.dumps(_capture_record(capture), indent=2))
    else:
        hint = "add --out=DIR to see LiDAR and boxes on the photos" if capture.ego else None
        Console().print(summary(capture, drawn or hint))


def _capture_record(capture: Capture) -> dict[str, Any]:
    return {
        "format": capture.format,
        "source": capture.source,
        "points": len(capture.points),
        "lidar_sweeps": len(capture.sweeps),
        "actors": len(capture.actors),
        "tracks": [{"id": x.id, "label": x.label, "instance": x.instance} for x in capture.actors],
        "depth_range": capture.depth_range,
        "skipped": capture.skipped,
        "notes": capture.notes,
        "frames": [_frame_record(frame) | _timing(frame, capture.rig) for frame in capture.frames],
    }


def _frame_record(frame: Frame) -> dict[str, Any]:
    camera = frame.camera
    return {
        "image": frame.name,
        "width": camera.width,
        "height": camera.height,
        **dict(zip(("fx", "fy", "cx", "cy"), camera.intrinsics.tolist(), strict=True)),
        "lens": camera.lens,
        "distortion": camera.distortion.tolist(),
        "world_from_camera": camera.world_from_camera.tolist(),
        "held_out": frame.held_out,
        "masked": frame.mask is not None,
        "turns": frame.turns,
    }


def _timing(frame: Frame, rig: Rig | None) -> dict[str, Any]:
    camera = frame.camera
    times = {"time": camera.time, "readout": camera.readout.tolist(), "exposure_time": camera.exposure_time}
    return {"camera": [*rig.cameras][int(camera.sensor)], "number": frame.number, **times} if rig else {}
