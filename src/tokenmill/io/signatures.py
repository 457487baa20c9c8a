"""Recognises a file that is not what its name says, from its first bytes."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tokenmill.core.errors import InputError
from tokenmill.core.registry import READERS
from tokenmill.core.urls import is_url
from tokenmill.io.files import File
from tokenmill.io.readers import format_by_name
from tokenmill.io.streams import COMPRESSED_SUFFIXES, MAGIC_LENGTH, detect_compression, has_wide_bom


class _Signature(NamedTuple):
    pattern: bytes
    what: str
    fix: str = "Give a text file instead"


_FETCH = "Download it again from its direct address, with any login that it needs"
_UNPACK = "Unpack it first"
_POINTERS = (
    _Signature(
        rb"version https://(git-lfs|hawser)\.github\.com/spec/v1\s+(ext-\S+ \S+\s+)*oid ",
        "a Git LFS pointer",
        "Run `git lfs pull`",
    ),
    _Signature(
        rb"((\.\./)*\.git)?/annex/objects/\S+--[^\n]*\s*\Z",
        "a git-annex pointer",
        "Run `git annex get` or `datalad get`",
    ),
    _Signature(rb"# xet version \d+\s+filesize = ", "a Xet pointer", _FETCH),
    _Signature(
        rb"outs:\s+- md5: [0-9a-f]{32}",
        "a DVC pointer",
        "Run `dvc pull`, and leave the .dvc files out with a glob",
    ),
)
_RESPONSES = (
    _Signature(
        rb"(?>(?:\s|<\?xml[^>]*>|<!--.*?-->)*)<(?i:!doctype\s+html|html|head|body)[\s>]",
        "a web page, such as a sign-in or error page",
        _FETCH,
    ),
    _Signature(
        rb"\s*(<\?xml[^>]*>\s*)?<Error>\s*<Code>"
        rb"|(?i:[45]\d\d:? )?(?i:not found|entry not found|repository not found|forbidden"
        rb"|unauthorized|access denied|too many requests|invalid username or password)\.?\s*\Z",
        "a server's error message",
        _FETCH,
    ),
)
_BINARY = (
    _Signature(rb"PAR1\x15", "a Parquet file", "Set format: parquet"),
    _Signature(rb"ARROW1\0\0|\xff\xff\xff\xff.{3}\0", "an Arrow file", "Set format: arrow"),
    _Signature(
        rb"PK\x03\x04.*(\[Content_Types\]\.xml|_rels/|docProps/|xl/work|opendocument)",
        "an office document or a spreadsheet",
        "Save it as CSV or plain text",
    ),
    _Signature(rb"\xd0\xcf\x11\xe0", "an office document", "Save it as CSV or plain text"),
    _Signature(rb"PK\x03\x04", "a zip archive", "Read it as zip://**::PATH"),
    _Signature(rb".{257}ustar(\0| {2}\0)", "a tar archive", "Read it as tar://**::PATH"),
    _Signature(rb"7z\xbc\xaf\x27\x1c", "a 7z archive", _UNPACK),
    _Signature(rb"Rar!\x1a\x07", "a RAR archive", _UNPACK),
    _Signature(
        rb"\x04\x22\x4d\x18|\x1f\x9d|LZIP\x01|\xff\x06\0\0sNaPpY|\x5d\0\0.\0\xff",
        "compressed in a format that is not read",
        _UNPACK,
    ),
    _Signature(rb"%PDF-\d\.\d\s", "a PDF", "Extract its text first"),
    _Signature(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a.{0,64}\0", "an image"),
    _Signature(rb"SQLite format 3\0", "an SQLite database", "Export it as CSV or JSON Lines"),
)
_RICH_TEXT = (_Signature(rb"\{\\rtf1", "an RTF document", "Save it as plain text"),)
_ARC = _Signature(
    rb"filedesc://\S+ \S+ \d{12,14} ",
    "a web archive in the ARC format",
    "Convert it with `warcio recompress FILE.arc FILE.warc.gz`",
)
_BINARY_STARTS = (b"%PDF-", b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"PK\x03\x04")
"""The signatures of the binary formats whose first bytes may have no zero."""
_COLUMNAR = {"parquet": "a Parquet file", "arrow": "an Arrow file"}
_PAGE_SUFFIXES = (".html", ".htm", ".xhtml", ".xml")
_ANY = re.compile(
    b"|".join(
        b"(?:%b)" % signature.pattern
        for signature in (*_POINTERS, *_RESPONSES, *_BINARY, *_RICH_TEXT, _ARC)
    ),
    re.DOTALL,
)
"""All the signatures as one pattern, so that checking a sound file takes one match."""


def is_binary(head: bytes) -> bool:
    """Return whether a file that starts with these bytes is something other than text."""
    if has_wide_bom(head) or head.startswith(b"WARC/"):  # Its reader leaves binary records out.
        return False
    return b"\0" in head or head.startswith(_BINARY_STARTS)


def is_web_page(head: bytes) -> bool:
    """Return whether a file that starts with these bytes is a whole page of HTML."""
    return _find(_RESPONSES[:1], head.removeprefix(b"\xef\xbb\xbf")) is not None


def binary_error(location: str, head: bytes) -> InputError:
    """Return the error for a binary file that was asked for by name."""
    found = _find(_BINARY, head)
    advice = f"It is {found.what}. {found.fix}" if found else "Give a text file instead"
    return InputError(f"{location}: a binary file, not text. {advice}.")


def check_content(file: File, head: bytes, format: str, *, given: bool, compressed: bool) -> None:
    """Raise if a file, whose decompressed start is `head`, is something other than its `format`.

    `given` says that the source sets the format, which then overrules the file's name.
    """
    location, name, head = file.location, file.name.lower(), head.removeprefix(b"\xef\xbb\xbf")
    not_compressed = name.endswith(COMPRESSED_SUFFIXES) and not compressed
    if _ANY.match(head):
        named = given or format_by_name(name) is not None
        candidates = list(_POINTERS)
        if not_compressed or not READERS.plugin_version(format):  # It may be for just such files.
            candidates += [] if given and format == "text" else [_ARC]
            # Markup is text too. It is taken as that where nothing promised anything else.
            expected = (named or (is_url(file.origin) and not file.listed)) and not name.endswith(
                _PAGE_SUFFIXES
            )
            is_text = format in ("text", "html")
            if not is_text or not_compressed or (expected and not (given or compressed)):
                candidates += [*_RESPONSES, *_RICH_TEXT]
            if named or not_compressed:
                candidates += [entry for entry in _BINARY if entry.what != _COLUMNAR.get(format)]
        if found := _find(candidates, head):
            as_text = format == "text" and not not_compressed and found in _RESPONSES
            keep = " If it is what you want, set format: html, or text." if as_text else ""
            raise InputError(f"{location}: is {found.what}, not the data. {found.fix}.{keep}")
    if compressed and detect_compression(head[:MAGIC_LENGTH]) and (given or format_by_name(name)):
        raise InputError(f"{location}: is compressed twice. Decompress it once.")
    # A browser may decompress a file and keep its name. Records show that they are intact by
    # being read, but anything passes for plain text.
    unproven = format == "text" and not given
    if not_compressed and (unproven or (is_binary(head) and format not in _COLUMNAR)):
        raise InputError(
            f"{location}: is not compressed, as its name says, or its start is damaged. Download "
            "it again. If it was decompressed on purpose, rename it or set format: text."
        )


def _find(signatures: Sequence[_Signature], head: bytes) -> _Signature | None:
    return next((entry for entry in signatures if re.match(entry.pattern, head, re.DOTALL)), None)
