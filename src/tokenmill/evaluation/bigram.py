"""`bigram_bits_per_byte`: how well a bigram model of the train split predicts each set.

Each language has its own model. Every tokenizer is scored on the same bootstrap samples of a set,
so the interval of a difference does not depend on how hard each document is.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import quantiles
from typing import TYPE_CHECKING, NamedTuple

from tokenmill.core.errors import InputError
from tokenmill.core.text import some
from tokenmill.corpus.leaks import DecontaminateStep, PassagesStep
from tokenmill.corpus.sampling import ShardSample
from tokenmill.corpus.shards import Documents
from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.evaluation.metrics import Scored
from tokenmill.evaluation.sets import EvaluationSet
from tokenmill.evaluation.train_text import (
    TrainTextStep,
    draw,
    held_out_of,
    in_families,
    train_bytes,
)
from tokenmill.execution.run import Run
from tokenmill.execution.steps import BuildContext
from tokenmill.recipe import EngineChoice
from tokenmill.store.records import Record
from tokenmill.tokenizer.stored import StoredTokenizer

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from tokenmill.engines.checked import Engine
    from tokenmill.engines.encoded import Texts

MAX_BYTES = 100_000_000
"""The most text that one tokenizer's models count, in all the languages together."""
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
class BigramStep(TrainTextStep[list[tuple[float, list[float]]]]):
    """Counts bigrams in one language, and gives each tokenizer's `Bits` on that language's sets."""

    kind = "bigram"
    code_version = 2

    sets: tuple[EvaluationSet, ...]

    @property
    def label(self) -> str:
        return f"{super().label} on {some([text.name for text in self.sets])}"

    @property
    def size(self) -> int:
        scored = sum(shard.bytes for text in self.sets for shard in text.shards)
        return super().size + scored * len(self.tokenizers)

    def inputs(self) -> Record:
        sets = [[text.holdout, [shard.content for shard in text.shards]] for text in self.sets]
        return super().inputs() | {"sets": sets}

    def measure(self, context: BuildContext, engine: "Engine", start: int) -> Iterator[list[Bits]]:
        from tokenmill.evaluation.kneser_ney import BigramModel, in_parts

        first, whole = self.tokenizers[start], None
        model = BigramModel.of(self.encoded(context, engine), first.largest_id, first.vocab_size)

        def bits(texts: "Texts") -> "NDArray[np.float64]":
            encoded = engine.encode(texts)
            return model.bits(in_parts(encoded, whole) if whole else encoded)

        sets = self.sets if model else ()  # No document may be left to count.
        yield [_per_byte(text.documents(context), bits) for text in sets]
        for own, parts in self.cuts(context.store, start):
            model = model.undone(parts, own.largest_id, own.vocab_size)
            whole = in_parts(whole, parts) if whole else parts
            yield [_per_byte(text.documents(context), bits) for text in sets]


def _per_byte(batches: Iterable[Documents], bits: "Callable[[Texts], NDArray[np.float64]]") -> Bits:
    """Sum the bits and the bytes of a set's documents, in the groups that the bootstrap draws."""
    import numpy as np

    from tokenmill.engines.encoded import byte_offsets
    from tokenmill.evaluation.counts import GROUPS, resampled_ratios

    groups = np.zeros((GROUPS, 2))
    for batch in filter(len, batches):
        rows = np.column_stack([bits(batch.texts), np.diff(byte_offsets(batch.texts))])
        np.add.at(groups, batch.digests[:, 1] % GROUPS, rows)
    groups = groups[groups[:, 1] > 0]
    resampled = resampled_ratios(groups) if len(groups) > 1 else []
    value, *others = np.round([np.divide(*groups.sum(axis=0)), *resampled], _DIGITS).tolist()
    return Bits(value, others)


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
        families: Mapping[str, str],
    ) -> None:
        """Score the tokenizers on each set whose language the train split has.

        Args:
            families: By label, a name that the tokenizers share which differ only in their size.
        """
        engine: EngineChoice = "reference" if self._run.engine == "reference" else "auto"
        models = list(self._models(corpus, sets))
        steps = [
            BigramStep(family, train, engine, scored)
            for family in in_families(tokenizers, families)
            for train, scored in models
        ]
        for step, result in zip(steps, self._run.try_each(steps), strict=True):
            if isinstance(result, InputError):  # The other scores do not need the train split.
                self._run.warn(f"{step.label}: there is no bigram_bits_per_byte. {result}")
                continue
            if isinstance(result, Exception):
                raise result
            for own, found in zip(step.tokenizers, result, strict=True):
                on_sets = zip(step.sets, found, strict=False)
                self.bits |= {(own.label, text.name): Bits(*bits) for text, bits in on_sets}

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
                replace(
                    text, shards=held_out_of(self._run, [drawn[shard] for shard in text.shards])
                )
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
