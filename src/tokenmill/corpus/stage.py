"""The stages from sources to one corpus, `download_sources` and `build_corpus`, with results."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from pydantic import BaseModel, Field
from rich import filesize

from tokenmill.core.digests import digest_of_value
from tokenmill.core.results import JobResult, Lines, Result
from tokenmill.core.text import counted
from tokenmill.corpus.concat import ConcatStep, Corpus
from tokenmill.corpus.dataset import corpus_as_dataset, corpus_record, open_corpus
from tokenmill.corpus.dropped import record_of_drops
from tokenmill.corpus.filters.spread import Spread, summed
from tokenmill.corpus.filters.step import SourceFilter, prepare_filters
from tokenmill.corpus.funnel import Funnel
from tokenmill.corpus.origins import record_origins
from tokenmill.corpus.shards import SPLITS
from tokenmill.corpus.shrinkage import check_shrinkage
from tokenmill.corpus.sites import Sites, find_sites
from tokenmill.corpus.sources import IngestedSource, SourceReader, download
from tokenmill.execution.run import Run, StageResult
from tokenmill.io.files import File, with_members
from tokenmill.io.locations import SourceFiles, locate_sources
from tokenmill.io.remote.files import RemoteFile
from tokenmill.recipe import CorpusSettings, Source
from tokenmill.recipe.sources import labels_of
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record

if TYPE_CHECKING:
    from datasets import Dataset


class Downloads(NamedTuple):
    given: Sequence[Source]
    """The sources as the user gave them."""
    sources: Sequence[SourceFiles]
    files: Mapping[RemoteFile, File]


class DownloadResult(StageResult[Downloads]):
    """The files that were downloaded. Local files are read where they are, and not counted."""

    version: str
    """A hash of the downloaded files."""
    sources: list[str]
    """The label of each source."""
    files: int
    """The number of downloaded files. An archive counts as its members."""
    bytes: int
    """The size of the downloaded files."""

    def lines(self) -> Lines:
        yield "Sources", ", ".join(self.sources)
        yield "Downloads", f"{counted(self.files, 'file')}, {filesize.decimal(self.bytes)}"


@dataclass(frozen=True)
class BuiltCorpus(Corpus):
    """A corpus with the sources and settings that it was built from."""

    sources: tuple[IngestedSource, ...]
    """The sources after cleaning. `Member.source` is an index into them."""
    given: tuple[Source, ...]
    settings: CorpusSettings
    funnel: Funnel
    sites: Sites | None = None

    def record_origins(self, store: Store) -> Artifact:
        origins = [origin for source in self.sources for origin in source.origins]
        files = [source.files for source in self.sources]
        return record_origins(store, origins, files, record_of_drops(self.funnel))

    def as_record(self, store: Store) -> Record:
        """Return what `open_corpus` needs to open it without a release."""
        return {
            "corpus": self.version,
            "origins": self.record_origins(store).version,
            "labels": [[source.label, source.source.language] for source in self.sources],
        }


class FunnelRow(BaseModel):
    """What one cleaning step did to a source, as results show it."""

    step: str
    """The step: `read`, a filter's name, or a key of the recipe such as `dedup`."""
    dropped: dict[str, int]
    """The number of dropped documents for each reason."""
    rewritten: int = 0
    """The number of documents whose text the step changed."""
    changes: dict[str, int] = Field(default_factory=dict)
    """The number of changes of each kind, such as `email`. A document may have several."""
    left: int
    """The number of documents that the source has after the step."""
    spreads: list[Spread] = Field(default_factory=list)
    """For `language` and `quality`, how the documents are spread about each threshold."""

    def sentence(self) -> str:
        dropped = [f"dropped {reasons}"] if (reasons := _listed(self.dropped)) else []
        kinds = f" ({_listed(self.changes)})" if self.changes else ""
        rewritten = [f"rewrote {self.rewritten:,}{kinds}"] if self.rewritten else []
        return "; ".join([f"{self.left:,} after {self.step}", *dropped, *rewritten])


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{n:,} {what.replace('_', ' ')}" for what, n in counts.items() if n)


def funnel_of(funnel: Funnel, source: int) -> list[FunnelRow]:
    """Return what each step did to a source, from reading on."""
    read = funnel.ingested[source]
    own = [change for change in funnel.shard_changes if funnel.source_of[change.shard] == source]
    return [
        FunnelRow(step="read", dropped=read.skipped, left=read.documents),
        *(
            FunnelRow(
                step=row.step,
                dropped=dict(row.dropped.most_common()),
                rewritten=row.rewritten,
                changes=dict(row.changes.most_common()),
                left=row.left,
                spreads=summed(s for c in own if c.step == row.step for s in c.after.spreads),
            )
            for row in funnel.source_changes[source]
        ),
    ]


class SourceResult(Result):
    name: str
    """The source's label."""
    language: str | None
    documents: int
    """The number of its documents that are in the corpus."""
    bytes: int
    """The size of those documents as UTF-8."""
    commit: str | None
    """For a Hub dataset, the commit that was read."""
    funnel: list[FunnelRow] = Field(default_factory=list)
    """What each cleaning step did. It is empty if none ran."""

    def lines(self) -> Lines:
        at = f", at commit {self.commit[:12]}" if self.commit else ""
        size = filesize.decimal(self.bytes)
        yield "", f"{self.name}: {counted(self.documents, 'document')}, {size}{at}"
        yield from (("", f"  {row.sentence()}") for row in self.funnel)


