"""The stage from a recipe's sources to one corpus."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tokenmill.corpus.concat import ConcatStep, Corpus
from tokenmill.corpus.dedup import DedupStep
from tokenmill.corpus.ingest import IngestStep
from tokenmill.corpus.origins import record_origins
from tokenmill.corpus.result import CorpusResult, SourceResult
from tokenmill.corpus.shards import SPLITS, Shard
from tokenmill.corpus.shrinkage import check_shrinkage
from tokenmill.corpus.sources import Reading, ReadSource
from tokenmill.execution.workspace import Build, Workspace
from tokenmill.store import Artifact, Store


@dataclass(frozen=True)
class BuiltCorpus(Corpus):
    sources: tuple[ReadSource, ...]
    """`Member.source` indexes these."""

    def record_origins(self, store: Store) -> Artifact:
        origins = [origin for source in self.sources for origin in source.origins]
        return record_origins(store, origins, [source.files for source in self.sources])

    def result(self) -> CorpusResult:
        sources = [
            SourceResult(
                name=read.label,
                language=read.source.language,
                documents=sum(shard.documents for shard in read.shards),
                bytes=sum(member.bytes for member in self.members if member.source == index),
                commit=read.commit,
            )
            for index, read in enumerate(self.sources)
        ]
        return CorpusResult(
            version=self.version,
            documents={split: self.documents(split) for split in SPLITS},
            bytes=sum(source.bytes for source in sources),
            shards=len(self.members),
            skipped={"blank": 0, **sum((read.skipped for read in self.sources), Counter())},
            changed=sum((read.changed for read in self.sources), Counter()),
            sources=sources,
        )


class CorpusStage:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._settings = workspace.recipe.corpus
        self._reading = Reading(workspace, workspace.recipe.sources, self._settings)

    @property
    def first_steps(self) -> list[IngestStep]:
        return self._reading.first_steps

    def build(self, build: Build) -> BuiltCorpus | None:
        """None if the recipe has no sources."""
        sources = self._reading.read(build)
        if not sources:
            return None
        if self._settings.dedup:
            [masked] = build([DedupStep(tuple(s for source in sources for s in source.shards))])
            in_order = iter(masked)
            sources = [_deduplicated(source, in_order) for source in sources]
        check_shrinkage(self._workspace, sources)
        shards = tuple((i, shard) for i, source in enumerate(sources) for shard in source.shards)
        [corpus] = build([ConcatStep(shards, self._settings.holdout)])
        return BuiltCorpus(**vars(corpus), sources=tuple(sources))


def _deduplicated(source: ReadSource, masked: Iterator[Shard]) -> ReadSource:
    """The source with its shards' masks on, less any shard that is all copies."""
    pairs = [(next(masked), origin) for origin in source.origins]
    copies = sum(s.documents for s in source.shards) - sum(s.documents for s, _ in pairs)
    return replace(
        source,
        shards=tuple(shard for shard, _ in pairs if shard.documents),
        origins=tuple(origin for shard, origin in pairs if shard.documents),
        skipped=source.skipped + Counter(duplicate=copies),
    )
