"""JSON: an array of records or of strings, or records one after another."""

import json
import re
from collections.abc import Iterator
from typing import TextIO

from tokenmill.io.readers import (
    MAX_RECORD_BYTES,
    RECORD_TOO_LARGE,
    Failure,
    Input,
    Reader,
    Records,
    Rows,
)
from tokenmill.io.readers.fields import text_in
from tokenmill.io.readers.jsonl import RECORD_DECODER, TEXT_DECODER, TOO_COMPLEX
from tokenmill.io.streams import BLOCK_SIZE

# Files that were joined with `cat` have byte-order marks in the middle.
_NOT_SPACE = re.compile(r"[^\s\ufeff]")


class _FatalError(Exception):
    """Holds a Failure after which nothing can be read."""


class _Scanner:
    """Gives the standard library's decoder one value at a time.

    ijson cannot replace it: it turns 1e3 into 1E+3 and half a surrogate pair into "?", and stops
    at NaN or an invalid byte in a field that is not used.
    """

    def __init__(self, file: TextIO, decoder: json.JSONDecoder) -> None:
        self._file, self._decoder = file, decoder
        self._buffer = ""
        self._position = self._lines_before = 0

    def records(self) -> Iterator[object]:
        """Yields each item of a top-level array, and each other top-level value."""
        while self._peek():
            if not self._accept("["):
                yield self._value()
                continue
            while not self._accept("]"):
                yield self._value()
                if not self._accept(",") and self._peek() != "]":
                    raise self._error("a comma or a closing bracket is missing")

    def _peek(self) -> str:
        """Returns the next character that is not white space, or "" at the end."""
        while not (match := _NOT_SPACE.search(self._buffer, self._position)):
            self._position = len(self._buffer)
            if not self._read_more():
                return ""
        self._position = match.start()
        return match[0]

    def _accept(self, character: str) -> bool:
        found = self._peek() == character
        self._position += found
        return found

    def _value(self) -> object:
        self._peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                incomplete = "Unterminated" in error.msg or error.pos > len(self._buffer) - 12
                if not (incomplete and self._read_more()):
                    raise self._error(error.msg.removesuffix(" at"), error.pos) from None
            except (RecursionError, ValueError):
                raise self._error(TOO_COMPLEX) from None
            else:
                # A number at the end of the buffer may continue in the next block.
                if end < len(self._buffer) - 2 or not self._read_more():
                    self._position = end
                    return value

    def _error(self, cause: str, position: int | None = None) -> _FatalError:
        line = self._lines_before + self._buffer.count("\n", 0, position or self._position) + 1
        message = f"not valid JSON at line {line} ({cause}). Fix the file, or copy it again."
        return _FatalError(Failure("bad_record", message, fatal=True))

    def _read_more(self) -> bool:
        """At least doubles the unread text, so that a long record is parsed only a few times."""
        unread = self._buffer[self._position :]
        if len(unread) > MAX_RECORD_BYTES:
            raise _FatalError(RECORD_TOO_LARGE._replace(fatal=True))
        if more := self._file.read(max(BLOCK_SIZE, len(unread))):
            self._lines_before += self._buffer.count("\n", 0, self._position)
            self._buffer, self._position = unread + more, 0
        return bool(more)


def _records(source: Input, decoder: json.JSONDecoder = RECORD_DECODER) -> Records:
    number = 0
    try:
        for number, record in enumerate(_Scanner(source.text(), decoder).records(), 1):
            yield number, record
    except _FatalError as error:
        yield number + 1, error.args[0]


def _read(source: Input) -> Rows:
    for number, record in _records(source, TEXT_DECODER):
        if record is None or isinstance(record, str | Failure):
            yield number, record or ""
        else:
            yield number, text_in(record, source.options.text_field)


READER = Reader((".json",), _read, ("text_field", "encoding"), "record", _records)
