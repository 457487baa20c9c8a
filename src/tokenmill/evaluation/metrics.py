"""Counts of words and tokens in running text."""

import sys
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from tokenmill.engines.encoded import Texts
from tokenmill.engines.reference import Reference


@dataclass
class Tally:
    documents: int = 0
    words: int = 0
    bytes: int = 0
    tokens: int = 0
    continued: int = 0

    def add(self, texts: Texts, reference: Reference) -> None:
        for text, spans in zip(texts.to_pylist(), reference.spans(texts), strict=True):
            overlaps = tokens_over_each_word(text, spans)
            self.documents += 1
            self.words += len(overlaps)
            self.bytes += len(text.encode())
            self.tokens += len(spans)
            self.continued += int(np.count_nonzero(overlaps > 1))


def tokens_over_each_word(text: str, spans: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each word of `text.split()`, how many of the tokens' spans share a character with it."""
    in_word = ~_white_space()[np.frombuffer(text.encode("utf-32-le"), "<u4")]
    edges = np.flatnonzero(np.diff(in_word, prepend=False, append=False))
    starts, ends = edges[0::2], edges[1::2]
    spans = spans[spans[:, 1] > spans[:, 0]]
    begun = np.searchsorted(np.sort(spans[:, 0]), ends, side="left")
    over = np.searchsorted(np.sort(spans[:, 1]), starts, side="right")
    return (begun - over).astype(np.int64)


@cache
def _white_space() -> NDArray[np.bool_]:
    table = np.zeros(sys.maxunicode + 1, np.bool_)
    table[[point for point in range(0x10000) if chr(point).isspace()]] = True
    return table
