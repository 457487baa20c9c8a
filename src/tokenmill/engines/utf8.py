"""Reads and writes one character of UTF-8 in a kernel. The text must be valid."""

import numpy as np
from numpy.typing import NDArray

from tokenmill.engines.kernels import Integer, inlined


@inlined
def character_at(text: NDArray[np.uint8], at: Integer) -> tuple[Integer, Integer]:
    """Return the code point and the size of the character that starts at this byte."""
    code = np.int64(text[np.uint64(at)])
    if code < 0x80:
        return code, 1
    code = code << 6 | text[np.uint64(at + 1)] & 0x3F
    if code < 0xE0 << 6:
        return code & 0x7FF, 2
    code = code << 6 | text[np.uint64(at + 2)] & 0x3F
    if code < 0xF0 << 12:
        return code & 0xFFFF, 3
    return (code << 6 | text[np.uint64(at + 3)] & 0x3F) & 0x1FFFFF, 4


@inlined
def size_of(code: Integer) -> Integer:
    """Return the number of bytes that a code point takes."""
    return 1 if code < 0x80 else 2 if code < 0x800 else 3 if code < 0x10000 else 4


@inlined
def byte_of(code: Integer, nth: Integer) -> Integer:
    """Return one of a code point's bytes, counted from 0."""
    later = size_of(code) - 1 - nth
    if nth:
        return 0x80 | code >> 6 * later & 0x3F
    return 0xFF80 >> later & 0xFF | code >> 6 * later if later else code
