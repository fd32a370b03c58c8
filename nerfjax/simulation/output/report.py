"""Where a simulated drive leaves what its log saw, and what the ego hits."""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nerfjax.simulation.observation import Observation

_NEAR_PATH = 1.0  # metres
_WELL_SUPPORTED = 0.9


def report_file(out: Path, variant: int) -> Path:
    return out / "reports" / f"{variant:04}.json"


def row(seen: Observation, zero: float) -> dict[str, Any]:
    """One frame of a report."""
    return {
        "time": round(seen.time - zero, 6),
        "off_path": round(seen.off_path, 3),
        "collisions": seen.collisions,
        "support": {name: round(share, 4) for name, share in seen.support.items()},
    }


def warnings(out: Path, variants: Iterable[int]) -> list[str]:
    """A sentence for each kind of trouble in those variants' reports: its worst case, and how many have it."""
    cases: dict[object, list[tuple[float, int, str]]] = defaultdict(list)
    for variant in variants:
        worst: dict[object, tuple[float, int, str]] = {}
        for frame in json.loads(report_file(out, variant).read_bytes()):
            for kind, (severity, text) in _troubles(frame).items():
                if kind not in worst or severity > worst[kind][0]:
                    worst[kind] = severity, variant, f"{text}, at {frame['time']:.1f} s of variant {variant}"
        for kind, case in worst.items():
            cases[kind].append(case)
    return [
        max(found, key=lambda case: case[0])[2] + f" (one of {len(found)} such variants)" * (len(found) > 1) + "."
        for found in cases.values()
    ]


def _troubles(frame: dict[str, Any]) -> dict[object, tuple[float, str]]:
    troubles: dict[object, tuple[float, str]] = {}
    if (away := frame["off_path"]) > _NEAR_PATH:
        troubles["path"] = away, f"The ego leaves the recorded path by {away:.1f} m"
    for name, share in frame["support"].items():
        if share < _WELL_SUPPORTED:
            troubles["sensor", name] = -share, f"The log never saw {1 - share:.0%} of what {name!r} shows"
    for actor in frame["collisions"][:1]:
        troubles["collision"] = 0, "The ego runs into " + ("the scenery" if actor is None else f"actor {actor}")
    return troubles
