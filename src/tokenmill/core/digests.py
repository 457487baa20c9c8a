"""SHA-256 of values and of files."""

import hashlib
import json
from pathlib import Path
from typing import BinaryIO

_BLOCK = 1 << 20


def canonical_json(value: object) -> bytes:
    """The one spelling of a JSON value that is hashed."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def digest_of_value(value: object) -> str:
    """128 bits, in hex: the form of keys and versions."""
    return digest_of_bytes(canonical_json(value))[:32]


def digest_of_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest_of_range(file: BinaryIO, start: int, end: int) -> str:
    digest = hashlib.sha256()
    file.seek(start)
    left = end - start
    while left and (block := file.read(min(left, _BLOCK))):
        digest.update(block)
        left -= len(block)
    return digest.hexdigest()


def digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
