"""nuScenes' tables: JSON lists of records that refer to one another by token."""

import json
import math
import mmap
import re
from collections.abc import Collection
from numbers import Real
from pathlib import Path
from typing import Any

from nerfjax.data.formats.blame import blaming
from nerfjax.data.formats.json_file import read_json
from nerfjax.runtime.errors import InputError

Record = dict[str, Any]

_WHOLE = 2**24  # bytes. A larger table is searched, not parsed: the trainval split's are 2.5 GB, for 850 scenes
_LONGEST_RECORD = 2**16
_FIELDS: dict[str, dict[str, type]] = {
    "calibrated_sensor": {"sensor_token": str},
    "category": {"name": str},
    "instance": {"category_token": str},
    "sample": {"scene_token": str, "timestamp": Real},
    "sample_annotation": {"sample_token": str, "instance_token": str},
    "sample_data": {
        **dict.fromkeys(("sample_token", "calibrated_sensor_token", "ego_pose_token", "filename"), str),
        "timestamp": Real,
    },
    "sensor": {"channel": str, "modality": str},
}


class Tables:
    """`read` lists the files that have been used."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.read = folder, list[Path]()

    def file(self, table: str) -> Path:
        return self.folder / f"{table}.json"

    def whole(self, table: str) -> list[Record]:
        self.read.append(file := self.file(table))
        records = read_json(file)
        if not (isinstance(records, list) and all(isinstance(x, dict) for x in records)):
            raise InputError(f"{file}: it must be a list of records")
        with blaming(file):
            return _checked(table, records)

    def where(self, table: str, key: str, tokens: Collection[str]) -> list[Record]:
        """The records whose `key` is one of `tokens`."""
        with blaming(file := self.file(table)):
            if file.stat().st_size > _WHOLE:
                self.read.append(file)
                return _checked(table, _search(file, key, tokens))
        return [record for record in self.whole(table) if record[key] in tokens]

    def by_token(self, table: str, tokens: Collection[str]) -> dict[str, Record]:
        records = {record["token"]: record for record in self.where(table, "token", tokens)}
        if missing := {*tokens} - records.keys():
            raise InputError(f"{self.file(table)}: it lacks the record {min(missing)!r}, to which another table refers")
        return records


def _checked(table: str, records: list[Record]) -> list[Record]:
    for key, kind in {"token": str, **_FIELDS.get(table, {})}.items():
        for record in records:
            if not isinstance(value := record.get(key), kind) or (
                isinstance(value, float) and not math.isfinite(value)
            ):
                wanted = "text" if kind is str else "a number"
                raise InputError(f"the {key} of record {record.get('token')!r} must be {wanted}, not {value!r}")
    return records


def _search(file: Path, key: str, tokens: Collection[str]) -> list[Record]:
    wanted = {json.dumps(token, ensure_ascii=escaped).encode() for token in tokens for escaped in (False, True)}
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as text:
        if not re.search(rb"}\s*]\s*$", text[-_LONGEST_RECORD:]):
            raise InputError("it is cut short, or is not a list of records in UTF-8. Unpack it again")
        fields = re.finditer(rb'"%b"\s*:\s*("[^"]*")' % key.encode(), text)
        return [_record_round(text, field.start()) for field in fields if field[1] in wanted]


def _record_round(text: mmap.mmap, place: int) -> Record:
    """The innermost object that holds that byte."""
    start = place
    while (start := text.rfind(b"{", max(place - _LONGEST_RECORD, 0), start)) >= 0:
        try:
            record, end = json.JSONDecoder().raw_decode(text[start : place + _LONGEST_RECORD].decode(errors="replace"))
        except json.JSONDecodeError:
            continue
        if start + end > place:
            return record
    raise InputError(f"not valid JSON near byte {place:,}. Unpack it again")
