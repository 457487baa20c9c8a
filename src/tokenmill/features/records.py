"""The records of a file of questions or dialogues, each with its place in the file."""

import ast
import csv
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from tokenmill.corpus.decoding import split_lines, text_blocks
from tokenmill.corpus.readers.rows import decoded

Records = Iterator[tuple[str, object]]

MAX_JSON_BYTES = 256 << 20
_ROWS_AT_ONCE = 1024
_NESTED_COLUMNS = ("answer", "answers", "history")
# A number with a point stays as it was typed: 4.90 is not 4.9. NaN is how pandas writes a null.
_JSON = json.JSONDecoder(parse_float=str, parse_constant=lambda _: None, strict=False)


class BadRecordError(Exception):
    """A cause and its fix. Each reader that it passes through adds its part of the place."""

    def __init__(self, message: str, *place: str) -> None:
        super().__init__(message)
        self.place = list(place)


def json_lines(file: BinaryIO) -> Records:
    for number, line in _lines(file):
        yield f"line {number}", _parsed(line, number)


def json_of_either_kind(file: BinaryIO) -> Records:
    """Both a single JSON value and JSON Lines go by the name .json."""
    lines = _lines(file)
    number, first = next(lines, (1, "[]"))
    try:
        record = _parsed(first, number)
    except BadRecordError:
        yield "", _parsed(_whole_text(file), 1)
        return
    second = next(lines, None)
    yield f"line {number}" if second else "", record
    if second:
        yield f"line {second[0]}", _parsed(second[1], second[0])
    for number, line in lines:
        yield f"line {number}", _parsed(line, number)


def parquet(file: BinaryIO) -> Records:
    import pyarrow.parquet as pq

    return _table_rows(lambda: pq.ParquetFile(file).iter_batches(_ROWS_AT_ONCE), "Parquet")


def arrow(file: BinaryIO) -> Records:
    import pyarrow as pa

    def batches() -> Any:
        is_stream = file.read(6) != b"ARROW1"
        file.seek(0)
        if is_stream:
            return iter(pa.ipc.open_stream(file))
        reader = pa.ipc.open_file(file)
        return map(reader.get_batch, range(reader.num_record_batches))

    return _table_rows(batches, "Arrow")


def delimited(file: BinaryIO) -> Records:
    """CSV or TSV with a header. A list in a cell is JSON, or as Python prints it."""
    csv.field_size_limit(MAX_JSON_BYTES)
    _, header = next(_lines(file), (1, ""))
    lines = (decoded(line or b"") + "\n" for line in split_lines(text_blocks(file), 1 << 62))
    rows = csv.reader(lines, delimiter=max(",\t;", key=header.count), strict=True)
    names: list[str] = []
    try:
        for cells in rows:
            place = f"line {rows.line_num}"
            if not any(cell.strip() for cell in cells):
                continue
            if not names:
                names = cells
            elif len(cells) < len(names) or any(cells[len(names) :]):
                raise BadRecordError(
                    f"{len(cells)} cells under {len(names)} column names. Put the names in the "
                    "first row, and quote a cell that holds the separator.",
                    place,
                )
            else:
                yield place, _row(names, cells, place)
    except csv.Error as error:
        message = f"not valid CSV ({error}). Quote the whole cell, and double the quotes in it."
        raise BadRecordError(message, f"line {rows.line_num}") from None


READERS: dict[str, Callable[[BinaryIO], Records]] = {
    "jsonl": json_lines,
    "json": json_of_either_kind,
    "parquet": parquet,
    "arrow": arrow,
    "csv": delimited,
}


def _lines(file: BinaryIO) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(split_lines(text_blocks(file), MAX_JSON_BYTES), 1):
        if line is None:
            raise _too_large(f"line {number}")
        # Files joined with `cat` have byte-order marks in the middle.
        if text := decoded(line).removeprefix("\ufeff").strip():
            yield number, text


def _whole_text(file: BinaryIO) -> str:
    data = bytearray()
    for block in text_blocks(file):
        data += block
        if len(data) > MAX_JSON_BYTES:
            raise _too_large()
    return data.decode(errors="surrogateescape")


def _too_large(*place: str) -> BadRecordError:
    message = "one JSON value of over 256 MiB. Save it as JSON Lines, with a record on each line."
    return BadRecordError(message, *place)


def _parsed(text: str, first_line: int) -> object:
    try:
        return _JSON.decode(text)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        first_line += error.lineno - 1
    except (RecursionError, ValueError):
        cause = "nested too deeply, or a number with thousands of digits"
    raise BadRecordError(f"not valid JSON ({cause}). Mend it there.", f"line {first_line}")


def _table_rows(batches: Callable[[], Any], kind: str) -> Records:
    import pyarrow as pa

    number = 0
    try:
        for batch in batches():
            for start in range(0, batch.num_rows, _ROWS_AT_ONCE):
                for row in batch.slice(start, _ROWS_AT_ONCE).to_pylist():
                    number += 1
                    yield f"row {number}", row
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise BadRecordError(
            f"not a whole {kind} file ({error}). Download or copy it again."
        ) from None


def _row(names: list[str], cells: list[str], place: str) -> dict[str, object]:
    row: dict[str, object] = {}
    for name, cell in zip(names, cells, strict=False):
        column = name.strip().casefold()
        if column == "idx" and cell.isascii() and cell.isdigit() and len(cell) < 19:
            row[name] = int(cell) if str(int(cell)) == cell else cell
        elif cell.startswith(("{'", '{"', "['", '["', "[{", "[]")) and column in _NESTED_COLUMNS:
            row[name] = _nested(cell, name, place)
        else:
            row[name] = cell
    return row


def _nested(cell: str, column: str, place: str) -> object:
    with suppress(ValueError, RecursionError):
        return _JSON.decode(cell)
    # numpy prints a list without commas, which Python would read as one long string.
    if not re.search(r"""['"]\s+['"]""", cell):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(cell)
    raise BadRecordError(
        f'"{column}" holds a list that is not JSON. Write it as JSON, or use JSON Lines.', place
    )
