"""A capture as the readers of earlier releases gave it. Such a run was fitted to that, and is scored on it."""

import dataclasses
import logging
import re
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from nerfjax.data.capture import Capture, Frame, Normalization
from nerfjax.data.checks import LENIENT
from nerfjax.data.formats.kitti.cameras import with_recorded_centre
from nerfjax.data.formats.kitti.clock import on_recorded_clock
from nerfjax.data.load import load_capture
from nerfjax.geometry.camera import Camera
from nerfjax.runtime.outputs import Pathlike

logger = logging.getLogger(__name__)


def load_for_format_2(source: Pathlike, normalization: Normalization) -> Capture:
    """They let through wrong poses and cut sweeps."""
    token = LENIENT.set(True)
    try:
        return load_capture(source).normalized(normalization)
    finally:
        LENIENT.reset(token)


def as_read_for_format_2(capture: Capture, recorded: dict[str, Camera], normalization: Normalization) -> Capture:
    """`recorded` are the run's training cameras."""
    capture = _with_recorded_intrinsics(_with_skipped_frames(capture, normalization), recorded)
    capture = _without_unseen_masks(_with_recorded_lenses(on_recorded_clock(capture, recorded), recorded))
    frames = [
        dataclasses.replace(x, camera=with_recorded_centre(x.camera, recorded), apply_profile=False)
        for x in capture.frames
    ]
    return dataclasses.replace(capture, frames=frames)


def with_approximate_lenses(capture: Capture, recorded: dict[str, Camera]) -> Capture:
    """NCore's reader once fitted a fisheye to an f-theta lens, and ignored thin prisms and windshields."""
    by_sensor = {int(camera.sensor): camera for camera in recorded.values()}

    def as_recorded(camera: Camera, sensor: int) -> Camera:
        old = by_sensor.get(sensor, camera)
        if camera.windshield is None and len(camera.distortion) == len(old.distortion) and camera.max_angle >= np.pi:
            return camera
        fields = "intrinsics", "lens", "distortion", "max_angle", "windshield"
        return dataclasses.replace(camera, **{name: getattr(old, name) for name in fields})

    assert capture.rig
    frames = [dataclasses.replace(x, camera=as_recorded(x.camera, int(x.camera.sensor))) for x in capture.frames]
    cameras = {name: as_recorded(camera, i) for i, (name, camera) in enumerate(capture.rig.cameras.items())}
    return dataclasses.replace(capture, frames=frames, rig=dataclasses.replace(capture.rig, cameras=cameras))


def _with_skipped_frames(capture: Capture, normalization: Normalization) -> Capture:
    """Those that `load_capture` has left out for their poses."""
    if not (capture.skipped and capture.source):
        return capture
    whole = load_for_format_2(capture.source, normalization)
    frames = [*capture.frames, *(frame for frame in whole.frames if frame.name in capture.skipped)]
    frames.sort(key=lambda frame: frame.name)
    return dataclasses.replace(capture.normalized(normalization), frames=frames, skipped=whole.skipped)


def _with_recorded_intrinsics(capture: Capture, recorded: dict[str, Camera]) -> Capture:
    """Where a transforms file gives no size, they took its pixels for those of the `images_N` that stood in."""
    frame = next((frame for frame in capture.frames if frame.name in recorded), None)
    if not (capture.format == "transforms" and frame and (folder := re.search(r"\bimages_(\d+)/", frame.name))):
        return capture
    was_unscaled = ~np.isclose(frame.camera.intrinsics, recorded[frame.name].intrinsics)
    if not was_unscaled.any():
        return capture

    def unscaled(camera: Camera) -> Camera:
        return dataclasses.replace(camera, intrinsics=camera.intrinsics * np.where(was_unscaled, int(folder[1]), 1))

    logger.warning("This run was begun with intrinsics that were not scaled to its photos, and keeps them.")
    return dataclasses.replace(
        capture, frames=[dataclasses.replace(x, camera=unscaled(x.camera)) for x in capture.frames]
    )


def _with_recorded_lenses(capture: Capture, recorded: dict[str, Camera]) -> Capture:
    """They took some lenses for others with the same k1 and k2."""

    def lens(camera: Camera) -> tuple[Any, ...]:
        return camera.lens, *np.asarray(camera.distortion).tolist()

    def was_misread(new: tuple[Any, ...], old: tuple[Any, ...]) -> bool:
        lacked_tangential = new[0] == "fisheye" and new[1:5] == old[1:5] and not any(old[5:])
        return new != old and new[1:3] == old[1:3] and (new[0] not in (old[0], "pinhole") or lacked_tangential)

    pairs = ((frame.camera, recorded[frame.name]) for frame in capture.frames if frame.name in recorded)
    kept = {lens(new): old for new, old in pairs if was_misread(lens(new), lens(old))}
    if not kept:
        return capture

    def as_recorded(camera: Camera) -> Camera:
        old = kept.get(lens(camera), camera)
        return dataclasses.replace(camera, lens=old.lens, distortion=old.distortion)

    frames = [dataclasses.replace(frame, camera=as_recorded(frame.camera)) for frame in capture.frames]
    logger.warning("The capture's lens is not the one this run was begun with, which it keeps. A new run would use it.")
    return dataclasses.replace(capture, frames=frames)


def _without_unseen_masks(capture: Capture) -> Capture:
    """Of the masks that no file lists, they saw only COLMAP's `masks/a.jpg.png` and `masks/a.png`."""

    def was_seen(frame: Frame) -> bool:
        if not isinstance(frame.mask, Path):
            return True
        photo, in_masks = PurePosixPath(frame.name), re.search(r"/masks(_\d+)?/", frame.mask.as_posix())
        return bool(
            capture.format == "colmap" and in_masks and frame.mask.name in (f"{photo.name}.png", f"{photo.stem}.png")
        )

    if not any(note.startswith("Found masks") for note in capture.notes) or all(map(was_seen, capture.frames)):
        return capture
    logger.warning("This run was begun without the capture's masks, and goes on so. A new run would use them.")
    frames = [frame if was_seen(frame) else dataclasses.replace(frame, mask=None) for frame in capture.frames]
    return dataclasses.replace(capture, frames=frames)
