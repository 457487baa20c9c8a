"""A copy of a stored tokenizer in a folder of the user's."""

from pathlib import Path

from tokenmill.core.errors import InputError, StoreError
from tokenmill.core.outputs import check_writable, drafts_for, write_json
from tokenmill.store import Store
from tokenmill.store.records import FORMAT
from tokenmill.tokenizer.card import CARD, CARD_START
from tokenmill.tokenizer.export_formats import RANK_SETTINGS, RANKS
from tokenmill.tokenizer.result import TokenizerResult
from tokenmill.tokenizer.stored import (
    CONFIG,
    DEFINITION,
    MERGES,
    VOCAB_JSON,
    VOCAB_TXT,
    StoredTokenizer,
)

DESCRIPTION = "tokenmill.json"
_TOKENIZER_FILES = (DEFINITION, CONFIG, "special_tokens_map.json", "added_tokens.json")
_OTHER_FORMATS = (VOCAB_JSON, MERGES, VOCAB_TXT, RANKS, RANK_SETTINGS)
_CARD_ASIDE = "MODEL_CARD.md"


def check_target(folder: Path) -> None:
    """Someone else's tokenizer would be lost, and its leftovers would change how ours loads."""
    check_writable(folder, folder=True)
    theirs = [name for name in (*_TOKENIZER_FILES, *_OTHER_FORMATS) if (folder / name).exists()]
    if theirs and not (folder / DESCRIPTION).exists():
        raise InputError(
            f"{folder}: holds a tokenizer that tokenmill did not write ({theirs[0]}). "
            "Choose another --out, or move that tokenizer away."
        )


def copy_tokenizer(
    store: Store, tokenizer: StoredTokenizer, described: TokenizerResult, folder: Path
) -> None:
    artifact = store.artifact(described.card_version)
    if artifact is None:
        raise StoreError(f"{described.path}: damaged. Run again to rebuild it.")
    eod = tokenizer.roles.get("eos_token") or tokenizer.roles.get("sep_token")
    description = {
        "format": FORMAT,
        "tokenizer": {"version": tokenizer.version, "sha256": tokenizer.definition.sha256},
        "vocab_size": tokenizer.vocab_size,
        "eod_token": eod,
        "eod_id": tokenizer.added[eod] if eod else None,
        "dtype": tokenizer.dtype,
        "settings": described.settings,
    }
    readme = folder / CARD
    theirs = readme.exists() and not readme.read_bytes().startswith(CARD_START.encode())
    with drafts_for(folder) as drafts:
        for name, file in artifact.files.items():
            (drafts / (_CARD_ASIDE if name == CARD and theirs else name)).write_bytes(
                store.read(file)
            )
        write_json(drafts / DESCRIPTION, description)
    for name in set(_OTHER_FORMATS) - set(artifact.files):  # They were the last tokenizer's.
        (folder / name).unlink(missing_ok=True)
