"""Sets a view in the middle of a larger image, so that one compiled program serves many sizes."""

import dataclasses

import numpy as np

from nerfjax.geometry.camera import Camera


def middle(inner: tuple[int, ...], outer: tuple[int, ...]) -> tuple[slice, slice]:
    """The rows and columns that an image takes up in a larger one. Both shapes start with height and width."""
    top, left = (outer[0] - inner[0]) // 2, (outer[1] - inner[1]) // 2
    return slice(top, top + inner[0]), slice(left, left + inner[1])


def padded_image(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """With zeros all round."""
    if image.shape[:2] == (height, width):
        return image
    padded = np.zeros((height, width, *image.shape[2:]), image.dtype)
    padded[middle(image.shape, padded.shape)] = image
    return padded


def padded_camera(camera: Camera, width: int, height: int) -> Camera:
    """Each old pixel keeps its ray and, since a rolling shutter is timed from the middle, its moment."""
    if (camera.width, camera.height) == (width, height):
        return camera
    rows, columns = middle((camera.height, camera.width), (height, width))
    intrinsics = camera.intrinsics + np.array([0, 0, columns.start, rows.start])
    readout = camera.readout * np.array([width / camera.width, height / camera.height])
    return dataclasses.replace(camera, intrinsics=intrinsics, readout=readout, width=width, height=height)
