"""The special tokens round each document, and the type that holds the ids."""

from dataclasses import dataclass

from tokenmill.recipe import EncodeSettings
from tokenmill.recipe.encode import marker_tokens
from tokenmill.tokenizer.stored import StoredTokenizer


@dataclass(frozen=True)
class Framing:
    dtype: str
    bos: int | None
    eod: int | None
    markers: tuple[str, ...]
    """The BOS and EOD tokens in use."""
    allowed: tuple[str, ...]

    @classmethod
    def of(cls, tokenizer: StoredTokenizer, wanted: EncodeSettings) -> "Framing":
        bos, eod = marker_tokens(wanted, tokenizer.label, tokenizer.roles, tokenizer.added)
        return cls(
            tokenizer.dtype,
            tokenizer.added[bos] if bos else None,
            tokenizer.added[eod] if eod else None,
            tuple(sorted({token for token in (bos, eod) if token})),
            tuple(sorted(set(wanted.allowed_special))),
        )
