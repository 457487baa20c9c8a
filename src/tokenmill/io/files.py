"""Which files a source's path names, in corpus order."""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tokenmill.core.errors import InputError
from tokenmill.io.own_outputs import FOLDER_MARKERS, own_outputs
from tokenmill.io.saved_datasets import saved_files
from tokenmill.store import StoredFile

# What Windows and macOS hide.
LITTER = {"Thumbs.db", "desktop.ini", "__MACOSX"}
WILDCARD = re.compile(r"[*?[]")


class File(NamedTuple):
    path: str
    name: str
    """The path from the source's own folder, which stays the same when the source is moved."""
    listed: bool
    """Found in a folder or by a glob, not named outright."""
    origin: str = ""
    """Where it was downloaded from."""
    stored: StoredFile | None = None
    """A download in the store. `path` then only names it."""

    @property
    def place(self) -> str:
        return self.origin or self.path


def find_files(pattern: str, folder: Path, split: str | None = None) -> list[File]:
    """The files of a path, sorted by name. `folder` is where a relative path starts.

    `split` chooses among those of a saved DatasetDict.
    """
    typed = Path(pattern).expanduser()
    path = folder / typed
    if path.is_file():
        return [File(str(path), path.name, listed=False)]
    if path.exists() and not path.is_dir():
        raise InputError(f"{path}: a pipe or a device cannot be read twice. Save it to a file.")
    fixed = next((i for i, part in enumerate(typed.parts) if WILDCARD.search(part)), None)
    parts: tuple[str, ...]
    if path.is_dir():
        root, parts = path, ("**",)
    elif fixed is not None:
        root, parts = folder.joinpath(*typed.parts[:fixed]), typed.parts[fixed:]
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
            f"{path}: there are no files here, hidden ones aside. Point the path at the text."
        )
    return [File(f"{root}/{name}", name, listed=True) for name in names]


def _matches(
    root: str, prefix: str, parts: Sequence[str], split: str | None, above: frozenset[int]
) -> Iterator[str]:
    """Like glob, but a folder that cannot be read is an error, and links cannot make it loop."""
    folder, part, rest = f"{root}/{prefix}", parts[0], parts[1:]
    try:
        inode = hash(os.stat(folder)[1:3])  # noqa: PTH116 (strings are far quicker than Paths)
        entries = list(os.scandir(folder))
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. Make the folder readable.") from None
    names = {entry.name for entry in entries}
    if inode in above or (prefix and names & FOLDER_MARKERS):
        return
    if parts == ("**",) and (saved := saved_files(folder, names, split)) is not None:
        yield from (prefix + name for name in saved)
        return
    if part == "**" and rest:
        yield from _matches(root, prefix, rest, split, above)
    ignored = LITTER | own_outputs(folder, names)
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
            yield from _matches(root, f"{prefix}{name}/", inside, split, above | {inode})
        elif rest:
            continue
        elif entry.is_file() or entry.is_symlink():  # A broken link is reported when it is read.
            yield prefix + name
