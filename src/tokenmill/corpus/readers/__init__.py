"""One reader a format. A new format is one new file, and one line in FORMATS."""

from collections.abc import Callable
from typing import NamedTuple

from tokenmill.corpus import compression
from tokenmill.corpus.readers import jsonl, plain
from tokenmill.corpus.readers.rows import Input, Rows


class Format(NamedTuple):
    suffixes: tuple[str, ...]
    read: Callable[[Input], Rows]
    options: tuple[str, ...]
    """The read options that it heeds. Only these are in a step's key."""


FORMATS = {
    "text": Format((".txt", ".text", ".md"), plain.read, ("unit",)),
    "jsonl": Format((".jsonl", ".ndjson", ".jsonlines", ".json"), jsonl.read, ("text_field",)),
}

_BY_SUFFIX = {suffix: name for name, form in FORMATS.items() for suffix in form.suffixes}


def format_by_name(name: str) -> str | None:
    name = name.lower()
    if name.endswith(compression.SUFFIXES):
        name = name.rpartition(".")[0]
    return _BY_SUFFIX.get(name[name.rfind(".") :])
