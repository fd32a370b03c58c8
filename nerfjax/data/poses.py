"""Poses for photos that have none, by COLMAP's structure from motion (Schönberger and Frahm 2016)."""

import collections
import contextlib
import dataclasses
import itertools
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from nerfjax import environment, limits
from nerfjax.data.formats import colmap
from nerfjax.data.formats.blame import blaming
from nerfjax.data.formats.photos import photo_folder, photos_under
from nerfjax.data.images import camera_of_photo
from nerfjax.errors import InputError

MIN_PHOTOS = 3
ALL_PAIRS_UP_TO = 150
NEIGHBOURS, LANDMARKS = 10, 100
UPDATES = 20
SEED = 0

Report = Callable[[str, int, int], None]
"""Is told a stage's name, how much of it is done, and of how much."""
_Item = TypeVar("_Item")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PosesConfig:
    camera_model: Annotated[
        Literal["SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "OPENCV_FISHEYE"], "The lens to fit."
    ] = "SIMPLE_RADIAL"
    shared_cameras: Annotated[bool, "Photos of one size, camera and focal length share their intrinsics."] = True
    matching: Annotated[
        Literal["auto", "exhaustive", "sequential"],
        f"sequential needs names in the order of shooting. auto is exhaustive up to {ALL_PAIRS_UP_TO} photos.",
    ] = "auto"
    max_size: Annotated[int, "Features are found in copies with no side longer than this."] = 1600

    def __post_init__(self) -> None:
        if self.max_size < 64:
            raise InputError(f"max_size must be at least 64, not {self.max_size}")


class Posed(NamedTuple):
    """`error` is the mean reprojection error, in pixels."""

    photos: int
    left_out: list[str]
    points: int
    error: float


def find_poses(source: Path, out: Path, config: PosesConfig, report: Report) -> Posed:
    """Makes `out` a COLMAP project of the photos in `source`. Its `sparse/0` appears whole or not at all."""
    folder = photo_folder(source)
    names = _photo_names(folder)
    links_photos = out.resolve() != source.resolve()
    _check_is_free(out, links_photos)
    pycolmap = environment.import_extra("pycolmap", "poses")
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".nerfjax-", dir=out) as scratch, _quiet(pycolmap):
        database = Path(scratch, "database.db")
        _extract(pycolmap, database, folder, names, config, report)
        _match(pycolmap, database, pairs_to_match(len(names), config.matching), names, report)
        model = _reconstruct(pycolmap, database, folder, len(names), report)
        (sparse := Path(scratch, "sparse/0")).mkdir(parents=True)
        model.write(sparse)
        if links_photos:
            (out / "images").symlink_to(folder.resolve())
        sparse.parent.rename(out / "sparse")
    left_out = set(names) - {model.images[image].name for image in model.reg_image_ids()}
    return Posed(len(names), sorted(left_out), model.num_points3D(), model.compute_mean_reprojection_error())


def pairs_to_match(count: int, matching: str) -> list[tuple[int, int]]:
    """All pairs; or each photo with the next few, and evenly spaced ones with each other, to close loops."""
    if matching == "exhaustive" or (matching == "auto" and count <= ALL_PAIRS_UP_TO):
        return list(itertools.combinations(range(count), 2))
    neighbours = ((a, b) for a in range(count) for b in range(a + 1, min(a + NEIGHBOURS + 1, count)))
    return sorted({*neighbours, *itertools.combinations(range(0, count, math.ceil(count / LANDMARKS)), 2)})


def _photo_names(folder: Path) -> list[str]:
    with blaming(folder):
        folder.stat()
        names = [photo.relative_to(folder).as_posix() for photo in photos_under(folder)]
        limits.check_frames(len(names))
        if len(names) < MIN_PHOTOS:
            raise InputError(f"it holds {len(names)} photos, and posing needs {MIN_PHOTOS} or more JPEGs or PNGs")
    return names


