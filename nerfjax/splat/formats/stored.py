"""What the formats share: what reading gives, and how values are made to fit a format's precision."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

from nerfjax.geometry.camera import Values
from nerfjax.splat.gaussians import SH_DC, Gaussians

# Both as a share of a typical splat's size.
_VISIBLE_SHIFT = 0.02
_TOLERABLE_SHIFT = 0.25


class SplatFile(NamedTuple):
    """The leaves of `gaussians` are NumPy arrays: float32, but for means that need doubles."""

    gaussians: Gaussians
    antialiased: bool


def needs_doubles(gaussians: Gaussians) -> bool:
    """Whether float32 would visibly move the splats, as in UTM coordinates."""
    return _typical_shift(gaussians, np.asarray(gaussians.means, np.float32)) > _VISIBLE_SHIFT


def check_positions_survive(gaussians: Gaussians, stored_means: np.ndarray) -> None:
    if _typical_shift(gaussians, stored_means) > _TOLERABLE_SHIFT:
        raise ValueError("the scene lies too far from its origin for this format's precision. Export to .ply or .usdz")


def rest_names(count: int) -> tuple[str, ...]:
    """The PLY properties of the higher harmonics."""
    if count not in (0, 9, 24, 45):
        raise ValueError(f"it has {count} f_rest properties; harmonics of degree 0 to 3 have 0, 9, 24 or 45.")
    return tuple(f"f_rest_{index}" for index in range(count))


def to_bytes(values: np.ndarray) -> np.ndarray:
    return np.clip(np.round(values), 0, 255).astype(np.uint8)


def unit_quats(quats_wxyz: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(quats_wxyz, axis=1, keepdims=True)
    return np.where(lengths > 0, quats_wxyz / np.where(lengths > 0, lengths, 1), [1, 0, 0, 0])


def with_largest(others: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Unit quaternions, from three components each and the place of the fourth, which is positive."""
    quats, is_largest = np.empty((len(others), 4), np.float32), index[:, None] == np.arange(4)
    quats[~is_largest] = others.ravel()
    quats[is_largest] = np.sqrt(np.maximum(1 - np.square(others).sum(axis=1), 0))
    return quats


def from_activated(
    means: np.ndarray, quats_wxyz: np.ndarray, scales: np.ndarray, opacities: np.ndarray, sh: np.ndarray
) -> Gaussians:
    """Scales of 0, and opacities of 0 and 1, are nudged so that their parameters are finite."""
    return as_float32(means, quats_wxyz, np.log(np.maximum(scales, 1e-20)), opacity_logits(opacities), sh)


def opacity_logits(opacities: np.ndarray) -> np.ndarray:
    return logit(np.clip(opacities, 1e-6, 1 - 1e-6))


def flat_color(rgb: np.ndarray) -> np.ndarray:
    """The harmonics of a colour that looks the same from everywhere."""
    return ((rgb - 0.5) / SH_DC)[:, None]


def as_float32(*leaves: Values) -> Gaussians:
    return Gaussians._make(np.ascontiguousarray(leaf, np.float32) for leaf in leaves)


def _typical_shift(gaussians: Gaussians, stored_means: np.ndarray) -> float:
    """How far all but a stray few of the splats move when stored, as a share of a typical splat's size."""
    if not len(stored_means):
        return 0.0
    shifts = np.abs(np.asarray(gaussians.means) - stored_means).max(axis=1)
    return float(np.nanpercentile(shifts, 90) / np.exp(np.nanmedian(gaussians.log_scales)))
