"""Words in running text, and the scripts that put no spaces between words."""

import re
import sys
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.uint32]

SPACES = [code for code in range(0x3001) if chr(code).isspace()]
_PASSAGE = 1 << 18
_SPACE = re.compile(b"[ \t\n]")

_UNSPACED = (
    (0x0E00, 0x109F),  # Thai, Lao, Tibetan, Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x1950, 0x19FF),  # Tai Le, New Tai Lue
    (0x1A20, 0x1AAF),  # Tai Tham
    (0x1B00, 0x1B7F),  # Balinese
    (0x3040, 0x30FF),  # Hiragana, Katakana
    (0x3400, 0xA4CF),  # Han, Yi
    (0xA980, 0xA9FF),  # Javanese
    (0xAA60, 0xAADF),  # Myanmar, Tai Viet
    (0xF900, 0xFAFF),  # Han
    (0xFF66, 0xFF9F),  # Katakana
    (0x20000, 0x3FFFF),  # Han
)


def passages(data: memoryview) -> Iterator[tuple[int, int]]:
    """Yield byte ranges that split no word, so that a long document needs no long array."""
    start = 0
    while start < len(data):
        space = _SPACE.search(data, start + _PASSAGE)
        end = space.start() if space else len(data)
        yield start, end
        start = end


def code_points(text: str) -> Points:
    """Return the text as an array of code points."""
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


def in_a_word(points: Points) -> NDArray[np.bool_]:
    """Return which code points are not white space."""
    return np.invert(_white_space()[points])


def word_edges(points: Points) -> NDArray[np.int64]:
    """Return the start and the end of each word, alternating."""
    return np.flatnonzero(np.diff(in_a_word(points), prepend=False, append=False))


def tokens_over_each_word(points: Points, spans: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return, for each word of `text.split()`, how many token spans overlap it."""
    edges = word_edges(points)
    starts, ends = edges[0::2], edges[1::2]
    spans = spans[spans[:, 1] > spans[:, 0]]
    begun = np.searchsorted(np.sort(spans[:, 0]), ends, side="left")
    over = np.searchsorted(np.sort(spans[:, 1]), starts, side="right")
    return (begun - over).astype(np.int64)


def count_unspaced(points: Points) -> int:
    """Count the characters of scripts that put no space between words."""
    return int(np.count_nonzero(_unspaced()[points]))


@cache
def _white_space() -> NDArray[np.bool_]:
    table = np.zeros(sys.maxunicode + 1, np.bool_)
    table[SPACES] = True
    return table


@cache
def _unspaced() -> NDArray[np.bool_]:
    table = np.zeros(sys.maxunicode + 1, np.bool_)
    for first, last in _UNSPACED:
        table[first : last + 1] = True
    return table
