"""The step that scores one tokenizer on one set."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tokenmill.engines.bans import REFERENCE, reason_for_ban
from tokenmill.evaluation.score import Score
from tokenmill.evaluation.sets import EvaluationSet
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.recipe import EngineChoice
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
    engine: EngineChoice = "auto"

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

    def trusts(self, store: Store, artifact: Artifact) -> bool:
        engine = artifact.notes.get("engine", REFERENCE)
        return reason_for_ban(store, engine, self.tokenizer.definition.sha256) is None

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.engines.checked import MismatchError

        try:
            return self._score(context)
        except MismatchError:  # That engine is now banned.
            return self._score(context)

    def _score(self, context: BuildContext) -> Outcome:
        from tokenmill.evaluation.examples import SAMPLES, BareWords, examples_of
        from tokenmill.evaluation.metrics import Isolated, Tally
        from tokenmill.evaluation.segmenter import Segmenter
        from tokenmill.tokenizer.sketch import Sketch

        segmenter = Segmenter(context.store, self.tokenizer.definition, self.engine)
        sketch = self._sketch and Sketch(context.store.read(self._sketch))
        isolated, bare, seen = Isolated(segmenter), BareWords(), 0
        own_words = Counter(self.text.own_words(context.store))
        isolated.add(own_words)
        tally = Tally(segmenter, bare.add, *([] if own_words else [isolated.add]))
        first: list[str] = []
        for documents in self.text.documents(context):
            tally.add(documents)
            first += documents.texts[: SAMPLES - len(first)].to_pylist()
            if sketch:
                seen += sum(map(sketch.has_seen, documents.texts.to_pylist()))
        tally.hand_words_over()
        scores = {
            **tally.metrics(self.tokenizer.vocab_size),
            **isolated.metrics(),
            "own_words": bool(own_words),
            "seen_in_training": seen if sketch or self.held_out else None,
            "trained_on_set": seen > 0,
        }
        (context.folder / SCORES).write_text(json.dumps({"format": FORMAT, **scores}, indent=1))
        examples = examples_of(first, tally, bare, segmenter)
        (context.folder / EXAMPLES).write_bytes(examples.model_dump_json().encode())
        return Outcome(scores, {"engine": segmenter.engine.name})

    def open(self, store: Store, artifact: Artifact) -> Scored:
        labels = {"tokenizer": self.tokenizer.label, "set": self.text.name}
        score = Score.model_validate(
            {**labels, "language": self.text.language, **artifact.statistics}
        )
        return Scored(artifact.version, score, artifact.files[EXAMPLES], self.tokenizer.definition)
