"""Reads a release's documents, each with its place, its kept fields and its number."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from tokenmill.corpus.concat import read_listing
from tokenmill.corpus.origins import ShardOrigin, read_origins
from tokenmill.corpus.shards import SPLITS, Documents, Shard, fields_of, held_out
from tokenmill.store import Store
from tokenmill.store.releases import Release, intact_part
from tokenmill.tokens.steps import INDEX

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_BEFORE, _EXCERPT = 60, 200


class ReleasedDocument(BaseModel):
    """One document of a release."""

    source: str
    file: str
    """The name of the document's file within its source."""
    row: int
    """The document's row in that file, from 1."""
    split: str
    number: int | None
    """Its number in the split, as `inspect --doc` and the reader count. None if it has no token."""
    fields: dict[str, Any]
    """The document's kept fields."""
    text: str
    """The text, or the part of it that matters, with "..." where it was cut."""

    @property
    def place(self) -> str:
        number = "" if self.number is None else f" ({self.split} {self.number})"
        fields = (f"{name} {value}" for name, value in self.fields.items() if value is not None)
        shown = (excerpt(field, 0) for field in fields)
        return ", ".join([f"{self.source}: {self.file}", f"row {self.row}{number}", *shown])


def excerpt(text: str, at: int) -> str:
    """Return a short part of a text that shows the character at `at`."""
    start = max(0, min(at - _BEFORE, len(text) - _EXCERPT))
    end = start + _EXCERPT
    return "..." * (start > 0) + text[start:end] + "..." * (end < len(text))


@dataclass(frozen=True)
class ReleasedShard:
    """A shard of a release's corpus."""

    store: Store
    release: Release
    shard: Shard
    source: str
    origin: ShardOrigin
    holdout: float
    first: dict[str, int]
    """The number of the shard's first document in each split."""
    incomplete: str | None
    """The version of the shard's tokens, if some of its documents gave none."""

    def documents(
        self, choose: Callable[[Documents], "NDArray[np.bool_]"]
    ) -> Iterator[tuple[int, Iterator[ReleasedDocument]]]:
        """Yield, for each batch, how many documents are chosen, and those documents.

        A document is put together only if it is asked for, which must be before the next batch.
        """
        import numpy as np

        from tokenmill.corpus.parquet import read_documents

        for version in self.shard.versions:
            intact_part(self.store, self.release, version)
        first, without_tokens = dict(self.first), self._without_tokens()
        for batch in read_documents(self.store, self.shard, fields=True):
            held, numbers = held_out(batch.digests, self.holdout), np.full(len(batch), -1)
            has_tokens = ~np.isin(batch.positions, without_tokens)
            for split, here in zip(SPLITS, (~held & has_tokens, held & has_tokens), strict=True):
                numbers[here] = first[split] + np.arange(here.sum())
                first[split] += int(here.sum())
            chosen = choose(batch).nonzero()[0].tolist()
            yield len(chosen), (self._document(batch, n, held[n], numbers[n]) for n in chosen)

    def _document(self, batch: Documents, index: int, held: bool, number: int) -> ReleasedDocument:
        file, row = self.origin.locate(batch, index)
        return ReleasedDocument(
            source=self.source,
            file=file,
            row=row,
            split=SPLITS[int(held)],
            number=None if number < 0 else int(number),
            fields=fields_of(batch, index),
            text=batch.texts[index].as_py(),
        )

    def _without_tokens(self) -> list[int]:
        if not self.incomplete:
            return []
        from tokenmill.tokens.npz import DROPPED

        file = intact_part(self.store, self.release, self.incomplete).files[DROPPED]
        return list(json.loads(self.store.read(file))["positions"])


def released_shards(store: Store, release: Release) -> list[ReleasedShard]:
    """Return the shards of a release's corpus in order, without reading any."""
    if "corpus" not in release.parts:
        return []
    corpus = read_listing(store, intact_part(store, release, release.parts["corpus"]))
    counts, versions = [member.documents for member in corpus.members], {}
    if "tokens" in release.parts:
        index = store.read(intact_part(store, release, release.parts["tokens"]).files[INDEX])
        counts = [dict.fromkeys(SPLITS, 0) for _ in corpus.members]
        for split, entries in json.loads(index)["splits"].items():
            for entry in entries:
                counts[entry["corpus_shard"]][split] = entry["documents"]
                versions[entry["corpus_shard"]] = entry["file"]["version"]
    shards, first = [], dict.fromkeys(SPLITS, 0)
    for n, (member, origin) in enumerate(
        zip(corpus.members, read_origins(store, release), strict=True)
    ):
        place = release.labels[member.source], origin, corpus.holdout
        incomplete = None if counts[n] == member.documents else versions.get(n)
        shards.append(ReleasedShard(store, release, member.shard, *place, first, incomplete))
        first = {split: first[split] + counts[n][split] for split in SPLITS}
    return shards
