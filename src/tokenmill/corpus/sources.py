"""From sources to their shards: for the corpus, and for evaluation sets."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tokenmill.core.errors import InputError
from tokenmill.corpus.cleaning import Cleaning
from tokenmill.corpus.ingest import Head, Ingested, IngestStep
from tokenmill.corpus.origins import Files, ShardOrigin, shard_origins, short
from tokenmill.corpus.scan import ScannedSource, read_options, scan_source
from tokenmill.corpus.shards import Shard
from tokenmill.execution.workspace import Build, Workspace
from tokenmill.io.files import File
from tokenmill.io.locations import SourceFiles
from tokenmill.io.parts import Part, pack, remote_part
from tokenmill.recipe.sources import CorpusSettings, Source, labels_of

_WORTH_A_LOOK = 10**9
"""Before a download larger than this, its first file is fetched alone and checked."""


@dataclass(frozen=True)
class ReadSource:
    source: Source
    label: str
    shards: tuple[Shard, ...]
    origins: tuple[ShardOrigin, ...]
    """One for each shard."""
    files: Files
    skipped: Counter[str]
    changed: Counter[str]
    commit: str | None
    """For a Hub dataset, the commit that was read."""
    words: tuple[Shard, ...] = ()
    """For a CoNLL-U set: each sentence's own words, a line each, as one document."""


