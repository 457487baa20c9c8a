"""A kernel that takes one field's text from each line of JSON Lines. It imports Numba.

It understands a line only if that is a strictly valid object with the field once, at its top level,
as a string that is not blank. Every other line is left for `io.readers.jsonl` to read or explain.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.engines.kernels import Integer, in_place_kernel, inlined, subroutine
from tokenmill.engines.native.instructions import BLOCK, bytes_between, copy_block, lowest_bit
from tokenmill.engines.utf8 import byte_of, size_of
from tokenmill.io.readers import MAX_RECORD_VALUES

Bytes = NDArray[np.uint8]
Offsets = NDArray[np.int64]

PADDING = 2 * BLOCK
"""How many bytes a buffer needs after its lines, since the kernel reads a block at a time."""
_LONGEST_LINE = MAX_RECORD_VALUES // 16
"""A longer line may have too many values, unless nearly all of it is the text."""
_DEEPEST = 60
_QUOTE, _BACKSLASH, _NEWLINE, _COMMA, _COLON, _MINUS, _PLUS, _DOT, _ZERO = b'"\\\n,:-+.0'
_OBJECT, _OBJECT_END, _LIST, _LIST_END, _E, _U = b"{}[]eu"
_ESCAPES = np.zeros(256, np.uint8)
_ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX = np.full(256, -1, np.int64)
_HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
_TRUE, _FALSE, _NULL = (np.frombuffer(word, np.uint8) for word in (b"true", b"false", b"null"))


class Lines(NamedTuple):
    """Where some lines are, and their texts. A line that was not understood has an empty text."""

    bounds: Offsets
    text: Bytes
    text_bounds: Offsets
    characters: NDArray[np.int32]


def texts_of_lines(buffer: Bytes, size: int, count: int, field: str) -> Lines:
    """Return the texts of `buffer[:size]`, which is `count` lines that each end in LF."""
    assert len(buffer) >= size + PADDING
    buffer[size : size + PADDING] = 0
    bounds, text_bounds = np.zeros((2, count + 1), np.int64)
    lines = Lines(
        bounds, np.empty(size + PADDING, np.uint8), text_bounds, np.empty(count, np.int32)
    )
    _read_lines(buffer, size, np.frombuffer(field.encode(errors="surrogatepass"), np.uint8), *lines)
    return lines


@in_place_kernel
def _read_lines(
    data: Bytes,
    size: int,
    field: Bytes,
    bounds: Offsets,
    text: Bytes,
    text_bounds: Offsets,
    characters: NDArray[np.int32],
) -> None:
    is_utf8 = _is_utf8(data, size)
    for line in range(len(bounds) - 1):
        start, before = bounds[line], text_bounds[line]
        end, filled = _record(data, start, field, text, before) if is_utf8 else (-1, -1)
        if end < 0:
            end, filled = start, before
            while not _between(data, end, _NEWLINE, _NEWLINE):
                end += BLOCK
            end += lowest_bit(_between(data, end, _NEWLINE, _NEWLINE))
        elif end - start > MAX_RECORD_VALUES or end - start - (filled - before) > _LONGEST_LINE:
            filled = before
        bounds[line + 1] = end + 1
        text_bounds[line + 1] = before if _may_be_blank(text, before, filled) else filled
        characters[line] = _count_characters(text, before, text_bounds[line + 1])


@inlined
def _count_characters(text: Bytes, start: Integer, end: Integer) -> Integer:
    count = end - start
    for at in range(start, end, BLOCK):
        later_bytes = _between(text, at, 0x80, 0xBF) << np.uint64(max(0, at + BLOCK - end))
        while later_bytes:  # The compiler makes one instruction of this loop.
            later_bytes, count = later_bytes & later_bytes - np.uint64(1), count - 1
    return count


@inlined
def _between(data: Bytes, at: Integer, low: int, high: int) -> Integer:
    return np.uint64(bytes_between(data, at, np.uint8(low), np.uint8(high)))


@subroutine
def _is_utf8(data: Bytes, size: int) -> bool:
    """Return whether the bytes are UTF-8: no stray, missing, overlong or surrogate byte."""
    wrong = _between(data, 0, 0x80, 0xBF) & np.uint64(1)
    owed = np.uint64(0)
    for at in range(0, size, BLOCK):
        # Bit n of each mask is about the byte at + n, and what must follow it.
        three, four = _between(data, at, 0xE0, 0xFF), _between(data, at, 0xF0, 0xFF)
        needed = _between(data, at, 0xC0, 0xFF) | three << np.uint64(1) | four << np.uint64(2)
        wrong |= (needed | owed) ^ _between(data, at + 1, 0x80, 0xBF)
        owed = three >> np.uint64(63) | four >> np.uint64(62)
        wrong |= _between(data, at, 0xC0, 0xC1) | _between(data, at, 0xF5, 0xFF)
        under_a0, under_90 = _between(data, at + 1, 0, 0x9F), _between(data, at + 1, 0, 0x8F)
        wrong |= _between(data, at, 0xE0, 0xE0) & under_a0
        wrong |= _between(data, at, 0xED, 0xED) & ~under_a0
        wrong |= _between(data, at, 0xF0, 0xF0) & under_90
        wrong |= _between(data, at, 0xF4, 0xF4) & ~under_90
    return bool(wrong == 0)


@subroutine
def _record(
    data: Bytes, at: Integer, field: Bytes, text: Bytes, filled: Integer
) -> tuple[Integer, Integer]:
    """Add a line's text. Return where its LF is and where the text ends, or else -1 twice."""
    at = _after_spaces(data, at)
    if data[at] != _OBJECT:
        return -1, -1
    depth, objects, has_text = 0, 0, False  # `objects` has a bit for each level: 0 is a list.
    while True:
        is_text = False
        if objects & 1:
            key = at + 1
            at, end = _string(data, at, text, filled)
            if at < 0 or (depth == 1 and end - filled != at - 1 - key):  # The key has an escape.
                return -1, -1
            is_text = depth == 1 and end - filled == len(field) and _starts(data, key, field)
            at = _after_spaces(data, at)
            if data[at] != _COLON or (is_text and has_text):
                return -1, -1
            at = _after_spaces(data, at + 1)
        if is_text or data[at] == _QUOTE:
            at, end = _string(data, at, text, filled)
            if is_text:
                filled, has_text = end, True
        elif data[at] == _OBJECT or data[at] == _LIST:
            depth, objects = depth + 1, 2 * objects + (data[at] == _OBJECT)
            at = _after_spaces(data, at + 1)
            if depth > _DEEPEST:
                return -1, -1
            if data[at] != (_OBJECT_END if objects & 1 else _LIST_END):
                continue
        else:
            at = _after_scalar(data, at)
        if at < 0:
            return -1, -1
        at = _after_spaces(data, at)
        while data[at] == (_OBJECT_END if objects & 1 else _LIST_END):
            depth, objects, at = depth - 1, objects >> 1, _after_spaces(data, at + 1)
            if depth == 0:
                return (at, filled) if data[at] == _NEWLINE else (-1, -1)
        if data[at] != _COMMA:
            return -1, -1
        at = _after_spaces(data, at + 1)


