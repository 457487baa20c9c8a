"""Measures documents for the quality rules."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.corpus.words import (
    BASE,
    WORD,
    Bytes,
    Hashes,
    Ints,
    Words,
    split_words,
    words_of,
)
from tokenmill.engines.encoded import utf8_of
from tokenmill.engines.hash_table import find_slot
from tokenmill.engines.kernels import Integer, kernel, subroutine

Floats = NDArray[np.float64]
Counts = NDArray[np.int32]

_OF_WORDS = ("words", "word_length", "sentence_words", "frequent_ngram", "repeated_ngrams")
_OF_LINES = ("symbols", "bullet_lines", "ellipsis_lines", "repeated_paragraphs", "repeated_lines")
_BULLETS = tuple(int.from_bytes(bullet.encode()) for bullet in "•‣⁃◦▪●■►▶–・")
_ELLIPSES = tuple(int.from_bytes(dots.encode()) for dots in ("...", "…"))
_MANY = 3
"""Fewer ellipses, bullets or uses of an n-gram than this do not count, so short prose is safe."""
_MAX_KEYS = 1 << 21
"""A hash table takes about this many keys. More are counted in several passes, to bound memory."""


def measure(
    texts: pa.LargeStringArray, boilerplate: Sequence[str], banned: Sequence[str]
) -> dict[str, Floats]:
    """Return each measure of each text. It is NaN where it does not apply."""
    of_words, of_lines = np.zeros((2, len(texts), 5))
    _measure_lines(*utf8_of(texts), _MAX_KEYS, of_lines)
    words = split_words(texts)
    longest = int(np.diff(words.bounds).max(initial=0))
    size = _table_size(min(longest, _MAX_KEYS))
    table = np.empty(size, np.uint64), np.empty((2, size), np.int32)
    _measure_words(words, *table, np.empty((2, longest), np.uint8), of_words)
    found = dict(zip(_OF_WORDS + _OF_LINES, [*of_words.T, *of_lines.T], strict=True))
    found["symbols"] /= np.maximum(found["words"], 1)
    found["characters"] = words.visible.astype(float)
    found["letters"] = words.letters / np.maximum(words.visible, 1)
    found["unpunctuated_words"] = np.where(words.sentences == 0, found["sentence_words"], np.nan)
    for name, listed in (("boilerplate", boilerplate), ("banned", banned)):
        found[name], phrases = np.zeros(len(texts)), words_of(list(listed))
        may_start = np.zeros(1 << 16, np.bool_)
        may_start[phrases.hashes[phrases.bounds[:-1][np.diff(phrases.bounds) > 0]] >> 48] = True
        _measure_phrases(words, phrases, may_start, found[name])
    return found


@subroutine
def _slot(keys: Hashes, key: np.uint64, size: int) -> Integer:
    """Return the place of a key in the hash table `keys[:size]`, and add it if it is new."""
    key |= np.uint64(1)
    slot = find_slot(keys, key, size, 1, 0)
    keys[slot] = key
    return slot


@subroutine
def _passes(items: int, size: int) -> int:
    """Return the passes in which a hash table of this size takes the items and stays half empty."""
    return (2 * items + size - 1) // size


@subroutine
def _pass_of(key: np.uint64, passes: int) -> int:
    """Return the pass that counts a key. This hash is independent of the slot's."""
    key |= np.uint64(1)
    return int(np.int64((key ^ key >> np.uint64(23)) * BASE >> np.uint64(40)) * passes >> 24)


@subroutine
def _table_size(items: int) -> int:
    size = 16
    while size < 2 * items:
        size *= 2
    return size


@kernel
def _measure_words(words: Words, keys: Hashes, values: Counts, scratch: Bytes, out: Floats) -> None:
    bounds, weights, lengths = words.bounds, words.weights, words.lengths
    for document in range(len(out)):
        first, stop = bounds[document], bounds[document + 1]
        weight = characters = spaced = spaced_characters = light = 0
        sentences = max(words.sentences[document], 1)
        for at in range(first, stop):
            weight += weights[at]
            characters += lengths[at]
            spaced += weights[at] == WORD
            spaced_characters += lengths[at] * (weights[at] == WORD)
            light += weights[at] == 1
        out[document, 0] = weight / WORD
        out[document, 1] = spaced_characters / spaced if 2 * WORD * spaced > weight else np.nan
        # Thai and Lao end a sentence with a space.
        out[document, 2] = weight / WORD / sentences if 2 * light < weight else np.nan
        if characters:
            frequent, repeated = _repetition(words, first, stop, keys, values, scratch)
            out[document, 3] = min(frequent, characters) / characters
            out[document, 4] = repeated / characters


