"""JSON Lines: a record a line. Only the text field is looked at."""

import json

import orjson

from tokenmill.io.decoding import split_lines
from tokenmill.io.readers.fields import text_in
from tokenmill.io.readers.rows import MAX_DOCUMENT_BYTES, Failure, Input, Rows, decoded

# Escapes make a line up to three times as long as its text, and it has other fields.
MAX_RECORD_BYTES = 4 * MAX_DOCUMENT_BYTES
RECORD_TOO_LARGE = Failure(
    "too_large", "the record is over 256 MiB, and a document may have 64 MiB. Split it."
)
AS_TYPED = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)


def read(source: Input) -> Rows:
    field = source.options.text_field
    outer, _, inner = field.partition(".")
    for number, line in enumerate(split_lines(source.blocks(), MAX_RECORD_BYTES), 1):
        if line is None:
            yield number, RECORD_TOO_LARGE
            continue
        try:
            fields = orjson.loads(line)
            text = fields[field] if field in fields else fields[outer][inner]
        except (ValueError, LookupError, TypeError):
            text = None
        if isinstance(text, str):
            yield number, text
        # Files joined with `cat` have byte-order marks in the middle.
        elif record := decoded(line).removeprefix("\ufeff").strip():
            yield number, _read_with_care(record, field)


def _read_with_care(line: str, field: str) -> str | Failure:
    """The slower parser keeps numbers as typed, and lets other fields hold NaN or bad bytes."""
    try:
        return text_in(AS_TYPED.decode(line), field)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.pos + 1}"
    except RecursionError:
        cause = "nested too deeply"
    return Failure(
        "bad_record", f"not valid JSON ({cause}). Mend the line, so that it is one whole record."
    )
