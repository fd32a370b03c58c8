"""Fits each camera's `FalseColor` to its own photos: their fine colour, against the detail of their brightness.

A few photos give a noisy fit for each pixel. But a mosaic is periodic, and stays so locally through any rectification,
so only the peaks of the fit's local spectrum are kept.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from nerfjax.data.capture import Frame
from nerfjax.data.feed import shown_pixels
from nerfjax.data.media.images import View, load_views
from nerfjax.data.sampling import evenly_spaced
from nerfjax.runtime.threads import map_in_threads
from nerfjax.scene.false_color import DETAILS, SAME_GRID, WEIGHT_STEP, FalseColor, details

LEAST_PHOTOS, TRIAL_PHOTOS, MOST_PHOTOS = 8, 12, 24
APART = 0.5
"""Metres. Photos from one place tell no more than one of them."""
TRIAL_SIZE = 96, 256
"""The middle of the photos decides whether a camera has fringes."""
LEAST_EXPLAINED, VISIBLE = 0.1, 1 / 255
"""A share of the fine colour, where there is at least so much."""
COARSE = 2
"""Pixels. Colour that survives this blur is the scene's."""
FAINT = 1e-3
"""Squared detail. Pixels with more all count alike, so that the fit is as noisy in one place as in the next."""
WINDOW, STRIP = 32, 128
"""Pixels: the side of a local spectrum, and the rows that a thread fits at once."""
PEAK, LOWEST_FREQUENCY = 6, 0.2
"""A multiple of the noise's power; and cycles a pixel, below which a fit is mostly the scene's."""
ROUNDS, DAMPING = 3, 0.3
"""The second, in photos, keeps weights near zero where none had detail."""


