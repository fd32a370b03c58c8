"""What a scenario may say. docs/simulation.md explains each key. Angles are in degrees, times from the first frame."""

import dataclasses
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from nerfjax.data.drive import MAX_ACTOR_ID
from nerfjax.data.formats.blame import blaming
from nerfjax.geometry.camera import Lens
from nerfjax.runtime import limits, outputs
from nerfjax.runtime.errors import InputError
from nerfjax.simulation.schema import number, read_table

Triple = tuple[float, float, float]
MOST_VARIANTS = 10_000  # KITTI's sequences have four digits
MOST_FRAMES = 100_000
EGO = "ego"
_FASTEST = 150
_WORKED = Path(__file__).parent / "scenarios"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trigger:
    distance: float | None = number(None, 0.01, unit="metres")
    time_to_collision: float | None = number(None, 0.01, 3600, "seconds")
    between: tuple[int | str, int | str] | None = number(None, 0, MAX_ACTOR_ID)

    def __post_init__(self) -> None:
        if not _at_most_one(self, "distance", "time_to_collision"):
            raise InputError("give distance or time_to_collision")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Placing:
    """What the ego, actors and obstacles all take."""

    at: tuple[float, float] | None = number(None, unit="metres")
    path: tuple[Triple, ...] | None = None
    speeds: tuple[tuple[float, float], ...] | None = None
    relative_to: int | str | None = number(None, 0, MAX_ACTOR_ID)
    when: Trigger | None = None

    def __post_init__(self) -> None:
        _check_rows("path", self.path)
        _check_rows("speeds", self.speeds, least=1)
        _at_most_one(self, "path", "speeds")
        if not _at_most_one(self, "at", "path") and self.relative_to is not None:
            raise InputError("relative_to says where at or path is measured from, so give one of those")
        if any(abs(speed) > _FASTEST for _, speed in self.speeds or ()):
            raise InputError(f"speeds are rows of seconds and metres a second, of which {_FASTEST} is the most")

    def delayed(self, seconds: float) -> Self:
        """With all of its times so much later."""
        return dataclasses.replace(self, path=_added(self.path, seconds, 0, 0), speeds=_added(self.speeds, seconds, 0))

    def offset(self, ahead: float, left: float) -> Self:
        at = self.at and (self.at[0] + ahead, self.at[1] + left)
        return dataclasses.replace(self, at=at, path=_added(self.path, 0, ahead, left))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Motion(Placing):
    """Changes how the ego or an actor moves."""

    speed: float = number(1.0, 0, 100)
    initial_speed: float = number(1.0, 0, 100)
    delay: float = number(0.0, -3600, 3600, "seconds")
    shift: float = number(0.0, unit="metres")
    move: Triple = number((0.0, 0.0, 0.0), unit="metres")
    turn: float = number(0.0, -360, 360, "degrees")
    start: float = number(0.0, unit="seconds")
    duration: float = number(0.0, 0, unit="seconds")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.initial_speed != 1 and not (self.start or self.duration or self.when):
            raise InputError("initial_speed holds until start, so give start or duration; or use speed")
        if (self.speeds or self.at) and (self.speed, self.initial_speed, self.delay) != (1, 1, 0):
            raise InputError("speed, initial_speed and delay retime a track or a path. With at or speeds, use speeds")

    def delayed(self, seconds: float) -> Self:
        return dataclasses.replace(super().delayed(seconds), start=self.start + seconds)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Ego(Motion):
    world_path: tuple[tuple[float, float, float, float], ...] | None = None
    size: Triple = number((4.6, 1.8, 1.5), 0.1, 50, "metres")
    centre: tuple[float, float] = number((1.3, 0.0), -50, 50, "metres")

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_rows("world_path", self.world_path)
        for other in ("path", "at", "speeds"):
            _at_most_one(self, other, "world_path")

    def delayed(self, seconds: float) -> Self:
        return dataclasses.replace(super().delayed(seconds), world_path=_added(self.world_path, seconds, 0, 0, 0))


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorEdit(Motion):
    id: int | str = number(dataclasses.MISSING, 0, MAX_ACTOR_ID)
    remove: bool = False
    clone: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        _at_most_one(self, "remove", "clone")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Obstacle(Placing):
    shape: Literal["box", "cylinder", "cone", "sphere"] | None = None
    splats: str | None = None
    run: str | None = None
    actor: int | str | None = number(None, 0, MAX_ACTOR_ID)
    lift: float = number(0.0, unit="metres")
    turn: float = number(0.0, -360, 360, "degrees")
    start: float | None = number(None, unit="seconds")
    label: str | None = None
    size: Triple | None = number(None, 0.01, 100, "metres")
    color: Triple | None = number(None, 0, 1)
    height: float | None = number(None, 0.01, 100, "metres")
    up: Literal["x", "y", "z", "-x", "-y", "-z"] | None = None
    crop: tuple[Triple, Triple] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for names in (("shape", "splats", "run"), ("at", "path")):
            if not _at_most_one(self, *names):
                raise InputError(f"give one of {', '.join(names)}")
        source = "shape" if self.shape else "splats" if self.splats else "run"
        allowed = {
            "shape": ("size", "color"),
            "splats": ("size", "height", "up", "crop"),
            "run": ("actor", "size", "height", "up", "crop"),
        }
        for name in ("color", *allowed["run"]):
            if getattr(self, name) is not None and name not in allowed[source]:
                raise InputError(f"{name} does not go with {source}, which takes {', '.join(allowed[source])}")
        if self.when and not self.when.between and self.relative_to is not None and self._appears:
            raise InputError("it has no place until it appears, so give when the two that it is `between`")

    def delayed(self, seconds: float) -> Self:
        start = (self.start or 0) + seconds if self._appears else None
        return dataclasses.replace(super().delayed(seconds), start=start)

    @property
    def _appears(self) -> bool:
        """A trigger sets it moving, if it moves, and else makes it appear."""
        return self.start is not None or not (self.path or self.speeds)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SensorEdit:
    remove: bool = False
    like: str | None = None
    position: Triple | None = number(None, unit="metres")
    rotation: Triple | None = number(None, -360, 360, "degrees")
    move: Triple = number((0.0, 0.0, 0.0), unit="metres")
    turn: float = number(0.0, -360, 360, "degrees")
    phase: float | None = number(None, 0, 10, "seconds")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CameraEdit(SensorEdit):
    rate: float | None = number(None, 0.1, 1000, "pictures a second")
    width: int | None = number(None, 16, 8192, "pixels")
    height: int | None = number(None, 16, 8192, "pixels")
    fov: float | None = number(None, 1, 270, "degrees")
    intrinsics: tuple[float, float, float, float] | None = number(None, unit="pixels")
    lens: Lens | None = None
    distortion: tuple[float, ...] | None = None
    readout: float | None = number(None, -0.2, 0.2, "seconds")
    exposure_time: float | None = number(None, 0, 0.2, "seconds")

    def __post_init__(self) -> None:
        _at_most_one(self, "fov", "intrinsics")


