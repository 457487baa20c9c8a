"""Splits UTF-8 as the published patterns of byte-level BPE do, without a regular expression.

The class of each character comes from the reference's regex engine, so the two agree on letters
that Unicode added recently.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Regex, normalizers, pre_tokenizers

from tokenmill.engines import patterns
from tokenmill.engines.definition import Json
from tokenmill.engines.kernels import kernel, subroutine
from tokenmill.engines.utf8 import character_at

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]

_UPPER, _LOWER, _LETTER, _NUMBER, _SPACE, _NEWLINE, _SIGN, _LEAD = (1 << n for n in range(8))
_WORD = _LETTER | _UPPER
_CLASSES = {
    _UPPER: r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}",
    _LOWER: r"\p{Ll}\p{Lm}\p{Lo}\p{M}",
    _LETTER: r"\p{L}",
    _NUMBER: r"\p{N}",
    _SPACE: r"\s",
    _NEWLINE: r"\r\n",
    _SIGN: r"^\s\p{L}\p{N}",
    _LEAD: r"^\r\n\p{L}\p{N}",
}
_classes = np.zeros((3, 0x110000), np.uint8)
"""The classes of each code point. Every character has some, so 0 means not yet seen.

The second row is for text that Digits splits first, which knows newer digits than the regex engine.
The third is for a pattern that takes marks for letters.
"""
_AFTER_DIGITS, _MARKS_AS_LETTERS = 1, 2

GPT2, LLAMA3, O200K, PHRASES = range(4)
_STOPS = tuple(int.from_bytes(stop.encode()) for stop in patterns.PHRASE_STOPS)


class Scanner(NamedTuple):
    """Splits text as one split pattern does."""

    style: int
    """GPT2, LLAMA3, O200K or PHRASES."""
    digits: int = 3
    """The maximum number of digits in a piece. With GPT-2's pattern, any but 1 is no limit."""
    marks: bool = False
    """Whether the pattern is `patterns.with_marks` of the style's."""
    marks_as_letters: bool = False

    def split(self, text: Bytes, bounds: Ints, longest: int) -> Ints:
        """Return the bounds of the pieces, given the documents'. None is over `longest` bytes."""
        text = text.view()
        text.flags.writeable = False  # Numba would compile a second version for writable arrays.
        ends = np.empty(len(text) + 1, np.int64)
        row = _AFTER_DIGITS if self.style == GPT2 and self.digits == 1 else 0
        classes = _classes_of(text, _MARKS_AS_LETTERS if self.marks_as_letters else row)
        count = _scan(text, classes, bounds, self.style, self.digits, self.marks, longest, ends)
        return ends[: count + 1]


SCANNERS = {
    patterns.O200K: Scanner(O200K),
    patterns.O200K_DIGITS: Scanner(O200K, digits=1),
    patterns.LLAMA3: Scanner(LLAMA3),
    patterns.QWEN2: Scanner(LLAMA3, digits=1),
    patterns.QWEN35: Scanner(LLAMA3, digits=1, marks_as_letters=True),
    patterns.PHRASES: Scanner(PHRASES),
    patterns.PHRASES_DIGITS: Scanner(PHRASES, digits=1),
    patterns.GPT2_MARKS: Scanner(GPT2, marks=True),
    patterns.LLAMA3_MARKS: Scanner(LLAMA3, marks=True),
    patterns.QWEN2_MARKS: Scanner(LLAMA3, digits=1, marks=True),
}


