"""The fields of a record, as text, with errors that say what is there."""

from collections.abc import Iterator
from functools import lru_cache

from tokenmill.features.records import BadRecordError
from tokenmill.io.readers.fields import matching_name

MAX_CHARACTERS = 4_000_000
"""In one text. A tokenizer takes some hundred bytes of memory for each."""

_LARGEST_IDX = 2**62


class Fields:
    """A name matches in any case. Where several are given, the first that is there counts."""

    def __init__(self, record: object, wanted: str) -> None:
        if not isinstance(record, dict):
            raise BadRecordError(f"{_kind(record)}, not an object. {wanted}")
        self._record, self._wanted = record, wanted
        self._names = _names_in(tuple(record))

    def name(self, *names: str) -> str | None:
        for name in names:
            if name in self._names:
                return self._names[name]
        return None

    def get(self, *names: str) -> object:
        return self._record.get(self.name(*names))

    def need(self, *names: str) -> object:
        name = self.name(*names)
        if name is None:
            has = ", ".join(f'"{str(field)[:40]}"' for field in list(self._record)[:20]) or "none"
            raise BadRecordError(f'no field "{names[0]}" (it has {has}). {self._wanted}')
        return self._record[name]

    def text(self, *names: str) -> str:
        return as_text(self.need(*names), names[0])

    def items(self, name: str) -> Iterator[object]:
        value = self.need(name)
        if not isinstance(value, list):
            raise BadRecordError(f'"{name}" is {_kind(value)}. Make it a list.')
        return iter(value)

    def identity(self) -> tuple[int | None, str | None]:
        """The record's own number, and its id as text."""
        idx, name = self.get("idx"), self.get("id", "query_id")
        if type(idx) is int and abs(idx) < _LARGEST_IDX:
            return idx, None if name is None else as_text(name, "id")
        if idx is not None and idx != "":
            return None, as_text(idx, "idx")
        return None, None if name is None else as_text(name, "id")


@lru_cache(maxsize=64)
def _names_in(keys: tuple[object, ...]) -> dict[str, str]:
    """Each name in lower case, as the record spells it. The records of a file mostly agree."""
    typed = [str(key) for key in keys]
    wanted = {name.strip().casefold() for name in typed}
    return {name: match for name in wanted if (match := matching_name(name, typed))}


def as_text(value: object, field: str) -> str:
    if isinstance(value, str):
        if len(value) > MAX_CHARACTERS:
            raise BadRecordError(f'"{field}" is over the limit of 4 million characters. Split it.')
        if value.isascii():
            return value
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise BadRecordError(
                f'"{field}" is not valid Unicode at character {error.start + 1}. '
                "Save the file as UTF-8, and mend that character."
            ) from None
        return value
    if value is None or isinstance(value, list | tuple | dict | bytes):
        raise BadRecordError(f'"{field}" is {_kind(value)}. Make it a string.')
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_texts(value: object, field: str) -> list[str]:
    """A list of texts. One text is a list of one, and a null or an empty text is an empty list."""
    if isinstance(value, list | tuple):
        return [as_text(item, f"{field}[{n}]") for n, item in enumerate(value)]
    return [] if value is None or value == "" else [as_text(value, field)]


def _kind(value: object) -> str:
    kinds = {type(None): "null", list: "a list", dict: "an object", str: "text", bytes: "binary"}
    return kinds.get(type(value), "a single value")