@subroutine
def _repetition(
    words: Words, first: int, stop: int, keys: Hashes, values: Counts, scratch: Bytes
) -> tuple[int, int]:
    """Return the characters in the most frequent 2- to 4-gram, and those in repeated 5-grams.

    An n-gram can repeat only if its start does, so each round extends those that repeated.
    """
    count, hashes = stop - first, words.hashes[first:stop]
    weights, lengths = words.weights[first:stop], words.lengths[first:stop]
    uses, earliest = values[0], values[1]
    # For each word: the largest n for which the n-gram that starts there repeats, and its pass.
    repeats, pass_at = scratch[0], scratch[1]
    repeats[:count] = 1
    left, frequent = count, 0
    for n in range(2, 6):
        size = min(_table_size(left), len(keys))
        passes, left = _passes(left, size), 0
        for turn in range(passes):
            keys[:size] = uses[:size] = 0
            for at in range(count):
                if repeats[at] < n - 1 or (turn and pass_at[at] != turn):
                    continue
                gram, weight, characters, end = np.uint64(0), 0, 0, at
                while weight < n * WORD and end < count:
                    gram = gram * BASE + hashes[end]
                    weight, characters, end = (
                        weight + weights[end],
                        characters + lengths[end],
                        end + 1,
                    )
                if weight < n * WORD:
                    pass_at[at] = 0
                    continue
                pass_at[at] = _pass_of(gram, passes)
                if pass_at[at] != turn:
                    continue
                slot = _slot(keys, gram, size)
                uses[slot] += 1
                if uses[slot] == 1:
                    earliest[slot] = at
                    continue
                repeats[at], left = n, left + 1 + (uses[slot] == 2)
                if n < 5:  # The first use of a 5-gram is no repetition.
                    repeats[earliest[slot]] = n
                    if uses[slot] >= _MANY:
                        frequent = max(frequent, uses[slot] * characters)
    repeated = uncovered = 0
    for at in range(count):
        uncovered = 5 * WORD if repeats[at] == 5 else uncovered
        if uncovered > 0:
            repeated, uncovered = repeated + lengths[at], uncovered - weights[at]
    return frequent, repeated


@subroutine
def _three_bytes(text: Bytes, at: int) -> int:
    return int(text[at] << 16 | text[at + 1] << 8 | text[at + 2])


@kernel
def _measure_lines(text: Bytes, bounds: Ints, max_keys: int, out: Floats) -> None:
    for document in range(len(out)):
        first, stop = bounds[document], bounds[document + 1]
        newlines = hash_signs = 0
        for at in range(first, stop):
            newlines += text[at] == 0x0A
            hash_signs += text[at] == 0x23 and at > first and text[at - 1] not in (0x0A, 0x23)
        size = _table_size(min(newlines + 1, max_keys))
        passes = _passes(newlines + 1, size)
        in_lines = in_paragraphs = 0
        for turn in range(passes):
            keys, seen = np.zeros((2, size), np.uint64), np.zeros((2, size), np.bool_)
            lines = bullets = trailing = ellipses = total = paragraph_size = 0
            paragraph, start = np.uint64(0), first
            while start <= stop + 1:  # The last round is an empty line, which ends the paragraph.
                while start < stop and text[start] <= 0x20 and text[start] != 0x0A:
                    start += 1
                line, hashed, end, at = np.uint64(0), np.uint64(0), start, start
                while at < stop and text[at] != 0x0A:
                    hashed = (hashed + text[at]) * BASE
                    at += 1
                    if text[at - 1] > 0x20:
                        line, end = hashed, at
                    if text[at - 1] in (0x2E, 0xA6) and at - start > 2:
                        is_last = at == stop or text[at] != 0x2E
                        ellipses += is_last and _three_bytes(text, at - 3) in _ELLIPSES
                if end > start:
                    lines, total = lines + 1, total + end - start
                    if end - start > 2:
                        is_dash = text[start] in (0x2A, 0x2D) and text[start + 1] == 0x20
                        bullets += is_dash or _three_bytes(text, start) in _BULLETS
                        trailing += _three_bytes(text, end - 3) in _ELLIPSES
                    if _pass_of(line, passes) == turn:
                        slot = _slot(keys[0], line, size)
                        in_lines += (end - start) * seen[0, slot]
                        seen[0, slot] = True
                    paragraph = (paragraph ^ paragraph >> np.uint64(29) ^ line) * BASE
                    paragraph_size += end - start
                elif paragraph_size:
                    if _pass_of(paragraph, passes) == turn:
                        slot = _slot(keys[1], paragraph, size)
                        in_paragraphs += paragraph_size * seen[1, slot]
                        seen[1, slot] = True
                    paragraph, paragraph_size = np.uint64(0), 0
                start = at + 1
        symbols = max(hash_signs, ellipses)
        out[document, 0] = symbols * (symbols >= _MANY)
        out[document, 1] = bullets / lines if bullets >= _MANY else 0
        out[document, 2] = trailing / lines if trailing >= _MANY else 0
        out[document, 3] = in_paragraphs / max(total, 1)
        out[document, 4] = in_lines / max(total, 1)


@kernel
def _measure_phrases(
    words: Words, phrases: Words, may_start: NDArray[np.bool_], out: Floats
) -> None:
    """Write the share of each document's characters in sentences or lines that have a phrase."""
    bounds, hashes, lengths, breaks = words.bounds, words.hashes, words.lengths, words.breaks
    starts, wanted = phrases.bounds, phrases.hashes
    for document in range(len(out)):
        stop = bounds[document + 1]
        total = marked = sentence = 0
        found = False
        for at in range(bounds[document], stop):
            if breaks[at]:
                marked, sentence, found = marked + sentence * found, 0, False
            total, sentence = total + lengths[at], sentence + lengths[at]
            if found or not may_start[hashes[at] >> np.uint64(48)]:
                continue
            for item in range(len(starts) - 1):
                start, size = starts[item], starts[item + 1] - starts[item]
                if 0 < size <= stop - at:
                    same = 0
                    while same < size and hashes[at + same] == wanted[start + same]:
                        same += 1
                    found |= same == size
        out[document] = (marked + sentence * found) / max(total, 1)
