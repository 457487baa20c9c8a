"""CSV and TSV. The separator is the one that finds the text column in the header."""

import csv
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from tokenmill.io.decoding import split_lines
from tokenmill.io.readers.fields import matching_name
from tokenmill.io.readers.jsonl import MAX_RECORD_BYTES, RECORD_TOO_LARGE
from tokenmill.io.readers.rows import (
    MAX_DOCUMENT_BYTES,
    TOO_LARGE,
    Failure,
    Input,
    Rows,
    decoded,
    missing_field,
)

_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\udfff"  # Decoding never gives it, so a file of one column keeps its commas.
_TITLE_LINES = 20
_HURRIED_LINES = 100


class _Layout(NamedTuple):
    header_line: int
    width: int
    column: int
    dialect: dict[str, Any]


class _TooLongError(Exception):
    pass


def read(source: Input) -> Rows:
    before = csv.field_size_limit(MAX_DOCUMENT_BYTES)
    try:
        # Where every line ends in CRLF, so do those inside cells. Otherwise a CR there is text.
        keep_cr = any(
            not line.endswith(b"\r") for line in islice(_ended_lines(source), _horizon(source))
        )
        layout = _find_header(list(islice(_lines(source, keep_cr), _TITLE_LINES)), source)
        if isinstance(layout, Failure):
            yield 1, layout
        elif layout:
            if layout.dialect["delimiter"] == "\t" and _quotes_are_text(source, layout):
                layout.dialect["quoting"] = csv.QUOTE_NONE
            yield from _cells(_lines(source, keep_cr), layout)
    except _TooLongError as error:
        yield error.args[0], RECORD_TOO_LARGE._replace(fatal=True)
    finally:
        csv.field_size_limit(before)


def _horizon(source: Input) -> int | None:
    return _HURRIED_LINES if source.options.hurried else None


def _ended_lines(source: Input) -> Iterator[bytes]:
    last = None
    for line in split_lines(source.blocks(keep_cr=True), MAX_RECORD_BYTES):
        if last is not None:
            yield last
        last = line or b""


def _lines(source: Input, keep_cr: bool) -> Iterator[str]:
    for number, line in enumerate(split_lines(source.blocks(keep_cr), MAX_RECORD_BYTES), 1):
        if line is None:
            raise _TooLongError(number)
        yield decoded(line) + "\n"


def _find_header(head: list[str], source: Input) -> _Layout | Failure | None:
    """None for a file with nothing in it."""
    wanted = source.options.text_field
    found: list[_Layout] = []
    widest: list[str] = []
    body: Iterator[list[str]] = iter(())
    for number, line in enumerate(head, 1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line.replace("\r", "")], delimiter=separator), [])
            names = [cell.strip().strip('"') for cell in cells]
            if number <= 3 and len(names) > len(widest) and line.strip():
                widest, body = (
                    names,
                    csv.reader(
                        [one.replace("\r", "") for one in head[number:]], delimiter=separator
                    ),
                )
            if (name := matching_name(wanted, names)) is not None:
                if names.count(name) > 1:
                    message = f'two columns are called "{name}". Rename one of them.'
                    return Failure("bad_record", message, fatal=True)
                spaced = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
                delimiter = separator if len(cells) > 1 else _NO_SEPARATOR
                dialect = {"delimiter": delimiter, "skipinitialspace": spaced, "strict": True}
                found.append(_Layout(number, len(cells), names.index(name), dialect))
    if not found:
        lengths = dict.fromkeys(widest, 0)
        for name, cell in (pair for row in body for pair in zip(widest, row, strict=False)):
            lengths[name] += len(cell)
        likeliest = max(lengths, key=lengths.__getitem__, default=None)
        return missing_field(wanted, widest, likeliest)._replace(fatal=True) if widest else None
    # A title may be the very word that the column is called.
    near = [layout for layout in found if layout.header_line <= found[0].header_line + 2]
    return next((layout for layout in near if layout.width > 1), found[0])


def _quotes_are_text(source: Input, layout: _Layout) -> bool:
    """Many TSV files have no quoting: a line is a row, and a cell may start with a quote."""

    def body() -> Iterator[str]:
        return islice(_lines(source, keep_cr=False), layout.header_line, _horizon(source))

    if any(line.count("\t") != layout.width - 1 for line in body() if line.strip()):
        return False
    rows = csv.reader(body(), **layout.dialect)
    try:
        return any(rows.line_num != number for number, _ in enumerate(rows, 1))
    except csv.Error:
        return True


def _cells(lines: Iterator[str], layout: _Layout) -> Rows:
    rows = csv.reader(islice(lines, layout.header_line, None), **layout.dialect)
    while True:
        number = layout.header_line + rows.line_num + 1
        try:
            cells = next(rows)
        except StopIteration:
            return
        except csv.Error as error:
            # Over several lines, there is no telling how many rows the open quote swallowed.
            fatal = layout.header_line + rows.line_num > number
            message = f"broken quoting ({error}). Quote the cell, and double each quote inside it."
            fault = TOO_LARGE if "field limit" in str(error) else Failure("bad_record", message)
            yield number, fault._replace(fatal=fatal or fault is TOO_LARGE)
            continue
        if not any(cell.strip() for cell in cells):
            continue
        if len(cells) <= layout.column or any(cell.strip() for cell in cells[layout.width :]):
            message = (
                f"{len(cells)} cells, where the header has {layout.width}. "
                "Put double quotes round a cell that holds the separator or a line break."
            )
            yield number, Failure("bad_record", message)
        else:
            yield number, cells[layout.column]
