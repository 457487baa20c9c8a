"""From the files of some sources to their shards: for the corpus, and for evaluation sets."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO

from tokenmill.core.errors import DocumentTooLongError, InputError
from tokenmill.core.registry import READERS
from tokenmill.core.text import counted, some
from tokenmill.corpus.cleaning import Cleaning, RowFilter
from tokenmill.corpus.ingest import IngestResult, IngestStep, ReadLimit, text_bytes
from tokenmill.corpus.origins import FileHashes, ShardOrigin, shard_origins, short_hash
from tokenmill.corpus.shards import Documents, Shard
from tokenmill.execution.run import Run
from tokenmill.io.files import File, with_members
from tokenmill.io.locations import SourceFiles, download_files
from tokenmill.io.parts import Part, detect_content, open_raw, pack_parts, remote_part
from tokenmill.io.readers import NOT_PAGES, ReadOptions, get_reader
from tokenmill.io.remote.files import RemoteFile
from tokenmill.io.scan import ScanCache, check_sha256, digests_of, scan_text_files
from tokenmill.io.signatures import binary_error
from tokenmill.io.unused_settings import unused_in_source
from tokenmill.recipe.sources import CorpusSettings, Source
from tokenmill.store import Store

_LARGE_DOWNLOAD = 10**9
_LARGE_DOCUMENT = 1_000_000
_PLAIN_BYTES = 256_000_000


@dataclass(frozen=True)
class IngestedSource:
    """A source, with the shards that its files were read into."""

    source: Source
    label: str
    shards: tuple[Shard, ...]
    origins: tuple[ShardOrigin, ...]
    """The origin of each shard."""
    files: FileHashes
    skipped: Counter[str]
    changed: Counter[str]
    commit: str | None
    """For a Hub dataset, the commit that was read."""
    words: tuple[Shard, ...] = ()
    """For a CoNLL-U set: each sentence's own words, a line each, as one document."""
    is_cut_short: bool = False
    """Whether `max_mb` or `max_documents` ended the reading."""
    fields: frozenset[str] = frozenset()
    """The kept fields that have a value in any document."""

    @property
    def documents(self) -> int:
        return sum(shard.documents for shard in self.shards)


@dataclass(frozen=True)
class ScannedSource:
    parts: list[Part]
    has_text: bool


def download(run: Run, sources: Sequence[SourceFiles]) -> dict[RemoteFile, File]:
    """Download the remote sources that are read in full.

    The first file of a large source is checked first, so a wrong `text_field` costs little.
    """
    complete = [source for source in sources if source.downloads and not source.is_read_in_place]
    for source in complete:
        first, *others = source.downloads
        if sum(step.size for step in others) > _LARGE_DOWNLOAD and not first.find(run.store):
            shard_bytes = round(CorpusSettings().shard_mb * 1e6)
            files = run.build([first])
            scan_source(run, source.source, source.label, files, shard_bytes)
    return download_files(run, complete)