def scanner_for(splits: list[Json]) -> Scanner | None:
    """Return the scanner that splits as these pre-tokenizer steps do, if there is one."""
    match splits:
        case [{"type": "ByteLevel", "use_regex": True, "add_prefix_space": False}]:
            return Scanner(GPT2)
        case [
            {"pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False},
            {"type": "ByteLevel", "use_regex": False, "add_prefix_space": False},
        ]:
            return SCANNERS.get(pattern)
        case [{"type": "Digits", "individual_digits": True}, *rest]:
            scanner = scanner_for(rest)
            return scanner._replace(digits=1) if scanner and scanner.style == GPT2 else None
    return None


def _classes_of(text: Bytes, row: int) -> Bytes:
    """Return, for each byte, the classes of its character."""
    known = _classes[row]
    byte_classes, new = np.empty(len(text), np.uint8), np.zeros(len(known) >> 7, np.uint8)
    if _classify(text, known, byte_classes, new):
        points = (np.flatnonzero(new)[:, None] << 7 | np.arange(128)).ravel()
        characters = points.astype("<u4").tobytes().decode("utf-32-le")
        new_classes = np.zeros(len(points), np.uint8)
        for bit, members in _CLASSES.items():
            others = normalizers.Replace(Regex(f"[{members}]+"), "").normalize_str(characters)
            new_classes |= bit
            new_classes[points.searchsorted(np.frombuffer(others.encode("utf-32-le"), "<u4"))] ^= (
                bit
            )
        if row == _MARKS_AS_LETTERS:
            new_classes[new_classes & _WORD == _UPPER] = _LETTER
        if row == _AFTER_DIGITS:
            split = pre_tokenizers.Digits(individual_digits=True).pre_tokenize_str
            new_classes[[len(split(2 * character)) > 1 for character in characters]] = _NUMBER
        known[points] = new_classes
        _classify(text, known, byte_classes, new)
    return byte_classes


@kernel
def _classify(text: Bytes, classes: Bytes, byte_classes: Bytes, new: Bytes) -> bool:
    """Fill `byte_classes`. Mark in `new` the blocks of 128 code points not yet in `classes`."""
    at, any_new = 0, False
    while at < len(text):
        point, size = character_at(text, at)
        byte_classes[at] = byte_classes[at + size - 1] = kind = classes[point]
        if size > 2:
            byte_classes[at + 1] = byte_classes[at + 2] = kind
        at += size
        if kind == 0:
            new[point >> 7], any_new = 1, True
    return any_new


@kernel
def _scan(
    text: Bytes,
    classes: Bytes,
    bounds: Ints,
    style: int,
    digits: int,
    marks: bool,
    longest: int,
    ends: Ints,
) -> int:
    """Write 0 and then the end of each piece to `ends`, and return the number of pieces."""
    count = ends[0] = 0
    apart = _NUMBER if style == GPT2 and digits == 1 else 0  # Digits has split the text first.
    for document in range(len(bounds) - 1):
        at, stop = bounds[document], bounds[document + 1]
        while at < stop:
            kind, second, end = classes[at], at + _width(text[at]), at
            body = second if text[at] == 0x20 and second < stop else at

            # Words, and the contraction that follows a word or stands alone.
            if style == O200K:
                start = second if kind & _LEAD else at
                end = lower = start
                while end < stop and classes[end] & _UPPER:
                    end += 1
                    if classes[end - 1] & _LOWER:
                        lower = end
                if end < stop and classes[end] & _LOWER:
                    while end < stop and classes[end] & _LOWER:
                        end += 1
                elif (
                    lower > start or kind & _LOWER
                ):  # The capitals at its end start the next piece.
                    end = lower
                elif end == start:
                    end = at
            if style == PHRASES:
                end = _phrase_end(text, classes, at, stop)
            elif (end > at or style != O200K) and end + 1 < stop and text[end] == 0x27:
                fold = 0 if style == GPT2 else 0x20
                letter1 = text[end + 1] | fold
                letter2 = text[end + 2] if end + 2 < stop else 0
                both = letter1 << 8 | letter2 | fold
                if (
                    letter1 == 0x73 or letter1 == 0x74 or letter1 == 0x6D or letter1 == 0x64
                ):  # s, t, m, d
                    end += 2
                elif (
                    both == 0x7265
                    or both == 0x7665
                    or both == 0x6C6C
                    or (fold and text[end + 1] == 0xC5 and letter2 == 0xBF)
                ):  # re, ve, ll
                    end += 3

            # Runs of one class, after the one character that may precede them.
            if end == at:
                run = classes[body] & (_LETTER | _NUMBER | _SIGN) & ~apart
                if style != GPT2:
                    run &= _SIGN
                if style != O200K:
                    start = second if kind & _LEAD and second < stop else at
                    start = body if style == GPT2 else start
                    # A mark is in _UPPER, and is no letter.
                    while marks and start + 1 < stop and classes[start] & _WORD == _UPPER:
                        start += 1
                    if classes[start] & _LETTER:
                        run, body = _WORD if marks else _LETTER, start
                if run:
                    end = body
                    while end < stop and classes[end] & run:
                        end += 1
                    while style != GPT2 and run == _SIGN and end < stop:
                        if not (classes[end] & _NEWLINE or (style == O200K and text[end] == 0x2F)):
                            break
                        end += 1
                elif kind & _NUMBER or (
                    style == PHRASES and digits > 1 and classes[body] & _NUMBER
                ):
                    end = body
                    for _ in range(digits):
                        if end < stop and classes[end] & _NUMBER:
                            end += _width(text[end])
                else:  # White space: to its last line break, or else all but its last character.
                    line = last = at
                    while end < stop and classes[end] & _SPACE:
                        last = end
                        end += _width(text[end])
                        if style != GPT2 and classes[last] & _NEWLINE:
                            line = end
                    if line > at:
                        end = line
                    elif end < stop and last > at and not classes[end] & apart:
                        end = last

            while at < end:
                at = at + longest if end - at > longest else end
                while style == PHRASES and at < end and text[at] & 0xC0 == 0x80:
                    at -= 1  # A phrase is split again, so it must hold whole characters.
                count += 1
                ends[count] = at
    return count


@subroutine
def _phrase_end(text: Bytes, classes: Bytes, at: int, stop: int) -> int:
    """Return the end of the phrase that starts at `at`, or `at` if none does."""
    end = at + _width(text[at]) if classes[at] & (_SPACE | _NEWLINE) == _SPACE else at
    if end == stop or classes[end] & (_SPACE | _NUMBER):
        return at
    while True:
        last = 0  # The bytes of the word's last character.
        while end < stop and not classes[end] & (_SPACE | _NUMBER):
            last = (last << 8 if text[end] & 0xC0 == 0x80 else 0) | text[end]
            end += 1
        if end + 1 >= stop or text[end] != 0x20 or last in _STOPS:
            break
        if classes[end + 1] & (_SPACE | _NUMBER):
            break
        end += 1
    while end < stop and classes[end] & _NEWLINE:
        end += 1
    return end


@subroutine
def _width(first: int) -> int:
    return 1 + (first >= 0xC0) + (first >= 0xE0) + (first >= 0xF0)
