"""Which store a command uses."""

import os
from pathlib import Path

from tokenmill.errors import InputError
from tokenmill.store.local import LocalBackend
from tokenmill.store.store import MARKER, Store

DEFAULT_NAME = ".tokenmill"

Location = str | os.PathLike[str]


def store_at(location: Location) -> Store:
    if "://" in str(location):
        raise InputError(f"{location}: a store must be a folder on this machine. Name a folder.")
    root = Path(location).expanduser().resolve()
    existing = next(path for path in (root, *root.parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"{existing}: is a file, so it cannot hold a store. Name a folder.")
    store = Store(LocalBackend(root))
    store.check_format()
    return store


def named_store(location: Location | None) -> Store | None:
    location = location or os.environ.get("TOKENMILL_STORE")
    return store_at(location) if location else None


def find_store(location: Location | None, recipe_folder: Path) -> Store:
    """The store that is named, else the one beside the recipe."""
    return named_store(location) or store_at(recipe_folder / DEFAULT_NAME)


def nearest_store(location: Location | None, release: str) -> Store:
    """Where to look for a release: the store named, else the nearest in or above this folder."""
    if store := named_store(location):
        return store
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / DEFAULT_NAME).is_dir():
            return store_at(folder / DEFAULT_NAME)
    raise InputError(
        f"{release}: there is no store in or above the working folder. "
        "Name one with --store or TOKENMILL_STORE."
    )


def existing_store(location: Location | None) -> Store:
    """For commands that look after a store, and never make one."""
    store = nearest_store(location, "No store is named")
    if store.backend.stat(MARKER) is None:
        raise InputError(f"{store}: there is no store here. Check --store and TOKENMILL_STORE.")
    return store


def store_holding(target: str) -> str | None:
    path = Path(target)
    folders = path.absolute().parents if path.exists() else ()
    return next((str(folder) for folder in folders if (folder / MARKER).exists()), None)
