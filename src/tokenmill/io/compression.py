"""The compressed formats. A file is read to its last byte, or reading it fails."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO, NamedTuple

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_CHUNK = 1 << 16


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
    Compression((".gz", ".gzip"), re.compile(rb"\x1f\x8b"), gzip.open),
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
COMPRESSED_SUFFIXES = tuple(suffix for entry in _COMPRESSIONS for suffix in entry.suffixes)
DECOMPRESSION_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError)
"""What reading a truncated or damaged compressed file raises."""
MAGIC_LENGTH = 10


def detect_compression(head: bytes) -> Compression | None:
    """Returns the compression of a file that starts with these bytes, if it has one."""
    return next((entry for entry in _COMPRESSIONS if entry.magic.match(head)), None)