def _check_is_free(out: Path, links_photos: bool) -> None:
    taken = [*out.glob("transforms*.json"), *colmap.find_models(out), *out.glob("sparse")]
    if taken:
        raise InputError(f"{taken[0]}: there are poses here already. Train on them, or choose another --out")
    if links_photos and os.path.lexists(out / "images"):
        raise InputError(f"{out / 'images'}: is in the way of a link to the photos. Choose another --out")


def _extract(
    pycolmap: Any, database: Path, folder: Path, names: list[str], config: PosesConfig, report: Report
) -> None:
    groups = collections.defaultdict(list)
    for name in names:
        groups[camera_of_photo(folder / name), None if config.shared_cameras else name].append(name)
    reader = pycolmap.ImageReaderOptions(camera_model=config.camera_model)
    pycolmap.Database.open(database).close()
    for group in groups.values():
        pycolmap.import_images(database, folder, pycolmap.CameraMode.SINGLE, group, reader)
    options = pycolmap.FeatureExtractionOptions(max_image_size=config.max_size)
    for batch in _in_batches(names, "Finding features", report):
        pycolmap.extract_features(database, folder, batch, reader_options=reader, extraction_options=options)


def _match(pycolmap: Any, database: Path, pairs: list[tuple[int, int]], names: list[str], report: Report) -> None:
    listing = database.with_name("pairs.txt")
    options = pycolmap.ImportedPairingOptions(match_list_path=listing)
    verification = pycolmap.TwoViewGeometryOptions()
    verification.ransac.random_seed = SEED
    with _numbered(pycolmap, database) as numbers:
        known = [(numbers[names[a]], numbers[names[b]]) for a, b in pairs if {names[a], names[b]} <= numbers.keys()]
        for batch in _in_batches(known, "Matching pairs", report):
            listing.write_text("".join(f"{a} {b}\n" for a, b in batch))
            pycolmap.match_image_pairs(database, pairing_options=options, verification_options=verification)


@contextlib.contextmanager
def _numbered(pycolmap: Any, database: Path) -> Iterator[dict[str, int]]:
    """Renames the photos to their ids for a while, since a list of pairs cannot hold a name with a space."""
    with pycolmap.Database.open(database) as opened:
        images = opened.read_all_images()
    names = {image.image_id: image.name for image in images}

    def rename(new_names: dict[int, Any]) -> None:
        with pycolmap.Database.open(database) as opened:
            for image in images:
                image.name = str(new_names[image.image_id])
                opened.update_image(image)

    rename({number: number for number in names})
    yield {name: number for number, name in names.items()}
    rename(names)


def _reconstruct(pycolmap: Any, database: Path, folder: Path, count: int, report: Report) -> Any:
    """The largest of the models that the photos fall into."""
    placed = 0

    def place(so_far: int) -> None:
        nonlocal placed
        report("Placing photos", placed := so_far, count)

    place(0)
    models = pycolmap.incremental_mapping(
        database,
        folder,
        database.parent,
        pycolmap.IncrementalPipelineOptions(random_seed=SEED),
        initial_image_pair_callback=lambda: place(2),
        next_image_callback=lambda: place(placed + 1),
    )
    model = max(models.values(), key=lambda model: model.num_reg_images(), default=None)
    if model is None or model.num_reg_images() < MIN_PHOTOS:
        raise InputError(
            f"{folder}: the photos could not be posed. They must be sharp, overlap by more than half, "
            "and show a still, textured scene from different places"
        )
    place(model.num_reg_images())
    return model


def _in_batches(items: Sequence[_Item], stage: str, report: Report) -> Iterator[Sequence[_Item]]:
    """COLMAP reports nothing until a call ends. A batch is still large enough to keep every core busy."""
    size = max(len(items) // UPDATES, 2 * (os.cpu_count() or 1))
    for start in range(0, len(items), size):
        report(stage, start, len(items))
        yield items[start : start + size]
        report(stage, min(start + size, len(items)), len(items))


@contextlib.contextmanager
def _quiet(pycolmap: Any) -> Iterator[None]:
    level, pycolmap.logging.minloglevel = pycolmap.logging.minloglevel, int(pycolmap.logging.FATAL)
    try:
        yield
    finally:
        pycolmap.logging.minloglevel = level
