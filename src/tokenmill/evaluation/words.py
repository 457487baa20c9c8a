"""Finds the words of a text, and counts the continued ones, which two or more tokens overlap.

No other metric needs offsets. Only the slow reference engine has them, so it is used only where
the ids do not give the answer.
"""

import re
import sys
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill.engines.encoded import (
    Encoded,
    Texts,
    as_texts,
    byte_offsets,
    bytes_of,
    from_utf8,
    in_batches,
    utf8_of,
)
from tokenmill.engines.native.characters import AT_WORD
from tokenmill.engines.reference import Reference

if TYPE_CHECKING:
    from tokenmill.engines.native.engine import Native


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
_BATCH_BYTES = 1 << 17
_CACHED_CHUNKS = 1 << 18
_LEADING_SPACES = " \t\n"
_ONE_WORD = f"^[{_LEADING_SPACES}]*[^" + "".join(f"\\x{{{code:x}}}" for code in SPACES) + "]+$"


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


def word_edges(points: Points) -> NDArray[np.int64]:
    """Return the start and the end of each word, alternating."""
    return np.flatnonzero(np.diff(~_white_space()[points], prepend=False, append=False))


def tokens_over_each_word(points: Points, spans: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return, for each word of `text.split()`, how many token spans overlap it."""
    edges = word_edges(points)
    starts, ends = edges[0::2], edges[1::2]
    spans = spans[spans[:, 1] > spans[:, 0]]
    begun = np.searchsorted(np.sort(spans[:, 0]), ends, side="left")
    over = np.searchsorted(np.sort(spans[:, 1]), starts, side="right")
    return (begun - over).astype(np.int64)


@cache
def _white_space() -> NDArray[np.bool_]:
    table = np.zeros(sys.maxunicode + 1, np.bool_)
    table[SPACES] = True
    return table


@cache
def _classes() -> NDArray[np.uint8]:
    """Return the class of each code point, for the kernels."""
    from tokenmill.evaluation.word_kernels import SPACE, UNSPACED

    table = np.zeros(sys.maxunicode + 1, np.uint8)
    table[SPACES] = SPACE
    for first, last in _UNSPACED:
        table[first : last + 1] = UNSPACED
    return table


class WordCounter:
    """Counts each distinct word of some texts, and their characters."""

    def __init__(self) -> None:
        from tokenmill.tokenizer.train.string_counter import StringCounter

        self._words = StringCounter()
        self.characters = self.unspaced = 0
        """The number of characters, and of those in scripts that put no space between words."""

    @property
    def distinct(self) -> int:
        return len(self._words)

    def add_texts(self, texts: Texts) -> NDArray[np.int64]:
        """Count the words of the texts, and return how many each text has."""
        from tokenmill.evaluation.word_kernels import split_words

        (data, offsets), counts = utf8_of(texts), np.zeros(len(texts), np.int64)
        for start, end in passages(bytes_of(texts)):
            first, last = offsets.searchsorted(start, "right") - 1, offsets.searchsorted(end)
            inner = offsets[first : last + 1].clip(start, end)
            text, bounds = np.empty(end - start, np.uint8), np.empty(end - start + 1, np.int64)
            words, characters, unspaced = split_words(
                data, inner, _classes(), text, bounds, counts[first:last]
            )
            self._words.add(text[: bounds[words]], bounds[: words + 1])
            self.characters += characters
            self.unspaced += unspaced
        return counts

    def add_words(self, words: Texts, counts: NDArray[np.int64]) -> None:
        """Count each word this many times."""
        self._words.add(*utf8_of(words), counts)

    def totals(self) -> tuple[Texts, NDArray[np.int64]]:
        """Return the distinct words and their counts."""
        text, bounds, counts = self._words.totals()
        return from_utf8(text, bounds, pa.large_string()), counts

    def forget_words(self) -> None:
        self._words = type(self._words)()


def continued_by_offsets(reference: Reference, texts: Texts) -> tuple[Encoded, NDArray[np.int64]]:
    """Encode with the reference, and return the ids and each text's continued words."""
    batches = [_continued_in_batch(reference, batch) for batch in in_batches(texts, _BATCH_BYTES)]
    counts = np.concatenate([np.empty(0, np.int64), *(counts for _, counts in batches)])
    return Encoded.joined([encoded for encoded, _ in batches]), counts


def _continued_in_batch(reference: Reference, texts: Texts) -> tuple[Encoded, NDArray[np.int64]]:
    """Count a batch's continued words as those of one text, with a space between documents."""
    encoded, spans = reference.with_spans(texts)
    strings = texts.to_pylist()
    starts = np.cumsum([0, *(len(string) + 1 for string in strings)])
    spans += np.repeat(starts[:-1], encoded.lens)[:, None]
    points = code_points(" ".join(strings))
    continued = word_edges(points)[0::2][tokens_over_each_word(points, spans) > 1]
    return encoded, np.diff(np.searchsorted(continued, starts))


def continued_by_bytes(
    texts: Texts, encoded: Encoded, tokens: pa.LargeBinaryArray
) -> tuple[NDArray[np.bool_], int]:
    """Return which texts equal the bytes of their `tokens`, and the continued words in those."""
    from tokenmill.evaluation.word_kernels import continued_in_exact

    exact = np.zeros(len(texts), np.bool_)
    ids = np.ascontiguousarray(encoded.ids), np.ascontiguousarray(encoded.offsets)
    return exact, continued_in_exact(*utf8_of(texts), _classes(), *ids, *utf8_of(tokens), exact)


class ContinuedByChunks:
    """Counts continued words with the native engine, which tokenizes each chunk independently."""

    def __init__(self, native: "Native", reference: Reference) -> None:
        from tokenmill.engines.native.memo import Memo

        self._native, self._reference = native, reference
        self._counts = Memo(native.characters, AT_WORD, _CACHED_CHUNKS)
        self._tokens_per_space = int(native.encode(as_texts(list(_LEADING_SPACES))).lens.max())

    def count(self, texts: Texts) -> int:
        """Return the number of continued words in the texts."""
        needs_reference = self._native.attempt(texts)[1]
        if self._native.pipeline.by_grapheme:
            # Where Precompiled removes a text's first character, all of its offsets are one short.
            firsts = pc.utf8_slice_codeunits(texts, 0, 1).to_pylist()
            needs_reference |= np.array(
                [not self._reference.normalize(first) for first in firsts], np.bool_
            )
        by_chunks = self._counts.values(texts.filter(~needs_reference), self._of_chunks).ids.sum(
            dtype=int
        )
        return int(
            by_chunks
            + continued_by_offsets(self._reference, texts.filter(needs_reference))[1].sum()
        )

    def _of_chunks(self, chunks: Texts) -> Encoded:
        tokens = self._native.encode(chunks).lens
        one_word = pc.match_substring_regex(chunks, _ONE_WORD).to_numpy(zero_copy_only=False)
        word_sizes = pc.binary_length(pc.ascii_ltrim(chunks, _LEADING_SPACES)).to_numpy()
        spaces = np.diff(byte_offsets(chunks)) - word_sizes
        certain = one_word & (tokens > 1 + spaces * self._tokens_per_space)
        counts, uncertain = certain.astype(np.uint32), (tokens > 1) & ~certain
        counts[uncertain] = continued_by_offsets(self._reference, chunks.filter(uncertain))[1]
        return Encoded(counts, np.arange(len(chunks) + 1))
