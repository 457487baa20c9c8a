"""Splits documents into words and hashes them, for quality rules, MinHash and decontamination.

A word is a run of letters, combining marks and digits. Its hash ignores case, joiners and Unicode's
normal forms. In a script with no spaces each character stands alone, and weighs a part of a word.
"""

import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import regex
from numpy.typing import NDArray

from tokenmill.engines.encoded import as_texts, utf8_of
from tokenmill.engines.kernels import Integer, inlined, kernel, subroutine
from tokenmill.engines.utf8 import character_at

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
Hashes = NDArray[np.uint64]

WORD = 4
"""The weight of a whole word."""
NEW_LINE, NEW_SENTENCE = 1, 2
BASE = np.uint64(0x9E3779B97F4A7C15)
"""A run of words is hashed as a polynomial in this number."""

# A kind of character up to WORD is a letter of that weight.
_DIGIT, _JOINER, _SPACE, _LINE_END, _STOP, _DOT, _SIGN, _OTHER = range(WORD + 1, WORD + 9)
NO_SPACES = {
    # Thai, Lao, Myanmar, Khmer, the Tai scripts, Balinese and Javanese
    1: ((0xE00, 0xEFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x1950, 0x19DF), (0x1A20, 0x1AAF),
        (0x1B00, 0x1B7F), (0xA980, 0xA9FF), (0xAA60, 0xAADF)),
    # Kana, Han and Yi
    2: ((0x3005, 0x30FF), (0x3400, 0xA48F), (0xF900, 0xFAFF), (0xFF66, 0xFF9F), (0x20000, 0x3FFFF)),
}  # fmt: skip
_STOPS = regex.compile(r"[\p{Sentence_Terminal}…৷།༎]")
"""Unicode's sentence ends, an ellipsis, a sign that is typed for Bengali's danda, and Tibetan's."""
_TYPED_STOPS = np.array(
    [
        # The first and the last letter of a script, and a sign that ends a sentence after them.
        (0x370, 0x3FF, ord(";")),  # Greek's question mark.
        (0x531, 0x58F, ord(":")),  # Armenian.
        (0x6BA, 0x6D3, ord("-")),  # The letters in which most of Urdu's verbs end.
        (0x900, 0xDFF, ord("|")),  # The scripts that have a danda.
        (0x1C50, 0x1C7F, ord("|")),
        (0xABC0, 0xABFF, ord("|")),
        (0x11000, 0x11FFF, ord("|")),
    ]
)
_ETHIOPIC, _DANDA_SCRIPTS = (0x1200, 0x139F), (0x900, 0xB7F)
_SYLLABLES = ((0xA500, 0xA62F), (0xAC00, 0xD7AF))
"""Vai and Hangul, in which a character is a syllable, and counts twice in a word's length."""
_BLOCK = 8
_kinds = np.zeros(0x110000, np.uint8)
"""The kind of each code point. It is filled a block at a time, and 0 means not yet seen."""
_folded = np.zeros((0x110000, 2), np.uint64)
"""What a character multiplies a word's hash by, and what it then adds."""


class Words(NamedTuple):
    """The words of a batch of documents."""

    bounds: Ints
    """Document n has the words from `bounds[n]` up to `bounds[n + 1]`."""
    hashes: Hashes
    weights: Bytes
    lengths: NDArray[np.int32]
    """The length of each word in characters."""
    breaks: Bytes
    """NEW_LINE and NEW_SENTENCE, if one lies between the word and the one before."""
    letters: Ints
    """The number of letters in each document."""
    visible: Ints
    """The number of characters in each document that are not white space."""
    sentences: Ints
    """The number of sentences that end in each document."""


def split_words(texts: pa.LargeStringArray) -> Words:
    """Return the words of each text."""
    text, starts = utf8_of(texts)
    most = len(text) // 2 + len(texts) + 1
    per_word: list[Any] = [np.empty(most, dtype) for dtype in ("u8", "u1", "i4", "u1")]
    bounds, counts = np.zeros(len(texts) + 1, np.int64), np.zeros((3, len(texts)), np.int64)
    while True:
        unseen = np.zeros(len(_kinds) >> _BLOCK, np.bool_)
        _split(text, starts, _kinds, _folded, unseen, Words(bounds, *per_word, *counts))
        if not unseen.any():
            return Words(bounds, *(column[: bounds[-1]] for column in per_word), *counts)
        for block in np.flatnonzero(unseen).tolist():
            _learn(range(block << _BLOCK, block + 1 << _BLOCK))


