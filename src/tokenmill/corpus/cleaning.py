"""What a recipe may ask to have done to each document's text."""

import re
from dataclasses import dataclass

_NEWLINES = re.compile("\n\n+")
_SPACES = re.compile("  +")


@dataclass(frozen=True)
class Cleaning:
    collapse_whitespace: bool = False

    def apply(self, text: str) -> str:
        if self.collapse_whitespace:
            text = _SPACES.sub(" ", _NEWLINES.sub("\n", text))
        return text
