"""`bigram_bits_per_byte`: how well a bigram model of the train split predicts each set.

Each language has its own model. Every tokenizer is scored on the same bootstrap samples of a set,
so the interval of a difference does not depend on how hard each document is.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import quantiles
from typing import TYPE_CHECKING, NamedTuple

from tokenmill.core.errors import InputError
from tokenmill.corpus.leaks import DecontaminateStep, PassagesStep
from tokenmill.corpus.sampling import ShardSample
from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.engines.bans import is_trusted, with_engine
from tokenmill.evaluation.metrics import Scored
from tokenmill.evaluation.sets import EvaluationSet
from tokenmill.evaluation.train_text import draw, encoded_batches, train_bytes
from tokenmill.execution.run import Run
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.recipe import EngineChoice
from tokenmill.store import Artifact, Store
from tokenmill.store.records import FORMAT, Record
from tokenmill.tokenizer.stored import StoredTokenizer

if TYPE_CHECKING:
    from tokenmill.engines.checked import Engine

MAX_BYTES = 100_000_000
"""The most text that one tokenizer's models count, in all the languages together."""
_BITS = "bits.json"
_DIGITS = 8
"""Processors differ in the last digits of a logarithm."""


class Bits(NamedTuple):
    """One tokenizer's bits per byte on one set."""

    value: float
    resampled: list[float]
    """The value on each bootstrap sample. It is empty if the set has a single document."""


def interval(resampled: Sequence[float]) -> tuple[float, float] | None:
    """Return the range that holds the middle 95% of the bootstrap's values."""
    if not resampled:
        return None
    low, *_, high = quantiles(resampled, n=40, method="inclusive")
    return round(low, _DIGITS), round(high, _DIGITS)


@dataclass(frozen=True)
class BigramStep(Step[list[Bits]]):
    """Counts one tokenizer's bigrams in one language, and scores that language's sets."""

    kind = "bigram"
    code_version = 1

    tokenizer: StoredTokenizer
    train: tuple[ShardSample, ...]
    sets: tuple[EvaluationSet, ...]
    engine: EngineChoice = "auto"

    @property
    def label(self) -> str:
        return f"{self.tokenizer.label} on {', '.join(text.name for text in self.sets)}"

    @property
    def size(self) -> int:
        shards = [shard for text in self.sets for shard in text.shards]
        return sum(shard.bytes for shard in (*shards, *(part.shard for part in self.train)))

    @property
    def needs(self) -> Sequence[str]:
        return [*super().needs, *(v for part in self.train for v in part.shard.versions)]

    def settings(self) -> Record:
        return {}

    def inputs(self) -> object:
        return {
            "tokenizer": self.tokenizer.definition.sha256,
            "train": [part.identity() for part in self.train],
            "sets": [[text.holdout, [s.content for s in text.shards]] for text in self.sets],
        }

    def is_valid(self, store: Store, artifact: Artifact) -> bool:
        return is_trusted(store, artifact, self.tokenizer.definition)

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.engines.checked import Engine

        return with_engine(
            lambda: Engine(context.store, self.tokenizer.definition, self.engine),
            lambda engine: self._score(context, engine),
        )

    def _score(self, context: BuildContext, engine: "Engine") -> Outcome:
        import numpy as np

        from tokenmill.engines.encoded import byte_offsets
        from tokenmill.evaluation.counts import GROUPS, resampled_ratios
        from tokenmill.evaluation.kneser_ney import BigramModel

        batches = encoded_batches(context, engine, self.train)
        model = BigramModel(batches, self.tokenizer.largest_id, self.tokenizer.vocab_size)
        found = []
        for text in self.sets if model else ():  # No document may be left to count.
            groups = np.zeros((GROUPS, 2))
            for batch in filter(len, text.documents(context)):
                rows = model.bits(engine.encode(batch.texts)), np.diff(byte_offsets(batch.texts))
                np.add.at(groups, batch.digests[:, 1] % GROUPS, np.column_stack(rows))
            groups = groups[groups[:, 1] > 0]
            resampled = resampled_ratios(groups) if len(groups) > 1 else []
            values = np.round([np.divide(*groups.sum(axis=0)), *resampled], _DIGITS).tolist()
            found.append(Bits(values[0], values[1:]))
        (context.folder / _BITS).write_text(json.dumps({"format": FORMAT, "sets": found}))
        return Outcome({}, {"engine": engine.name})

    def open(self, store: Store, artifact: Artifact) -> list[Bits]:
        return [Bits(*row) for row in json.loads(store.read(artifact.files[_BITS]))["sets"]]


