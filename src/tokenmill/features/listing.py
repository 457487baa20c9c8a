"""The JSON file that makes a folder a set of features."""

import json
from pathlib import Path

from tokenmill.core.errors import InputError
from tokenmill.store.records import Record

LISTING = "tokenmill-features.json"
FORMAT = 1


def read_listing(folder: Path) -> Record:
    path = folder / LISTING
    try:
        listing: Record = json.loads(path.read_bytes())
        newer = listing["format"] > FORMAT
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{folder}: holds no features (no {LISTING}). Give the --out of `tokenmill features`, "
            "or a release such as qa@1."
        ) from None
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{path}: damaged. Copy the folder, or make it, again.") from None
    if newer:
        raise InputError(
            f"{path}: written in format {listing['format']}, and this tokenmill reads up to "
            f"format {FORMAT}. Upgrade tokenmill."
        )
    return listing


def shard_path(folder: Path, entry: Record) -> Path:
    """In a store each shard is an artifact of its own. A copy has its shards beside the listing."""
    home = folder.resolve().parent / entry["version"] if "version" in entry else folder
    return Path(home, entry["name"])
