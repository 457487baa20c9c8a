"""The text that a tokenizer is trained on: documents drawn by hash, at a rate for each source."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING

from tokenmill.core.errors import InputError
from tokenmill.corpus.concat import Amount
from tokenmill.corpus.result import LanguageShare, SampleResult
from tokenmill.corpus.shards import LEVELS, LEVELS_TO_HALVE, THRESHOLDS, Shard
from tokenmill.corpus.stage import BuiltCorpus
from tokenmill.execution.steps import BuildContext
from tokenmill.recipe.sources import SampleSettings

if TYPE_CHECKING:
    from tokenmill.corpus.parquet import Documents

__all__ = ["Sample", "SampleResult", "ShardSample", "draw_sample"]


@dataclass(frozen=True)
class ShardSample:
    """What is drawn from the train split of one shard."""

    shard: Shard
    holdout: float
    level: int = 0

    def identity(self) -> object:
        """What a step that reads it puts in its key."""
        return [self.shard.content, float(self.holdout), self.level]

    def documents(self, context: BuildContext) -> Iterator["Documents"]:
        """Reports `shard.bytes` of progress as it goes."""
        from tokenmill.corpus.parquet import read_documents

        for documents in read_documents(context.store, self.shard):
            drawn = documents.where(documents.digests[:, 1] <= THRESHOLDS[self.level])
            yield drawn.split("train", self.holdout)
            context.advance(self.shard.bytes * len(documents) // self.shard.documents)


@dataclass(frozen=True)
class Sample:
    shards: tuple[ShardSample, ...]
    result: SampleResult


def draw_sample(corpus: BuiltCorpus, settings: SampleSettings) -> Sample:
    if not corpus.drawn:
        raise InputError(
            f"corpus.holdout: all {corpus.documents('validation')} documents fell into the "
            "validation split, so there is nothing to train on. Lower it, or add documents."
        )
    levels = _levels(corpus, settings)
    drawn = {source: corpus.drawn[source][level] for source, level in levels.items()}
    total = reduce(Amount.plus, drawn.values(), Amount())
    if not total.documents:
        raise InputError(
            f"tokenizer.sample_mb: no document falls in a sample of {settings.sample_mb:g} MB. "
            "Raise it, and give at least one source a weight above 0."
        )
    shards = tuple(
        ShardSample(member.shard, corpus.holdout, levels[member.source])
        for member in corpus.members
        if member.documents["train"] and member.source in levels
    )
    whole = _by_language(corpus, {source: amounts[0] for source, amounts in corpus.drawn.items()})
    taken = _by_language(corpus, drawn)
    shares = [
        LanguageShare(
            language=language,
            corpus_share=amount.characters / sum(one.characters for one in whole.values()),
            sample_share=taken.get(language, Amount()).characters / total.characters,
            sample_bytes=taken.get(language, Amount()).bytes,
        )
        for language, amount in whole.items()
    ]
    return Sample(
        shards, SampleResult(documents=total.documents, bytes=total.bytes, languages=shares)
    )


def _levels(corpus: BuiltCorpus, settings: SampleSettings) -> dict[int, int]:
    """The highest rates that keep the languages' shares, repeat no document and fit the budget."""
    characters: Counter[str | None] = Counter()
    for index, amounts in corpus.drawn.items():
        characters[corpus.sources[index].source.language] += amounts[0].characters
    exponent = 1 / settings.temperature - 1
    log_rates = {
        index: math.log2(source.weight) + exponent * math.log2(characters[source.language])
        for index in corpus.drawn
        if (source := corpus.sources[index].source).weight
    }
    highest = max(log_rates.values(), default=0)
    levels = {i: round((highest - rate) * LEVELS_TO_HALVE) for i, rate in log_rates.items()}
    while True:
        levels = {index: level for index, level in levels.items() if level < LEVELS}
        size = sum(corpus.drawn[index][level].bytes for index, level in levels.items())
        if size <= settings.sample_mb * 1e6:
            return levels
        levels = {index: level + 1 for index, level in levels.items()}


def _by_language(corpus: BuiltCorpus, amounts: Mapping[int, Amount]) -> dict[str | None, Amount]:
    summed: dict[str | None, Amount] = {}
    for index, amount in amounts.items():
        language = corpus.sources[index].source.language
        summed[language] = summed.get(language, Amount()).plus(amount)
    return summed
