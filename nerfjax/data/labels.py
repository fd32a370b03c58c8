"""What a detector is trained on: how each actor shows in rendered pictures and sweeps."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nerfjax.data.drive import Actor, ActorId
from nerfjax.geometry import poses
from nerfjax.geometry.boxes import crossing
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.lens import project

_STEPS = np.linspace(-0.5, 0.5, 9)
_GRID = np.array([*itertools.product(_STEPS, repeat=3)])
_EDGES = _GRID[(np.abs(_GRID) == 0.5).sum(axis=1) >= 2]
_BODY = 0.85  # of a box's size, which leaves out its empty corners and the road
_CLEAR_METRES, _CLEAR_SHARE = 0.2, 0.03  # how far before a box a surface must be to hide it, since depth is rough
_VELOCITY_SPAN = 0.1
_KINDS = {  # by the words of a label; the first that fits
    r"motorcycl\w*|scooter": ("vehicle.motorcycle", "rider"),
    "bicycle(?! rack)|(bi)?cyclist|rider": ("vehicle.bicycle", "rider"),
    "pedestrian(?! crossing)|person|human": ("human.pedestrian.adult", "person"),
    "trailer": ("vehicle.trailer", "trailer"),
    "bus|tram": ("vehicle.bus.rigid", "bus"),
    "pickup": ("vehicle.truck", "automobile"),
    "construction vehicle|vehicle construction": ("vehicle.construction", "heavy_truck"),
    "truck|large vehicle": ("vehicle.truck", "heavy_truck"),
    "car|(mini)?van|automobile|regular vehicle|emergency|^vehicle$": ("vehicle.car", "automobile"),
    "cones?": ("movable_object.trafficcone", None),
    "barriers?": ("movable_object.barrier", None),
    "misc": ("movable_object.debris", None),
}


class Kind(NamedTuple):
    """A label in others' words, or as it is where they have none for it."""

    nuscenes: str
    nurec: str

    @classmethod
    def of(cls, label: str) -> "Kind":
        """nuScenes' own names, which have dots, stay as they are there."""
        words = re.sub("[._]", " ", label.lower())
        nuscenes, nurec = next((x for key, x in _KINDS.items() if re.search(rf"\b({key})\b", words)), (label, None))
        return cls(label if "." in label else nuscenes, nurec or label)


class Sighting(NamedTuple):
    """An actor in one picture. Boxes are left, top, right and bottom, where the picture's corner is 0, 0.

    Attributes:
        outline: of its 3D box, cut to the picture.
        box: round its pixels, or None if it has none.
        visible: the share of it that is in the picture and behind nothing.
        occluded: of what is in the picture, the share that is behind something else.
    """

    outline: tuple[float, ...]
    box: tuple[int, ...] | None
    pixels: int
    visible: float
    occluded: float


class Label(NamedTuple):
    """An actor at one moment.

    Attributes:
        velocity: [3] over the ground, in the world's axes.
        origin: what its box rests on.
        visible: the share of it that any camera sees.
        cameras: by name, for those that have it in view.
        points: by a LiDAR's name, its echoes.
    """

    actor: Actor
    world_from_box: np.ndarray
    velocity: np.ndarray
    origin: str
    visible: float
    cameras: dict[str, Sighting]
    points: dict[str, int]


Labels = Mapping[ActorId, Label]


def annotate(
    time: float,
    actors: Sequence[Actor],
    origin: Callable[[Actor], str],
    pictures: Mapping[str, tuple[Camera, np.ndarray, np.ndarray]],
    sweeps: Mapping[str, np.ndarray],
) -> dict[ActorId, Label]:
    """From each camera with its depths and instances, and each LiDAR's instances."""
    if not actors:
        return {}
    times = [time - _VELOCITY_SPAN / 2, time + _VELOCITY_SPAN / 2, time, *(x[0].time for x in pictures.values())]
    before, after, now, *shot = np.stack([x.trajectory.at(np.array(times)) for x in actors], axis=1)
    velocities = (after - before)[:, :3, 3] / _VELOCITY_SPAN
    seen, sightings = np.zeros((len(actors), len(_GRID)), bool), {}
    for (name, picture), world_from_box in zip(pictures.items(), shot, strict=True):
        sightings[name], clear = _sightings(actors, world_from_box, *picture)
        seen |= clear
    return {
        actor.id: Label(
            actor,
            now[i],
            velocities[i],
            origin(actor),
            float(seen[i].mean()),
            {name: x[i] for name, x in sightings.items() if i in x},
            {name: int(np.count_nonzero(x == actor.instance)) for name, x in sweeps.items()},
        )
        for i, actor in enumerate(actors)
    }