class CorpusResult(StageResult[BuiltCorpus]):
    documents: dict[str, int]
    """The number of documents in each split."""
    bytes: int
    """The size of all the documents as UTF-8."""
    shards: int
    """The number of Parquet files that hold the documents."""
    skipped: dict[str, int]
    """The number of rows that were left out, by reason."""
    changed: dict[str, int]
    """The number of altered documents, under `normalized`, `collapsed` or a step's name."""
    sources: list[SourceResult]
    """What each source adds to the corpus."""
    contaminated: dict[str, int] = Field(default_factory=dict)
    """For each set, the documents that were dropped for being in it or having a passage of it."""
    sites: Sites | None = None
    """The sites with the most text, if a source keeps the field `url`."""

    @classmethod
    def of(cls, corpus: BuiltCorpus) -> "CorpusResult":
        sources = [
            SourceResult(
                name=source.label,
                language=source.source.language,
                documents=source.documents,
                bytes=sum(member.bytes for member in corpus.members if member.source == index),
                commit=source.commit,
                funnel=funnel_of(corpus.funnel, index) if any(corpus.funnel.source_changes) else [],
            )
            for index, source in enumerate(corpus.sources)
        ]
        return cls(
            version=corpus.version,
            documents={split: corpus.documents(split) for split in SPLITS},
            bytes=sum(source.bytes for source in sources),
            shards=len(corpus.members),
            skipped={"blank": 0, **sum((source.skipped for source in corpus.sources), Counter())},
            changed=sum((source.changed for source in corpus.sources), Counter()),
            sources=sources,
            contaminated=dict(corpus.funnel.contaminated),
            sites=corpus.sites,
        )

    def dataset(self, split: Literal["train", "validation"] | None = None) -> "Dataset":
        """Return its documents, as `open_corpus` does for a release."""
        store = self.provenance.store
        return corpus_as_dataset(store, self.details.as_record(store), split)

    def lines(self) -> Lines:
        line = f"{self.documents['train']:,} train and {self.documents['validation']:,} validation "
        line += f"documents, {filesize.decimal(self.bytes)} in {counted(self.shards, 'shard')}"
        yield "Corpus", line
        if len(self.sources) > 1 or self.sources[0].commit or self.sources[0].funnel:
            yield from super().lines()
        for heading, counts in (("Skipped", self.skipped), ("Cleaned", self.changed)):
            if reasons := _listed(counts):
                yield heading, reasons
        if self.sites and self.sites.count:
            first = (f"{s.site} {s.bytes / self.bytes:.0%}" for s in self.sites.largest[:3])
            yield "Sites", f"{self.sites.count:,}, with the most text from {', '.join(first)}"
        if self.contaminated:
            found = (
                f"{counted(n, 'document')} for {name}" for name, n in self.contaminated.items()
            )
            yield "Leaks", f"dropped {', '.join(found)}"


class CorpusRun(JobResult):
    """What the flow `build_corpus` returns."""

    name: str
    """The recipe's name, by which `open_corpus` finds the corpus."""
    store: str
    """The folder or URL of the store."""
    corpus: CorpusResult

    def dataset(self, split: Literal["train", "validation"] | None = None) -> "Dataset":
        """The same as `tokenmill.open_corpus(self.name, split, self.store)`."""
        return open_corpus(self.name, split, self.store)


def record_corpus(run: Run, name: str, corpus: CorpusResult) -> CorpusRun:
    """Let `open_corpus(name)` find the corpus. This makes no release, so NAME@latest stays."""
    store = run.store
    store.write_record(corpus_record(name), corpus.details.as_record(store))
    return CorpusRun(**run.runner.log.summary(), name=name, store=str(store), corpus=corpus)


def download_sources(run: Run, given: Sequence[Source]) -> DownloadResult:
    """Find the files of some sources, and download the remote ones into the store."""
    run = run.for_stage()
    located = locate_sources(run, given)
    files = download(run, located)
    stored = [file.stored for file in with_members(files.values()) if file.stored]
    result = DownloadResult(
        version=digest_of_value([file.sha256 for file in stored]),
        sources=[source.label for source in located],
        files=len(stored),
        bytes=sum(file.size for file in stored),
    )
    return run.finish(result, Downloads(given, located, files))


def build_corpus(
    run: Run, sources: Sequence[Source] | DownloadResult, settings: CorpusSettings
) -> CorpusResult:
    """Read, clean and concatenate some sources into a corpus of shards."""
    if isinstance(sources, DownloadResult):
        run, downloads = run.for_stage(sources), sources.details
        given = tuple(downloads.given)
    else:
        run, downloads, given = run.for_stage(), None, tuple(sources)
    located = downloads.sources if downloads else locate_sources(run, given)
    prepared = filters_of(run, given, settings)
    reader = SourceReader(run, located, settings)
    ingested = reader.read(downloads.files if downloads else download(run, located))
    funnel = Funnel(ingested)
    funnel.run(run, settings, prepared)
    funnel.check(run, "corpus")
    if settings.holdout:
        chats = settings.holdout if settings.chat_holdout is None else settings.chat_holdout
        funnel.split(run, settings.holdout, chats)
    ingested = funnel.sources()
    check_shrinkage(run, "corpus", funnel.sizes(), settings.max_shrink)
    shards = tuple((i, shard) for i, source in enumerate(ingested) for shard in source.shards)
    [listing] = run.build([ConcatStep(shards, settings.holdout)])
    corpus = BuiltCorpus(
        **vars(listing),
        sources=tuple(ingested),
        given=given,
        settings=settings,
        funnel=funnel,
        sites=find_sites(run, ingested),
    )
    return run.finish(CorpusResult.of(corpus), corpus)


def filters_of(
    run: Run, sources: Sequence[Source], settings: CorpusSettings
) -> list[list[SourceFilter]]:
    """Return each source's filters, or raise InputError if one cannot work."""
    pairs = zip(sources, labels_of(sources), strict=True)
    return [prepare_filters(run, settings, source, label) for source, label in pairs]
