"""A JSON array of records or of strings, or records one after another, read a piece at a time."""

import codecs
import json
import re
from collections.abc import Iterator

from tokenmill.io.readers.fields import text_in
from tokenmill.io.readers.jsonl import AS_TYPED, MAX_RECORD_BYTES, RECORD_TOO_LARGE
from tokenmill.io.readers.rows import Failure, Input, Rows

_NOT_SPACE = re.compile(r"\S")


class _BrokenError(Exception):
    """Nothing after this point can be read."""


class _Scanner:
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._pieces = codecs.iterdecode(blocks, "utf-8", "surrogateescape")
        self._text = ""
        self._at = self._lines_before = 0

    def peek(self) -> str:
        """The next character that is not white space. Empty at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> object:
        self.peek()
        while True:
            try:
                value, end = AS_TYPED.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut_short = "Unterminated" in error.msg or error.pos > len(self._text) - 12
                if not (cut_short and self._read_more()):
                    raise self.broken(error.msg.removesuffix(" at"), error.pos) from None
            except RecursionError:
                raise self.broken("nested too deeply") from None
            else:
                # A number at the end of what has been read may go on.
                if end < len(self._text) - 2 or not self._read_more():
                    self._at = end
                    return value

    def broken(self, cause: str, position: int | None = None) -> _BrokenError:
        line = self._lines_before + self._text.count("\n", 0, position or self._at) + 1
        message = f"not valid JSON at line {line} ({cause}). Mend the file, or copy it again."
        return _BrokenError(Failure("bad_record", message, fatal=True))

    def _read_more(self) -> bool:
        """At least doubles what is held, so that a long record is not parsed again and again."""
        held = self._text[self._at :]
        if len(held) > MAX_RECORD_BYTES:
            raise _BrokenError(RECORD_TOO_LARGE._replace(fatal=True))
        more: list[str] = []
        for piece in self._pieces:
            more.append(piece)
            if sum(map(len, more)) > len(held):
                break
        if more:
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text, self._at = "".join([held, *more]), 0
        return bool(more)


def read(source: Input) -> Rows:
    number = 0
    try:
        for number, record in enumerate(_records(_Scanner(source.blocks())), 1):
            bare = record is None or isinstance(record, str)
            yield number, str(record or "") if bare else text_in(record, source.options.text_field)
    except _BrokenError as error:
        yield number + 1, error.args[0]


def _records(scanner: _Scanner) -> Iterator[object]:
    while scanner.peek():
        if not scanner.take("["):
            yield scanner.value()
            continue
        while not scanner.take("]"):
            yield scanner.value()
            if not scanner.take(",") and scanner.peek() != "]":
                raise scanner.broken("a comma or a closing bracket is missing")
