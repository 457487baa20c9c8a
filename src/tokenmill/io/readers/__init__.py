"""The interface of a reader, how a file's reader is chosen, and how a file is cut into blocks.

A format is one module with a `READER`, here or in a plug-in's package.
"""

import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from json import loads  # Here, the name json is taken by the JSON reader's module.
from typing import BinaryIO, Literal, NamedTuple, Self, TextIO

from tokenmill.core.registry import READERS
from tokenmill.io.streams import COMPRESSED_SUFFIXES, is_plain_utf8, open_text, split_lines
from tokenmill.recipe import Unit

MAX_DOCUMENT_BYTES = 64 << 20
# Escapes make a line up to three times as long as its text, and it has other fields.
MAX_RECORD_BYTES = 4 * MAX_DOCUMENT_BYTES
MAX_RECORD_VALUES = 1 << 24
"""The most values in one record. Each takes about 100 bytes when parsed, but two in the file."""
READ_OPTIONS = ("encoding", "field", "keep_fields", "text_field", "unit", "words")
"""The options that can change what a reader gives."""
_READ_OPTIONS = frozenset(READ_OPTIONS)
_CRAWL_FORMATS = re.compile(
    rb"(?P<wet>(?=WARC/[01]\.\d+\r?\n)(?s:.*?)\nWARC-Type: conversion)"
    rb"|(?P<warc>WARC/[01]\.\d+\r?\n(?i:WARC-|Content-))"
    rb'|(?P<wikiextractor><doc id="[^"]*"[^\n]*? url="[^"]*" title="'
    # Its versions write the keys of a JSON record in different orders.
    rb'|\[?\s*\{\s*("(id|revid|title|text)":\s*("([^"\\]++|\\.)*+"|\d+),\s*)*+'
    rb'"url":\s*"[^"]*\?curid=\d+"\s*(,\s*"(id|revid|title|text)"|\}))'
)
NOT_PAGES = ("not_html", "redirect", "http_error")
"""The reasons for which every crawl has records that are skipped. They give no warning."""
BLOCK_BYTES = 2 << 20
_LONGEST_ROW = 64 << 20

Boundary = Literal["line", "paragraph", "quoted"]
"""Where a block may end. `quoted` is the end of a line that is outside double quotes."""


class Failure(NamedTuple):
    """What a reader yields for a row that it cannot read."""

    reason: str
    """A short name, such as `bad_record`, under which skipped rows are counted."""
    message: str
    """The cause and the fix. The file and the row are put in front of it."""
    fatal: bool = False
    """Whether the later rows cannot be trusted, so that `on_error: skip` does not apply."""
    suggested_field: str | None = None
    """The `text_field` that would probably read the row."""
    suggested_list: str | None = None
    """The `field` that would probably read the row."""
    always_skipped: bool = False
    """Whether sound files have such rows too, so that it is skipped whatever `on_error` says."""


class WithFields(str):
    """What a reader yields for a text that has other fields to keep, such as its URL."""

    fields: Mapping[str, object]

    def __new__(cls, text: str, fields: Mapping[str, object]) -> Self:
        self = super().__new__(cls, text)
        self.fields = fields
        return self


Rows = Iterator[tuple[int, str | Failure]]
"""Each row's number, from 1, and its text. Invalid bytes are left in it as lone surrogates."""
Records = Iterator[tuple[int, object]]
"""Each row's number, from 1, and all its fields (usually a dict), or a Failure."""

DOCUMENT_TOO_LARGE = Failure(
    "too_large",
    "the document is over the limit of 64 MiB. Split it; for plain text, set unit: line or "
    "paragraph (--unit on the command line).",
)
RECORD_TOO_LARGE = Failure(
    "too_large",
    "the record is over 256 MiB, and a document may have 64 MiB. Split it into smaller records, "
    "for example as JSON Lines. If it holds a list of records, set field to that list's key.",
)


@dataclass(frozen=True)
class ReadOptions:
    text_field: str = "text"
    unit: Unit = "file"
    encoding: str | None = None
    on_error: str = "stop"
    words: bool = False
    """For CoNLL-U: give each sentence's words, one per line, instead of its text."""
    head_only: bool = False
    """Whether only the first rows will be used, so that a reader should not scan the whole file."""
    field: str | None = None
    """For JSON: the key whose value holds the records."""
    keep_fields: tuple[str, ...] = ()
    """The fields to yield with each text, as a `WithFields`."""
    header_fields: tuple[str, ...] = ()
    """For the records of a table: other columns than `text_field` that identify its header."""
    streamed: bool = False
    """Whether nothing that is read gets cached, so that a file is known by its size and times."""


class Input(NamedTuple):
    """The file that a reader is given."""

    file: BinaryIO
    """Its decompressed bytes, at their start. It is seekable."""
    options: ReadOptions
    from_start: bool = True
    """False for a later range of a large file. Only plain text and JSON Lines are split so."""

    def text(self, *, keep_cr: bool = False) -> TextIO:
        """Open the file as text with LF line ends. Each call starts again from the beginning."""
        encoding = self.options.encoding
        return open_text(self.file, encoding, from_start=self.from_start, keep_cr=keep_cr)

    def lines(self, limit: int, *, keep_cr: bool = False) -> Iterator[str | None]:
        """Yield the lines without their ends, and None for one of over `limit` characters."""
        return split_lines(self.text(keep_cr=keep_cr), "\n", limit)


