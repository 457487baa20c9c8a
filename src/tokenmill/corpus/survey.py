"""A first look at a file: its format, where to cut it, and the hash of each range."""

import os
import re
from functools import partial
from typing import BinaryIO

from tokenmill.corpus import compression
from tokenmill.corpus.decoding import BLOCK, marked_encoding
from tokenmill.corpus.files import File
from tokenmill.corpus.parts import Part, damaged, unreadable
from tokenmill.corpus.readers import format_by_name
from tokenmill.corpus.readers.rows import ReadOptions
from tokenmill.digests import digest_of_bytes, digest_of_range
from tokenmill.errors import InputError
from tokenmill.store.file_memo import FileMemo

_HEAD = 1 << 13
_LINE_END = re.compile(rb"\n")
_PARAGRAPH_END = re.compile(rb"\n[ \t\r]{0,80}\n")
_LONGEST_END = 82

_Ranges = list[tuple[int, int, str]]


def survey(file: File, options: ReadOptions, shard_bytes: int, memo: FileMemo) -> list[Part]:
    """The file's parts, in order. None at all if it is binary."""
    try:
        stat = os.stat(file.path)  # noqa: PTH116 (strings are far quicker than Paths)
        named = format_by_name(file.name)
        cuts = f"{options.unit}:{shard_bytes}" if stat.st_size > shard_bytes else ""
        look = partial(_look, file, named, stat.st_size, options, shard_bytes)
        form, compressed, ranges = memo.get(stat, f"{named}:{cuts}", look)
    except OSError as error:
        raise unreadable(file.path, error) from None
    whole = len(ranges) == 1
    return [Part(file.path, file.name, form, *one, compressed, whole) for one in ranges]


def _look(
    file: File, named: str | None, size: int, options: ReadOptions, shard_bytes: int
) -> tuple[str, bool, _Ranges]:
    with open(file.path, "rb") as raw:  # noqa: PTH123
        head = raw.read(_HEAD)
        compressed = compression.codec_of(head) is not None
        if len(head) < compression.MAGIC_LENGTH and file.name.lower().endswith(
            compression.SUFFIXES
        ):
            raise damaged(file.path, f"it has only {len(head)} bytes")
        try:
            text = compression.decompressed(raw).read(_HEAD) if compressed else head
        except compression.FAULTS as error:
            raise damaged(file.path, error) from None
        form = named or ("jsonl" if text.lstrip(b"\xef\xbb\xbf \r\n").startswith(b'{"') else "text")
        if _is_binary(file, named, text):
            return form, compressed, []
        if size <= min(len(head), shard_bytes):
            return form, compressed, [(0, size, digest_of_bytes(head[:size]))]
        ends = None
        if not compressed and not marked_encoding(head):
            by_unit = {"line": _LINE_END, "paragraph": _PARAGRAPH_END, "file": None}
            ends = {"jsonl": _LINE_END, "text": by_unit[options.unit]}.get(form)
        ranges, start = [], 0
        while start < size:
            end = _next_end(raw, ends, start + shard_bytes, size) if ends else size
            ranges.append((start, end, digest_of_range(raw, start, end)))
            start = end
        return form, compressed, ranges


def _is_binary(file: File, named: str | None, head: bytes) -> bool:
    if marked_encoding(head):
        return False
    if named is None:
        return b"\0" in head or head.startswith(b"%PDF-")
    if head.count(b"\0") > max(1, len(head) // 20):
        raise InputError(
            f"{file.path}: full of zero bytes, so it is binary, or UTF-16 without a byte-order "
            "mark. Save it as UTF-8, or leave it out of the source."
        )
    return False


def _next_end(raw: BinaryIO, ends: re.Pattern[bytes], position: int, size: int) -> int:
    """Just past the first record end from `position` on. Appending to the file cannot move it."""
    block_size = _HEAD
    while position < size:
        raw.seek(position)
        if match := ends.search(raw.read(block_size + _LONGEST_END)):
            return min(size, position + match.end())
        position += block_size
        block_size = BLOCK
    return size