@dataclasses.dataclass(frozen=True, kw_only=True)
class LidarEdit(SensorEdit):
    elevations: tuple[float, ...] | None = number(None, -60, 60, "degrees")
    beams: int | None = number(None, 1, 512)
    fov: tuple[float, float] | None = number(None, -60, 60, "degrees")
    columns: int | None = number(None, 16, 16384)
    rate: float | None = number(None, 1, 100, "turns a second")
    clockwise: bool | None = None
    min_range: float | None = number(None, 0.1, 100, "metres")
    max_range: float | None = number(None, 1, 2000, "metres")

    def __post_init__(self) -> None:
        _at_most_one(self, "elevations", "beams")
        _at_most_one(self, "elevations", "fov")
        if self.elevations is not None and not 1 <= len(self.elevations) <= 512:
            raise InputError(f"elevations must list 1 to 512 beams, not {len(self.elevations)}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Weather:
    visibility: float = number(np.inf, 1, unit="metres")
    rain: float = number(0.0, 0, 300, "millimetres an hour")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Light:
    exposure: float = number(0.0, -10, 10, "stops")
    temperature: float = number(6500.0, 1500, 20000, "kelvin")
    dusk: float = number(0.0, 0, 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Edits:
    """One variant of a scenario: each of its ranges has become a number."""

    variants: int = number(1, 1, MOST_VARIANTS, varies=False)
    seed: int = number(0, 0, 2**63, varies=False)
    frames: int | None = number(None, 1, MOST_FRAMES)
    rate: float | None = number(None, 0.1, 1000, "frames a second")
    image_format: Literal["png", "jpg"] = "png"
    spares: int = number(0, 0, 256, varies=False)
    ego: Ego = dataclasses.field(default_factory=Ego)
    cameras: dict[str, CameraEdit] = dataclasses.field(default_factory=dict)
    lidars: dict[str, LidarEdit] = dataclasses.field(default_factory=dict)
    actors: tuple[ActorEdit, ...] = ()
    obstacles: tuple[Obstacle, ...] = ()
    weather: Weather = dataclasses.field(default_factory=Weather)
    light: Light = dataclasses.field(default_factory=Light)

    def tables(self) -> dict[str, Placing]:
        """By their keys."""
        actors = {f"actors[{i}]": x for i, x in enumerate(self.actors)}
        return {EGO: self.ego, **actors, **{f"obstacles[{i}]": x for i, x in enumerate(self.obstacles)}}


class Scenario:
    """A checked TOML file, a worked scenario's name, or the same as a dict.

    Paths in it start from `folder`, and `name` is what errors blame.
    """

    def __init__(self, source: str | os.PathLike[str] | Mapping[str, Any]) -> None:
        if isinstance(source, Mapping):
            self.name, self.folder, self._document = "the scenario", Path(), dict(source)
        else:
            file = _find(outputs.as_path(source, "the scenario"))
            with blaming(file):
                self.name, self.folder = str(file), file.parent
                try:
                    self._document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
                except tomllib.TOMLDecodeError as error:
                    raise InputError(f"not valid TOML: {error}. Correct it") from error
        with blaming(self.name):
            limits.check_nesting(self._document)
            first = read_table(Edits, self._document, ())
        self.variants, self.seed = first.variants, first.seed

    def variant(self, index: int) -> Edits:
        with blaming(self.name):
            return read_table(Edits, self._document, (self.seed, index))


def worked_scenarios() -> list[str]:
    return sorted(file.stem for file in _WORKED.glob("*.toml"))


def _find(path: Path) -> Path:
    """A folder never counts, since the output may well be named after its scenario."""
    worked = [_WORKED / f"{path}.toml"] * (str(path) in worked_scenarios())
    for file in (path, Path(f"{path}.toml"), *worked):
        with blaming(file):
            if file.exists() and not file.is_dir():
                return file
    raise InputError(f"{path}: no such scenario. Give a TOML file, or one of {', '.join(worked_scenarios())}")


def _at_most_one(table: object, *names: str) -> bool:
    """Whether there is one."""
    given = [name for name in names if getattr(table, name) not in (None, False)]
    if len(given) > 1:
        raise InputError(f"give only one of {' and '.join(given)}")
    return bool(given)


def _check_rows(name: str, rows: tuple[tuple[float, ...], ...] | None, least: int = 2) -> None:
    if rows is not None and (len(rows) < least or (np.diff([row[0] for row in rows]) <= 0).any()):
        count = "two rows" if least == 2 else "a row"
        raise InputError(f"{name} needs {count} or more, each beginning with a time later than the one before")


def _added(rows: Any, *amounts: float) -> Any:
    return rows and tuple(map(tuple, np.add(rows, amounts).tolist()))
