"""A tokenizer's files as the user has them, read without any correction."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenmill.core.errors import InputError
from tokenmill.engines.definition import Json
from tokenmill.tokenizer.stored import (
    ADDED_TOKENS,
    CONFIG,
    DEFINITION,
    GENERATION_CONFIG,
    MODEL_CONFIG,
    SPECIAL_TOKENS_MAP,
    VOCAB_JSON,
    VOCAB_TXT,
)
from tokenmill.tokenizer.token_files import read_tokens

Entries = list[tuple[str, int]]
_CONFIGS = (CONFIG, SPECIAL_TOKENS_MAP, ADDED_TOKENS, MODEL_CONFIG, GENERATION_CONFIG)


class _Object(dict[str, Any]):
    """A JSON object that remembers all of its entries, also those whose key comes again."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


@dataclass(frozen=True)
class Files:
    spec: Json
    """tokenizer.json. It is empty if there is none, or if that is not a JSON object."""
    vocabulary: str
    """The name of the file that `entries` are from."""
    entries: Entries
    """Each token of the model and its id, as they are listed."""
    configs: dict[str, Json]
    """By file name. That of an absent or unreadable file is empty."""
    unreadable: list[str]
    """The names of the files that are not JSON objects."""

    @classmethod
    def read(cls, folder: Path) -> "Files":
        objects = {name: _read(folder / name) for name in (DEFINITION, VOCAB_JSON, *_CONFIGS)}
        spec = objects[DEFINITION] or {}
        name = next((n for n in (VOCAB_JSON, VOCAB_TXT) if (folder / n).exists()), DEFINITION)
        entries: Entries = []
        with suppress(InputError, LookupError, TypeError, ValueError):  # Loading reports that.
            if name == VOCAB_TXT:
                entries = [(t, n) for n, t in enumerate(read_tokens(folder / name)) if t.strip()]
            else:
                entries = list(_entries(objects[VOCAB_JSON] or spec["model"]["vocab"]))
        configs = {name: objects[name] or {} for name in _CONFIGS}
        return cls(spec, name, entries, configs, [n for n, o in objects.items() if o is None])

    @property
    def added(self) -> Entries:
        """The added tokens of tokenizer.json, with the ids that it states."""
        try:
            return [(str(t["content"]), int(t["id"])) for t in self.spec["added_tokens"]]
        except (LookupError, TypeError, ValueError):
            return []

    @property
    def merges(self) -> list[Any]:
        model = self.spec.get("model")
        merges = model.get("merges") if isinstance(model, dict) else None
        return merges if isinstance(merges, list) else []


def _entries(vocab: Any) -> Iterator[tuple[str, int]]:
    if isinstance(vocab, _Object):
        return ((token, int(number)) for token, number in vocab.pairs)
    return ((str(token), number) for number, (token, _) in enumerate(vocab))


def _read(path: Path) -> Json | None:
    try:
        found = json.loads(path.read_bytes(), object_pairs_hook=_Object) if path.exists() else {}
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None
