"""Pictures as the bytes that clients ask for. Pixels are [height, width, 4] RGBX, which Pillow takes with no copy."""

import concurrent.futures
import io
import struct
import tempfile
from collections.abc import Callable

import numpy as np
from PIL import Image

from nerfjax.runtime.errors import InputError
from nerfjax.runtime.transfers import through_pinned_memory
from nerfjax.serving.protocol import Refusal
from nerfjax.simulation.sensing import Colors

USUAL_QUALITY = 95

_STRIPS, _LEAST_STRIP_PIXELS = 4, 2**18
_MCU = 16  # pixels each way in a JPEG's coding unit, at 4:2:0
_START_OF_FRAME, _START_OF_SCAN, _RESTART_INTERVAL, _RESTART, _END = 0xC0, 0xDA, 0xDD, 0xD0, 0xD9
_threads = concurrent.futures.ThreadPoolExecutor(thread_name_prefix="jpeg")


def encoder(image_format: str, quality: float) -> Callable[[Colors], bytes]:
    """It copies from the device only the layout that it needs."""
    match image_format:
        case "JPEG" if 0 <= quality <= 100:
            return lambda colors: jpeg(through_pinned_memory(colors.rgbx), round(quality or USUAL_QUALITY))
        case "JPEG":
            raise InputError(f"image_quality must be from 1 to 100, or 0 for {USUAL_QUALITY}; not {quality:g}")
        case "PNG":
            return lambda colors: png(through_pinned_memory(colors.rgbx))
        case "RGB_UINT8_PLANAR":
            return lambda colors: through_pinned_memory(colors.planes).tobytes()
    status = "INVALID_ARGUMENT" if image_format == "UNDEFINED" else "UNIMPLEMENTED"
    raise Refusal(status, f"image_format must be PNG, JPEG or RGB_UINT8_PLANAR, not {image_format}")


def png(pixels: np.ndarray) -> bytes:
    _image(pixels).convert("RGB").save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def jpeg(pixels: np.ndarray, quality: int) -> bytes:
    """Strips are encoded side by side, and joined by restart markers. The pixels are those of one plain encoding."""
    height, width, _ = pixels.shape
    if (count := min(_STRIPS, height * width // _LEAST_STRIP_PIXELS)) < 2:
        return _plain_jpeg(pixels, quality)
    rows = _MCU * -(-height // (_MCU * count))
    strips = [*_threads.map(lambda top: _plain_jpeg(pixels[top : top + rows], quality), range(0, height, rows))]

    starts, end = {}, 2  # Every strip has the same segments, but for its height.
    while _START_OF_SCAN not in starts:
        _, marker, length = struct.unpack_from(">BBH", strips[0], end)
        starts[marker], end = end, end + 2 + length
    header = bytearray(strips[0][: starts[_START_OF_SCAN]])
    struct.pack_into(">H", header, starts[_START_OF_FRAME] + 5, height)
    header += struct.pack(">BBHH", 0xFF, _RESTART_INTERVAL, 4, rows // _MCU * -(-width // _MCU))
    markers = [*range(_RESTART, _RESTART + len(strips) - 1), _END]
    scans = [strip[end:-2] + bytes([0xFF, marker]) for strip, marker in zip(strips, markers, strict=True)]
    return b"".join([header, strips[0][starts[_START_OF_SCAN] : end], *scans])


def _plain_jpeg(pixels: np.ndarray, quality: int) -> bytes:
    with tempfile.TemporaryFile(buffering=0) as file:  # Pillow holds the GIL unless it writes to a real file.
        _image(pixels).save(file, "JPEG", quality=quality, subsampling="4:2:0")
        file.seek(0)
        return file.read()


def _image(pixels: np.ndarray) -> Image.Image:
    return Image.frombuffer("RGBX", pixels.shape[1::-1], pixels, "raw", "RGBX", 0, 1)
