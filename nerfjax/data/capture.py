"""The record that every reader returns, and that users can build from their own arrays."""

import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from nerfjax.data.checks import LENIENT, check_camera, check_coordinates, check_unique, checking, describe, finite
from nerfjax.data.drive import Actor, Rig, Scan, Sweep, with_instances
from nerfjax.data.drive_checks import check_drive
from nerfjax.data.lidar_grid import with_grids
from nerfjax.geometry.arrays import Values
from nerfjax.geometry.camera import ROUNDING, Camera
from nerfjax.geometry.lidar import Lidar
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.runtime import limits
from nerfjax.runtime.errors import InputError

STRAY, _ABSURD = 20, 10_000  # of `remoteness`
_DRIVE_FORMATS = ("kitti", "ncore", "nuscenes", "pandaset", "argoverse")


@dataclasses.dataclass(frozen=True, eq=False)
class Frame:
    """One photo and the camera that took it, in the input's own world frame and at the photo's size.

    Attributes:
        name: unique in its capture; for a file, its path from the capture's folder.
        image: a file, a function that returns a file's bytes, or [height, width, 3 or 4] uint8 with straight alpha.
        mask: a file or [height, width]; pixels where it is zero are neither trained on nor scored.
        held_out: scored, and never trained on.
        number: in a drive, which moment it belongs to; all of a rig's sensors count alike.
        turns: the quarter turns, 0 to 3, that show the photo upright: `np.rot90(image, turns)`. They change only
            how it is shown. The camera and the mask are those of the pixels as they are stored.
        apply_profile: whether a file with a colour profile is converted to sRGB, or taken as it is stored.
    """

    name: str
    camera: Camera
    image: Path | np.ndarray | Callable[[], bytes]
    mask: Path | np.ndarray | None = None
    held_out: bool = False
    number: int | None = None
    turns: int = 0
    apply_profile: bool = True


@dataclasses.dataclass(frozen=True)
class Normalization:
    """Takes the input's world to the scene's, where float32 is enough: scene = (world + shift) * scale.

    The scene's clock runs in seconds too, from `epoch`.
    """

    shift: tuple[float, float, float] = (0.0, 0.0, 0.0)
    scale: float = 1.0
    epoch: float = 0.0

    def points(self, world: np.ndarray) -> np.ndarray:
        return (np.asarray(world, np.float64) + self.shift) * self.scale

    def world_points(self, scene: np.ndarray) -> np.ndarray:
        return np.asarray(scene, np.float64) / self.scale - self.shift

    def pose(self, world_from_local: Values) -> np.ndarray:
        pose = np.array(world_from_local, np.float64)
        pose[..., :3, 3] = self.points(pose[..., :3, 3])
        return pose

    def camera(self, camera: Camera) -> Camera:
        pose = self.pose(camera.world_from_camera)
        return dataclasses.replace(camera, world_from_camera=pose, time=camera.time - self.epoch)

    def lidar(self, lidar: Lidar) -> Lidar:
        return dataclasses.replace(
            lidar,
            world_from_lidar=self.pose(lidar.world_from_lidar),
            time=lidar.time - self.epoch,
            min_range=lidar.min_range * self.scale,
            max_range=lidar.max_range * self.scale,
        )

    def trajectory(self, trajectory: Trajectory) -> Trajectory:
        positions = self.points(np.asarray(trajectory.positions))
        return dataclasses.replace(trajectory, times=trajectory.times - self.epoch, positions=positions)

    def actor(self, actor: Actor) -> Actor:
        return dataclasses.replace(actor, size=actor.size * self.scale, trajectory=self.trajectory(actor.trajectory))

    def scan(self, scan: Scan) -> Scan:
        origins, points = self.points(scan.origins), self.points(scan.points)
        return scan._replace(origins=origins, points=points, times=scan.times - self.epoch)

    def rig(self, rig: Rig) -> Rig:
        """Its poses are relative to the vehicle, so they are only scaled."""
        scaling = Normalization(scale=self.scale)
        cameras = {name: scaling.camera(camera) for name, camera in rig.cameras.items()}
        return Rig(cameras, {name: scaling.lidar(lidar) for name, lidar in rig.lidars.items()})


