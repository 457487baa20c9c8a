"""The step that scores one tokenizer on one set."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tokenmill.corpus.shards import Shard
from tokenmill.evaluation.result import Score
from tokenmill.steps import Outcome, Step, Workshop
from tokenmill.store import Artifact, Store, StoredFile
from tokenmill.store.records import Record
from tokenmill.tokenizer.stored import StoredTokenizer

if TYPE_CHECKING:
    from tokenmill.corpus.parquet import Documents

SCORES = "scores.json"
MAX_VALIDATION_DOCUMENTS = 10_000


@dataclass(frozen=True)
class EvaluationSet:
    name: str
    language: str | None
    shards: tuple[Shard, ...]
    holdout: float | None = None
    """If given, the set is the validation split of the shards. Otherwise it is all of them."""

    def documents(self, shop: Workshop) -> Iterator["Documents"]:
        from tokenmill.corpus.parquet import read_documents

        bound = self._highest_hash(shop.store)
        for shard in self.shards:
            for batch in read_documents(shop.store, shard):
                if self.holdout is None:
                    yield batch
                else:
                    held = batch.split("validation", self.holdout)
                    yield held.where(held.digests[:, 0] < bound)
                shop.advance(shard.bytes * len(batch) // shard.documents)

    def _highest_hash(self, store: Store) -> int:
        """The validation documents that are scored are those with a hash below this."""
        import numpy as np

        from tokenmill.corpus.parquet import read_digests

        lowest = np.empty(0, np.uint64)
        for shard in self.shards if self.holdout is not None else ():
            hashes = np.concatenate([lowest, read_digests(store, shard)[:, 0]])
            lowest = np.sort(hashes)[: MAX_VALIDATION_DOCUMENTS + 1]
        # Copies of the lowest document share its hash, and must not leave the set empty.
        full = len(lowest) > MAX_VALIDATION_DOCUMENTS
        return max(int(lowest[-1]), int(lowest[0]) + 1) if full else 2**64 - 1


@dataclass(frozen=True)
class Scored:
    version: str
    score: Score


@dataclass(frozen=True)
class ScoreStep(Step[Scored]):
    kind = "evaluate"
    code_version = 1

    tokenizer: StoredTokenizer
    text: EvaluationSet
    held_out: bool
    """The set is known to have been kept from this tokenizer's training."""

    @property
    def label(self) -> str:
        return f"{self.tokenizer.label} on {self.text.name}"

    @property
    def size(self) -> int:
        return sum(shard.bytes for shard in self.text.shards)

    @property
    def needs(self) -> Sequence[str]:
        return [self.tokenizer.version, *(shard.file.version for shard in self.text.shards)]

    @property
    def _sketch(self) -> StoredFile | None:
        return None if self.held_out else self.tokenizer.sketch

    def settings(self) -> Record:
        return {"holdout": self.text.holdout, "held_out": self.held_out}

    def inputs(self) -> object:
        return {
            "tokenizer": self.tokenizer.definition.sha256,
            "sketch": self._sketch and self._sketch.sha256,
            "shards": [shard.content for shard in self.text.shards],
        }

    def build(self, shop: Workshop) -> Outcome:
        from tokenmill.engines.checked import Engine
        from tokenmill.evaluation.metrics import Tally
        from tokenmill.tokenizer.sketch import Sketch

        reference = Engine(shop.store, self.tokenizer.definition, "reference").reference
        sketch = self._sketch and Sketch(shop.store.read(self._sketch))
        tally, seen = Tally(), 0
        for documents in self.text.documents(shop):
            tally.add(documents.texts, reference)
            if sketch:
                seen += sum(map(sketch.has_seen, documents.texts.to_pylist()))
        scores = {
            "vocab_size": self.tokenizer.vocab_size,
            "documents": tally.documents,
            "words": tally.words,
            "bytes": tally.bytes,
            "tokens": tally.tokens,
            "fertility": tally.tokens / tally.words,
            "continued_words": tally.continued / tally.words,
            "seen_in_training": seen if sketch or self.held_out else None,
            "trained_on_set": seen > 0,
        }
        (shop.folder / SCORES).write_text(json.dumps(scores, indent=1))
        return Outcome(scores)

    def open(self, store: Store, artifact: Artifact) -> Scored:
        labels = {"tokenizer": self.tokenizer.label, "set": self.text.name}
        score = Score.model_validate(
            {**labels, "language": self.text.language, **artifact.statistics}
        )
        return Scored(artifact.version, score)
