"""Opens a file's bytes as a decompressed stream, as text, or as lines."""

import codecs
import io
import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, AnyStr, BinaryIO, TextIO, cast

from tokenmill.io.compression import MAGIC_LENGTH, detect_compression

BLOCK_SIZE = 1 << 18

# Bytes that cannot be decoded become a lone surrogate, so that the error can name their row.
# Python's own "surrogateescape" does this for UTF-8, but raises on broken UTF-16.
codecs.register_error("tokenmill.surrogate", lambda error: ("\udfff", getattr(error, "end", 0)))


def peek(file: BinaryIO, size: int) -> bytes:
    """Returns the first bytes of a file, and leaves the file at its start."""
    file.seek(0)
    head = file.read(size)
    file.seek(0)
    return head


def decompressed(file: BinaryIO) -> BinaryIO:
    """Returns the file's content from its start. The first bytes tell if it is compressed."""
    compression = detect_compression(peek(file, MAGIC_LENGTH))
    return cast(BinaryIO, compression.open(file)) if compression else file


def has_wide_bom(head: bytes) -> bool:
    """Returns whether the bytes start with the byte-order mark of UTF-16 or UTF-32."""
    return json.detect_encoding(head) in ("utf-16", "utf-32")


class _TextFile(io.TextIOWrapper):
    def close(self) -> None:
        """Leaves the binary file open: it belongs to the caller, who may read it again."""


class _LfTextFile(_TextFile):
    """Turns CRLF into LF. Universal newlines would also change a lone CR, which is text."""

    _lookahead = ""

    def read(self, size: int | None = -1, /) -> str:
        return self._translate(super().read, -1 if size is None else size)

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        return self._translate(super().readline, size)

    def seek(self, position: int, whence: int = io.SEEK_SET, /) -> int:
        self._lookahead = ""
        return super().seek(position, whence)

    def _translate(self, read: Callable[[int], str], size: int) -> str:
        if not size:
            return ""
        text = self._lookahead + read(size - len(self._lookahead) if size > 0 else -1)
        self._lookahead = super().read(1) if text.endswith("\r") else ""
        if self._lookahead == "\n":
            text, self._lookahead = text + "\n", ""
        return text.replace("\r\n", "\n") if "\r" in text else text


def open_text(
    file: BinaryIO, encoding: str | None = None, *, from_start: bool = True, keep_cr: bool = False
) -> TextIO:
    """Opens decompressed bytes as text. Invalid bytes are read as lone surrogates.

    A byte-order mark overrules `encoding`, whose default is UTF-8. CRLF becomes LF, unless
    `keep_cr` is set, and so does CR in a file with no LF. `from_start` is false for a later range
    of a UTF-8 file, which has no byte-order mark and always has LF.
    """
    detected = json.detect_encoding(peek(file, 4))
    # For a file with no byte-order mark, json only guesses. A guess is never used.
    has_bom = from_start and detected in ("utf-8-sig", "utf-16", "utf-32")
    encoding = detected if has_bom else encoding or "utf-8"
    errors = "surrogateescape" if encoding.startswith("utf-8") else "tokenmill.surrogate"
    only_cr = from_start and _has_only_cr(_TextFile(file, encoding, errors, "\n"))
    file.seek(0)
    wrapper = _TextFile if keep_cr or only_cr else _LfTextFile
    return wrapper(file, encoding, errors, None if only_cr else "\n")


def is_plain_utf8(text: TextIO) -> bool:
    """Returns whether a file from `open_text` is UTF-8 whose lines end in LF or CRLF."""
    return isinstance(text, _LfTextFile) and text.encoding.startswith("utf-8")


def _has_only_cr(text: TextIO) -> bool:
    line = text.readline(BLOCK_SIZE)
    if "\r" not in line:
        return False
    while line and not line.endswith("\n"):
        line = text.readline(BLOCK_SIZE)
    return not line


def has_lone_lf(file: BinaryIO) -> bool:
    """Returns whether an LF before the last byte follows no CR. Nothing is decoded."""
    import numpy as np

    file.seek(0)
    tail = b"\0"
    while block := file.read(BLOCK_SIZE):
        data = np.frombuffer(tail + block, np.uint8)
        if np.any((data[1:-1] == ord("\n")) & (data[:-2] != ord("\r"))):
            return True
        tail = data[-2:].tobytes()
    return False


def text_blocks(file: BinaryIO) -> Iterator[bytes]:
    """Yields a file's text as blocks of UTF-8 with LF line ends. Invalid bytes stay invalid."""
    blocks = iter(partial(open_text(decompressed(file)).read, BLOCK_SIZE), "")
    return (block.encode(errors="surrogatepass") for block in blocks)


def split_lines(file: IO[AnyStr], newline: AnyStr, limit: int) -> Iterator[AnyStr | None]:
    """Yields the lines without their ends, and None for a line that is longer than `limit`."""
    empty = newline[:0]
    pieces: list[AnyStr] = []  # Of the line that the last block left open.
    size = 0
    while block := file.read(BLOCK_SIZE):
        lines = block.split(newline)
        first = lines.pop(0)
        if size <= limit:
            size += len(first)
            pieces.append(first)
            if size > limit:
                pieces = []
                yield None
        if lines:
            if size <= limit:
                yield empty.join(pieces)
            pieces = [lines.pop()]
            size = len(pieces[0])
            yield from lines
    if 0 < size <= limit:
        yield empty.join(pieces)
