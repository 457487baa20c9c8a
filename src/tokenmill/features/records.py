"""The records of a file of questions or dialogues, each with its place in the file."""

import json
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from tokenmill.io.compression import decompressed
from tokenmill.io.decoding import split_lines
from tokenmill.io.readers.rows import Input, decoded

Records = Iterator[tuple[str, object]]

MAX_JSON_BYTES = 256 << 20
_ROWS_AT_ONCE = 1024
# A number with a point stays as it was typed: 4.90 is not 4.9. NaN is how pandas writes a null.
JSON = json.JSONDecoder(parse_float=str, parse_constant=lambda _: None, strict=False)


class BadRecordError(Exception):
    """A cause and its fix. Each reader that it passes through adds its part of the place."""

    def __init__(self, message: str, *place: str) -> None:
        super().__init__(message)
        self.place = list(place)


def json_lines(source: Input) -> Records:
    for position, (number, line) in enumerate(_lines(source)):
        if position == 0 and line in ("[", "{"):  # One value after all, spread over the lines.
            yield "", _parsed(_whole_text(source), 1)
            return
        yield f"line {number}", _parsed(line, number)


def json_of_either_kind(source: Input) -> Records:
    """Both a single JSON value and JSON Lines go by the name .json."""
    lines = _lines(source)
    number, first = next(lines, (1, "[]"))
    try:
        record = _parsed(first, number)
    except BadRecordError:
        yield "", _parsed(_whole_text(source), 1)
        return
    second = next(lines, None)
    yield f"line {number}" if second else "", record
    for number, line in chain([second] if second else [], lines):
        yield f"line {number}", _parsed(line, number)


def parquet(source: Input) -> Records:
    import pyarrow.parquet as pq

    file = decompressed(source.file)
    return _table_rows(lambda: pq.ParquetFile(file).iter_batches(_ROWS_AT_ONCE), "Parquet")


def arrow(source: Input) -> Records:
    import pyarrow as pa

    def batches() -> Any:
        file = decompressed(source.file)
        is_stream = file.read(6) != b"ARROW1"
        file.seek(0)
        if is_stream:
            return iter(pa.ipc.open_stream(file))
        reader = pa.ipc.open_file(file)
        return map(reader.get_batch, range(reader.num_record_batches))

    return _table_rows(batches, "Arrow")


def _lines(source: Input) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(split_lines(source.blocks(), MAX_JSON_BYTES), 1):
        if line is None:
            raise _too_large(f"line {number}")
        # Files joined with `cat` have byte-order marks in the middle.
        if text := decoded(line).removeprefix("\ufeff").strip():
            yield number, text


def _whole_text(source: Input) -> str:
    data = bytearray()
    for block in source.blocks():
        data += block
        if len(data) > MAX_JSON_BYTES:
            raise _too_large()
    return data.decode(errors="surrogateescape")


def _too_large(*place: str) -> BadRecordError:
    message = "one JSON value of over 256 MiB. Save it as JSON Lines, with a record on each line."
    return BadRecordError(message, *place)


def _parsed(text: str, first_line: int) -> object:
    try:
        return JSON.decode(text)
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
