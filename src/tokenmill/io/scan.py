"""A first look at a file: its format, where to cut it, and the hash of each range."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import BinaryIO

from tokenmill.core.digests import digest_of_bytes, digest_of_range
from tokenmill.core.errors import InputError
from tokenmill.io import compression
from tokenmill.io.decoding import BLOCK, marked_encoding
from tokenmill.io.file_facts import FileFacts
from tokenmill.io.files import File
from tokenmill.io.parts import HEAD, Part, Span, damaged, is_binary
from tokenmill.io.readers import format_by_name, format_of
from tokenmill.io.readers.rows import MAX_DOCUMENT_BYTES, TOO_LARGE, ReadOptions
from tokenmill.store import Store

_LINE_END = re.compile(rb"\n")
_PARAGRAPH_END = re.compile(rb"\n[ \t\r]{0,80}\n")
_LONGEST_END = 82
_TAIL = 0.25
"""The end of a file joins the range before it, if it is less than this share of a shard."""

_Seen = tuple[str, bool, list[Span]]


def survey(
    file_facts: FileFacts,
    store: Store,
    files: Sequence[File],
    given_format: str | None,
    options: ReadOptions,
    shard_bytes: int,
) -> list[list[Part]]:
    """Each file's parts, in order. None at all for a binary one."""

    def question(file: File, size: int) -> tuple[str, Callable[[BinaryIO], _Seen]]:
        named = given_format or format_by_name(file.name)
        cuts = f"{options.unit}:{shard_bytes}:{_TAIL}" if size > shard_bytes else ""
        return f"{named}:{cuts}", partial(_look, file, named, size, options, shard_bytes)

    return [
        [Part.of(file, store, form, one, compressed=packed, whole=len(spans) == 1) for one in spans]
        for file, (form, packed, spans) in zip(
            files, file_facts.at_each(files, question), strict=True
        )
    ]


def _look(
    file: File, named: str | None, size: int, options: ReadOptions, shard_bytes: int, raw: BinaryIO
) -> _Seen:
    head = raw.read(HEAD)
    compressed = compression.codec_of(head) is not None
    if len(head) < compression.MAGIC_LENGTH and file.name.lower().endswith(compression.SUFFIXES):
        raise damaged(file.place, f"it has only {len(head)} bytes")
    try:
        text = compression.decompressed(raw).read(HEAD) if compressed else head
    except compression.FAULTS as error:
        raise damaged(file.place, error) from None
    form = format_of(named, text)
    if form not in ("parquet", "arrow") and is_binary(text):
        if named is None and not (options.encoding or "").startswith("utf-"):
            return form, compressed, []
        _allow_only_stray_zeros(file, text, options)
    if size <= min(len(head), shard_bytes):
        return form, compressed, [(0, size, digest_of_bytes(head[:size]))]
    # In UTF-32 a file is at most four times as large as its text.
    one_document = (form, options.unit, options.on_error) == ("text", "file", "stop")
    if one_document and size > 4 * MAX_DOCUMENT_BYTES + 4:
        raise InputError(f"{file.place}, line 1: {TOO_LARGE.message}")
    ends = None
    if not (compressed or marked_encoding(head) or options.encoding):
        by_unit = {"line": _LINE_END, "paragraph": _PARAGRAPH_END, "file": None}
        ends = {"jsonl": _LINE_END, "text": by_unit[options.unit]}.get(form)
    if file.stored and not (ends and size > shard_bytes):
        return form, compressed, [(0, size, file.stored.sha256)]
    spans, start = [], 0
    while start < size:
        end = _next_end(raw, ends, start + shard_bytes, size) if ends else size
        end = size if size - end < shard_bytes * _TAIL else end
        spans.append((start, end, digest_of_range(raw, start, end)))
        start = end
    return form, compressed, spans


def _allow_only_stray_zeros(file: File, head: bytes, options: ReadOptions) -> None:
    """For a file whose name says that it is text."""
    wide = (options.encoding or "").startswith(("utf-16", "utf-32"))
    if not wide and head.count(b"\0") > max(1, len(head) // 20):
        raise InputError(
            f"{file.place}: full of zero bytes, so it is binary, or UTF-16 without a byte-order "
            "mark. Set encoding: utf-16-le, or leave the file out of the source."
        )


def _next_end(raw: BinaryIO, ends: re.Pattern[bytes], position: int, size: int) -> int:
    """Just past the first record end from `position` on. Appending to the file cannot move it."""
    block_size = HEAD
    while position < size:
        raw.seek(position)
        if match := ends.search(raw.read(block_size + _LONGEST_END)):
            return min(size, position + match.end())
        position += block_size
        block_size = BLOCK
    return size
