"""A copy of stored features in a folder of the user's."""

import re
from pathlib import Path

from tokenmill.core.errors import InputError, StoreError
from tokenmill.core.outputs import check_writable, drafts_for, write_json
from tokenmill.features.listing import LISTING, read_listing
from tokenmill.store import Store, StoredFile
from tokenmill.tokenizer.stored import CONFIG, DEFINITION

_SHARD = re.compile(r"(train|validation)-[0-9]{5,}\.npz")
# AutoTokenizer would heed the last three, and give other ids than the features have.
_TOKENIZER_FILES = (
    DEFINITION,
    CONFIG,
    "special_tokens_map.json",
    "added_tokens.json",
    "config.json",
)


def check_target(folder: Path) -> None:
    """Earlier features may be replaced, and nothing else."""
    check_writable(folder, folder=True)
    if not folder.is_dir() or (folder / LISTING).exists():
        return
    for path in sorted(folder.iterdir()):
        if path.name in _TOKENIZER_FILES or _SHARD.fullmatch(path.name):
            raise InputError(
                f"{folder}: holds {path.name}, which is not part of any features and would be "
                "lost or misread. Choose another --out, or move that file away."
            )


def copy_features(store: Store, version: str, folder: Path) -> dict[str, list[Path]]:
    """Gives the paths of the copied shards, by split."""
    index = store.artifact(version)
    if index is None:
        raise StoreError(f"{store.address(version)}: damaged. Run again to rebuild it.")
    listing = read_listing(store.folder(version))
    with drafts_for(folder) as drafts:
        for name in (DEFINITION, CONFIG):
            (drafts / name).write_bytes(store.read(index.files[name]))
        for split, entries in listing["splits"].items():
            for number, entry in enumerate(entries):
                file = StoredFile(
                    entry.pop("version"), entry["name"], entry["size"], entry["sha256"]
                )
                entry["name"] = f"{split}-{number:05}.npz"
                (drafts / entry["name"]).write_bytes(store.read(file))
        write_json(drafts / LISTING, listing)
    shards = {
        split: [folder.absolute() / entry["name"] for entry in entries]
        for split, entries in listing["splits"].items()
    }
    names = {path.name for paths in shards.values() for path in paths}
    for path in folder.iterdir():
        if _SHARD.fullmatch(path.name) and path.name not in names:
            path.unlink()
    return shards
