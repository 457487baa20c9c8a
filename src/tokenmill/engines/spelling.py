"""Finds the documents that contain any of some strings."""

from collections.abc import Iterable
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill.engines.encoded import Texts

_A_PATTERN = 1000
"""RE2 refuses a pattern that grows too large."""
_FEW_STARTS = 6
"""RE2 skips ahead some 15 times faster when all of a pattern's strings start alike."""


class Spotter:
    def __init__(self, needles: Iterable[bytes]) -> None:
        ordered = sorted(set(needles))
        groups = [list(alike) for _, alike in groupby(ordered, lambda needle: needle[:1])]
        self._patterns = [
            "|".join(map(_spelt, group[at : at + _A_PATTERN]))
            for group in (groups if len(groups) <= _FEW_STARTS else [ordered])
            for at in range(0, len(group), _A_PATTERN)
        ]

    def found_in(self, texts: Texts) -> NDArray[np.bool_]:
        found = np.zeros(len(texts), np.bool_)
        for pattern in self._patterns:
            matches = pc.match_substring_regex(texts.view(pa.large_binary()), pattern)
            found |= matches.to_numpy(zero_copy_only=False)
        return found


def _spelt(needle: bytes) -> str:
    return "".join(f"\\x{byte:02x}" for byte in needle)
