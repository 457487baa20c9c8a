"""Readers for tokenizers that were made elsewhere, one for each file format."""

from dataclasses import dataclass, field

from tokenizers import Tokenizer


@dataclass
class ImportedTokenizer:
    tokenizer: Tokenizer
    roles: dict[str, str] = field(default_factory=dict)
    """Special tokens by role, such as `eos_token`."""
    config: dict[str, object] = field(default_factory=dict)
    """The other entries of its tokenizer_config.json."""
    warnings: list[str] = field(default_factory=list)
