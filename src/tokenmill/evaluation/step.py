"""The step that scores one tokenizer on one set."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tokenmill.engines.bans import is_trusted, with_engine
from tokenmill.evaluation.metrics import METRICS, Score, Scored, plugin_metrics
from tokenmill.evaluation.sets import EvaluationSet
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.recipe import EngineChoice
from tokenmill.store import Artifact, Store, StoredFile
from tokenmill.store.records import FORMAT, Record
from tokenmill.tokenizer.stored import StoredTokenizer

if TYPE_CHECKING:
    from tokenmill.corpus.shards import Documents
    from tokenmill.evaluation.segmenter import Segmenter


SCORES = "scores.json"
EXAMPLES = "examples.json"
# fmt: off
_STORED_ORDER = (
    "vocab_size", "documents", "words", "characters", "bytes", "tokens", "word_metrics_apply",
    "fertility", "fertility_interval", "continued_words", "bytes_per_token", "characters_per_token",
    "unknown_rate", "partial_character_rate", "round_trip", "vocabulary_use", "renyi_efficiency",
    "isolated_words", "isolated_fertility", "isolated_continued_words",
)
"""The first keys of scores.json. Another order would give the same scores another version."""
# fmt: on


@dataclass(frozen=True)
class ScoreStep(Step[Scored]):
    """Scores one tokenizer on one set, and keeps examples for the report."""

    kind = "evaluate"
    code_version = 2

    tokenizer: StoredTokenizer
    text: EvaluationSet
    held_out: bool
    """Whether the set is known to be held out from this tokenizer's training."""
    engine: EngineChoice = "auto"
    plugins: tuple[tuple[str, str], ...] = field(default_factory=plugin_metrics)
    """The name and version of each plug-in's metric, on the machine that started the run."""

    @property
    def label(self) -> str:
        return f"{self.tokenizer.label} on {self.text.name}"

    @property
    def size(self) -> int:
        return sum(shard.bytes for shard in self.text.shards)

    @property
    def is_threaded(self) -> bool:
        return self.engine != "reference" and not self.plugins

    @property
    def _sketch(self) -> StoredFile | None:
        return None if self.held_out else self.tokenizer.sketch

    @property
    def _plugin_record(self) -> Record:
        return {"plugins": dict(self.plugins)} if self.plugins else {}

    def settings(self) -> Record:
        return {"holdout": self.text.holdout, "held_out": self.held_out, **self._plugin_record}

    def inputs(self) -> object:
        return {
            "tokenizer": self.tokenizer.definition.sha256,
            "sketch": self._sketch and self._sketch.sha256,
            "shards": [shard.content for shard in self.text.shards],
            "words": [shard.content for shard in self.text.words],
        }

    def is_valid(self, store: Store, artifact: Artifact) -> bool:
        return is_trusted(store, artifact, self.tokenizer.definition)

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.evaluation.segmenter import Segmenter

        for name, version in self.plugins:
            METRICS.check_version(name, version)
        return with_engine(
            lambda: Segmenter(context.store, self.tokenizer.definition, self.engine),
            lambda segmenter: self._score(context, segmenter),
        )

    def _score(self, context: BuildContext, segmenter: "Segmenter") -> Outcome:
        from tokenmill.evaluation.counts import SAMPLES, SetCounter, examples_of
        from tokenmill.tokenizer.train.sketch import Sketch

        sketch = self._sketch and Sketch(context.store.read(self._sketch))
        seen = 0
        own_words = Counter(self.text.own_words(context.store))
        metrics = [name for name in _STORED_ORDER if name in METRICS] + list(dict(self.plugins))
        counter = SetCounter(
            segmenter, self.tokenizer.vocab_size, metrics, own_words, context.cores
        )
        first: list[str] = []

        def batches() -> Iterator["Documents"]:
            nonlocal seen
            for documents in self.text.documents(context):
                yield documents
                first.extend(documents.texts[: SAMPLES - len(first)].to_pylist())
                if sketch:
                    seen += int(sketch.has_seen(documents.texts).sum())

        counter.add(batches())
        scores = {
            **dict.fromkeys(_STORED_ORDER),
            **counter.finish(),
            "own_words": bool(own_words),
            "seen_in_training": seen if sketch or self.held_out else None,
            "trained_on_set": seen > 0,
        }
        # With the plug-ins' versions in it, a new title for the same values rebuilds the report.
        stored = {"format": FORMAT, **scores, **self._plugin_record}
        (context.folder / SCORES).write_text(json.dumps(stored, indent=1))
        examples = examples_of(first, counter, segmenter)
        (context.folder / EXAMPLES).write_bytes(examples.model_dump_json().encode())
        return Outcome(scores, {"engine": segmenter.engine.name})

    def open(self, store: Store, artifact: Artifact) -> Scored:
        labels = {"tokenizer": self.tokenizer.label, "set": self.text.name}
        score = Score.model_validate(
            {**labels, "language": self.text.language, **artifact.statistics}
        )
        examples, tokenizer = artifact.files[EXAMPLES], self.tokenizer
        return Scored(artifact.version, score, examples, tokenizer.definition, tokenizer.kind)
