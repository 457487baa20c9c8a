"""The store's JSON files. Each carries a format version and a checksum of the rest."""

import json
from collections.abc import Mapping
from typing import Any

from tokenmill.core.digests import digest_of_value
from tokenmill.core.errors import StoreError

FORMAT = 1

Record = dict[str, Any]


def seal(fields: Mapping[str, object]) -> bytes:
    body = {"format": FORMAT, **fields}
    return json.dumps({**body, "checksum": digest_of_value(body)}).encode() + b"\n"


def unseal(data: bytes | None, place: str) -> Record | None:
    """The fields, or None if the file is missing or damaged."""
    record = _checked(data) if data else None
    if record is not None:
        refuse_newer(record.pop("format", FORMAT), place)
    return record


def _checked(data: bytes) -> Record | None:
    try:
        record = json.loads(data)
        if not isinstance(record, dict):
            return None
        checksum = record.pop("checksum", None)
        if checksum != digest_of_value(record):
            return None
    except ValueError:
        return None
    return record


def refuse_newer(format_version: object, place: str) -> None:
    if isinstance(format_version, int) and format_version > FORMAT:
        raise StoreError(
            f"{place}: written in store format {format_version}, and this tokenmill reads up to "
            f"format {FORMAT}. Upgrade tokenmill, or use another store."
        )
