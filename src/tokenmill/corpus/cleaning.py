"""What a recipe may ask to have done to each document's text."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

from tokenmill.store.records import Record

_NEWLINES = re.compile("\n\n+")
_SPACES = re.compile("  +")


@dataclass(frozen=True)
class Cleaning:
    collapse_whitespace: bool = False
    normalize: Literal["nfc", "nfkc"] | None = None
    min_chars: int = 0

    def settings(self) -> Record:
        # A later Python knows more characters, and may normalise those differently.
        return vars(self) | ({"unicode": unicodedata.unidata_version} if self.normalize else {})

    def normalized(self, text: str) -> str:
        if self.normalize is None:
            return text
        return unicodedata.normalize("NFC" if self.normalize == "nfc" else "NFKC", text)

    def collapsed(self, text: str) -> str:
        return _SPACES.sub(" ", _NEWLINES.sub("\n", text)) if self.collapse_whitespace else text
