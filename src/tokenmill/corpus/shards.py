"""A corpus shard, as later stages refer to it."""

from dataclasses import dataclass

from tokenmill.store import StoredFile
from tokenmill.store.records import Record

SPLITS = ("train", "validation")


@dataclass(frozen=True)
class Shard:
    file: StoredFile
    digest: str
    """The SHA-256 of its documents' hashes, in order."""
    documents: int
    """Those that its mask leaves."""
    bytes: int
    """Of the text in the file, masked or not."""
    mask: StoredFile | None = None
    """The positions of the documents that dedup dropped."""

    @classmethod
    def from_record(cls, record: Record) -> "Shard":
        files = {name: record[name] and StoredFile(**record[name]) for name in ("file", "mask")}
        return cls(**{**record, **files})

    @property
    def content(self) -> str:
        """What later stages are keyed on: its documents, and not how they were stored."""
        return f"{self.digest}-{self.mask.sha256}" if self.mask else self.digest

    @property
    def versions(self) -> list[str]:
        """The artifacts that have to be whole for it to be read."""
        return [file.version for file in (self.file, self.mask) if file]
