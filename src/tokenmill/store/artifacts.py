"""References to what is in a store. They hold no paths, so a store can be moved."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tokenmill.core.digests import digest_of_value
from tokenmill.store.records import Record


@dataclass(frozen=True)
class StoredFile:
    version: str
    name: str
    size: int
    sha256: str


@dataclass(frozen=True)
class Artifact:
    version: str
    files: dict[str, StoredFile]
    statistics: Record
    """Facts about the files, from the manifest."""
    notes: Record = field(default_factory=dict)
    """Facts about the build behind one key, such as rows skipped or the engine used."""


def version_of(names_and_digests: Iterable[tuple[str, str]]) -> str:
    return digest_of_value(dict(names_and_digests))
