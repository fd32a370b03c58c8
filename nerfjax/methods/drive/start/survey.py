"""What the sweeps and the other photos say of each pixel of a photo, before anything is trained."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from nerfjax.data.media.images import View
from nerfjax.data.sampling import evenly_spaced
from nerfjax.geometry.up import upright_turns
from nerfjax.methods.drive.guides import SKY, SOLID, UNDECIDED, UNGUIDED, Guides
from nerfjax.methods.drive.start import stereo
from nerfjax.methods.drive.start.skyline import Skyline, skyline
from nerfjax.runtime.threads import map_in_threads

GROUND_BELOW = -0.05
"""A ray whose elevation has a lower sine than this must end on something."""
ONE_SURFACE = 1.25
"""Neighbouring returns whose depths differ by a greater factor are at an outline, or one shows through the other."""
CLEAR_VIEW, NEAR_THE_TOP = 25.0, 0.4
"""A return is as high as the beams reach if no LiDAR within so many metres had this share of its top slope to spare."""
LEAST_SWEPT, SWEPT_SHARE = 32, 1 / 3
"""Of the views, those that get a plane sweep."""


class Beams(NamedTuple):
    """Where the LiDARs were, as [sweeps, 3], and the tangent of their highest beam's elevation."""

    origins: np.ndarray
    slope: float

    def end_at(self, points: np.ndarray, up: np.ndarray) -> np.ndarray:
        """Which of the returns no beam passed over."""
        offsets = points[:, None] - self.origins[:: len(self.origins) // 32 + 1].astype(np.float32)
        heights, distances = offsets @ up.astype(np.float32), np.sqrt(np.einsum("psi,psi->ps", offsets, offsets))
        in_reach = distances <= np.maximum(distances.min(axis=1, keepdims=True, initial=np.inf), CLEAR_VIEW)
        return ~(in_reach & (heights < distances * (self.slope - NEAR_THE_TOP * abs(self.slope)))).any(axis=1)


class Survey(NamedTuple):
    """Of one view, by pixel.

    Attributes:
        measured: the least depth of a return, and infinite where there is none.
        rays: unit vectors in the world.
        swept, confirmed: the depth from a plane sweep, if the view had one, and whether another view's agrees.
    """

    view: View
    measured: np.ndarray
    rays: np.ndarray
    skyline: Skyline
    swept: np.ndarray | None = None
    confirmed: np.ndarray | None = None

    @property
    def unreached(self) -> np.ndarray:
        """What is not sky, and has no return near it."""
        shown = True if self.view.mask is None else self.view.mask
        return ~ndimage.maximum_filter(np.isfinite(self.measured), 3) & ~self.skyline.like_sky & shown

    def guide(self) -> np.ndarray:
        sky, solid, _, doubtful = self.skyline
        depths = np.where(solid & np.isfinite(known := _on_one_surface(self.measured)), known, SOLID)
        if self.swept is not None:
            agreed = self.confirmed & self.unreached & np.isfinite(_on_one_surface(self.swept))
            agreed &= ~doubtful & (self.swept < stereo.FARTHEST / 2)
            depths, solid = np.where(agreed, self.swept, depths), solid | agreed
        return np.select([sky & ~solid, solid], [SKY, depths], UNDECIDED).astype(np.float16)


def surveyed(views: Sequence[View], measured: Sequence[np.ndarray], beams: Beams, up: np.ndarray) -> list[Survey]:
    count = min(max(LEAST_SWEPT, int(SWEPT_SHARE * len(views))), len(views))
    chosen = evenly_spaced(len(views), count)

    def survey(index: int) -> tuple[Survey, stereo.PlaneSweep | None]:
        view, depths = views[index], measured[index]
        rays, returned = stereo.rays_of(view.camera), np.isfinite(depths)
        units = rays / np.linalg.norm(rays, axis=-1, keepdims=True)
        rise, topmost = units @ up, returned.copy()
        high = returned & (rise > GROUND_BELOW)
        topmost[~high], topmost[high] = False, beams.end_at(view.camera.position + rays[high] * depths[high, None], up)
        shown = np.ones_like(returned) if view.mask is None else view.mask
        maps = view.rgba[..., :3], shown, rise, returned, topmost, stereo.has_parallax(view, rays, views)
        turns = upright_turns(view.camera, up)
        sky, solid, *rest = (np.rot90(x, -turns) for x in skyline(*(np.rot90(x, turns) for x in maps)))
        sweep = stereo.plane_sweep(view, rays, views, _on_one_surface(depths)) if index in chosen else None
        return Survey(view, depths, units, Skyline(sky, solid | (rise < GROUND_BELOW), *rest)), sweep

    surveys = [
        x._replace(swept=sweep.depths()) if sweep else x for x, sweep in map_in_threads(survey, range(len(views)))
    ]
    depths_of = {id(x.view): x.swept for x in surveys if x.swept is not None}

    def checked(own: Survey) -> Survey:
        if own.swept is None:
            return own
        sides = stereo.neighbours(own.view, [views[i] for i in chosen], stereo.LONG_BASELINES)
        others = [(x.camera, depths_of[id(x)]) for side in sides for x in side]
        return own._replace(confirmed=stereo.confirmed(own.view.camera, own.swept, others))

    return map_in_threads(checked, surveys)


def guides_of(surveys: Sequence[Survey], chosen: np.ndarray, views: int) -> Guides:
    """The surveys are of the `chosen` among so many training views."""
    size = np.max([x.measured.shape for x in surveys], axis=0)
    depths, of_view = np.full((len(surveys) + 1, *size), UNGUIDED, np.float16), np.full(views, len(surveys))
    for padded, guide in zip(depths, map_in_threads(Survey.guide, surveys), strict=False):
        padded[: guide.shape[0], : guide.shape[1]] = guide
    of_view[chosen] = np.arange(len(surveys))
    return Guides(depths, np.array([*(x.view.camera.intrinsics for x in surveys), np.ones(4)]), of_view)


def _on_one_surface(depths: np.ndarray) -> np.ndarray:
    """Infinite elsewhere."""
    farthest = ndimage.maximum_filter(np.where(np.isfinite(depths), depths, 0), 3)
    return np.where(farthest < ONE_SURFACE * ndimage.minimum_filter(depths, 3), depths, np.inf)
