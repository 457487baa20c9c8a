"""Files written outside the store. An old one is replaced only when the new one is whole."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tokenmill.core.errors import InputError


def check_writable(path: Path, *, folder: bool, flag: str = "--out") -> None:
    """Called before the work, so that none is wasted."""
    if path.exists() and path.is_dir() != folder:
        found, wanted = ("file", "folder") if folder else ("folder", "file")
        raise InputError(f"{path}: is a {found}. Give {flag} the name of a {wanted}.")
    start = path.absolute() if folder else path.absolute().parent
    existing = next(one for one in (start, *start.parents) if one.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"{path}: {existing} is not a folder you can write to. Change {flag}.")


@contextmanager
def drafts_for(folder: Path) -> Iterator[Path]:
    """A hidden folder to write in. If all goes well, its files then move into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".tokenmill-", dir=folder) as name:
        yield Path(name)
        drafts = sorted(Path(name).iterdir())
        for draft in drafts:
            flush_to_disk(draft)
        for draft in drafts:
            draft.replace(folder / draft.name)


def write_json(path: Path, fields: Mapping[str, object]) -> None:
    path.write_text(json.dumps(fields, indent=2) + "\n")


""""""


def flush_to_disk(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