class Reading:
    """Making one checks the sources. With no `settings` they are evaluation sets.

    Sets are never cleaned, so that their scores can be compared between recipes.
    """

    def __init__(
        self,
        workspace: Workspace,
        sources: Sequence[Source],
        settings: CorpusSettings | None = None,
    ) -> None:
        self._workspace, self._are_sets = workspace, settings is None
        self._holdout = settings.holdout if settings else None
        settings = settings or CorpusSettings()
        self._cleaning = Cleaning(
            settings.collapse_whitespace, settings.normalize, settings.min_chars
        )
        self._shard_bytes = round(settings.shard_mb * 1e6)
        self._labels = labels_of(sources)
        self._places = [
            SourceFiles(workspace, *pair) for pair in zip(sources, self._labels, strict=True)
        ]
        self._surveys = {
            index: self._survey(index, place.files_among({}))
            for index, place in enumerate(self._places)
            if not place.downloads
        }
        self._need_text([i not in self._surveys or self._surveys[i].has_text for i in self._all])

    @property
    def first_steps(self) -> list[IngestStep]:
        """Those that wait for no other: of local sources that are wanted whole."""
        return [step for steps in self._known_steps.values() for step in steps]

    @cached_property
    def _known_steps(self) -> dict[int, list[IngestStep]]:
        whole = [i for i in self._surveys if _head_of(self._places[i].source) is None]
        return {index: self._steps(index, self._surveys[index].parts) for index in whole}

    def read(self, build: Build) -> list[ReadSource]:
        parts = self._parts(build)
        whole = [i for i in self._all if _head_of(self._places[i].source) is None]
        steps = [self._known_steps.get(i) or self._steps(i, parts[i]) for i in whole]
        done = build([step for own in steps for step in own])
        read = []
        for index, place in enumerate(self._places):
            ingested = [one for one in done if one.source == index]
            if index not in whole:
                ingested = self._ingest_head(build, index, self._steps(index, parts[index]))
            one = ReadSource(
                place.source,
                self._labels[index],
                _shards_of(ingested),
                tuple(shard_origins(ingested)),
                [(part.name, short(part.sha256)) for one in ingested for part in one.parts],
                sum((Counter(one.skipped) for one in ingested), Counter()),
                sum((Counter(one.changed) for one in ingested), Counter()),
                place.commit,
            )
            if self._are_sets and all(part.format == "conllu" for part in parts[index]):
                one = replace(one, words=self._words(build, index, parts[index], one))
            self._warn_of_losses(one)
            read.append(one)
        self._need_text([bool(one.shards) for one in read])
        return read

    @property
    def _all(self) -> range:
        return range(len(self._places))

    def _survey(self, index: int, files: Sequence[File]) -> ScannedSource:
        source, label = self._places[index].source, self._labels[index]
        return scan_source(self._workspace, source, label, files, self._shard_bytes)

    def _parts(self, build: Build) -> list[list[Part]]:
        """Downloads what is wanted whole. The head of a remote source is read in place."""
        remote = [i for i in self._all if i not in self._surveys]
        fetched = [i for i in remote if _head_of(self._places[i].source) is None]
        for index in fetched:
            first, *others = self._places[index].downloads
            if sum(step.size for step in others) > _WORTH_A_LOOK and not first.find(
                self._workspace.store
            ):
                self._survey(index, build([first]))
        steps = [step for index in fetched for step in self._places[index].downloads]
        files = dict(zip((step.remote for step in steps), build(steps), strict=True))
        surveys = {i: self._survey(i, self._places[i].files_among(files)) for i in fetched}
        return [
            surveyed.parts
            if (surveyed := self._surveys.get(index) or surveys.get(index))
            else [remote_part(step.remote, place.source.format) for step in place.downloads]
            for index, place in enumerate(self._places)
        ]

    def _steps(self, index: int, parts: Sequence[Part]) -> list[IngestStep]:
        options, label = read_options(self._places[index].source), self._labels[index]
        stage = "sets" if self._are_sets else "ingest"
        fixed = options, self._cleaning, self._shard_bytes, index
        packs = pack(parts, self._shard_bytes)
        return [
            IngestStep(tuple(one), *fixed, f"{label} {n}", stage, self._holdout)
            for n, one in enumerate(packs)
        ]

    def _ingest_head(
        self, build: Build, index: int, steps: Sequence[IngestStep], head: Head | None = None
    ) -> list[Ingested]:
        """One step at a time, since each tells whether the next is needed."""
        head = head or _head_of(self._places[index].source) or Head()
        ingested: list[Ingested] = []
        for step in steps:
            ingested += build([replace(step, head=head)])
            if ingested[-1].full:
                break
            for shard in ingested[-1].shards:
                head = head.less(shard.documents, shard.bytes)
        return ingested

    def _words(
        self, build: Build, index: int, parts: Sequence[Part], read: ReadSource
    ) -> tuple[Shard, ...]:
        steps = [
            replace(s, options=replace(s.options, words=True)) for s in self._steps(index, parts)
        ]
        if _head_of(read.source) is None or not read.shards:
            return _shards_of(build(steps))
        sentences = Head(documents=sum(shard.documents for shard in read.shards))
        return _shards_of(self._ingest_head(build, index, steps, sentences))

    def _warn_of_losses(self, read: ReadSource) -> None:
        bad = {why: n for why, n in read.skipped.items() if why not in ("blank", "short")}
        if bad:
            reasons = ", ".join(f"{n:,} {why.replace('_', ' ')}" for why, n in bad.items())
            self._workspace.warn(
                f"{read.label}: skipped bad rows ({reasons}). Unset on_error to see the first."
            )
        if not read.shards:
            self._workspace.warn(f"{read.label}: has no text.")

    def _need_text(self, has_text: Sequence[bool]) -> None:
        empty = [index for index in self._all if not has_text[index]]
        if empty and (self._are_sets or len(empty) == len(has_text)):
            what = f"the set {self._labels[empty[0]]}" if self._are_sets else "the corpus"
            places = ", ".join(self._places[index].source.place for index in empty[:3])
            raise InputError(
                f"{places}: no text here, so {what} is empty. Check the path and text_field, "
                "and any of min_chars, max_mb and on_error that the recipe sets."
            )


def _head_of(source: Source) -> Head | None:
    if source.max_documents is None and source.max_mb is None:
        return None
    return Head(source.max_documents, None if source.max_mb is None else round(source.max_mb * 1e6))


def _shards_of(ingested: Sequence[Ingested]) -> tuple[Shard, ...]:
    return tuple(shard for one in ingested for shard in one.shards)
