"""The text in a record."""

from collections.abc import Iterable, Mapping

from tokenmill.corpus.readers.rows import Fault, missing_field


def matching_name(wanted: str, names: Iterable[str]) -> str | None:
    """`wanted` itself, else the one name that differs from it only in case or outer spaces."""
    names = list(names)
    if wanted in names:
        return wanted
    close = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    return close[0] if len(close) == 1 else None


def text_in(record: object, field: str) -> str | Fault:
    """For a record whose numbers are still the text that was typed. A null is a blank document."""
    if not isinstance(record, dict):
        return Fault("bad_record", f'not a JSON object. Write each record as {{"{field}": "..."}}.')
    name = matching_name(field, record)
    if name is None:
        return missing_field(field, record, _longest_text(record))
    value = record[name]
    if isinstance(value, list | dict):
        kind = "a list" if isinstance(value, list) else "an object"
        return Fault("bad_record", f'"{name}" holds {kind}, not text. Set text_field to a string.')
    return "" if value is None else str(value).lower() if isinstance(value, bool) else value


def _longest_text(record: Mapping[str, object]) -> str | None:
    sizes = {name: len(value) for name, value in record.items() if isinstance(value, str)}
    return max(sizes, key=sizes.__getitem__, default=None)