@dataclass(frozen=True)
class Reader:
    """A file format."""

    suffixes: tuple[str, ...]
    """How its files' names end, in lower case and without a compression suffix: `(".srt",)`."""
    read: Callable[[Input], Rows]
    """Yields the documents, for the corpus and the evaluation sets."""
    options: tuple[str, ...] = ("encoding",)
    """The options that it uses. Only these are in a step's key. A binary format has no encoding."""
    row_name: str = "line"
    """What an error calls a row."""
    records: Callable[[Input], Records] | None = None
    """Yields whole records, for the features. None if the format has no fields."""
    package: str | None = None
    """A package whose version decides what text is read, and so is in a step's key."""


def get_reader(name: str) -> Reader:
    """Return the built-in or installed reader with this name."""
    reader: Reader = READERS[name]
    if not _READ_OPTIONS.issuperset(reader.options):
        raise READERS.error(
            name, f"has the options {reader.options!r}, not all in {READ_OPTIONS!r}"
        )
    return reader


def plugin_settings(formats: Iterable[str]) -> dict[str, object]:
    """Return the versions of the readers' plug-ins and packages, for a step's key."""
    names = sorted(set(filter(None, formats)))
    versions = {name: READERS.plugin_version(name) for name in names}
    versions |= {p: _version_of(p) for name in names if (p := get_reader(name).package)}
    found = {name: version for name, version in versions.items() if version}
    return {"readers": found} if found else {}


@cache
def _version_of(package: str) -> str:
    from importlib.metadata import version

    return version(package)


def format_by_name(file_name: str) -> str | None:
    """Return the first format that has the file's suffix. The built-in ones come first."""
    file_name = file_name.lower()
    if file_name.endswith(COMPRESSED_SUFFIXES):
        file_name = file_name.rpartition(".")[0]
    for name in READERS:
        if file_name.endswith(get_reader(name).suffixes):
            return name
    return None


def detect_format(named: str | None, head: bytes, field: str | None = None) -> str:
    """Return a file's format, from the one that it is `named` as and from its first bytes.

    With a `field`, JSON Lines is read as JSON too, since one line may hold all of the records.
    """
    if named not in (None, "json", "jsonl"):
        return str(named)
    if named is None and b"\0" in head and (columnar := columnar_format(head)):
        return columnar
    start = _start(head)
    if field and (named or start.startswith(b"{")):
        return "json"
    if named is None and not start.startswith(b'{"'):
        return "text"
    # The names .json and .jsonl are each used for both formats.
    first, newline, _ = start.replace(b"\r", b"\n").partition(b"\n")
    if start.startswith(b"[") and (named == "json" or not _is_json(first) or b"{" in first):
        return "json"
    multiline = newline and start.startswith(b"{") and not _is_json(first)
    return "json" if multiline and (named == "json" or first.strip() == b"{") else "jsonl"


def crawl_format(head: bytes) -> str | None:
    """Return "warc", "wet" or "wikiextractor" if a file starts as theirs do."""
    match = _CRAWL_FORMATS.match(_start(head))
    return match and match.lastgroup


def _start(head: bytes) -> bytes:
    """Return the bytes without zeros and a byte-order mark, so that UTF-16 looks like UTF-8."""
    return head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")


def columnar_format(head: bytes) -> str | None:
    """Return "parquet" or "arrow" if the bytes start with that format's signature."""
    if head.startswith(b"PAR1"):
        return "parquet"
    return "arrow" if head.startswith((b"ARROW1", b"\xff\xff\xff\xff")) else None


def _is_json(line: bytes) -> bool:
    try:
        loads(line.decode("latin-1"))
    except (ValueError, RecursionError):
        return False
    return True


class CannotSplitError(Exception):
    """A file's blocks might not give the same rows as the file, so it is read in one piece."""


class Block(NamedTuple):
    """Some whole rows of a file, which another process can parse, and the function to do it."""

    data: bytes
    read: Callable[[Input], Rows]
    rows_before: int

    def rows(self, options: ReadOptions) -> Rows:
        """Yield each row, with its number in the file."""
        source = Input(io.BytesIO(self.data), options, from_start=not self.rows_before)
        return ((self.rows_before + row, text) for row, text in self.read(source))


def line_blocks(
    source: Input, read: Callable[[Input], Rows], boundary: Boundary, skip_lines: int = 0
) -> Iterator[Block]:
    """Yield the blocks of a UTF-8 file whose rows are numbered by their lines."""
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
        data += _read_up_to(boundary, file, count(data, b'"') if boundary == "quoted" else 0)
        yield Block(data, read, lines)
        lines += count(data, b"\n")


def _read_up_to(boundary: Boundary, file: BinaryIO, quotes: int) -> bytes:
    """Read on from the middle of a line to the next boundary."""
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
