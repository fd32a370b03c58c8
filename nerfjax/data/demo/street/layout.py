"""What stands in the street and what moves along it. The street runs along x, with z up, in metres."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from nerfjax.data.demo.shapes import Box, Cylinder, Shape, Sphere
from nerfjax.data.demo.street.materials import LANE_WIDTH, LEFT_KERB, RIGHT_KERB, Material
from nerfjax.data.demo.tracer import Triple
from nerfjax.data.drive import Actor
from nerfjax.geometry import poses, rotations
from nerfjax.geometry.trajectory import Trajectory

SPEED = 7.0

_BLOCK = 12.0  # a building's length
_BEHIND, _AHEAD = 24.0, 36.0  # how far the street goes on past the drive's ends
_ENCOUNTER_EVERY = 56.0  # metres between one oncoming car, parked car and walker and the next
_STRIDE_SECONDS, _SWING = 1.1, np.radians(32)
_WALLS = ("#b5654a", "#d9c49a", "#7f9c96", "#c98f5a", "#9aa3b5", "#a9555a", "#e0d6c4")
_WHITE = "#fbfbfb"
_PAINTS = ("#2f63c9", "#e3a72f", "#c8352e", "#2c9a74", "#e6e6e6", "#7a4fa3", "#e2702a")
_CAR, _WALKER = np.array([4.2, 1.8, 1.5]), np.array([1.1, 0.75, 1.85])


class Part(NamedTuple):
    """A unit shape, stretched by `half_size`, turned by the rotation vector `turn` and moved to `centre`."""

    shape: Shape
    material: Material
    colors: tuple[str, str]
    centre: Triple
    half_size: Triple
    turn: Triple = (0, 0, 0)


def ego_path(times: np.ndarray) -> Trajectory:
    """Along the first lane, weaving and nodding a little. The ego frame's origin is on the road."""
    level = _path(times, SPEED * times, 0.25 * np.sin(1.1 * times), 0)
    nod = rotations.from_vector(np.outer(0.004 * np.sin(2.5 * times), (0, 1, 0)))
    return Trajectory(times, level.positions, rotations.multiply(level.quats_wxyz, nod))


def traffic(times: np.ndarray) -> list[Actor]:
    """0 leads, 1 is in the next lane, 2 comes the other way, 3 is parked and 4 walks. On a long drive 2 to 4 recur."""
    along, still, height = SPEED * times, np.zeros_like(times), _CAR[2] / 2
    actors = [
        Actor(0, "Car", _CAR, _path(times, along + 13 + 1.5 * np.sin(0.9 * times), -0.3 * np.sin(0.8 * times), height)),
        Actor(1, "Car", _CAR, _path(times, along + 12 - 4 * np.cos(0.6 * times), still + LANE_WIDTH, height)),
    ]
    for start in np.arange(0, max(along[-1], 1), _ENCOUNTER_EVERY):
        since, first = times - start / SPEED, len(actors)
        oncoming = _path(times, start + 46 - 6 * since, still + 2 * LANE_WIDTH, height)
        parked = _path(times, still + start + 35, still - 3.05, height)
        walker = _path(times, start + 14 + 1.5 * since, still + RIGHT_KERB + 0.7, _WALKER[2] / 2)
        in_street = np.flatnonzero((since > -6) & (since < 9))
        actors += [
            Actor(first, "Car", _CAR, oncoming.resampled(times[in_street])),
            Actor(first + 1, "Car", _CAR, parked),
            Actor(first + 2, "Pedestrian", _WALKER, walker.resampled(times[in_street]), deforming=True),
        ]
    return actors


def scenery(length: float, white_walls: bool) -> Iterator[Part]:
    """For a drive of this many metres."""
    yield Part(Box(), Material.GROUND, ("#6b6d72", "#b3ab9d"), (0, 0, -0.5), (length + 100, 50, 0.5))
    starts = np.arange(-_BEHIND, length + _AHEAD, _BLOCK).tolist()
    for side, kerb in ((-1, RIGHT_KERB), (1, LEFT_KERB)):
        for index, start in enumerate(starts):
            style = 3 * index + 2 * side
            front, height = kerb + side * (2.6 + 0.5 * (style % 4)), 6.0 + 3 * (style % 5 % 3)
            colors = _WALLS[style % len(_WALLS)], "#efe9dc"
            building = Part(Box(), Material.FACADE, colors, (start + _BLOCK / 2, front + side * 5, 0), (6, 5, height))
            if white_walls and index % 2:
                building = building._replace(material=Material.PLASTER, colors=(_WHITE, _WHITE), half_size=(6, 5, 14))
            yield building
            if index > 1 and index % 3 == side % 3:
                yield from _tree(start + 3, kerb + side * 1.2)
    for end in (starts[0] - 5, starts[-1] + _BLOCK + 5):
        yield Part(Box(), Material.FACADE, (_WALLS[1], "#8a6a4a"), (end, 2, 0), (5, 20, 9))


