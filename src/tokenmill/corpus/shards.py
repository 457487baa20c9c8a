"""A corpus shard, as later stages refer to it."""

from dataclasses import dataclass

from tokenmill.store import StoredFile

SPLITS = ("train", "validation")


@dataclass(frozen=True)
class Shard:
    file: StoredFile
    content: str
    """A hash of its documents in order. Later stages are keyed on it, not on the file's bytes."""
    documents: int
    bytes: int

    @property
    def versions(self) -> list[str]:
        """The artifacts that have to be whole for it to be read."""
        return [self.file.version]
