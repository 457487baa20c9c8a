"""The text in a record."""

from collections.abc import Iterable, Iterator
from typing import Any

from tokenmill.io.readers.rows import Failure, missing_field


def matching_name(wanted: str, names: Iterable[str]) -> str | None:
    """`wanted` itself, else the one name that differs from it only in case or outer spaces."""
    names = list(names)
    if wanted in names:
        return wanted
    close = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    return close[0] if len(close) == 1 else None


def field_path(record: object, field: str) -> list[str] | None:
    """The keys that a dotted field leads through. A key that itself has a dot in it comes first."""
    if not isinstance(record, dict):
        return None
    if (name := matching_name(field, record)) is not None:
        return [name]
    head, dot, rest = field.partition(".")
    if not dot or (name := matching_name(head, record)) is None:
        return None
    inner = [] if record[name] is None else field_path(record[name], rest)
    return None if inner is None else [name, *inner]


def text_in(record: object, field: str) -> str | Failure:
    """For a record whose numbers are still the text that was typed. A null is a blank document."""
    if not isinstance(record, dict):
        return Failure(
            "bad_record", f'not a JSON object. Write each record as {{"{field}": "..."}}.'
        )
    path = field_path(record, field)
    if path is None:
        return missing_field(field, record, _likeliest(record))
    value: Any = record
    for name in path:
        value = value[name]
    if isinstance(value, list | dict):
        kind = "a list" if isinstance(value, list) else "an object"
        instead = _likeliest({field: value}) or _likeliest(record)
        fix = f"Set text_field: {instead}." if instead else "Set text_field to a string field."
        return Failure("bad_record", f'"{field}" holds {kind}, not text. {fix}')
    return "" if value is None else str(value).lower() if isinstance(value, bool) else value


def _likeliest(record: dict[str, Any]) -> str | None:
    return max(_strings(record, depth=3), key=lambda found: found[1], default=(None, 0))[0]


def _strings(record: dict[str, Any], depth: int) -> Iterator[tuple[str, int]]:
    for name, value in record.items():
        if isinstance(value, str):
            yield name, len(value)
        elif isinstance(value, dict) and depth:
            yield from ((f"{name}.{inner}", size) for inner, size in _strings(value, depth - 1))
