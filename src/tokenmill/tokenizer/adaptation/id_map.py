"""id_map.json: for each id of the original model's tokenizer, its id now, or null if it is gone."""

import json
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, NonNegativeInt, ValidationError

from tokenmill.core.errors import InputError
from tokenmill.store import Store
from tokenmill.tokenizer.stored import ID_MAP, StoredTokenizer

_FORMAT = 1


class _Origin(BaseModel):
    sha256: str
    """Of its tokenizer.json, as the store holds it."""
    vocab_size: int


class _IdMap(BaseModel):
    format: int
    base: _Origin
    old_to_new: list[NonNegativeInt | None]


def write_id_map(
    store: Store, base: StoredTokenizer, new_ids: Sequence[int | None], folder: Path
) -> None:
    """Write the map, given each of the base's ids. If the base has a map, this continues it."""
    origin = _Origin(sha256=base.definition.sha256, vocab_size=len(new_ids))
    if earlier := _read(store, base):
        origin = earlier.base
        new_ids = [None if old is None else new_ids[old] for old in earlier.old_to_new]
    record = {"format": _FORMAT, "base": origin.model_dump(), "old_to_new": new_ids}
    (folder / ID_MAP).write_text(json.dumps(record) + "\n")


def _read(store: Store, tokenizer: StoredTokenizer) -> _IdMap | None:
    if tokenizer.id_map is None:
        return None
    try:
        found = _IdMap.model_validate_json(store.read(tokenizer.id_map))
    except ValidationError:
        problem = "is not a map of ids"
    else:
        largest = max(filter(None, found.old_to_new), default=0)
        if found.format == _FORMAT and largest <= tokenizer.largest_id:
            return found
        problem = "is for another tokenizer, or from a newer tokenmill"
    raise InputError(
        f"tokenizer {tokenizer.label}: its {ID_MAP} {problem}. Restore that file, or remove it to "
        "start the map from this tokenizer."
    )