@subroutine
def _string(data: Bytes, at: Integer, text: Bytes, filled: Integer) -> tuple[Integer, Integer]:
    """Unescape a string to `text[filled:]`. Return where it ends in both, or else -1 twice."""
    if data[at] != _QUOTE:
        return -1, -1
    at += 1
    while True:
        copy_block(data, at, text, filled)
        stops = _between(data, at, _QUOTE, _QUOTE) | _between(data, at, _BACKSLASH, _BACKSLASH)
        stops |= _between(data, at, 0, 0x1F)
        if not stops:
            at, filled = at + BLOCK, filled + BLOCK
            continue
        plain = lowest_bit(stops)
        at, filled = at + plain, filled + plain
        if data[at] != _BACKSLASH:
            return (at + 1, filled) if data[at] == _QUOTE else (-1, -1)
        if _ESCAPES[data[at + 1]]:
            text[filled] = _ESCAPES[data[at + 1]]
            at, filled = at + 2, filled + 1
            continue
        code, at = _escaped_code(data, at), at + 6
        low = _escaped_code(data, at) if code >> 10 == 0xD800 >> 10 else -1
        if low >> 10 == 0xDC00 >> 10:
            code, at = 0x10000 + (code - 0xD800 << 10) + low - 0xDC00, at + 6
        if code < 0 or 0xD800 <= code < 0xE000:
            return -1, -1
        for nth in range(size_of(code)):
            text[filled + nth] = byte_of(code, nth)
        filled += size_of(code)


@inlined
def _escaped_code(data: Bytes, at: Integer) -> Integer:
    """Return the number in an escape with four hex digits. It is negative if there is none."""
    if data[at] != _BACKSLASH or data[at + 1] != _U:
        return -1
    high = _HEX[data[at + 2]] << 12 | _HEX[data[at + 3]] << 8
    return high | _HEX[data[at + 4]] << 4 | _HEX[data[at + 5]]


@subroutine
def _after_scalar(data: Bytes, at: Integer) -> Integer:
    """Return where a number, true, false or null ends, or -1 if none starts here."""
    if _starts(data, at, _TRUE) or _starts(data, at, _NULL):
        return at + 4
    if _starts(data, at, _FALSE):
        return at + 5
    at += data[at] == _MINUS
    at = at + 1 if data[at] == _ZERO else _after_digits(data, at)
    if at >= 0 and data[at] == _DOT:
        at = _after_digits(data, at + 1)
    if at >= 0 and data[at] | 0x20 == _E:
        at = _after_digits(data, at + 1 + (data[at + 1] == _MINUS or data[at + 1] == _PLUS))
    return at


@inlined
def _after_digits(data: Bytes, start: Integer) -> Integer:
    at = start
    while _ZERO <= data[at] <= _ZERO + 9:
        at += 1
    return at if at > start else -1


@inlined
def _after_spaces(data: Bytes, at: Integer) -> Integer:
    while data[at] == 0x20 or data[at] == 0x09 or data[at] == 0x0D:
        at += 1
    return at


@inlined
def _starts(data: Bytes, at: Integer, word: Bytes) -> bool:
    same = 0
    while same < len(word) and data[at + same] == word[same]:
        same += 1
    return same == len(word)


@inlined
def _may_be_blank(text: Bytes, start: Integer, end: Integer) -> bool:
    """Return False if the text has a character that starts as no white space does."""
    for at in range(start, end):
        byte, after = text[at], text[at + 1]
        is_near_spaces = (
            byte == 0xC2
            or (byte == 0xE1 and after == 0x9A)
            or (0xE2 <= byte <= 0xE3 and after <= 0x81)
        )
        if byte > 0x20 and byte & 0xC0 != 0x80 and not is_near_spaces:
            return False
    return True
