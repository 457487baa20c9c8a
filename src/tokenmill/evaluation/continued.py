"""Counts the words that two or more tokens overlap: the one metric that needs offsets.

Only the reference has offsets, so it is asked only where the ids leave the answer open.
"""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill.engines.encoded import Encoded, Texts, as_texts, byte_offsets, bytes_of, in_batches
from tokenmill.engines.native.characters import AT_WORD
from tokenmill.engines.reference import Reference
from tokenmill.evaluation.words import (
    SPACES,
    code_points,
    in_a_word,
    passages,
    tokens_over_each_word,
    word_edges,
)

if TYPE_CHECKING:
    from tokenmill.engines.native.engine import Native

_AT_ONCE = 1 << 17
_REMEMBERED = 1 << 18
_LEADS = " \t\n"
_ONE_WORD = f"^[{_LEADS}]*[^" + "".join(f"\\x{{{code:x}}}" for code in SPACES) + "]+$"


def by_offsets(reference: Reference, texts: Texts) -> tuple[Encoded, NDArray[np.int64]]:
    """The ids, and the count for each text."""
    batches = [_by_offsets(reference, batch) for batch in in_batches(texts, _AT_ONCE)]
    counts = np.concatenate([np.empty(0, np.int64), *(counts for _, counts in batches)])
    return Encoded.joined([encoded for encoded, _ in batches]), counts


def _by_offsets(reference: Reference, texts: Texts) -> tuple[Encoded, NDArray[np.int64]]:
    """They are counted as one text, with a space between each two."""
    encoded, spans = reference.with_spans(texts)
    strings = texts.to_pylist()
    starts = np.cumsum([0, *(len(string) + 1 for string in strings)])
    spans += np.repeat(starts[:-1], encoded.lens)[:, None]
    points = code_points(" ".join(strings))
    continued = word_edges(points)[0::2][tokens_over_each_word(points, spans) > 1]
    return encoded, np.diff(np.searchsorted(continued, starts))


def by_sizes(texts: Texts, ids: NDArray[np.uint32], sizes: NDArray[np.int32]) -> int:
    """For texts that their tokens spell byte for byte. `sizes` has the bytes of each id."""
    data = bytes_of(texts)
    firsts = np.cumsum(pc.binary_length(texts).to_numpy())[:-1]
    token_ends = np.cumsum(sizes[ids], dtype=np.int64)
    continued = 0
    for start, end in passages(data):
        in_word = _bytes_in_words(data[start:end])
        joined = in_word[1:] & in_word[:-1]  # Each byte but the first, to the one before.
        joined[_between(firsts, start, end) - 1] = False
        inner = _between(token_ends, start, end) - 1
        words = np.cumsum(~joined, dtype=np.int32)[inner[joined[inner]]]
        continued += int(np.count_nonzero(np.diff(words, prepend=-1)))
    return continued


def _between(places: NDArray[np.int64], start: int, end: int) -> NDArray[np.int64]:
    return places[np.searchsorted(places, start, "right") : np.searchsorted(places, end)] - start


def _bytes_in_words(data: memoryview) -> NDArray[np.bool_]:
    characters = np.cumsum(np.frombuffer(data, np.uint8) & 0xC0 != 0x80, dtype=np.int32) - 1
    return in_a_word(code_points(str(data, "utf-8"))).take(characters)


class ByChunks:
    """For the native engine. The tokens of a chunk and their offsets owe nothing to the others."""

    def __init__(self, native: "Native", reference: Reference) -> None:
        from tokenmill.engines.native.memo import Memo

        self._native, self._reference = native, reference
        self._counts = Memo(native.characters, AT_WORD, _REMEMBERED)
        self._for_a_space = int(native.encode(as_texts(list(_LEADS))).lens.max())

    def count(self, texts: Texts) -> int:
        whole = self._native.attempt(texts)[1]
        if self._native.pipeline.by_grapheme:
            # Where Precompiled removes a text's first character, all of its offsets are one short.
            firsts = pc.utf8_slice_codeunits(texts, 0, 1).to_pylist()
            whole |= np.array([not self._reference.normalize(first) for first in firsts], np.bool_)
        by_chunks = self._counts.values(texts.filter(~whole), self._of_chunks).ids.sum(dtype=int)
        return int(by_chunks + by_offsets(self._reference, texts.filter(whole))[1].sum())

    def _of_chunks(self, chunks: Texts) -> Encoded:
        tokens = self._native.encode(chunks).lens
        one_word = pc.match_substring_regex(chunks, _ONE_WORD).to_numpy(zero_copy_only=False)
        word_sizes = pc.binary_length(pc.ascii_ltrim(chunks, _LEADS)).to_numpy()
        spaces = np.diff(byte_offsets(chunks)) - word_sizes
        surely = one_word & (tokens > 1 + spaces * self._for_a_space)
        counts, open_ = surely.astype(np.uint32), (tokens > 1) & ~surely
        counts[open_] = by_offsets(self._reference, chunks.filter(open_))[1]
        return Encoded(counts, np.arange(len(chunks) + 1))
