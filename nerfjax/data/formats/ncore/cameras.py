"""NCore's cameras: lenses, shutters, masks and stored images."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from nerfjax.geometry import ncore_lenses
from nerfjax.geometry.camera import DISTORTION_SIZE, Camera, Lens
from nerfjax.runtime.errors import InputError

_NOTABLE_ERROR = 0.05
_READ_DIRECTIONS = {
    "GLOBAL": (0, 0),
    "ROLLING_LEFT_TO_RIGHT": (1, 0),
    "ROLLING_RIGHT_TO_LEFT": (-1, 0),
    "ROLLING_TOP_TO_BOTTOM": (0, 1),
    "ROLLING_BOTTOM_TO_TOP": (0, -1),
}


@dataclasses.dataclass(frozen=True)
class StoredImage:
    """A frame's encoded bytes, read when called."""

    source: Path
    sensor: Any
    index: int

    def __call__(self) -> bytes:
        return self.sensor.get_frame_data(self.index).get_encoded_image_data()

    def __str__(self) -> str:
        return f"{self.source}: frame {self.index} of {self.sensor.sensor_id}"


def read_camera(sensor: Any, notes: list[str]) -> Camera:
    """In the ego frame. Where its lens is only approximated, `notes` says so."""
    model, name = sensor.model_parameters, sensor.sensor_id
    lens: Lens
    intrinsics: Any
    distortion: Any
    match model.type():
        case "ideal-pinhole":
            lens, intrinsics, distortion = "pinhole", [*model.focal_length, *model.principal_point], []
        case "opencv-pinhole":
            intrinsics = [*model.focal_length, *model.principal_point]
            distortion = [*model.radial_coeffs[:2], *model.tangential_coeffs, *model.radial_coeffs[2:]]
            distortion += [*model.thin_prism_coeffs] * bool(model.thin_prism_coeffs.any())
            lens = "opencv" if any(distortion) else "pinhole"
        case "opencv-fisheye":
            lens, intrinsics, distortion = "fisheye", [*model.focal_length, *model.principal_point], model.radial_coeffs
        case "ftheta":
            lens, (intrinsics, distortion, error) = "ftheta", _ftheta(model)
            if error > _NOTABLE_ERROR:
                notes.append(f"The f-theta lens of {name} is followed only to within {error:.2f} pixels.")
        case unknown:
            raise InputError(f"camera {name!r} has the lens model {unknown!r}, which nerfjax does not know")
    glass = model.external_distortion_parameters
    if glass and glass.type() != "bivariate-windshield":
        raise InputError(f"camera {name!r} has the external distortion {glass.type()!r}, which nerfjax does not know")
    duration = np.median(np.diff(sensor.frames_timestamps_us.astype(np.int64))) / 1e6
    width, height = model.resolution.tolist()
    return Camera(
        np.asarray(sensor.T_sensor_rig, np.float64),
        np.array(intrinsics, np.float64),
        width,
        height,
        lens,
        np.pad(np.array(distortion, np.float64), (0, max(DISTORTION_SIZE - len(distortion), 0))),
        readout=duration * np.array(_READ_DIRECTIONS[model.shutter_type.name]),
        max_angle=float(getattr(model, "max_angle", np.pi)),
        windshield=glass and ncore_lenses.windshield(glass.horizontal_poly, glass.vertical_poly),
    )


def ego_mask(sensor: Any, notes: list[str]) -> np.ndarray | None:
    """NCore marks the pixels that show the vehicle itself. What other masks mean, it does not say."""
    masks = sensor.get_mask_images()
    image = masks.pop("ego", None)
    if masks:
        notes.append(f"Not used: the masks {', '.join(sorted(masks))} of {sensor.sensor_id}. Only `ego` is read.")
    return None if image is None else np.asarray(image.convert("L")) == 0


def _ftheta(model: Any) -> tuple[np.ndarray, np.ndarray, float]:
    is_backward = model.reference_poly.name == "PIXELDIST_TO_ANGLE"
    polynomial = model.pixeldist_to_angle_poly if is_backward else model.angle_to_pixeldist_poly
    more = model.linear_cde, getattr(model, "tangential_coeffs", (0, 0))  # Older releases have none.
    return ncore_lenses.ftheta(
        model.resolution.tolist(), model.principal_point, polynomial, is_backward, model.max_angle, *more
    )
