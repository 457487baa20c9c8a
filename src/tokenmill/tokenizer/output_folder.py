"""Copies a stored tokenizer to a folder that the user names."""

from pathlib import Path

from tokenmill.core.errors import InputError, StoreError
from tokenmill.core.outputs import check_writable, staging_folder, write_json
from tokenmill.store import Store
from tokenmill.store.records import FORMAT
from tokenmill.tokenizer.card import CARD, CARD_START
from tokenmill.tokenizer.result import TokenizerResult
from tokenmill.tokenizer.stored import (
    CONFIG,
    DEFINITION,
    ID_MAP,
    MERGES,
    RANK_SETTINGS,
    RANKS,
    SKETCH,
    VOCAB_JSON,
    VOCAB_TXT,
    StoredTokenizer,
)
from tokenmill.tokenizer.written_folder import refuse_stale_files

DESCRIPTION = "tokenmill.json"
_OTHER_FORMATS = (VOCAB_JSON, MERGES, VOCAB_TXT, RANKS, RANK_SETTINGS, ID_MAP)
_ALTERNATIVE_CARD = "MODEL_CARD.md"


def check_target(folder: Path) -> None:
    """Refuse a folder with another tool's tokenizer, whose files would be lost or mix with ours."""
    check_writable(folder, folder=True)
    existing = [name for name in (DEFINITION, CONFIG, *_OTHER_FORMATS) if (folder / name).exists()]
    if existing and not (folder / DESCRIPTION).exists():
        raise InputError(
            f"{folder}: holds a tokenizer that tokenmill did not write ({existing[0]}). "
            "Choose another --out, or move that tokenizer away."
        )
    if (folder / DESCRIPTION).exists() and any(folder.glob("*-[0-9][0-9][0-9][0-9][0-9]*.npz")):
        raise InputError(
            f"{folder}: holds exported shards, which need the tokenizer that is there. "
            "Choose another --out."
        )
    refuse_stale_files(folder)


def copy_tokenizer(
    store: Store, tokenizer: StoredTokenizer, result: TokenizerResult, folder: Path
) -> None:
    """Write the tokenizer, its model card and tokenmill.json into the folder."""
    artifact = store.artifact(result.card_version)
    if artifact is None:
        raise StoreError(f"{result.path}: damaged. Run again to rebuild it.")
    eod = tokenizer.roles.get("eos_token") or tokenizer.roles.get("sep_token")
    description = {
        "format": FORMAT,
        "tokenizer": {"version": tokenizer.version, "sha256": tokenizer.definition.sha256},
        "vocab_size": tokenizer.vocab_size,
        "eod_token": eod,
        "eod_id": tokenizer.added[eod] if eod else None,
        "dtype": tokenizer.dtype,
        "settings": result.settings,
    }
    readme = folder / CARD
    has_other_readme = readme.exists() and not readme.read_bytes().startswith(CARD_START.encode())
    with staging_folder(folder) as staging:
        for name, file in artifact.files.items():
            (
                staging / (_ALTERNATIVE_CARD if name == CARD and has_other_readme else name)
            ).write_bytes(store.read(file))
        write_json(staging / DESCRIPTION, description)
    for name in {*_OTHER_FORMATS, SKETCH} - set(artifact.files):  # Left by an earlier tokenizer.
        (folder / name).unlink(missing_ok=True)
