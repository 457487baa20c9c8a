"""The records of a CSV or TSV file. A list in a cell is JSON, or as Python prints it."""

import ast
import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from tokenmill.features.records import JSON, MAX_JSON_BYTES, BadRecordError, Records
from tokenmill.io.decoding import split_lines
from tokenmill.io.readers.rows import Input, decoded

_SEPARATORS = ",\t;|"
_TITLE_LINES = 20
_LIST_STARTS = ("{'", '{"', "['", '["', "[{", "[]")


def read(source: Input) -> Records:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_JSON_BYTES))
    skipped, separator, spaced = _find_header(source)
    lines = islice(_lines(source), skipped, None)
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=spaced, strict=True)
    place = f"line {skipped + 1}"
    try:
        names = [name.strip().casefold() for name in next(rows, [])]
        if twice := next((name for name in names if name and names.count(name) > 1), None):
            raise BadRecordError(f'two columns are called "{twice}". Rename one of them.', place)
        while True:
            place = f"line {skipped + rows.line_num + 1}"
            if (cells := next(rows, None)) is None:
                return
            if any(cell.strip() for cell in cells):
                yield place, _record(names, cells, place)
    except csv.Error as error:
        message = f"broken quoting ({error}). Quote the cell, and double each quote inside it."
        raise BadRecordError(message, place) from None


def _lines(source: Input) -> Iterator[str]:
    for number, line in enumerate(split_lines(source.blocks(), MAX_JSON_BYTES), 1):
        if line is None:
            raise BadRecordError("over the limit of 256 MiB. Split it.", f"line {number}")
        yield decoded(line) + "\n"


def _find_header(source: Input) -> tuple[int, str, bool]:
    """The lines above the column names, the separator, and whether a space follows each."""
    head = list(islice(_lines(source), _TITLE_LINES))
    for number, line in enumerate(head):
        for separator in _SEPARATORS:
            cells = line.split(separator)
            names = {cell.strip().strip('"').strip().casefold() for cell in cells}
            if "context" in names and len(names - {""}) > 2:
                return number, separator, all(cell.startswith(" ") for cell in cells[1:])
    return 0, max(_SEPARATORS, key="".join(head[:1]).count), False


def _record(names: list[str], cells: list[str], place: str) -> dict[str, object]:
    if any(names[len(cells) :]) or any(cell.strip() for cell in cells[len(names) :]):
        raise BadRecordError(
            f"{len(cells)} cells, where the header has {len(names)}. "
            "Put double quotes round a cell that holds the separator or a line break.",
            place,
        )
    lists = ("context", "knowledge") if "target" in names else ("answer", "answers", "history")
    record: dict[str, object] = {}
    for name, cell in zip(names, cells, strict=False):
        if name == "idx" and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", cell.strip()):
            record[name] = int(cell)
        elif name in lists and cell.startswith(_LIST_STARTS):
            record[name] = _nested(cell, name, place)
        else:
            record[name] = cell
    return record


def _nested(cell: str, column: str, place: str) -> object:
    with suppress(ValueError, RecursionError):
        return JSON.decode(cell)
    # numpy prints a list without commas, which Python would read as one long string.
    if not re.search(r"""['"]\s+['"]""", cell):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(cell)
    raise BadRecordError(
        f'"{column}" holds a list that is not JSON. Write it as JSON, or use JSON Lines.', place
    )
