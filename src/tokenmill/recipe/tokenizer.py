"""The recipe's `tokenizer`."""

from typing import Literal, Self

from pydantic import field_validator, model_validator

from tokenmill.recipe.section import Text
from tokenmill.recipe.sources import SampleSettings

TokenizerKind = Literal["bpe"]

MAX_VOCAB_SIZE = 2_000_000
_SMALLEST_BPE = 257


class TokenizerSettings(SampleSettings):
    load: Text | None = None
    """A Hub id, a folder, a tokenizer.json or a release, to use instead of training."""
    kind: TokenizerKind = "bpe"
    vocab_size: int = 32_000
    """Pieces in all, special tokens included."""
    pattern: Literal["o200k", "gpt2"] = "o200k"
    """How text is split before merging. gpt2 breaks Indic words at every vowel sign."""

    @field_validator("vocab_size")
    @classmethod
    def _possible_size(cls, size: int) -> int:
        if not _SMALLEST_BPE <= size <= MAX_VOCAB_SIZE:
            raise ValueError(
                f"{size} is impossible: byte-level BPE needs 256 bytes and <|endoftext|>, and the "
                f"limit is {MAX_VOCAB_SIZE:,}. Choose a size from {_SMALLEST_BPE} up, such as 32000"
            )
        return size

    @model_validator(mode="after")
    def _load_or_train(self) -> Self:
        fields = type(self).model_fields
        # Values are compared, not keys, so that a dumped recipe reads back.
        training = [k for k, v in self if k != "load" and v != fields[k].default]
        if self.load and training:
            raise ValueError(
                f"{training[0]} is for training, and a tokenizer that is loaded is not trained. "
                f"Remove either load or {training[0]}"
            )
        return self
