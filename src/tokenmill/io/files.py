"""Lists the files of a source's path, in corpus order, without tokenmill's own outputs."""

import fnmatch
import json
import os
import re
from collections.abc import Collection, Iterator, Sequence, Set
from pathlib import Path
from typing import NamedTuple

from tokenmill.core.errors import InputError
from tokenmill.store import StoredFile
from tokenmill.store.store import FOLDERS, MARKER

# What Windows and macOS hide.
SYSTEM_FILES = {"Thumbs.db", "desktop.ini", "__MACOSX"}
WILDCARD = re.compile(r"[*?[]")
FOLDER_MARKERS = {MARKER, "tokenmill.json", "tokenmill-features.json"}
"""A folder with one of these in it is a store, a tokenizer, an export or features."""

_METADATA_SUFFIXES = (".npz.json", ".bin.json", ".parquet.json")
_REPORT_TAG = b'<meta name="generator" content="tokenmill'


class File(NamedTuple):
    path: str
    name: str
    """The path from the source's own folder, which stays the same when the source is moved."""
    listed: bool
    """Found in a folder or by a glob, not named by the path itself."""
    origin: str = ""
    """Where it was downloaded from."""
    stored: StoredFile | None = None
    """A download in the store. `path` then only names it."""

    @property
    def location(self) -> str:
        """The path or URL that messages show."""
        return self.origin or self.path


def find_files(pattern: str, folder: Path, split: str | None = None) -> list[File]:
    """Returns the files of a path, sorted by name. `folder` is where a relative path starts.

    `split` chooses among those of a saved DatasetDict.
    """
    given = Path(pattern).expanduser()
    path = folder / given
    if path.is_file():
        return [File(str(path), path.name, listed=False)]
    if path.exists() and not path.is_dir():
        raise InputError(f"{path}: a pipe or a device cannot be read twice. Save it to a file.")
    first_glob = next((i for i, part in enumerate(given.parts) if WILDCARD.search(part)), None)
    parts: tuple[str, ...]
    if path.is_dir():
        root, parts = path, ("**",)
    elif first_glob is not None:
        root, parts = folder.joinpath(*given.parts[:first_glob]), given.parts[first_glob:]
    else:
        root, parts = path, ()
    if not root.is_dir():
        hint = "Write it with forward slashes" if "\\" in pattern else "Check the path"
        raise InputError(
            f"{path}: no such file or folder. {hint}; a relative one starts at {folder}."
        )
    names = sorted(set(_matches(str(root), "", parts, split, frozenset())))
    if not names:
        raise InputError(
            f"{path}: there are no files here, except hidden ones. Point the path at the text."
        )
    return [File(f"{root}/{name}", name, listed=True) for name in names]


def _matches(
    root: str, prefix: str, parts: Sequence[str], split: str | None, ancestors: frozenset[int]
) -> Iterator[str]:
    """Like glob, but a folder that cannot be read is an error, and links cannot make it loop."""
    folder, part, rest = f"{root}/{prefix}", parts[0], parts[1:]
    try:
        inode = hash(os.stat(folder)[1:3])  # noqa: PTH116 (strings are much faster than Paths)
        entries = list(os.scandir(folder))
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. Make the folder readable.") from None
    names = {entry.name for entry in entries}
    if inode in ancestors or (prefix and names & FOLDER_MARKERS):
        return
    if parts == ("**",) and (saved := _saved_dataset_files(folder, names, split)) is not None:
        yield from (prefix + name for name in saved)
        return
    if part == "**" and rest:
        yield from _matches(root, prefix, rest, split, ancestors)
    ignored = SYSTEM_FILES | _own_outputs(folder, names)
    for entry in entries:
        name = entry.name
        if name.startswith(".") and not part.startswith("."):
            continue
        if name in ignored:
            continue
        if part != "**" and name != part and not fnmatch.fnmatchcase(name, part):
            continue
        if entry.is_dir():
            inside = parts if part == "**" else rest or ("**",)
            yield from _matches(root, f"{prefix}{name}/", inside, split, ancestors | {inode})
        elif rest:
            continue
        elif entry.is_file() or entry.is_symlink():  # A broken link is reported when it is read.
            yield prefix + name


def _own_outputs(folder: str, names: Set[str]) -> set[str]:
    """Returns the names that tokenmill wrote. Outputs often lie beside their input text."""
    own = set(FOLDER_MARKERS & names) | (FOLDERS if MARKER in names else set())
    for name in [name for name in names if name.endswith((".npz", ".html", *_METADATA_SUFFIXES))]:
        if name.endswith(".npz") or (name.endswith(".html") and _is_report(Path(folder, name))):
            own.add(name)
        elif name.endswith(_METADATA_SUFFIXES) and _is_export_metadata(Path(folder, name)):
            stem, _, kind = name.removesuffix(".json").rpartition(".")
            endings = r"(_[0-9]{6})?\.(bin|idx)" if kind == "bin" else rf"\.{kind}"
            own |= {name, *filter(re.compile(re.escape(stem) + endings).fullmatch, names)}
    for name in names:  # A plug-in's export is FILE, with FILE.json to list its files.
        if f"{name}.json" in names and _is_export_metadata(path := Path(folder, f"{name}.json")):
            own |= {path.name, *json.loads(path.read_bytes()).get("files", ())}
    return own


def _is_export_metadata(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return {"format", "tokenizer", "dtype"} <= set(json.loads(file.read(1 << 20)).keys())
    except (OSError, ValueError, AttributeError):
        return False


def _is_report(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _REPORT_TAG in file.read(1024)
    except OSError:
        return False


def _saved_dataset_files(
    folder: str, entries: Collection[str], split: str | None
) -> list[str] | None:
    """Returns the Arrow files of a save_to_disk folder, relative to it, or None for any other."""
    try:
        if "dataset_dict.json" in entries:
            splits = json.loads(Path(folder, "dataset_dict.json").read_bytes())["splits"]
            chosen = chosen_splits(split, splits, folder)
            return [
                f"{name}/{file}" for name in chosen for file in _arrow_files(Path(folder, name))
            ]
        if "state.json" in entries and "dataset_info.json" in entries:
            return _arrow_files(Path(folder))
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"{folder}: not a complete save_to_disk folder ({error}). Save or copy it again."
        ) from None
    return None


def chosen_splits(split: str | None, splits: Collection[str], location: str) -> list[str]:
    """Returns the splits that `split` names: by default the only one, or several joined by +."""
    available = ", ".join(splits)
    if split is None and len(splits) != 1:
        raise InputError(
            f"{location}: has several splits ({available}). Choose one, as in split: train."
        )
    if split and "[" in split:
        raise InputError(
            f"{location}: the split {split} is a slice. Name the split alone, and take its head "
            "with max_documents or max_mb."
        )
    names = list(splits) if split in (None, "all") else [s.strip() for s in str(split).split("+")]
    for name in names:
        if name not in splits:
            raise InputError(
                f'{location}: no split "{name}" (it has {available}). Set split to one of those.'
            )
    return names


def _arrow_files(folder: Path) -> list[str]:
    state = json.loads((folder / "state.json").read_bytes())
    return [entry["filename"] for entry in state["_data_files"]]