class SourceReader:
    """Ingests sources into shards. Making it hashes and checks the local files.

    With no `settings` the sources are evaluation sets. Those are never cleaned, so that their
    scores can be compared between recipes. Nothing is reused from a temporary store, so for that
    no file is hashed, and a small source's shards are not compressed.
    """

    def __init__(
        self, run: Run, sources: Sequence[SourceFiles], settings: CorpusSettings | None = None
    ) -> None:
        self._run, self.sources, self.settings = run, sources, settings
        settings = settings or CorpusSettings()
        self._cleaning = cleaning_of(settings)
        self._shard_bytes = round(settings.shard_mb * 1e6)
        self._require_text([bool(s.downloads) or self._scan(s, {}).has_text for s in sources])

    @property
    def first_steps(self) -> list[IngestStep]:
        """The steps that wait for no other: those of local sources that are read in full."""
        return [
            step
            for index, source in enumerate(self.sources)
            if not (source.downloads or source.is_limited)
            for step in self.steps(index, {})
        ]

    def read(self, downloaded: Mapping[RemoteFile, File]) -> list[IngestedSource]:
        """Ingest every source. `downloaded` is what `download` returned for them."""
        steps = [self.steps(index, downloaded) for index in range(len(self.sources))]
        complete = [own for own, s in zip(steps, self.sources, strict=True) if not s.is_limited]
        outputs = self._run.build([step for own in complete for step in own])
        return self.finish(
            self._ingest_up_to(_limit_of(files.source), own)
            if files.is_limited
            else [output for output in outputs if output.source == index]
            for index, (files, own) in enumerate(zip(self.sources, steps, strict=True))
        )

    def finish(self, outputs: Iterable[Sequence[IngestResult]]) -> list[IngestedSource]:
        """Return the sources, given what each one's `steps` gave. Warn of what was not read."""
        results = []
        for index, (files, ingested) in enumerate(zip(self.sources, outputs, strict=True)):
            own = self.steps(index, {})  # They are made already, so no download is needed.
            result = IngestedSource(
                files.source,
                files.label,
                _shards_of(ingested),
                tuple(shard_origins(ingested)),
                [
                    (part.name, short_hash(part.sha256))
                    for output in ingested
                    for part in output.parts
                ],
                sum((Counter(output.skipped) for output in ingested), Counter()),
                sum((Counter(output.changed) for output in ingested), Counter()),
                files.commit,
                is_cut_short=any(output.full for output in ingested),
                fields=frozenset(name for output in ingested for name in output.fields),
            )
            formats = {part.format for step in own for part in step.parts}
            if self.settings is None and formats == {"conllu"}:
                result = replace(result, words=self._words(files, own, result.shards))
            self._warn_of_lost_text(result)
            absent = [name for name in files.source.keep_fields if name not in result.fields]
            if absent and result.shards:
                self._run.warn(
                    f"{files.label}: keep_fields: no document has {some(absent)}. Check the names."
                )
            parts, folder = (part for step in own for part in step.parts), self._run.folder
            self._run.warn(*unused_in_source(files, parts, folder, is_set=not self.settings))
            results.append(result)
        self._require_text([bool(result.shards) for result in results])
        return results

    def _scan(self, files: SourceFiles, downloaded: Mapping[RemoteFile, File]) -> ScannedSource:
        training = self.settings is not None

        def scan() -> ScannedSource:
            found = files.select(self._run, files.files(downloaded), training=training)
            return scan_source(self._run, files.source, files.label, found, self._shard_bytes)

        return self._run.once(("scan", files, self._shard_bytes, training), scan)

    def steps(self, index: int, downloaded: Mapping[RemoteFile, File]) -> list[IngestStep]:
        """Return the steps that read one of the sources."""
        key = "ingest", self.sources[index], index, self.settings
        return self._run.once(key, partial(self._make_steps, index, downloaded))

    def _make_steps(self, index: int, downloaded: Mapping[RemoteFile, File]) -> list[IngestStep]:
        files, settings = self.sources[index], self.settings
        parts: Sequence[Part]
        if files.is_read_in_place:
            remotes = [step.remote for step in files.downloads]
            remotes = files.select(self._run, remotes, training=settings is not None)
            parts = [remote_part(remote, files.source.format) for remote in remotes]
        else:
            parts = self._scan(files, downloaded).parts
        options = read_options(files.source)
        if settings and settings.exclude and settings.exclude.sites:
            options = _with_url(options, parts)
        shared = options, self._cleaning, self._shard_bytes, index
        stage, holdout = ("ingest", settings.holdout) if settings else ("sets", None)
        compress = not self._run.store.is_temporary or sum(map(text_bytes, parts)) > _PLAIN_BYTES
        step = partial(IngestStep, group=stage, holdout=holdout, compress=compress)
        return [
            step(tuple(packed), *shared, f"{files.label} {number}")
            for number, packed in enumerate(pack_parts(parts, self._shard_bytes))
        ]

    def _ingest_up_to(self, limit: ReadLimit, steps: Sequence[IngestStep]) -> list[IngestResult]:
        """Run one step at a time, since each shows whether the next is needed."""
        ingested: list[IngestResult] = []
        for step in steps:
            ingested += self._run.build([replace(step, head=limit)])
            if ingested[-1].full:
                break
            for shard in ingested[-1].shards:
                limit = limit.minus(shard.documents, shard.bytes)
        return ingested

    def _words(
        self, files: SourceFiles, steps: Sequence[IngestStep], sentences: Sequence[Shard]
    ) -> tuple[Shard, ...]:
        steps = [replace(step, options=replace(step.options, words=True)) for step in steps]
        if not (files.is_limited and sentences):
            return _shards_of(self._run.build(steps))
        limit = ReadLimit(documents=sum(shard.documents for shard in sentences))
        return _shards_of(self._ingest_up_to(limit, steps))

    def _warn_of_lost_text(self, source: IngestedSource) -> None:
        usual = "blank", "short", *NOT_PAGES
        bad = {why: n for why, n in source.skipped.items() if why not in usual}
        if pages := bad.pop("not_utf8", 0):
            self._run.warn(
                f"{source.label}: skipped {counted(pages, 'page')} with bytes that are not UTF-8."
            )
        if bad:
            reasons = ", ".join(f"{n:,} {why.replace('_', ' ')}" for why, n in bad.items())
            fix = " Unset on_error to see the first." if source.source.on_error == "skip" else ""
            self._run.warn(f"{source.label}: skipped bad rows ({reasons}).{fix}")
        if not source.shards:
            self._run.warn(f"{source.label}: has no text.")

    def _require_text(self, has_text: Sequence[bool]) -> None:
        """Every set needs text. A corpus needs it in at least one source."""
        empty = [source for source, has in zip(self.sources, has_text, strict=True) if not has]
        if empty and (self.settings is None or len(empty) == len(has_text)):
            what = "the corpus" if self.settings else f"the set {empty[0].label}"
            places = ", ".join(files.place for files in empty[:3])
            raise InputError(
                f"{places}: no text here, so {what} is empty. Check the path and text_field, "
                "and any of min_chars, max_mb and on_error that the recipe sets."
            )


