"""Files written outside the store. An old one is replaced only when the new one is complete."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tokenmill.core.errors import InputError


def check_writable(path: Path, *, folder: bool, flag: str = "--out") -> None:
    """Raise InputError if an output cannot be written. Call it before the work starts."""
    if path.exists() and path.is_dir() != folder:
        found, expected = ("file", "folder") if folder else ("folder", "file")
        raise InputError(f"{path}: is a {found}. Give {flag} the name of a {expected}.")
    start = path.absolute() if folder else path.absolute().parent
    existing = next(parent for parent in (start, *start.parents) if parent.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"{path}: {existing} is not a folder you can write to. Change {flag}.")


@contextmanager
def staging_folder(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder. If the block succeeds, its files move into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".tokenmill-", dir=folder) as name:
        yield Path(name)
        files = sorted(Path(name).iterdir())
        for file in files:
            flush_to_disk(file)
        for file in files:
            file.replace(folder / file.name)


def write_json(path: Path, fields: Mapping[str, object]) -> None:
    """Write indented JSON that ends in a newline."""
    path.write_text(json.dumps(fields, indent=2) + "\n")


def flush_to_disk(path: Path) -> None:
    """Return once the file's bytes would survive a power cut."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
