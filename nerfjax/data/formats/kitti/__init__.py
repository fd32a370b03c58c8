"""KITTI's three layouts: raw, tracking and odometry."""

from pathlib import Path
from types import ModuleType

from nerfjax.data.formats.drive_log import DriveLog, first_few
from nerfjax.data.formats.kitti import odometry, raw, tracking
from nerfjax.runtime.errors import InputError

LOOKS_FOR = "a KITTI raw drive, tracking sequence or odometry sequence"

_DEPTH = 3  # of a drive below a root such as kitti/: raw/<date>/<drive>


def read(source: Path) -> DriveLog | None:
    """Reads a drive, or a folder that holds just one. None if it holds none."""
    if found := tracking.sequence_named_by(source):
        return tracking.read(found)
    folders = [source]
    drives = []
    for _ in range(_DEPTH + 1):
        below: list[Path] = []
        for folder in folders:
            here = drives_at(folder)
            drives += here
            below += [] if here else sorted(folder.glob("[!.]*/"))
        folders = below
    if len(drives) > 1:
        listed = first_few([place for place, _ in drives])
        raise InputError(f"{source}: holds {len(drives)} KITTI drives. Give one of them: {listed}")
    return next((layout.read(place) for place, layout in drives), None)


def drives_at(folder: Path) -> list[tuple[Path, ModuleType]]:
    """Each with the layout that reads it."""
    return [(place, layout) for layout in (tracking, raw, odometry) for place in layout.drives_at(folder)]
