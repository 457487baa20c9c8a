"""What tokenmill itself wrote into a folder, which is often beside the text that it came from."""

import json
import re
from collections.abc import Set
from pathlib import Path

from tokenmill.store.store import FOLDERS, MARKER

FOLDER_MARKERS = {MARKER, "tokenmill.json", "tokenmill-features.json"}
"""A folder with one of these in it is a store, a tokenizer, an export or features."""

_DESCRIPTIONS = (".npz.json", ".bin.json", ".parquet.json")
_REPORT = b'<meta name="generator" content="tokenmill'


def own_outputs(folder: str, names: Set[str]) -> set[str]:
    own = set(FOLDER_MARKERS & names) | (FOLDERS if MARKER in names else set())
    for name in [name for name in names if name.endswith((".npz", ".html", *_DESCRIPTIONS))]:
        if name.endswith(".npz") or (name.endswith(".html") and _is_report(Path(folder, name))):
            own.add(name)
        elif name.endswith(_DESCRIPTIONS) and _is_description(Path(folder, name)):
            stem, _, kind = name.removesuffix(".json").rpartition(".")
            endings = r"(_[0-9]{6})?\.(bin|idx)" if kind == "bin" else rf"\.{kind}"
            own |= {name, *filter(re.compile(re.escape(stem) + endings).fullmatch, names)}
    return own


def _is_description(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return {"format", "tokenizer", "dtype"} <= set(json.loads(file.read(1 << 20)).keys())
    except (OSError, ValueError, AttributeError):
        return False


def _is_report(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _REPORT in file.read(1024)
    except OSError:
        return False
