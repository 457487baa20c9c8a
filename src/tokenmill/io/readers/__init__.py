"""One reader a format. A new format is one new file, and one line in FORMATS."""

import json
from collections.abc import Callable
from typing import NamedTuple

from tokenmill.io import compression
from tokenmill.io.readers import columnar, conllu, delimited, json_array, jsonl, plain
from tokenmill.io.readers.rows import Input, Rows


class Format(NamedTuple):
    suffixes: tuple[str, ...]
    read: Callable[[Input], Rows]
    options: tuple[str, ...]
    """The read options that it heeds. Only these are in a step's key."""
    row_name: str = "line"


_RECORDS = ("text_field", "encoding")
FORMATS = {
    "text": Format((".txt", ".text", ".md"), plain.read, ("unit", "encoding")),
    "jsonl": Format((".jsonl", ".ndjson", ".jsonlines"), jsonl.read, _RECORDS),
    "json": Format((".json",), json_array.read, _RECORDS, "record"),
    "csv": Format((".csv", ".tsv", ".tab"), delimited.read, _RECORDS),
    "conllu": Format((".conllu", ".conll"), conllu.read, ("words", "encoding")),
    "parquet": Format((".parquet", ".pq"), columnar.read_parquet, ("text_field",), "row"),
    "arrow": Format((".arrow", ".feather"), columnar.read_arrow, ("text_field",), "row"),
}

_BY_SUFFIX = {suffix: name for name, form in FORMATS.items() for suffix in form.suffixes}


def format_by_name(name: str) -> str | None:
    name = name.lower()
    if name.endswith(compression.SUFFIXES):
        name = name.rpartition(".")[0]
    return _BY_SUFFIX.get(name[name.rfind(".") :])


def format_of(named: str | None, head: bytes) -> str:
    """From the name where that says, and otherwise from the first few thousand bytes."""
    if named not in (None, "json", "jsonl"):
        return str(named)
    if named is None and b"\0" in head:
        if head.startswith(b"PAR1"):
            return "parquet"
        if head.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
            return "arrow"
    # Without its zero bytes and its mark, the start of a UTF-16 file looks like any other.
    start = head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if named is None and not start.startswith(b'{"'):
        return "text"
    # The names .json and .jsonl are each used for both formats.
    first, newline, _ = start.replace(b"\r", b"\n").partition(b"\n")
    if start.startswith(b"[") and (named == "json" or not _is_json(first) or b"{" in first):
        return "json"
    spread_out = newline and start.startswith(b"{") and not _is_json(first)
    return "json" if spread_out and (named == "json" or first.strip() == b"{") else "jsonl"


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line.decode("latin-1"))
    except (ValueError, RecursionError):
        return False
    return True
