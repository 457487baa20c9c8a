"""Compressed files, known by their first bytes."""

import bz2
import gzip
import lzma
import re
import sys
import zlib
from collections.abc import Callable
from typing import BinaryIO, NamedTuple, cast

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


class Codec(NamedTuple):
    suffixes: tuple[str, ...]
    magic: re.Pattern[bytes]
    open: Callable[[BinaryIO], object]


def _open_zstd(file: BinaryIO) -> object:
    # Corpora made with `zstd --long=31` are refused at the default window.
    return zstd.ZstdFile(file, options={zstd.DecompressionParameter.window_log_max: 31})


CODECS = (
    Codec((".gz", ".gzip"), re.compile(rb"\x1f\x8b"), lambda file: gzip.GzipFile(fileobj=file)),
    Codec((".zst", ".zstd"), re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"), _open_zstd),
    Codec((".bz2",), re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P)"), bz2.BZ2File),
    Codec((".xz",), re.compile(rb"\xfd7zXZ\x00"), lzma.LZMAFile),
)
SUFFIXES = tuple(suffix for codec in CODECS for suffix in codec.suffixes)
FAULTS = (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError)
"""What reading a cut-off or damaged file raises. None of these readers ends quietly on one."""

MAGIC_LENGTH = 10


def codec_of(head: bytes) -> Codec | None:
    return next((codec for codec in CODECS if codec.magic.match(head)), None)


def decompressed(file: BinaryIO) -> BinaryIO:
    file.seek(0)
    codec = codec_of(file.read(MAGIC_LENGTH))
    file.seek(0)
    return cast(BinaryIO, codec.open(file)) if codec else file