def _with_url(options: ReadOptions, parts: Sequence[Part]) -> ReadOptions:
    """Return options that keep each page's URL. The readers of pages do so by default."""
    kept, formats = options.keep_fields, {part.format for part in parts}
    if "url" in kept or (not kept and formats <= {"html", "warc", "wet", "wikiextractor"}):
        return options
    return replace(
        options, keep_fields=(*dict.fromkeys([*kept, "url", "meta.url", "metadata.url"]),)
    )


def cleaning_of(settings: CorpusSettings) -> Cleaning:
    return Cleaning(settings.collapse_whitespace, settings.normalize, settings.min_chars)


def _limit_of(source: Source) -> ReadLimit:
    return ReadLimit(
        source.max_documents, None if source.max_mb is None else round(source.max_mb * 1e6)
    )


def _shards_of(ingested: Sequence[IngestResult]) -> tuple[Shard, ...]:
    return tuple(shard for output in ingested for shard in output.shards)


def read_options(source: Source) -> ReadOptions:
    """Return the source's settings that readers use."""
    return ReadOptions(
        source.text_field,
        source.unit or "file",
        source.encoding,
        source.on_error,
        field=source.field,
        keep_fields=source.keep_fields,
    )


def scan_source(
    run: Run, source: Source, label: str, files: Sequence[File], shard_bytes: int
) -> ScannedSource:
    """Hash the files, read the source's first document, and return its parts."""
    options, files = (
        replace(read_options(source), streamed=run.store.is_temporary),
        with_members(files),
    )
    topic = [str(run.folder), source.model_dump(exclude={"name", "language", "weight"})]
    with ScanCache(run, topic) as cache:
        scans = scan_text_files(cache, run.store, files, source.format, options, shard_bytes)
        parts = [part for found in scans for part in found]
        binary = [file for file, found in zip(files, scans, strict=True) if not found]
        if source.sha256:
            _check_sha256(cache, [file for file in files if not file.origin], source.sha256)
        for file in binary:
            if not file.listed:
                with open_raw(file.path, file.stored, run.store) as raw:
                    raise binary_error(file.location, detect_content(file, raw, None, None).head)
        _warn_of_large_documents(run, parts, source)
        firsts = ((file, found[0]) for file, found in zip(files, scans, strict=True) if found)
        has_text = any(_has_text(cache, file, part, options) for file, part in firsts)
    if binary:
        run.warn(f"{label}: left out binary files: {some([f.name for f in binary])}.")
    formats = {part.format.replace("jsonl", "json") for part in parts if part.size}
    if source.field and not any("field" in get_reader(name).options for name in formats):
        run.warn(f"{label}: field has no effect, since it is for JSON files. Remove it.")
    if len(formats) > 1:
        run.warn(
            f"{label}: mixes {' and '.join(sorted(formats))} files, and all are read. "
            "If some are not corpus text, narrow the path with a glob."
        )
    return ScannedSource(parts, has_text)