class _PassagesStep(PassagesStep):
    group = "bigram"


class _DecontaminateStep(DecontaminateStep):
    group = "bigram"


class Bigrams:
    """The bits per byte of the tokenizers that have been measured."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.bits: dict[tuple[str, str], Bits] = {}
        """The bits by the tokenizer's label and the set's name."""

    def measure(
        self,
        corpus: BuiltCorpus,
        tokenizers: Sequence[StoredTokenizer],
        sets: Sequence[EvaluationSet],
    ) -> None:
        """Score the tokenizers on each set whose language the train split has."""
        engine: EngineChoice = "reference" if self._run.engine == "reference" else "auto"
        models = list(self._models(corpus, sets))
        steps = [BigramStep(own, *model, engine) for own in tokenizers for model in models]
        for step, result in zip(steps, self._run.try_each(steps), strict=True):
            label = step.tokenizer.label
            if isinstance(result, InputError):  # Its other scores do not need the train split.
                self._run.warn(f"{label} has no bigram_bits_per_byte. {result}")
            elif isinstance(result, Exception):
                raise result
            else:
                self.bits |= {(label, s.name): b for s, b in zip(step.sets, result, strict=False)}

    def added_to(self, scored: Iterable[Scored], baseline: str) -> list[Scored]:
        """Return the scores with their bits, and the difference from the tokenizer `baseline`."""
        return [item.with_fields(**self._fields(item, baseline)) for item in scored]

    def _fields(self, item: Scored, baseline: str) -> Record:
        label, name = item.score.tokenizer, item.score.set
        if (own := self.bits.get((label, name))) is None:
            return {}
        other = self.bits.get((baseline, name)) if label != baseline else None
        pairs = zip(own.resampled, other.resampled, strict=True) if other else ()
        return {
            "bigram_bits_per_byte": own.value,
            "bigram_bits_per_byte_interval": interval(own.resampled),
            "bigram_difference_interval": interval([a - b for a, b in pairs]),
        }

    def _models(
        self, corpus: BuiltCorpus, sets: Sequence[EvaluationSet]
    ) -> Iterator[tuple[tuple[ShardSample, ...], tuple[EvaluationSet, ...]]]:
        """Yield the text of each model, with the sets that it scores."""
        sizes = train_bytes(corpus)
        most = _even_share(MAX_BYTES, sizes.values())
        for language in sizes:
            if not (own := [text for text in sets if text.language == language]):
                continue
            drawn = draw(self._run, corpus, {language}, most)
            train = tuple(drawn.values())
            held_out = [
                replace(text, shards=tuple(drawn[shard].shard for shard in text.shards))
                for text in own
                if text.holdout is not None
            ]
            given = [text for text in own if text.holdout is None]
            unseen = self._without(train, given) if given else train
            models = [(train, held_out + given)]
            if unseen != train:
                models = [(train, held_out), (unseen, given)]
            yield from ((text, tuple(scored)) for text, scored in models if text and scored)

    def _without(
        self, train: Sequence[ShardSample], sets: Sequence[EvaluationSet]
    ) -> tuple[ShardSample, ...]:
        """Return the text without the documents that have a passage of the sets."""
        [index] = self._run.build([_PassagesStep(tuple(text.shards for text in sets))])
        steps = [
            _DecontaminateStep(part.shard, index.file, len(sets), f"shard {number}")
            for number, part in enumerate(train)
        ]
        shards = (cleaned.shard for cleaned, _ in self._run.build(steps))
        pairs = zip(train, shards, strict=True)
        return tuple(replace(part, shard=shard) for part, shard in pairs if shard.documents)


def _even_share(total: float, sizes: Collection[int]) -> float:
    """Return the most that one size may be. What a small one does not need goes to the others."""
    for number, size in enumerate(sorted(sizes)):
        if size > (share := total / (len(sizes) - number)):
            return share
        total -= size
    return max(sizes, default=0)
