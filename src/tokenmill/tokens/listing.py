"""Which npz files make up some tokens, and what their ids mean."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tokenmill.core.errors import InputError
from tokenmill.store import Address, Store, StoredFile
from tokenmill.store.records import Record

if TYPE_CHECKING:
    from tokenmill.tokenizer.stored import StoredTokenizer

MANIFEST = "tokenmill.json"
"""The listing of an exported folder."""


@dataclass(frozen=True)
class Vocabulary:
    """What the ids mean. An npz that tokenmill did not write has only a dtype."""

    dtype: str
    eod_id: int | None = None
    bos_id: int | None = None
    eod_token: str | None = None
    tokenizer: Record = field(default_factory=dict)
    """Its `name`, `version`, `sha256`, `vocab_size` and `largest_id`."""

    @classmethod
    def of(cls, tokenizer: "StoredTokenizer", eod: int | None, bos: int | None) -> "Vocabulary":
        facts = {
            "name": tokenizer.label,
            "version": tokenizer.version,
            "sha256": tokenizer.definition.sha256,
            "vocab_size": tokenizer.vocab_size,
            "largest_id": tokenizer.largest_id,
        }
        eod_token = next((token for token, id_ in tokenizer.added.items() if id_ == eod), None)
        return cls(tokenizer.dtype, eod, bos, eod_token, facts)

    @property
    def size(self) -> int | None:
        """The rows that an embedding needs: holes put the largest id above the count of tokens."""
        return int(self.tokenizer["largest_id"]) + 1 if self.tokenizer else None


@dataclass(frozen=True)
class ShardFile:
    path: Address
    documents: int
    tokens: int
    source: int | None = None
    """None if it is not known, or if the shard mixes sources."""
    corpus_shard: int | None = None
    crc32: dict[str, int] | None = None
    """Outside a store a file can be replaced, so it is held to these when it is mapped."""
    stored: tuple[Store, StoredFile] | None = None

    @property
    def is_remote(self) -> bool:
        return not isinstance(self.path, Path)

    def local_path(self) -> Path:
        """See `Store.path`."""
        return self.stored[0].path(self.stored[1]) if self.stored else Path(self.path)


@dataclass(frozen=True)
class Listing:
    place: str
    """A release with its number, or an absolute path."""
    fingerprint: str
    vocabulary: Vocabulary
    splits: dict[str, list[ShardFile]]
    labels: list[str] = field(default_factory=list)
    release: str | None = None
    tokenizer_files: list[Path] = field(default_factory=list)
    """All in one folder. One npz comes without them."""
    store: Store | None = None
    """Set only for a release."""

    def choose_split(self, split: str | None) -> str:
        """Unset: the only split that was exported, else train."""
        if split is None:
            return next(iter(self.splits)) if len(self.splits) == 1 else "train"
        if split not in self.splits:
            raise InputError(
                f'{self.place}: has no split "{split}". Ask for {" or ".join(self.splits)}.'
            )
        return split

    def label(self, source: int | None) -> str | None:
        if source is None:
            return None
        return self.labels[source] if self.labels else str(source)

    def files(self, split: str | None) -> list[ShardFile]:
        """Unset: those of every split."""
        names = self.splits if split is None else [self.choose_split(split)]
        return [file for name in names for file in self.splits[name]]
