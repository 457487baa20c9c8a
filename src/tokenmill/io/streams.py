"""Opens a file's bytes as a decompressed stream, as text, or as lines.

A compressed file is read to its last byte, or reading it fails.
"""

import bz2
import codecs
import io
import json
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any, AnyStr, BinaryIO, NamedTuple, TextIO, cast

from isal import igzip, isal_zlib

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

_CHUNK = 1 << 16
BLOCK_SIZE = 1 << 18
igzip.READ_BUFFER_SIZE = _CHUNK  # By default it reads far ahead, which is slow on a remote file.

# Bytes that cannot be decoded become a lone surrogate, so that the error can name their row.
# Python's own "surrogateescape" does this for UTF-8, but raises on broken UTF-16.
codecs.register_error("tokenmill.surrogate", lambda error: ("\udfff", getattr(error, "end", 0)))


class _Streams(io.RawIOBase):
    """Reads compressed streams one after another.

    `bz2.open` and `lzma.open` take a later stream that is damaged, or that follows xz's padding,
    for trailing data, and end there in silence.
    """

    def __init__(self, new_decompressor: Callable[[], Any], file: BinaryIO) -> None:
        self._new_decompressor, self._file = new_decompressor, file
        self._decompressor, self._position = new_decompressor(), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        while whence == io.SEEK_END and self.read(_CHUNK):
            pass
        target = offset if whence == io.SEEK_SET else self._position + offset
        if target < self._position:
            self._file.seek(0)
            self._decompressor, self._position = self._new_decompressor(), 0
        while self._position < target and self.read(min(_CHUNK, target - self._position)):
            pass
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = b""
        while len(buffer) and not data:
            chunk = b""
            if self._decompressor.eof:
                if not (chunk := self._after_padding()):
                    return 0
                self._decompressor = self._new_decompressor()
            elif self._decompressor.needs_input and not (chunk := self._file.read(_CHUNK)):
                raise EOFError("it ends inside a stream")
            data = self._decompressor.decompress(chunk, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _after_padding(self) -> bytes:
        chunk: bytes = self._decompressor.unused_data.lstrip(b"\0")
        while not chunk and (more := self._file.read(_CHUNK)):
            chunk = more.lstrip(b"\0")
        return chunk


def _open_streams(new_decompressor: Callable[[], Any], file: BinaryIO) -> object:
    return io.BufferedReader(_Streams(new_decompressor, file))


def _open_zstd(file: BinaryIO) -> object:
    # The default window is too small for corpora that were made with `zstd --long=31`.
    return zstd.ZstdFile(file, options={zstd.DecompressionParameter.window_log_max: 31})


class Compression(NamedTuple):
    suffixes: tuple[str, ...]
    magic: re.Pattern[bytes]
    open: Callable[[BinaryIO], object]


_COMPRESSIONS = (
    Compression((".gz", ".gzip"), re.compile(rb"\x1f\x8b"), igzip.open),
    Compression(
        (".zst", ".zstd"), re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"), _open_zstd
    ),
    Compression(
        (".bz2",),
        re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P)"),
        partial(_open_streams, bz2.BZ2Decompressor),
    ),
    Compression(
        (".xz",),
        re.compile(rb"\xfd7zXZ\x00"),
        partial(_open_streams, partial(lzma.LZMADecompressor, lzma.FORMAT_XZ)),
    ),
)
_ANY_MAGIC = re.compile(b"|".join(entry.magic.pattern for entry in _COMPRESSIONS))
COMPRESSED_SUFFIXES = tuple(suffix for entry in _COMPRESSIONS for suffix in entry.suffixes)
_ISAL_ERROR = cast(type[Exception], isal_zlib.error)  # Its stubs call it an instance.
DECOMPRESSION_ERRORS = (EOFError, OSError, zlib.error, _ISAL_ERROR, lzma.LZMAError, zstd.ZstdError)
"""What reading a truncated or damaged compressed file raises."""
MAGIC_LENGTH = 10


def detect_compression(head: bytes) -> Compression | None:
    """Return the compression of a file that starts with these bytes, if it has one."""
    if not _ANY_MAGIC.match(head):
        return None
    return next(entry for entry in _COMPRESSIONS if entry.magic.match(head))


def peek(file: BinaryIO, size: int) -> bytes:
    """Return the first bytes of a file, and leave the file at its start."""
    file.seek(0)
    head = file.read(size)
    file.seek(0)
    return head


def decompressed(file: BinaryIO) -> BinaryIO:
    """Return the file's content from its start. The first bytes tell if it is compressed."""
    compression = detect_compression(peek(file, MAGIC_LENGTH))
    return cast(BinaryIO, compression.open(file)) if compression else file


def has_wide_bom(head: bytes) -> bool:
    """Return whether the bytes start with the byte-order mark of UTF-16 or UTF-32."""
    return json.detect_encoding(head) in ("utf-16", "utf-32")


class _TextFile(io.TextIOWrapper):
    def close(self) -> None:
        """Leave the binary file open: it belongs to the caller, who may read it again."""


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
    """Open decompressed bytes as text. Invalid bytes are read as lone surrogates.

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


def short_utf8(file: BinaryIO) -> str | None:
    """Return the text of a short, valid UTF-8 file with no CR or byte-order mark, or else None.

    `open_text` gives the same text, but is several times slower on a short file.
    """
    data = peek(file, _CHUNK)
    if len(data) == _CHUNK or b"\r" in data or data.startswith(codecs.BOM_UTF8):
        return None
    try:
        return data.decode()  # The marks of UTF-16 and UTF-32 are not valid UTF-8.
    except UnicodeDecodeError:
        return None


def is_plain_utf8(text: TextIO) -> bool:
    """Return whether a file from `open_text` is UTF-8 whose lines end in LF or CRLF."""
    return isinstance(text, _LfTextFile) and text.encoding.startswith("utf-8")


def _has_only_cr(text: TextIO) -> bool:
    line = text.readline(BLOCK_SIZE)
    if "\r" not in line:
        return False
    while line and not line.endswith("\n"):
        line = text.readline(BLOCK_SIZE)
    return not line


def has_lone_lf(file: BinaryIO) -> bool:
    """Return whether an LF before the last byte follows no CR. Nothing is decoded."""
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
    """Yield a file's text as blocks of UTF-8 with LF line ends. Invalid bytes stay invalid."""
    blocks = iter(partial(open_text(decompressed(file)).read, BLOCK_SIZE), "")
    return (block.encode(errors="surrogatepass") for block in blocks)


def split_lines(file: IO[AnyStr], newline: AnyStr, limit: int) -> Iterator[AnyStr | None]:
    """Yield the lines without their ends, and None for a line that is longer than `limit`."""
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
