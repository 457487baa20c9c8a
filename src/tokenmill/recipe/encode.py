"""The recipe's `encode`."""

from typing import Literal

from pydantic import Field

from tokenmill.recipe.section import Section, Text, Texts

EngineChoice = Literal["auto", "fastokens", "native", "reference"]


class EncodeSettings(Section):
    append_eod: bool = True
    """End each document with the end-of-document token."""
    prepend_bos: bool = False
    eod_token: Text | None = None
    """Unset: the tokenizer's EOS, else its SEP."""
    allowed_special: Texts = ()
    """Special tokens that become their id where the text spells them."""
    max_unknown: float | None = Field(default=None, ge=0, le=1)
    """Fail if more than this share of a source's tokens is the unknown token."""