def words_of(texts: list[str]) -> Words:
    return split_words(as_texts(texts))


def _learn(points: range) -> None:
    for point in points:
        factor, term = 1, 0
        lower = unicodedata.normalize("NFKD", chr(point)).casefold()
        for part in unicodedata.normalize("NFKD", lower):
            factor, term = factor * 0x100000001B3, term * 0x100000001B3 + ord(part)
        _folded[point] = factor % 2**64, term % 2**64
        _kinds[point] = _kind_of(point)


def _kind_of(point: int) -> int:
    character, category = chr(point), unicodedata.category(chr(point))
    if special := {"\n": _LINE_END, ".": _DOT, "\u200b": _SPACE}.get(character):
        return special
    if character.isspace():
        return _SPACE
    if _STOPS.match(character):
        return _STOP
    if character in ";:-|፡":
        return _SIGN
    if category == "Cf" or 0xFE00 <= point <= 0xFE0F:
        return _JOINER
    if category[0] == "N":
        return _DIGIT
    # A character that is newer than Python's Unicode is a letter, unless it lies among the emoji.
    if category[0] in "LM" or (category == "Cn" and not 0x1F000 <= point <= 0x1FBFF):
        found = (w for w, spans in NO_SPACES.items() for a, b in spans if a <= point <= b)
        return next(found, WORD)
    return _OTHER


@inlined
def _within(point: Integer, span: tuple[int, int]) -> bool:
    return bool(span[0] <= point <= span[1])


@subroutine
def _is_typed_stop(sign: Integer, last_sign: Integer, last_letter: Integer) -> bool:
    """Return whether a sign stands for a sentence end that a keyboard lacks."""
    if _within(last_letter, _ETHIOPIC):  # ። is typed as two word spaces, or two colons.
        return bool(sign in (0x1361, 0x3A) and last_sign in (0x1361, 0x3A))
    for first, last, typed in _TYPED_STOPS:
        if sign == typed and first <= last_letter <= last:
            return True
    return False


@kernel
def _split(
    text: Bytes, starts: Ints, kinds: Bytes, folded: Hashes, unseen: NDArray[np.bool_], out: Words
) -> None:
    bounds, hashes, weights, lengths, breaks, letters_of, visible_of, sentences_of = out
    count = 0
    for document in range(len(starts) - 1):
        at, stop = starts[document], starts[document + 1]
        word, length, weight = np.uint64(0), 0, 0
        before = letters = visible = sentences = last_letter = last_sign = 0
        while at <= stop:
            point, size = character_at(text, at) if at < stop else (0x20, 1)
            at += size
            kind = kinds[int(point)]
            if kind == _JOINER:
                continue
            if kind == 0:
                unseen[point >> _BLOCK] = True
                continue
            if length and not (weight == WORD and WORD <= kind <= _DIGIT):
                word = (word ^ word >> np.uint64(32)) * BASE
                hashes[count] = word ^ word >> np.uint64(29)
                weights[count], lengths[count], breaks[count] = weight, length, before
                count, sentences = count + 1, sentences + (before >= NEW_SENTENCE)
                word, length, before = np.uint64(0), 0, 0
            if point in (0x49, 0x6C) and _within(last_letter, _DANDA_SCRIPTS):
                # A lone I or l is typed for a danda.
                before |= NEW_SENTENCE * (at == stop or text[at] <= 0x20 or text[at] == 0xE0)
            if kind <= _DIGIT:
                word = word * folded[point, 0] + folded[point, 1]
                length += 1 + (_within(point, _SYLLABLES[0]) or _within(point, _SYLLABLES[1]))
                weight, last_letter, last_sign = min(kind, WORD), int(point), 0
                letters += kind != _DIGIT
            elif kind == _LINE_END:
                before |= NEW_LINE
            elif kind == _DOT:  # Not the one in 3.5 or example.org.
                if at == stop or not WORD <= kinds[min(text[at], 0x7F)] <= _DIGIT:
                    before |= NEW_SENTENCE
            elif kind == _STOP:
                before |= NEW_SENTENCE
            elif kind == _SIGN:
                before |= NEW_SENTENCE * _is_typed_stop(point, last_sign, last_letter)
                last_sign = int(point)
            visible += kind != _SPACE and kind != _LINE_END
        bounds[document + 1], letters_of[document], visible_of[document] = count, letters, visible
        sentences_of[document] = sentences + (before >= NEW_SENTENCE)