@dataclasses.dataclass(frozen=True, eq=False)
class Capture:
    """Posed photos of one scene, held on the host in the input's own world frame.

    Building one checks it, and raises `InputError` naming the frame at fault.

    Attributes:
        frames: any sequence; kept as a tuple.
        points: [n, 3] seed points, if any are known.
        point_colors: [n, 3] uint8.
        depth_range: the nearest and farthest depth in view, where the format gives them.
        format: which reader made it.
        source: what to pass to `load_capture` to read it again; None if it was built from arrays.
        skipped: listed frames that have no image.
        notes: choices the reader made that the user should hear of.
        ego: of a drive, the vehicle's path: world from ego, in metres, with x forward, y left and z up.
        rig: its sensors. A drive has both, and its frames' cameras come from `Rig.camera`.
        sweeps: its LiDAR's turns.
        actors: the tracked boxes of its traffic.
        files: all that it was read from, and that will be read for it. No command replaces them.
        fixed_normalization: set by `normalized`.
    """

    frames: Sequence[Frame]
    points: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 3)))
    point_colors: np.ndarray | None = None
    depth_range: tuple[float, float] | None = None
    format: str = "arrays"
    source: str | None = None
    skipped: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    ego: Trajectory | None = None
    rig: Rig | None = None
    sweeps: Sequence[Sweep] = ()
    actors: Sequence[Actor] = ()
    files: tuple[Path, ...] = ()
    fixed_normalization: Normalization | None = None

    def __post_init__(self) -> None:
        limits.check_frames(len(self.frames))
        for name in ("frames", "sweeps", "actors"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        object.__setattr__(self, "actors", with_instances(self.actors))
        object.__setattr__(self, "points", np.asarray(self.points, np.float64))
        if not self.frames:
            raise InputError("a capture needs at least one frame")
        check_unique([frame.name for frame in self.frames])
        pixels = (source for frame in self.frames for source in (frame.image, frame.mask))
        files = *self.files, *(Path(source) for source in pixels if isinstance(source, str | os.PathLike))
        object.__setattr__(self, "files", tuple(dict.fromkeys(files)))
        if self.fixed_normalization or LENIENT.get():  # A run has been trained on it.
            return
        for frame in self.frames:
            with checking(f"frame {frame.name!r}"):
                check_camera(frame.camera)
                _check_pixels(frame)
        _check_points(self.points, self.point_colors)
        if not self.ego and (ratios := remoteness(self.frames, self.points)).max() > _ABSURD:
            farthest = self.frames[int(ratios.argmax())]
            raise InputError(
                f"frame {farthest.name!r}: its camera is {ratios.max():.3g} times the scene's size "
                "from the others, so its pose is wrong. Correct it, or remove the photo"
            )
        if self.depth_range is not None and not 0 < self.depth_range[0] <= self.depth_range[1] < np.inf:
            raise InputError(f"depth_range must be positive, finite and nearest first, not {self.depth_range}")
        if self.rig and not all(x.beams and x.columns for x in self.rig.lidars.values()):
            vars(self).update(zip(("rig", "sweeps"), with_grids(self.rig, self.sweeps), strict=True))
        if self.ego or self.rig or self.sweeps or self.actors:
            cameras = {frame.name: frame.camera for frame in self.frames}
            check_drive(self.ego, self.rig, cameras, self.sweeps, self.actors, self.format.startswith(_DRIVE_FORMATS))

    @property
    def training_frames(self) -> tuple[Frame, ...]:
        return tuple(frame for frame in self.frames if not frame.held_out)

    @property
    def held_out_frames(self) -> tuple[Frame, ...]:
        return tuple(frame for frame in self.frames if frame.held_out)

    @property
    def training_sweeps(self) -> tuple[Sweep, ...]:
        return tuple(sweep for sweep in self.sweeps if not sweep.held_out)

    @property
    def held_out_sweeps(self) -> tuple[Sweep, ...]:
        return tuple(sweep for sweep in self.sweeps if sweep.held_out)

    def for_training(self) -> "Capture":
        """Without its held-out photos and sweeps."""
        return self._unchecked(frames=self.training_frames, sweeps=self.training_sweeps)

    def normalized(self, normalization: Normalization) -> "Capture":
        """With a run's normalization in place of its own, which may have changed with its seed points."""
        return self._unchecked(fixed_normalization=normalization)

    def _unchecked(self, **changes: object) -> "Capture":
        """As `dataclasses.replace`, which would read a drive's sweeps again to check them."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        vars(changed).pop("normalization", None)
        return changed

    @functools.cached_property
    def normalization(self) -> Normalization:
        """Centres the training cameras and fits them in the unit ball.

        Cameras that barely move say little about the scene's size, so the unit is at least half the
        distance to what they see. A stray camera would shrink the scene to a speck, and does not count.
        """
        if self.fixed_normalization:
            return self.fixed_normalization
        frames = self.training_frames or self.frames
        positions = np.array([frame.camera.position for frame in frames], np.float64)
        if not self.ego:
            positions = positions[remoteness(frames, self.points) <= STRAY]
        centre = positions.mean(axis=0)
        unit = np.linalg.norm(positions - centre, axis=1).max()
        unit *= unit > ROUNDING
        if len(self.points):
            distances = cdist(centre[None], self.points)  # with no copy of what may be millions of points
            unit = max(unit, np.median(distances, overwrite_input=True) / 2)
        elif self.depth_range:
            unit = max(unit, np.sqrt(np.prod(self.depth_range)) / 2)
        x, y, z = (-centre).tolist()
        return Normalization((x, y, z), 1 / float(unit or 1), float(self.ego.times[0]) if self.ego else 0.0)


def remoteness(frames: Sequence[Frame], points: np.ndarray) -> np.ndarray:
    """How far each camera is from their middle, over the distance that holds most cameras, or most points."""
    positions = np.array([frame.camera.position for frame in frames], np.float64)
    middle = np.median(positions, axis=0)
    distances = np.linalg.norm(positions - middle, axis=1)
    size = np.quantile(distances, 0.75, method="lower")
    if len(points):
        size = max(size, np.median(np.linalg.norm(points[:: len(points) // 1000 + 1] - middle, axis=1)))
    return distances / size if size > ROUNDING else np.zeros(len(frames))


def _check_pixels(frame: Frame) -> None:
    image, mask, size = frame.image, frame.mask, (frame.camera.height, frame.camera.width)
    image_fits = isinstance(image, np.ndarray) and image.shape in ((*size, 3), (*size, 4)) and image.dtype == np.uint8
    if not (isinstance(image, str | os.PathLike) or callable(image) or image_fits):
        raise InputError(
            f"the image must be a path or a NumPy uint8 array of shape {(*size, 3)} or {(*size, 4)}, "
            f"not {describe(image)}"
        )
    mask_fits = isinstance(mask, np.ndarray) and mask.shape == size
    if not (isinstance(mask, str | os.PathLike | None) or mask_fits):
        raise InputError(f"the mask must be a path or a NumPy array of shape {size}, not {describe(mask)}")
    if frame.turns not in range(4):
        raise InputError(f"turns must be 0, 1, 2 or 3, not {frame.turns!r}")


def _check_points(points: np.ndarray, colors: np.ndarray | None) -> None:
    check_coordinates("points", finite("points", points, (*points.shape[:1], 3)))
    if colors is not None and (np.shape(colors) != points.shape or np.asarray(colors).dtype != np.uint8):
        raise InputError(f"point_colors must be uint8 of shape {points.shape}, not {describe(colors)}")
