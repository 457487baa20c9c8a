"""Cuts a file that must be read from its start into blocks, which can be parsed apart."""

import io
from collections.abc import Callable, Iterator
from typing import BinaryIO, Literal, NamedTuple

from tokenmill.io.readers import Input, ReadOptions, Rows
from tokenmill.io.streams import is_plain_utf8

BLOCK_BYTES = 2 << 20
_LONGEST_ROW = 64 << 20

Boundary = Literal["line", "paragraph", "quoted"]
"""Where a block may end. `quoted` is the end of a line that is outside double quotes."""


class CannotSplitError(Exception):
    """Blocks might not give what the whole file gives, so it must be read in one piece."""


class Block(NamedTuple):
    """Some whole rows of a file, and how to read them. It can be pickled."""

    data: bytes
    read: Callable[[Input], Rows]
    rows_before: int

    def rows(self, options: ReadOptions) -> Rows:
        """Yields each row, with its number in the file."""
        source = Input(io.BytesIO(self.data), options, from_start=not self.rows_before)
        return ((self.rows_before + row, text) for row, text in self.read(source))


def line_blocks(
    source: Input, read: Callable[[Input], Rows], boundary: Boundary, skip_lines: int = 0
) -> Iterator[Block]:
    """Yields the blocks of a UTF-8 file whose rows are numbered by their lines."""
    import numpy as np

    def count(data: bytes, byte: bytes) -> int:  # Several times as fast as bytes.count.
        return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(byte)))

    if source.options.encoding or not is_plain_utf8(source.text()):
        raise CannotSplitError
    file, lines = source.file, skip_lines
    file.seek(0)
    for _ in range(skip_lines):
        file.readline()
    while data := file.read(BLOCK_BYTES):
        data += _up_to(boundary, file, count(data, b'"') if boundary == "quoted" else 0)
        yield Block(data, read, lines)
        lines += count(data, b"\n")


def _up_to(boundary: Boundary, file: BinaryIO, quotes: int) -> bytes:
    """Reads on from the middle of a line to the next boundary."""
    rest = bytearray()
    while line := file.readline(_LONGEST_ROW):
        is_blank = bool(rest) and line.isspace()
        rest += line
        if len(rest) >= _LONGEST_ROW:
            raise CannotSplitError
        quotes += line.count(b'"') if boundary == "quoted" else 0
        if is_blank if boundary == "paragraph" else quotes % 2 == 0:
            break
    return bytes(rest)
