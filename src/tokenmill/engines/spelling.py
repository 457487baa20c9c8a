"""Finds the documents that contain any of some strings."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill.engines.encoded import Texts

_A_PATTERN = 1000
"""RE2 refuses a pattern that grows too large."""


class Spotter:
    def __init__(self, needles: Iterable[bytes]) -> None:
        spelt = ["".join(f"\\x{byte:02x}" for byte in needle) for needle in sorted(set(needles))]
        starts = range(0, len(spelt), _A_PATTERN)
        self._patterns = ["|".join(spelt[at : at + _A_PATTERN]) for at in starts]

    def found_in(self, texts: Texts) -> NDArray[np.bool_]:
        found = np.zeros(len(texts), np.bool_)
        for pattern in self._patterns:
            matches = pc.match_substring_regex(texts.view(pa.large_binary()), pattern)
            found |= matches.to_numpy(zero_copy_only=False)
        return found
