"""A copy of a stored tokenizer in a folder of the user's."""

from collections.abc import Mapping
from pathlib import Path

from tokenmill.errors import InputError, StoreError
from tokenmill.outputs import check_writable, drafts_for, write_json
from tokenmill.store import Store
from tokenmill.store.records import FORMAT
from tokenmill.tokenizer.stored import CONFIG, DEFINITION, StoredTokenizer

DESCRIPTION = "tokenmill.json"
_TOKENIZER_FILES = (DEFINITION, CONFIG, "special_tokens_map.json", "added_tokens.json")


def check_target(folder: Path) -> None:
    """Someone else's tokenizer would be lost, and its leftovers would change how ours loads."""
    check_writable(folder, folder=True)
    theirs = [name for name in _TOKENIZER_FILES if (folder / name).exists()]
    if theirs and not (folder / DESCRIPTION).exists():
        raise InputError(
            f"{folder}: holds a tokenizer that tokenmill did not write ({theirs[0]}). "
            "Choose another --out, or move that tokenizer away."
        )


def copy_tokenizer(
    store: Store, tokenizer: StoredTokenizer, folder: Path, settings: Mapping[str, object]
) -> None:
    artifact = store.artifact(tokenizer.version)
    if artifact is None:
        raise StoreError(f"{store.folder(tokenizer.version)}: damaged. Run again to rebuild it.")
    eod = tokenizer.roles.get("eos_token") or tokenizer.roles.get("sep_token")
    description = {
        "format": FORMAT,
        "tokenizer": {"version": tokenizer.version, "sha256": tokenizer.definition.sha256},
        "vocab_size": tokenizer.vocab_size,
        "eod_token": eod,
        "eod_id": tokenizer.added[eod] if eod else None,
        "dtype": tokenizer.dtype,
        "settings": dict(settings),
    }
    with drafts_for(folder) as drafts:
        for name, file in artifact.files.items():
            (drafts / name).write_bytes(store.read(file))
        write_json(drafts / DESCRIPTION, description)
