"""What a run keeps of its log besides numbers to train: the rig, the frames' times and the actors' labels.

A checkpoint holds only arrays, so this is JSON, as bytes.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nerfjax.data.capture import Capture
from nerfjax.data.drive import Actor, ActorId, Rig
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.lidar import Lidar


class Labels(NamedTuple):
    """`actors` has each one's label, whether it deforms, and the first and last time of its track.

    `labelled` has, by id, those of its boxes in the log, and `found` those between which tracking followed it.
    Both are on the log's clock. Not every saved run has them.
    `names` has the ids that are not numbers, by their values in an instance mask.
    """

    rig: Rig
    times: np.ndarray
    actors: list[tuple[str, bool, float, float]]
    labelled: dict[ActorId, tuple[float, float]]
    found: dict[ActorId, tuple[float, float]]
    names: dict[int, str]


def encode(capture: Capture, actors: Sequence[Actor], found: Mapping[ActorId, tuple[float, float]]) -> np.ndarray:
    """`actors` and `found` are on the model's clock. A frame's time is that of the first camera."""
    assert capture.rig and capture.ego
    fields = {
        "cameras": {name: vars(camera) for name, camera in capture.rig.cameras.items()},
        "lidars": {name: vars(lidar) for name, lidar in capture.rig.lidars.items()},
        "times": _frame_times(capture),
        "actors": [(x.label, x.deforming, x.trajectory.times[0], x.trajectory.times[-1]) for x in actors],
        "labelled": [(x.id, x.trajectory.times[0], x.trajectory.times[-1]) for x in capture.actors],
        "found": [(actor, *np.add(span, capture.normalization.epoch)) for actor, span in found.items()],
        "names": [(x.instance, x.id) for x in actors if isinstance(x.id, str)],
    }
    return np.frombuffer(json.dumps(fields, default=lambda x: np.asarray(x).tolist()).encode(), np.uint8)


def decode(encoded: np.ndarray) -> Labels:
    fields = json.loads(np.asarray(encoded).tobytes())

    def sensors(kind: Any, by_name: dict[str, dict[str, Any]]) -> dict[str, Any]:
        return {
            name: kind(**{key: np.array(x) if isinstance(x, list) else x for key, x in values.items()})
            for name, values in by_name.items()
        }

    rig = Rig(sensors(Camera, fields["cameras"]), sensors(Lidar, fields["lidars"]))
    labelled, found = ({x: (first, last) for x, first, last in fields.get(key, ())} for key in ("labelled", "found"))
    actors, names = [tuple(x) for x in fields["actors"]], dict(fields.get("names", ()))
    return Labels(rig, np.array(fields["times"]), actors, labelled, found, names)


def _frame_times(capture: Capture) -> np.ndarray:
    """Held-out frames are not here to ask, so their times follow from their neighbours' numbers."""
    first = min(frame.camera.sensor for frame in capture.frames)
    frames = sorted((x for x in capture.frames if x.camera.sensor == first), key=lambda x: float(x.camera.time))
    times, numbers = np.array([x.camera.time for x in frames]), np.array([x.number or 0 for x in frames])
    if (np.diff(numbers) <= 0).any():
        return times
    return np.interp(np.arange(numbers[0], numbers[-1] + 1), numbers, times)
