"""The step that scores one tokenizer on one set."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tokenmill.evaluation.result import Score
from tokenmill.evaluation.sets import EvaluationSet
from tokenmill.steps import Outcome, Step, Workshop
from tokenmill.store import Artifact, Store, StoredFile
from tokenmill.store.records import FORMAT, Record
from tokenmill.tokenizer.stored import StoredTokenizer

SCORES = "scores.json"
EXAMPLES = "examples.json"


@dataclass(frozen=True)
class Scored:
    version: str
    score: Score
    examples: StoredFile
    definition: StoredFile
    """The tokenizer's."""

    def with_fields(self, **fields: object) -> "Scored":
        return replace(self, score=self.score.model_copy(update=fields))


@dataclass(frozen=True)
class ScoreStep(Step[Scored]):
    kind = "evaluate"
    code_version = 2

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
        shards = (*self.text.shards, *self.text.words)
        return [self.tokenizer.version, *(v for shard in shards for v in shard.versions)]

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
            "words": [shard.content for shard in self.text.words],
        }

    def build(self, shop: Workshop) -> Outcome:
        from tokenmill.evaluation.examples import SAMPLES, examples_of
        from tokenmill.evaluation.metrics import Tally, isolated_metrics
        from tokenmill.evaluation.segmenter import segmenter_for
        from tokenmill.tokenizer.sketch import Sketch

        segmenter = segmenter_for(shop.store, self.tokenizer.definition)
        sketch = self._sketch and Sketch(shop.store.read(self._sketch))
        tally, seen = Tally(segmenter), 0
        first: list[str] = []
        for documents in self.text.documents(shop):
            tally.add(documents)
            first += documents.texts[: SAMPLES - len(first)].to_pylist()
            if sketch:
                seen += sum(map(sketch.has_seen, documents.texts.to_pylist()))
        own_words = Counter(self.text.own_words(shop.store))
        scores = {
            **tally.metrics(self.tokenizer.vocab_size),
            **isolated_metrics(own_words or tally.words, segmenter),
            "own_words": bool(own_words),
            "seen_in_training": seen if sketch or self.held_out else None,
            "trained_on_set": seen > 0,
        }
        (shop.folder / SCORES).write_text(json.dumps({"format": FORMAT, **scores}, indent=1))
        examples = examples_of(first, tally, segmenter)
        (shop.folder / EXAMPLES).write_bytes(examples.model_dump_json().encode())
        return Outcome(scores)

    def open(self, store: Store, artifact: Artifact) -> Scored:
        labels = {"tokenizer": self.tokenizer.label, "set": self.text.name}
        score = Score.model_validate(
            {**labels, "language": self.text.language, **artifact.statistics}
        )
        return Scored(artifact.version, score, artifact.files[EXAMPLES], self.tokenizer.definition)
