"""The step that lists every source's shards as one corpus. It copies no text."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from tokenmill.corpus.shards import SPLITS, Shard
from tokenmill.steps import Outcome, Step, Workshop
from tokenmill.store import Artifact, Store, StoredFile
from tokenmill.store.records import Record

LISTING = "corpus.json"


@dataclass(frozen=True)
class Member:
    """A shard in its place in a corpus."""

    source: int
    shard: Shard
    documents: dict[str, int]
    """By split."""


@dataclass(frozen=True)
class Corpus:
    version: str
    holdout: float
    members: tuple[Member, ...]

    def documents(self, split: str) -> int:
        return sum(member.documents[split] for member in self.members)


@dataclass(frozen=True)
class ConcatStep(Step[Corpus]):
    kind = "concat"
    code_version = 1

    shards: tuple[tuple[int, Shard], ...]
    """Each with the position of its source."""
    holdout: float

    @property
    def size(self) -> int:
        return sum(shard.bytes for _, shard in self.shards)

    @property
    def needs(self) -> Sequence[str]:
        return [shard.file.version for _, shard in self.shards]

    def settings(self) -> Record:
        return {"holdout": float(self.holdout)}

    def inputs(self) -> object:
        return [[source, shard.file.version, shard.file.name] for source, shard in self.shards]

    def build(self, shop: Workshop) -> Outcome:
        members = []
        for source, shard in self.shards:
            held = self._held_out(shop.store, shard)
            counts = dict(zip(SPLITS, (shard.documents - held, held), strict=True))
            members.append(Member(source, shard, counts))
            shop.advance(shard.bytes)
        listing = {"holdout": self.holdout, "shards": [asdict(member) for member in members]}
        (shop.folder / LISTING).write_text(json.dumps(listing, indent=1))
        corpus = Corpus("", self.holdout, tuple(members))
        return Outcome({"documents": {split: corpus.documents(split) for split in SPLITS}})

    def _held_out(self, store: Store, shard: Shard) -> int:
        """Remembered, so that a corpus that grew reads only its new shards."""
        from tokenmill.corpus.parquet import held_out, read_digests

        topic = ["held out", self.code_version, shard.content, self.holdout]
        memo = store.recall(topic)
        if not memo:
            memo = {"documents": int(held_out(read_digests(store, shard), self.holdout).sum())}
            store.remember(topic, memo)
        return int(memo["documents"])

    def open(self, store: Store, artifact: Artifact) -> Corpus:
        return open_corpus(store, artifact)


def open_corpus(store: Store, artifact: Artifact) -> Corpus:
    listing = json.loads(store.read(artifact.files[LISTING]))
    members = []
    for entry in listing["shards"]:
        shard = Shard(**{**entry["shard"], "file": StoredFile(**entry["shard"]["file"])})
        members.append(Member(**{**entry, "shard": shard}))
    return Corpus(artifact.version, listing["holdout"], tuple(members))
