"""What every reader takes and gives."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from tokenmill.io.decoding import text_blocks
from tokenmill.recipe import Unit

MAX_DOCUMENT_BYTES = 64 << 20


class Failure(NamedTuple):
    """Stands for a row that cannot be read."""

    reason: str
    """A word or two, under which such rows are counted."""
    message: str
    """The cause and the fix."""
    fatal: bool = False
    """What follows cannot be trusted, so skipping the row is no way out."""
    likeliest_field: str | None = None


Rows = Iterator[tuple[int, str | Failure]]
"""Each row's number, from 1, and its text. Invalid bytes are left in it as surrogates."""

TOO_LARGE = Failure(
    "too_large",
    "the document is over the limit of 64 MiB. Split it; for plain text, set unit: line or "
    "paragraph (--unit on the command line).",
)


@dataclass(frozen=True)
class ReadOptions:
    text_field: str = "text"
    unit: Unit = "file"
    encoding: str | None = None
    on_error: str = "stop"
    words: bool = False
    """For CoNLL-U: give each sentence's words, a line each, in place of its text."""
    hurried: bool = False
    """Only the head is wanted, so a table's dialect is judged from its first lines alone."""


class Input(NamedTuple):
    file: BinaryIO
    options: ReadOptions
    from_start: bool = True

    def blocks(self, keep_cr: bool = False) -> Iterator[bytes]:
        encoding = self.options.encoding
        return text_blocks(
            self.file, from_start=self.from_start, encoding=encoding, keep_cr=keep_cr
        )


def decoded(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def missing_field(wanted: str, fields: Iterable[str], likeliest: str | None) -> Failure:
    has = ", ".join(f'"{field[:40]}"' for field in list(fields)[:20]) or "none"
    fix = f"Set text_field: {likeliest}." if likeliest else "Set text_field to the text's field."
    return Failure("no_field", f'no field "{wanted}" (it has {has}). {fix}', False, likeliest)
