"""The stage from a recipe's sources to one corpus."""

from collections import Counter
from dataclasses import dataclass

from tokenmill.context import Build, Context
from tokenmill.corpus.concat import ConcatStep, Corpus
from tokenmill.corpus.reading import Reading, ReadSource
from tokenmill.corpus.result import CorpusResult
from tokenmill.corpus.shards import SPLITS


@dataclass(frozen=True)
class BuiltCorpus(Corpus):
    sources: tuple[ReadSource, ...]
    """`Member.source` indexes these."""

    def result(self) -> CorpusResult:
        skipped = Counter(blank=0)
        for source in self.sources:
            for one in source.ingested:
                skipped.update(one.skipped)
        return CorpusResult(
            version=self.version,
            documents={split: self.documents(split) for split in SPLITS},
            bytes=sum(member.shard.bytes for member in self.members),
            shards=len(self.members),
            skipped=skipped,
        )


class CorpusStage:
    def __init__(self, context: Context) -> None:
        self._settings = context.recipe.corpus
        self._reading = Reading(context, context.recipe.sources, self._settings)

    def build(self, build: Build) -> BuiltCorpus | None:
        """None if the recipe has no sources."""
        sources = self._reading.read(build)
        if not sources:
            return None
        shards = tuple((i, shard) for i, source in enumerate(sources) for shard in source.shards)
        [corpus] = build([ConcatStep(shards, self._settings.holdout)])
        return BuiltCorpus(corpus.version, corpus.holdout, corpus.members, tuple(sources))
