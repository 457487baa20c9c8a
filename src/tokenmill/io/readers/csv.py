"""CSV and TSV. The header is the line, and the separator the one, that gives the text column."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice, pairwise
from typing import Any, NamedTuple

from tokenmill.io.readers import (
    DOCUMENT_TOO_LARGE,
    MAX_DOCUMENT_BYTES,
    MAX_RECORD_BYTES,
    RECORD_TOO_LARGE,
    Failure,
    Input,
    Reader,
    Records,
    Rows,
)
from tokenmill.io.readers.fields import describe_missing, matching_name, missing_field

_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\ud800"  # Decoding never gives it, so a file of one column keeps its commas.
_HEADER_WITHIN_LINES = 20
_HEAD_ONLY_LINES = 100


class _Header(NamedTuple):
    line: int
    names: list[str]
    dialect: dict[str, Any]


class _LineTooLongError(Exception):
    """Holds the line's number."""


def _read(source: Input) -> Rows:
    field = source.options.text_field
    try:
        with _long_cells():
            # If every line ends in CRLF, so do lines inside cells. Otherwise a CR there is text.
            keep_cr = not _is_all_crlf(source)
            if not (header := _find_header(source, keep_cr)):
                return
            names, name = header.names, matching_name(field, header.names)
            if name is None:
                suggestion = _longest_column(source, header)
                yield 1, missing_field(field, names, suggestion)._replace(fatal=True)
            elif names.count(name) > 1:
                yield header.line, _duplicate_column(name)
            else:
                column, lines = names.index(name), _lines(source, keep_cr)
                for number, cells in _rows(lines, header.line, _dialect(source, header)):
                    if isinstance(cells, Failure):
                        yield number, cells
                    else:
                        yield number, _check_width(cells, column + 1, len(names)) or cells[column]
    except _LineTooLongError as error:
        yield error.args[0], RECORD_TOO_LARGE._replace(fatal=True)


def _records(source: Input) -> Records:
    """Yields each row as a dict of strings. CRLF inside a cell becomes LF."""
    field = source.options.text_field
    try:
        with _long_cells():
            if not (header := _find_header(source)):
                return
            if matching_name(field, header.names) is None:
                message = f"{describe_missing(field, header.names)} Add it to the header row."
                yield header.line, Failure("no_field", message, fatal=True)
                return
            dialect, needed = _dialect(source, header), 0
            names: list[str] = []
            for number, cells in _rows(_lines(source), header.line - 1, dialect):
                if isinstance(cells, Failure):
                    yield number, cells
                elif names:
                    failure = _check_width(cells, needed, len(names))
                    yield number, failure or dict(zip(names, cells, strict=False))
                else:
                    names = (
                        header.names if "quoting" in dialect else [cell.strip() for cell in cells]
                    )
                    needed = max((n for n, name in enumerate(names, 1) if name), default=0)
                    folded = [name.casefold() for name in names if name]
                    if repeated := next((name for name in folded if folded.count(name) > 1), None):
                        yield number, _duplicate_column(repeated)
                        return
    except _LineTooLongError as error:
        yield error.args[0], RECORD_TOO_LARGE._replace(fatal=True)


