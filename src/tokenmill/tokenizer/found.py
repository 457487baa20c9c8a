"""A tokenizer as it was read from someone else's files."""

from dataclasses import dataclass, field

from tokenizers import Tokenizer


@dataclass
class Found:
    tokenizer: Tokenizer
    roles: dict[str, str] = field(default_factory=dict)
    config: dict[str, object] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