def _check_sha256(cache: ScanCache, files: Sequence[File], expected: str) -> None:
    for file, digest in zip(files, digests_of(cache, files), strict=True):
        check_sha256(file, digest, expected)


def _has_text(cache: ScanCache, file: File, part: Part, options: ReadOptions) -> bool:
    key = f"has text:{part.format}{READERS.plugin_version(part.format) or ''}"
    return cache.get(file, lambda *_: (key, partial(_has_document, part, options)))


def _has_document(part: Part, options: ReadOptions, file: BinaryIO) -> bool:
    row_filter = RowFilter(replace(options, head_only=True))
    found = next(row_filter.documents(part, file), None) is not None
    if not found and row_filter.first_failure and row_filter.first_failure[1].reason == "no_field":
        raise part.row_error(*row_filter.first_failure)  # Do not skip every row in silence.
    return found


def _warn_of_large_documents(run: Run, parts: Sequence[Part], source: Source) -> None:
    large = [part for part in parts if part.format == "text" and part.size > _LARGE_DOCUMENT]
    if large and not source.unit:
        run.warn(
            f"{some([part.name for part in large])}: over 1 MB, and each read as one document. "
            "Set unit: line or paragraph (--unit) to split it, or unit: file to keep it so."
        )


@contextmanager
def naming_long_documents(store: Store, sources: Iterable[IngestedSource]) -> Iterator[None]:
    """Put the file and the row before a DocumentTooLongError. A worker knows neither."""
    try:
        yield
    except DocumentTooLongError as error:
        for source in sources:
            for place in _places_of_long_document(store, source, error):
                raise InputError(f"{place}: {error}") from None
        raise


def _places_of_long_document(
    store: Store, source: IngestedSource, error: DocumentTooLongError
) -> Iterator[str]:
    from tokenmill.corpus.parquet import read_documents, read_measures

    for shard, origin in zip(source.shards, source.origins, strict=True):
        if read_measures(store, shard)[1].max(initial=0) < error.size:
            continue
        for documents in read_documents(store, shard):
            yield from places_in(documents, origin, error)


def places_in(
    documents: Documents, origin: ShardOrigin, error: DocumentTooLongError
) -> Iterator[str]:
    """Yield the file and the row of each document that has the stretch which is too long."""
    from tokenmill.engines.encoded import byte_offsets

    offsets = byte_offsets(documents.texts)
    for index in (offsets[1:] - offsets[:-1] >= error.size).nonzero()[0].tolist():
        if error.start in documents.texts[index].as_py():
            yield "{}, row {}".format(*origin.locate(documents, index))
