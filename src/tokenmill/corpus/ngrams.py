"""Hashes runs of words: MinHash signatures, and the passages of evaluation sets."""

import hashlib

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.corpus.duplicates import PERMUTATIONS, Signatures
from tokenmill.corpus.words import BASE, NEW_LINE, WORD, Hashes, Ints, Words, split_words
from tokenmill.engines.kernels import Integer, in_place_kernel, inlined, kernel

SHINGLE = 5
PASSAGE, SHORTEST_LINE = 13, 8
"""A passage is any run of 13 words, or a whole line of at least 8."""

_SEEDS = np.frombuffer(hashlib.shake_128(b"minhash").digest(8 * PERMUTATIONS), "<u4").reshape(2, -1)
_FACTORS, _TERMS = _SEEDS[0] | np.uint32(1), _SEEDS[1].copy()
_FILTER_BITS = 26


def signatures(texts: pa.LargeStringArray, digests: Hashes) -> Signatures:
    """Return the MinHash of each text's 5-grams. A text with no word matches only its copies."""
    return signatures_of(split_words(texts), digests)


def signatures_of(words: Words, digests: Hashes) -> Signatures:
    out = np.empty((len(digests), PERMUTATIONS), np.uint32)
    _sign(words.bounds, words.hashes, np.ascontiguousarray(digests[:, 0]), _FACTORS, _TERMS, out)
    return out.astype(np.uint16)  # Two other minima are then equal once in 65,536 times.


@in_place_kernel
def _sign(
    bounds: Ints,
    hashes: Hashes,
    digests: Hashes,
    factors: NDArray[np.uint32],
    terms: NDArray[np.uint32],
    out: NDArray[np.uint32],
) -> None:
    for document in range(len(out)):
        first, stop, lowest = bounds[document], bounds[document + 1], out[document]
        for n in range(len(lowest)):
            lowest[n] = 0xFFFFFFFF
        last, size = max(first, stop - SHINGLE), min(SHINGLE, stop - first)
        seed = np.uint64(0) if size else digests[document]
        # Four at a time save loads and stores. To take the last one again changes no minimum.
        for start in range(first, last + 1, 4):
            a = _shingle(hashes, start, size, seed)
            b = _shingle(hashes, min(start + 1, last), size, seed)
            c = _shingle(hashes, min(start + 2, last), size, seed)
            d = _shingle(hashes, min(start + 3, last), size, seed)
            for n in range(len(lowest)):
                factor, term = factors[n], terms[n]
                one = min(np.uint32(factor * a + term), np.uint32(factor * b + term))
                two = min(np.uint32(factor * c + term), np.uint32(factor * d + term))
                lowest[n] = min(lowest[n], min(one, two))


@inlined
def _shingle(hashes: Hashes, start: Integer, size: Integer, gram: Integer) -> Integer:
    for at in range(size):
        gram = gram * BASE + hashes[np.uint64(start + at)]
    return np.uint32((gram ^ gram >> np.uint64(32)) * BASE >> np.uint64(32))


def passages_in(texts: pa.LargeStringArray) -> tuple[Hashes, Hashes, int]:
    """Return the hashes of the passages and of their starts, and how many texts have none."""
    words = split_words(texts)
    found, counts = np.empty((2 * len(words.hashes), 2), np.uint64), np.zeros(len(texts), np.int64)
    _collect(words, found, counts)
    return found[: counts.sum(), 0], found[: counts.sum(), 1], int((counts == 0).sum())


@kernel
def _collect(words: Words, out: Hashes, counts: Ints) -> None:
    bounds, hashes, weights, breaks = words.bounds, words.hashes, words.weights, words.breaks
    total = 0
    for document in range(len(counts)):
        first, stop = bounds[document], bounds[document + 1]
        for start in range(first, stop):
            gram = opening = np.uint64(0)
            weight, is_line = 0, start == first or breaks[start] & NEW_LINE != 0
            for at in range(start, stop):
                gram = gram * BASE + hashes[at]
                opening = gram if weight < SHORTEST_LINE * WORD else opening
                weight += weights[at]
                ends_line = at + 1 == stop or breaks[at + 1] & NEW_LINE != 0
                is_whole_line = is_line and ends_line and weight >= SHORTEST_LINE * WORD
                if is_whole_line or weight >= PASSAGE * WORD:
                    out[total, 0], out[total, 1] = gram, opening
                    total += 1
                    counts[document] += 1
                if weight >= PASSAGE * WORD:
                    break
                is_line &= not ends_line


class Passages:
    """The passages of the evaluation sets, in a form in which they are quick to look up."""

    def __init__(self, rows: Hashes) -> None:
        """Each row has a passage's hash, the hash of its start and its set. They are sorted."""
        self._hashes, self._sets = np.ascontiguousarray(rows[:, 0]), rows[:, 2].astype(np.int64)
        self._starts = np.zeros(1 << _FILTER_BITS - 3, np.uint8)
        bits = rows[:, 1] * BASE >> np.uint64(64 - _FILTER_BITS)
        np.bitwise_or.at(self._starts, bits >> 3, np.uint8(1) << (bits & 7).astype(np.uint8))

    def find(self, texts: pa.LargeStringArray, sets: int) -> NDArray[np.bool_]:
        """Return, for each text and each set, whether the text has a passage of the set."""
        found = np.zeros((len(texts), sets), np.bool_)
        _match(split_words(texts), self._starts, self._hashes, self._sets, found)
        return found


@kernel
def _match(
    words: Words, starts: NDArray[np.uint8], known: Hashes, sets: Ints, out: NDArray[np.bool_]
) -> None:
    bounds, hashes, weights = words.bounds, words.hashes, words.weights
    for document in range(len(out)):
        stop = bounds[document + 1]
        for start in range(bounds[document], stop):
            gram, weight, at = np.uint64(0), 0, start
            while at < stop and weight < SHORTEST_LINE * WORD:
                gram, weight, at = gram * BASE + hashes[at], weight + weights[at], at + 1
            bit = np.int64(gram * BASE >> np.uint64(64 - _FILTER_BITS))
            if weight < SHORTEST_LINE * WORD or not starts[bit >> 3] >> (bit & 7) & 1:
                continue
            while True:
                low, high = 0, len(known)
                while low < high:
                    middle = (low + high) // 2
                    low, high = (middle + 1, high) if known[middle] < gram else (low, middle)
                while low < len(known) and known[low] == gram:
                    out[document, sets[low]] = True
                    low += 1
                if at == stop or weight >= PASSAGE * WORD:
                    break
                gram, weight, at = gram * BASE + hashes[at], weight + weights[at], at + 1