def fringed_photos(frames: Sequence[Frame], downscale: int) -> list[list[Frame]]:
    """Photos to fit, for each camera in which a fit to the earlier photos explains the colour of the later ones."""
    by_camera = itertools.groupby(
        sorted(frames, key=lambda x: (x.camera.sensor, x.camera.time)), lambda x: x.camera.sensor
    )
    candidates = [own for _, group in by_camera if len(own := _apart([*group])) >= LEAST_PHOTOS]

    def is_fringed(own: Sequence[Frame]) -> bool:
        photos = [_middle(view) for view in _loaded(own, TRIAL_PHOTOS, downscale)]
        return _explained(photos[: len(photos) // 2], photos[len(photos) // 2 :]) > LEAST_EXPLAINED

    return [*itertools.compress(candidates, map_in_threads(is_fringed, candidates))]


def blank(groups: Sequence[Sequence[Frame]], downscale: int) -> FalseColor | None:
    """With no fringes, in the shapes that `fit` gives."""
    if not (cameras := [own[0].camera.downscaled(downscale) for own in groups]):
        return None
    weights = np.zeros((len(cameras), 3, DETAILS, *np.max([(x.height, x.width) for x in cameras], axis=0)), np.int8)
    return FalseColor(weights, np.array([x.intrinsics for x in cameras]), np.array([int(x.sensor) for x in cameras]))


def fit(groups: Sequence[Sequence[Frame]], downscale: int) -> FalseColor | None:
    """`groups` are from `fringed_photos`."""
    if (result := blank(groups, downscale)) is None:
        return None
    for own, padded in zip(groups, result.weights, strict=True):
        weights = _in_strips([_masked(view) for view in _loaded(own, MOST_PHOTOS, downscale)])
        padded[..., : weights.shape[-2], : weights.shape[-1]] = weights
    return result


def _apart(frames: Sequence[Frame]) -> list[Frame]:
    """Of those with the camera's usual pixels, each that is far enough from the last."""
    grids, kept = np.array([(x.camera.width, x.camera.height, *x.camera.intrinsics) for x in frames]), list[Frame]()
    for frame in itertools.compress(frames, np.abs(grids - np.median(grids, axis=0)).max(axis=1) < SAME_GRID / 2):
        if not kept or np.linalg.norm(frame.camera.position - kept[-1].camera.position) >= APART:
            kept.append(frame)
    return kept


def _loaded(frames: Sequence[Frame], count: int, downscale: int) -> Iterator[View]:
    return load_views([frames[i] for i in evenly_spaced(len(frames), count)], downscale, keep_lens=True)


def _masked(view: View) -> np.ndarray:
    """RGB, and a fourth channel that is 0 where the pixel must not be used."""
    return np.dstack([view.rgba[..., :3], shown_pixels(view)])


def _middle(view: View) -> np.ndarray:
    (top, left), (height, width) = np.maximum(np.subtract(view.rgba.shape[:2], TRIAL_SIZE) // 2, 0), TRIAL_SIZE
    return _masked(view)[top : top + height, left : left + width].copy()


def _explained(earlier: Sequence[np.ndarray], later: Sequence[np.ndarray]) -> float:
    """The share of fine colour, in the median over pixels. A mosaic is everywhere, unlike what a scene repeats."""
    terms, colors = map(np.array, zip(*_parts(later), strict=True))
    errors = colors - np.einsum("cdyx,pdyx->pcyx", _fitted(earlier), terms)
    before, after = (ndimage.uniform_filter(np.square(x).sum(axis=(0, 1)), WINDOW // 4) for x in (colors, errors))
    detailed = before > len(later) * VISIBLE**2
    return float(np.median(1 - after[detailed] / before[detailed])) if detailed.any() else 0.0


def _in_strips(photos: Sequence[np.ndarray]) -> np.ndarray:
    def strip(top: int) -> np.ndarray:
        first = max(top - WINDOW // 2, 0)
        weights = _fitted([photo[first : top + STRIP + WINDOW // 2] for photo in photos])
        return np.round(weights[..., top - first :, :][..., :STRIP, :] / WEIGHT_STEP).clip(-127, 127).astype(np.int8)

    return np.concatenate(map_in_threads(strip, range(0, len(photos[0]), STRIP)), axis=-2)


def _parts(photos: Sequence[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each, [DETAILS, height, width] of its brightness, and [3, height, width] of its fine colour.

    What they all share is left out. A kerb, or a car in front, stays at the same pixels and is the scene's.
    """
    shared = np.mean(photos, axis=0, dtype=np.float32)
    for photo in photos:
        channels = np.moveaxis((photo - shared)[..., :3], -1, 0).copy() / 255
        brightness, usable = channels.mean(axis=0), ndimage.minimum_filter(photo[..., 3] > 0, 3)
        colors = channels - brightness
        colors -= ndimage.gaussian_filter(colors, COARSE, axes=(1, 2))
        yield usable * np.array(details(brightness)), usable * colors


def _fitted(photos: Sequence[np.ndarray]) -> np.ndarray:
    """[3, DETAILS, height, width] by least squares, in steps that are each followed by `_peaks`."""
    size = photos[0].shape[:2]
    products, targets = np.zeros((DETAILS, DETAILS, *size), np.float32), np.zeros((3, DETAILS, *size), np.float32)
    for terms, colors in _parts(photos):
        weighted = terms / (ndimage.uniform_filter(np.square(terms).sum(axis=0), 5) + FAINT)
        products += terms[:, None] * weighted
        targets += colors[:, None] * weighted
    own = np.einsum("ddyx->dyx", products)
    curvatures = np.maximum(ndimage.uniform_filter(own, 9, axes=(1, 2)), own) + DAMPING
    weights = np.zeros_like(targets)
    for _ in range(ROUNDS):
        weights += (targets - np.einsum("cdyx,deyx->ceyx", weights, products)) / curvatures
        weights = np.array([[*map(_peaks, channel)] for channel in weights])
    return weights


def _peaks(image: np.ndarray) -> np.ndarray:
    """Shrinks the spectrum of each of its half-overlapping windows, whose median is taken for the noise."""
    hop, (height, width) = WINDOW // 2, image.shape
    sine = np.sin(np.pi * (np.arange(WINDOW, dtype=np.float32) + 0.5) / WINDOW)
    padded, taper = np.pad(image, [(hop, hop + -height % hop), (hop, hop + -width % hop)]), np.outer(sine, sine)
    spectra = scipy.fft.rfft2(sliding_window_view(padded, taper.shape)[::hop, ::hop] * taper)
    powers = np.square(np.abs(spectra)) + np.float32(1e-12)
    noise = np.median(powers, axis=(2, 3), keepdims=True) / np.log(2, dtype=np.float32)
    is_fine = np.hypot(scipy.fft.fftfreq(WINDOW)[:, None], scipy.fft.rfftfreq(WINDOW)) > LOWEST_FREQUENCY
    windows = scipy.fft.irfft2(spectra * (1 - np.square(np.minimum(PEAK * noise / powers, 1))) * is_fine) * taper
    rows = windows[1:, :, :hop] + windows[:-1, :, hop:]
    tiles = rows[:, 1:, :, :hop] + rows[:, :-1, :, hop:]
    return tiles.swapaxes(1, 2).reshape(hop * len(tiles), -1)[:height, :width]
