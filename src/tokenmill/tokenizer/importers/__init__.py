"""Readers for tokenizers that were made elsewhere, one for each file format."""

from dataclasses import dataclass, field

from tokenizers import Tokenizer

from tokenmill.tokenizer.origin import SourceFormat

MAX_UNUSED_IDS = 10_000
"""The most ids with no token that are filled, so that the later tokens keep their ids."""


@dataclass
class ImportedTokenizer:
    tokenizer: Tokenizer
    roles: dict[str, str] = field(default_factory=dict)
    """Special tokens by role, such as `eos_token`."""
    config: dict[str, object] = field(default_factory=dict)
    """The other entries of its tokenizer_config.json."""
    warnings: list[str] = field(default_factory=list)
    source: SourceFormat | None = None


def unused_token(number: int) -> str:
    """Return an entry for an id that has no token. No text gives it, since it has a space."""
    return f"[unused id {number}]"