@contextmanager
def _long_cells() -> Iterator[None]:
    previous = csv.field_size_limit(MAX_DOCUMENT_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(previous)


def _lines(source: Input, keep_cr: bool = False) -> Iterator[str]:
    for number, line in enumerate(source.lines(MAX_RECORD_BYTES, keep_cr=keep_cr), 1):
        if line is None:
            raise _LineTooLongError(number)
        yield line + "\n"


def _lines_to_check(source: Input) -> int | None:
    return _HEAD_ONLY_LINES if source.options.head_only else None


def _is_all_crlf(source: Input) -> bool:
    """The last line is not checked, since it may have no line end."""
    pairs = islice(pairwise(source.lines(MAX_RECORD_BYTES, keep_cr=True)), _lines_to_check(source))
    return all(line and line.endswith("\r") for line, _ in pairs)


def _find_header(source: Input, keep_cr: bool = False) -> _Header | None:
    """Returns the line that has the text column, else the widest of the first lines, if any."""
    candidates = []
    for number, line in enumerate(islice(_lines(source, keep_cr), _HEADER_WITHIN_LINES), 1):
        for separator in _SEPARATORS if line.strip() else ():
            cells = next(csv.reader([line.replace("\r", "")], delimiter=separator))
            dialect = {
                "delimiter": separator if len(cells) > 1 else _NO_SEPARATOR,
                "skipinitialspace": len(cells) > 1 and all(cell[:1] == " " for cell in cells[1:]),
            }
            names = [cell.strip().strip('"') for cell in cells]
            candidates.append(_Header(number, names, dialect))
    field = source.options.text_field
    found = [header for header in candidates if matching_name(field, header.names) is not None]
    if not found:
        first_lines = candidates[: 3 * len(_SEPARATORS)]
        return max(first_lines, key=lambda header: len(header.names), default=None)
    # A title above the header may be the same word as the column's name.
    near = [header for header in found if header.line <= found[0].line + 2]
    return next((header for header in near if len(header.names) > 1), found[0])


def _longest_column(source: Input, header: _Header) -> str:
    lengths = dict.fromkeys(header.names, 0)
    lines = islice(_lines(source), header.line, _HEADER_WITHIN_LINES)
    for cells in csv.reader((line.replace("\r", "") for line in lines), **header.dialect):
        for name, cell in zip(header.names, cells, strict=False):
            lengths[name] += len(cell)
    return max(lengths, key=lengths.__getitem__)


def _dialect(source: Input, header: _Header) -> dict[str, Any]:
    unquoted = header.dialect["delimiter"] == "\t" and _quotes_are_text(source, header)
    return header.dialect | ({"quoting": csv.QUOTE_NONE} if unquoted else {})


def _quotes_are_text(source: Input, header: _Header) -> bool:
    """Many TSV files have no quoting: a line is a row, and a cell may start with a quote."""

    def body() -> Iterator[str]:
        return islice(_lines(source), header.line, _lines_to_check(source))

    if any(line.count("\t") != len(header.names) - 1 for line in body() if line.strip()):
        return False
    rows = csv.reader(body(), strict=True, **header.dialect)
    try:
        return any(rows.line_num != number for number, _ in enumerate(rows, 1))
    except csv.Error:
        return True


def _rows(
    lines: Iterable[str], skip: int, dialect: dict[str, Any]
) -> Iterator[tuple[int, list[str] | Failure]]:
    """Yields the line number and the cells of each row that is not blank."""
    rows = csv.reader(islice(lines, skip, None), strict=True, **dialect)
    while True:
        number = skip + rows.line_num + 1
        try:
            cells = next(rows)
        except StopIteration:
            return
        except csv.Error as error:
            # If an open quote spans several lines, nobody can tell how many rows it hides.
            multiline = skip + rows.line_num > number
            message = f"broken quoting ({error}). Quote the cell, and double each quote inside it."
            if "field limit" in str(error):
                yield number, DOCUMENT_TOO_LARGE._replace(fatal=True)
            else:
                yield number, Failure("bad_record", message, fatal=multiline)
            continue
        if any(cell.strip() for cell in cells):
            yield number, cells


def _check_width(cells: list[str], needed: int, width: int) -> Failure | None:
    if len(cells) >= needed and not any(cell.strip() for cell in cells[width:]):
        return None
    return Failure(
        "bad_record",
        f"{len(cells)} cells, where the header has {width}. "
        "Put double quotes around a cell that holds the separator or a line break.",
    )


def _duplicate_column(name: str) -> Failure:
    message = f'two columns are called "{name}". Rename one of them.'
    return Failure("bad_record", message, fatal=True)


READER = Reader((".csv", ".tsv", ".tab"), _read, ("text_field", "encoding"), records=_records)
