"""Finds a field in a record, or explains what the record has instead."""

from collections.abc import Iterable, Iterator
from typing import Any

from tokenmill.io.readers import Failure


def matching_name(field: str, names: Iterable[str]) -> str | None:
    """Returns `field`, else the only name that differs from it in case or outer spaces alone."""
    names = list(names)
    if field in names:
        return field
    close = [name for name in names if name.strip().casefold() == field.strip().casefold()]
    return close[0] if len(close) == 1 else None


def field_path(record: object, field: str) -> list[str] | None:
    """Returns the keys that lead to a dotted field. A key that contains the dot is preferred."""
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
    """Returns the text of a JSON record whose numbers are strings. A null is a blank document."""
    if not isinstance(record, dict):
        return Failure(
            "bad_record", f'not a JSON object. Write each record as {{"{field}": "..."}}.'
        )
    path = field_path(record, field)
    if path is None:
        return missing_field(field, record, _longest_field(record))
    value: Any = record
    for name in path:
        value = value[name]
    if isinstance(value, list | dict):
        kind = "a list" if isinstance(value, list) else "an object"
        suggestion = _longest_field({field: value}) or _longest_field(record)
        fix = (
            f"Set text_field: {suggestion}." if suggestion else "Set text_field to a string field."
        )
        return Failure("bad_record", f'"{field}" holds {kind}, not text. {fix}')
    return "" if value is None else str(value).lower() if isinstance(value, bool) else value


def missing_field(field: str, names: Iterable[str], suggestion: str | None) -> Failure:
    """Returns the failure of a record that has these names, but not `field`."""
    fix = f"Set text_field: {suggestion}." if suggestion else "Set text_field to the text's field."
    return Failure("no_field", f"{describe_missing(field, names)} {fix}", False, suggestion)


def describe_missing(field: str, names: Iterable[object]) -> str:
    """Returns a sentence that says which fields a record has instead of `field`."""
    listed = ", ".join(f'"{str(name)[:40]}"' for name in list(names)[:20]) or "none"
    return f'no field "{field}" (it has {listed}).'


def _longest_field(record: dict[str, Any]) -> str | None:
    return max(_strings(record, depth=3), key=lambda found: found[1], default=(None, 0))[0]


def _strings(record: dict[str, Any], depth: int) -> Iterator[tuple[str, int]]:
    for name, value in record.items():
        if isinstance(value, str):
            yield name, len(value)
        elif isinstance(value, dict) and depth:
            yield from ((f"{name}.{inner}", size) for inner, size in _strings(value, depth - 1))
