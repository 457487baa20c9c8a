"""A text file's bytes as UTF-8 with LF line ends, however it was saved."""

import codecs
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import BinaryIO

from tokenmill.io.compression import decompressed

BLOCK = 1 << 18

# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)

# What cannot be decoded becomes half a surrogate pair, so that it is found later, in its row.
codecs.register_error("tokenmill.mark", lambda error: ("\udfff", getattr(error, "end", 0)))


def marked_encoding(head: bytes) -> str | None:
    """The encoding that a byte-order mark gives, unless that is UTF-8."""
    return next((name for mark, name in _MARKS if head.startswith(mark)), None)


def text_blocks(
    file: BinaryIO, *, from_start: bool = True, encoding: str | None = None, keep_cr: bool = False
) -> Iterator[bytes]:
    """Blocks of the text. `from_start` is false for a later range of a plain UTF-8 file.

    A byte-order mark overrules `encoding`.
    """
    with_lf = iter if keep_cr else _with_lf
    if not from_start:
        file.seek(0)
        return with_lf(iter(partial(file.read, BLOCK), b""))
    blocks = _utf8(file, encoding)
    head = next(blocks, b"")
    if b"\r" not in head or b"\n" in head:
        return with_lf(chain([head], blocks))
    if any(b"\n" in block for block in blocks):
        return with_lf(_utf8(file, encoding))
    return (block.replace(b"\r", b"\n") for block in _utf8(file, encoding))


def _utf8(file: BinaryIO, encoding: str | None) -> Iterator[bytes]:
    blocks = iter(partial(decompressed(file).read, BLOCK), b"")
    head = next(blocks, b"")
    encoding = None if head.startswith(codecs.BOM_UTF8) else marked_encoding(head) or encoding
    if encoding is None:
        yield head.removeprefix(codecs.BOM_UTF8)
        yield from blocks
        return
    for text in codecs.iterdecode(chain([head], blocks), encoding, "tokenmill.mark"):
        yield text.encode(errors="surrogatepass")


def _with_lf(blocks: Iterable[bytes]) -> Iterator[bytes]:
    held = b""  # A CR at the end of a block may be half of a CRLF.
    for block in blocks:
        block = held + block
        held = b""
        if b"\r" in block:
            held = b"\r" if block.endswith(b"\r") else b""
            block = block[: len(block) - len(held)].replace(b"\r\n", b"\n")
        yield block
    yield held


def split_lines(blocks: Iterable[bytes], limit: int) -> Iterator[bytes | None]:
    """Lines without their ends. A line past `limit` bytes is None, as soon as that is known."""
    start: list[bytes] = []
    size = 0
    for block in blocks:
        first, *others = block.split(b"\n")
        if size <= limit:
            size += len(first)
            start.append(first)
            if size > limit:
                start = []
                yield None
        if others:
            if size <= limit:
                yield b"".join(start)
            start = [others.pop()]
            size = len(start[0])
            yield from others
    if 0 < size <= limit:
        yield b"".join(start)
