"""JSON files, as any editor saves them."""

import json
from pathlib import Path
from typing import Any

from nerfjax import limits
from nerfjax.data.formats.blame import blaming


def read_json(file: Path) -> Any:
    with blaming(file):
        with blaming("not valid UTF-8 JSON"):
            document = json.loads(file.read_text(encoding="utf-8-sig"))
        limits.check_nesting(document)
    return document
