"""What a run keeps of its capture, to know it again wherever it has moved, and to refuse any other."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import numpy as np

from nerfjax.data.capture import Capture, Frame
from nerfjax.data.demo import street
from nerfjax.data.drive import Actor, Sweep
from nerfjax.data.formats.blame import blaming
from nerfjax.data.media.images import mask_content, photo_content
from nerfjax.geometry import lens
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.runtime.threads import THREADS

Mark = str | list[float]
"""Of what is stored, digests of its bytes and of its pixels. Of what is computed, statistics, as its last bits vary."""

_CAMERA_TOLERANCES = {
    "pose": (1e-4, ["world_from_camera"]),
    "size": (0, ["width", "height"]),
    "intrinsics": (1e-3, ["intrinsics"]),
    "lens": (1e-6, ["distortion", "max_angle", "windshield"]),
    "timing": (1e-6, ["time", "readout", "exposure_time"]),
}


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """The training cameras are the record's.

    Attributes:
        marks: of each photo, mask, sweep and box, by the words that name it in a message.
        files: where the capture was read from.
    """

    held_out_cameras: dict[str, Camera]
    marks: dict[str, Mark]
    files: list[str]

    @classmethod
    def of(cls, capture: Capture, earlier: "Fingerprint | None" = None) -> Self:
        """Decodes each file that is not as `earlier` found it, so a broken one stops a run before it starts."""
        known = earlier.marks if earlier else {}
        marks: dict[str, Mark] = {f"box {actor.id}": _box_mark(actor) for actor in capture.actors}
        if capture.ego:
            marks["the ego trajectory"] = _path_mark(capture.ego)
        with ThreadPoolExecutor(THREADS, thread_name_prefix="fingerprint") as pool:
            for of_frame in pool.map(lambda frame: _frame_marks(frame, _is_ray_traced(capture), known), capture.frames):
                marks |= of_frame
            names = (f"{'held-out ' * sweep.held_out}sweep {sweep.name}" for sweep in capture.sweeps)
            marks |= zip(names, pool.map(_sweep_mark, capture.sweeps), strict=True)
        files = [str(path.absolute()) for path in capture.files]
        return cls({frame.name: frame.camera for frame in capture.held_out_frames}, marks, files)

    @property
    def digest(self) -> str:
        """Equal for captures with the same photos, masks and split."""
        stored = {name: isinstance(mark, str) and _pixels(mark) for name, mark in self.marks.items()}
        return hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest()[:32]

    def difference(self, capture: Capture) -> str | None:
        """The first, in words. A run that had nothing held out may be scored on any further frames."""
        capture = capture if self.held_out_cameras else capture.for_training()
        if found := camera_difference(self.held_out_cameras, capture.held_out_frames, "held-out"):
            return found
        ours, theirs = self.marks, self.of(capture, self).marks
        tolerance = 0.02 if _is_ray_traced(capture) else 0  # A ray that grazes an edge may hit on another device.
        for name in ours | theirs:
            if name not in ours or name not in theirs:
                return f"{name} is {'missing' if name in ours else 'new'}"
            then, now = ours[name], theirs[name]
            if name.removeprefix("held-out ").startswith("sweep "):
                then, now = _from_any_origin(then), _from_any_origin(now)
            if not _is_same(then, now, tolerance):
                return f"{name} differs"
        return None


def camera_difference(ours: dict[str, Camera], frames: tuple[Frame, ...], role: str) -> str | None:
    theirs = {frame.name: frame.camera for frame in frames}
    if missing := sorted(ours.keys() - theirs.keys()):
        return f"{role} frame {missing[0]} is missing, or on the other side of the split"
    if new := sorted(theirs.keys() - ours.keys()):
        return f"{role} frame {new[0]} is new"
    for name, camera in ours.items():
        if lens.packed(camera)[0] != lens.packed(theirs[name])[0]:
            return f"{role} frame {name} differs in its lens"
        for aspect, (tolerance, fields) in _CAMERA_TOLERANCES.items():
            pairs = ((getattr(camera, x), getattr(theirs[name], x)) for x in fields)
            if not all(ours is None or np.allclose(ours, other, 0, tolerance) for ours, other in pairs):
                return f"{role} frame {name} differs in its {aspect}"
    return None


def _is_ray_traced(capture: Capture) -> bool:
    return capture.format in ("demo", street.NAME)


def _is_same(a: Mark, b: Mark, tolerance: float) -> bool:
    if isinstance(a, str) or isinstance(b, str):
        return _pixels(str(a)) == _pixels(str(b))
    return len(a) == len(b) and np.allclose(a, b, rtol=tolerance, atol=1e-4 + tolerance)


def _frame_marks(frame: Frame, is_ray_traced: bool, known: dict[str, Mark]) -> dict[str, Mark]:
    def stored(name: str, source: Any, content: Callable[[Frame], bytes]) -> dict[str, Mark]:
        digest = _digest(source)
        return {name: known[name] if str(known.get(name)).startswith(digest) else f"{digest} {_digest(content(frame))}"}

    name, image = f"{'held-out ' * frame.held_out}photo {frame.name}", frame.image
    marks = {} if frame.mask is None else stored(f"the mask of {name}", frame.mask, mask_content)
    if is_ray_traced and isinstance(image, np.ndarray):
        return marks | {name: _moments(image.reshape(-1, image.shape[-1]))}
    return stored(name, image, photo_content) | marks


def _pixels(mark: str) -> str:
    return mark.split()[-1]


def _digest(source: Any) -> str:
    if isinstance(source, str | os.PathLike):
        with blaming(str(source)):
            source = Path(source).read_bytes()
    content = source.tobytes() if isinstance(source, np.ndarray) else source() if callable(source) else source
    return hashlib.sha256(content).hexdigest()[:32]


def _sweep_mark(sweep: Sweep) -> Mark:
    points, intensities, delays, _ = sweep.read()
    lidar, values = sweep.lidar, [points, intensities, *([] if delays is None else [delays])]
    placement = [*np.ravel(lidar.world_from_lidar[:3]), lidar.time, lidar.period, sweep.deskewed]
    return [*map(float, placement), len(points), *_moments(np.column_stack(values))]


def _from_any_origin(mark: Mark) -> Mark:
    """Of a sweep, with the mean return in the world. A reader may estimate where in a LiDAR its beams start."""
    numbers = np.array(mark, float)
    pose, mean = numbers[:12].reshape(3, 4), numbers[16:19]
    pose[:, 3] = pose @ np.append(mean, 1) if len(mean) else 0
    mean[:] = 0
    return [*numbers]


def _box_mark(actor: Actor) -> Mark:
    return [*actor.size.tolist(), float(actor.deforming), *_path_mark(actor.trajectory)]


def _path_mark(path: Trajectory) -> list[float]:
    poses = np.asarray(path.poses)[:, :3].reshape(-1, 12)
    return [len(poses), *_moments(np.column_stack([path.times, poses]))]


def _moments(rows: np.ndarray) -> list[float]:
    columns = np.ascontiguousarray(rows.T, np.float64)
    return [*columns.mean(axis=1).round(6).tolist(), *columns.std(axis=1).round(6).tolist()] if len(rows) else []
