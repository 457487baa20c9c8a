"""SHA-256 of values and of files, and a quicker checksum of files."""

import hashlib
import json
from pathlib import Path
from typing import BinaryIO

_BLOCK = 1 << 20


def canonical_json(value: object) -> bytes:
    """Return the JSON that is hashed for a value: sorted keys, and no spaces."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def digest_of_value(value: object) -> str:
    """Return 128 bits of a JSON value's SHA-256, in hex. Keys and versions are such digests."""
    return digest_of_bytes(canonical_json(value))[:32]


def digest_of_bytes(data: bytes) -> str:
    """Return the SHA-256 in hex."""
    return hashlib.sha256(data).hexdigest()


def digest_of_range(file: BinaryIO, start: int, end: int) -> str:
    """Return the SHA-256 of a file's bytes from `start` up to `end`, in hex."""
    digest = hashlib.sha256()
    file.seek(start)
    remaining = end - start
    while remaining and (block := file.read(min(remaining, _BLOCK))):
        digest.update(block)
        remaining -= len(block)
    return digest.hexdigest()


def digest_of_file(path: Path) -> str:
    """Return the SHA-256 of a file, in hex."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksum_of_file(path: Path) -> str:
    """Return a file's 128-bit XXH3 in hex. It shows a change as SHA-256 does, ten times as fast."""
    import xxhash

    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