def measures(label: Label) -> dict[str, Any]:
    """As JSON: the part of it that is the same in any frame of reference."""
    cameras = {
        name: x._asdict() | {"visible": round(x.visible, 3), "occluded": round(x.occluded, 3)}
        for name, x in label.cameras.items()
    }
    return {"origin": label.origin, "visible": round(label.visible, 3), "points": label.points, "cameras": cameras}


def outlines(camera: Camera, size: np.ndarray, world_from_box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For [n, 4, 4] poses of boxes: the share of each one's outline that is in the picture, and that part's edges.

    Points along the edges stand in for cutting a box that is partly behind the camera.
    """
    pixels, _ = project(camera, np.asarray(poses.transform(world_from_box[:, None], _EDGES * size[..., None, :])))
    whole = np.stack([np.fmin.reduce(pixels, axis=1), np.fmax.reduce(pixels, axis=1)], axis=1)
    shown = whole.clip(0, (camera.width, camera.height))
    in_view = (shown[:, 1] > shown[:, 0]).all(axis=1)
    areas = [np.where(in_view, (x[:, 1] - x[:, 0]).prod(axis=1), 1) for x in (shown, whole)]
    return in_view * np.minimum(areas[0] / areas[1], np.isfinite(pixels[..., 0]).mean(axis=1)), shown.reshape(-1, 4)


def _sightings(
    actors: Sequence[Actor], world_from_box: np.ndarray, camera: Camera, depth: np.ndarray, instances: np.ndarray
) -> tuple[dict[int, Sighting], np.ndarray]:
    """By place among the actors; and [actors, points] which of a grid through each box the camera sees."""
    shares, edges = outlines(camera, np.array([x.size for x in actors]), world_from_box)
    sightings, clear = {}, np.zeros((len(actors), len(_GRID)), bool)
    for i in np.flatnonzero(shares).tolist():
        outline, own = tuple(edges[i].round(2).tolist()), instances == actors[i].instance
        if not (pixels := int(np.count_nonzero(own))):
            sightings[i] = Sighting(outline, None, 0, 0.0, 1.0)
            continue
        inside, clear[i] = _lines_of_sight(camera, world_from_box[i], actors[i].size, depth, own)
        (left, right), (top, bottom) = (np.flatnonzero(own.any(axis))[[0, -1]].tolist() for axis in (0, 1))
        occluded = float(1 - clear[i].sum() / inside.sum()) if inside.any() else 0.0
        sightings[i] = Sighting(outline, (left, top, right + 1, bottom + 1), pixels, float(clear[i].mean()), occluded)
    return sightings, clear


def _lines_of_sight(
    camera: Camera, world_from_box: np.ndarray, size: np.ndarray, depth: np.ndarray, own: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each point of the grid is in the picture, and whether nothing else lies before the box there too."""
    points, bounds = _GRID * _BODY * size, np.outer((-0.5, 0.5), _BODY * size)
    pixels, depths = project(camera, np.asarray(poses.transform(world_from_box, points)))
    inside = ((pixels >= 0) & (pixels < (camera.width, camera.height))).all(axis=1)
    columns, rows = np.where(inside[:, None], pixels, 0).astype(int).T
    origin = np.asarray(poses.transform(poses.invert(world_from_box), camera.position))
    depths, surface = np.abs(depths), np.abs(depth[rows, columns])  # A wide lens sees behind itself.
    front = depths * np.nan_to_num(crossing(bounds, origin, points)[0], nan=1)
    hidden = ~own[rows, columns] & (surface > 0) & (surface < (1 - _CLEAR_SHARE) * front - _CLEAR_METRES)
    return inside, inside & ~hidden