def body(actor: Actor, time: float) -> Iterator[Part]:
    """In the frame of its box. Its colours follow from its id."""
    paint = _PAINTS[(actor.instance - 1) % len(_PAINTS)]
    if actor.deforming:
        return _walker(time - float(actor.trajectory.times[0]))
    return _car(paint, *(actor.size / 2))


def placements(parts: Iterable[Part]) -> np.ndarray:
    """[parts, 4, 4] each unit shape from the parts' parent."""
    centres, half_sizes, turns = np.array([(part.centre, part.half_size, part.turn) for part in parts]).swapaxes(0, 1)
    matrices = np.asarray(poses.invert(poses.from_parts(rotations.to_matrix(rotations.from_vector(turns)), centres)))
    matrices[:, :3] /= half_sizes[:, :, None]
    return matrices


def _path(times: np.ndarray, x: np.ndarray, y: np.ndarray, z: float) -> Trajectory:
    """Facing the way it goes."""
    heading = np.arctan2(np.gradient(y), np.gradient(x))
    positions = np.column_stack([x, y, np.full_like(x, z)])
    return Trajectory(times, positions, rotations.from_vector(np.outer(heading, (0, 0, 1))))


def _tree(x: float, y: float) -> Iterator[Part]:
    yield Part(Cylinder(), Material.MOTTLED, ("#6b4a30", "#4d3421"), (x, y, 1.3), (0.18, 0.18, 1.3))
    yield Part(Sphere(), Material.MOTTLED, ("#2f6b2f", "#86b34a"), (x, y, 3.6), (1.3, 1.2, 1.4))


def _car(paint: str, x: float, y: float, z: float) -> Iterator[Part]:
    """Fills a box of these half sizes."""
    yield Part(Box(), Material.BODYWORK, (paint, "#f2efe6"), (0, 0, -0.23 * z), (x, 0.97 * y, 0.45 * z))
    yield Part(Box(), Material.CABIN, (paint, paint), (-0.1 * x, 0, 0.6 * z), (0.55 * x, 0.88 * y, 0.4 * z))
    for axle in (-0.6 * x, 0.6 * x):
        tyres = "#1c1c1e", "#3a3a3d"
        yield Part(
            Cylinder(), Material.MOTTLED, tyres, (axle, 0, -0.56 * z), (0.44 * z, 0.44 * z, y), (np.pi / 2, 0, 0)
        )


def _walker(seconds: float) -> Iterator[Part]:
    yield Part(Sphere(), Material.MOTTLED, ("#e0ac86", "#7a5236"), (0, 0, 0.78), (0.13, 0.12, 0.145))
    yield Part(Cylinder(), Material.MOTTLED, ("#e8452c", "#f08a3a"), (0, 0, 0.3), (0.15, 0.22, 0.34))
    swing = _SWING * np.sin(2 * np.pi * seconds / _STRIDE_SECONDS)
    for side in (-1, 1):
        yield _limb(("#1d2f6b", "#2c4494"), (0.11 * side, -0.02), 0.1, 0.45, side * swing)
        yield _limb(("#ffd23c", "#f5e9b0"), (0.29 * side, 0.58), 0.07, 0.34, -1.2 * side * swing)


def _limb(colors: tuple[str, str], joint: tuple[float, float], radius: float, half: float, angle: float) -> Part:
    """Hangs from a joint at (0, y, z), and swings about y."""
    centre = -half * np.sin(angle), joint[0], joint[1] - half * np.cos(angle)
    return Part(Cylinder(), Material.MOTTLED, colors, centre, (radius, radius, half), (0, angle, 0))
