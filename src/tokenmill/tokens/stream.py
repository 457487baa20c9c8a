"""Encodes one source straight into one npz, on threads, with no shard of text or ids between.

This thread reads blocks and writes their ids in order, and the others parse and encode. The checks
of the tokenizer come last, on the same samples of the same shards as they would take from a store.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import accumulate, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.checks.round_trip import cannot_lose_text
from tokenmill.checks.sample import SHARDS_TO_SAMPLE
from tokenmill.checks.traits import traits_of
from tokenmill.core.digests import checksum_of_file, digest_of_value
from tokenmill.core.errors import DocumentTooLongError, InputError, TokenmillError
from tokenmill.core.output_folder import OutputFolder
from tokenmill.core.outputs import full_disk_explained
from tokenmill.core.progress import current_progress
from tokenmill.corpus.batches import Batch, PendingBatch, Tally, row_groups
from tokenmill.corpus.concat import Member
from tokenmill.corpus.funnel import Funnel
from tokenmill.corpus.ingest import IngestResult, IngestStep, ReadState
from tokenmill.corpus.origins import shard_origins
from tokenmill.corpus.parquet import digest_bytes, documents_in
from tokenmill.corpus.shards import ScratchShard
from tokenmill.corpus.sources import IngestedSource, SourceReader, download, places_in
from tokenmill.corpus.stage import BuiltCorpus, CorpusResult
from tokenmill.engines.bans import MismatchError, with_engine
from tokenmill.engines.encoded import bytes_of
from tokenmill.execution.run import Run
from tokenmill.execution.subprocesses import map_in_threads
from tokenmill.execution.worker_options import SMALL_BYTES
from tokenmill.io.unused_settings import unused_in_encode
from tokenmill.recipe import CorpusSettings, EncodeSettings
from tokenmill.store import StoredFile
from tokenmill.tokenizer.stored import StoredTokenizer
from tokenmill.tokens.shard_writer import DocumentEncoder, Framed
from tokenmill.tokens.stage import (
    TokensResult,
    check_before_encoding,
    warn_of_losses,
    write_one_npz,
)
from tokenmill.tokens.steps import DocumentFraming, load_encoder

_STAGE = "encode"
_Write = Callable[[NDArray[Any], NDArray[Any]], None]


class _Encoded(NamedTuple):
    """A batch of one ingest step, with its ids unless the engine has refused some text."""

    step: int
    batch: Batch
    counts: Mapping[str, int] = {}
    framed: Framed | None = None
    error: TokenmillError | None = None


class _TextForChecks:
    """Keeps, in scratch files, as much of the shards' text as the checks of a tokenizer read."""

    def __init__(self, folder: Path, *, whole_shards: bool, all_shards: bool) -> None:
        self._folder, self._whole_shards, self._all_shards = folder, whole_shards, all_shards
        self._kept: list[ScratchShard] = []
        self._count = 0

    def add(self, groups: Iterable[pa.Table]) -> ScratchShard:
        """Return the shard that has these row groups."""
        self._count += 1
        folder, content, documents, size = self._folder / str(self._count), hashlib.sha256(), 0, 0
        folder.mkdir(exist_ok=True)
        paths: list[Path] = []
        for group in groups:
            paths.append(folder / f"{len(paths)}.arrow")
            if self._whole_shards or not documents:
                with (
                    full_disk_explained(self._folder),
                    pa.OSFile(bytes(paths[-1]), "wb") as file,
                    pa.ipc.new_file(file, group.schema) as writer,
                ):
                    writer.write_table(group)
            content.update(digest_bytes(group))
            documents, size = documents + len(group), size + int(group["bytes"].to_numpy().sum())
        unstored = StoredFile("", "", 0, "")
        shard = ScratchShard(unstored, content.hexdigest(), documents, size, groups=tuple(paths))
        if not self._all_shards:
            self._kept = sorted([*self._kept, shard], key=lambda kept: kept.content)
            for path in self._kept.pop().groups if len(self._kept) > SHARDS_TO_SAMPLE else ():
                path.unlink(missing_ok=True)
        return shard


class _Stream:
    """One pass over the ingest steps of a source. `write` does the work, and fills the fields."""

    def __init__(
        self, steps: Sequence[IngestStep], encoder: DocumentEncoder, kept: _TextForChecks
    ) -> None:
        self._steps, self._encoder, self._kept = steps, encoder, kept
        self._states = [ReadState() for _ in steps]
        self._progress = current_progress()
        self._failed: _Encoded | None = None
        self.ingested: list[IngestResult] = []
        self.counts: Counter[str] = Counter()

    def write(self, write: _Write, threads: int) -> None:
        """Pass each batch's ids to `write`, in order."""
        for step in self._steps:
            self._progress.expect(_STAGE, step.size)
        with closing(map_in_threads(self._encode, self._pending(), threads)) as results:
            for number, own in groupby(results, itemgetter(0)):
                step, tally = self._steps[number], Tally()
                groups = row_groups(self._written(own, tally, write), step.shard_limit)
                by_shard = groupby(groups, itemgetter(0))
                shards = tuple(self._kept.add(map(itemgetter(1), some)) for _, some in by_shard)
                notes = self._states[number].notes(tally)
                self.ingested.append(IngestResult(step.source, step.parts, shards, **notes))

    def raise_if_refused(self) -> None:
        """Raise the engine's first error. Bad rows and lost letters are reported before it."""
        if not (self._failed and (error := self._failed.error)):
            return
        if isinstance(error, DocumentTooLongError):
            origin = shard_origins(self.ingested[: self._failed.step + 1])[-1]
            for place in places_in(documents_in(self._failed.batch.table), origin, error):
                raise InputError(f"{place}: {error}")
        raise error

    def _pending(self) -> Generator[tuple[int, PendingBatch], None, None]:
        for number, (step, state) in enumerate(zip(self._steps, self._states, strict=True)):
            for pending in step.batches(partial(self._progress.advance, _STAGE), state):
                yield number, pending
            self._progress.finish(_STAGE, step.size - state.reported, built=True)

    def _encode(self, work: tuple[int, PendingBatch]) -> _Encoded:
        step, batch = work[0], work[1]()
        if self._failed or not len(batch.table):
            return _Encoded(step, batch)
        try:
            encoded = self._encoder.encode(batch.texts)
        except MismatchError:
            raise
        except TokenmillError as error:
            return _Encoded(step, batch, error=error)
        return _Encoded(step, batch, encoded.counts, self._encoder.framed(encoded))

    def _written(
        self, results: Iterable[_Encoded], tally: Tally, write: _Write
    ) -> Iterator[pa.Table]:
        for result in results:
            if result.error and not self._failed:
                self._failed = result
            if result.framed:
                write(*result.framed)
            self.counts.update(result.counts)
            tally.add(result.batch.tally)
            yield result.batch.table


def stream_to_npz(
    run: Run,
    reader: SourceReader,
    tokenizer: StoredTokenizer,
    settings: EncodeSettings,
    out: Path,
    *,
    small: bool,
) -> tuple[CorpusResult, TokensResult]:
    """Write the ids of the reader's one source to `out`, unless a check refuses them.

    `small` says that its files are small, so that a fast engine may not be worth loading.
    """
    traits = traits_of(run.store, tokenizer.definition)
    framing = DocumentFraming.of(tokenizer, settings, traits.prefix)
    steps = reader.steps(0, download(run, reader.sources))
    small = small and _has_little_text(steps)

    def attempt(encoder: DocumentEncoder) -> tuple[CorpusResult, TokensResult]:
        engine, notes = encoder.engine, {"tokenizer": tokenizer.definition.sha256}
        hashes: dict[Path, str] = {}
        with (
            run.store.backend.scratch() as scratch,
            OutputFolder(out.parent, out.name).replacing(notes, hashes) as folder,
            ThreadPoolExecutor(1) as hasher,
        ):
            is_lossless = traits.keeps_letters and cannot_lose_text(engine.definition)
            kept = _TextForChecks(
                scratch,
                whole_shards=bool(tokenizer.original) or not is_lossless,
                all_shards=not traits.keeps_letters and settings.max_unknown != 1,
            )
            stream = _Stream(steps, encoder, kept)
            with (
                engine.checking_at_end(),
                write_one_npz(draft := folder / out.name, tokenizer, framing) as npz,
            ):
                stream.write(npz.add, run.workers.size)
            digest = hasher.submit(checksum_of_file, draft)
            corpus = _as_corpus(
                reader.finish([stream.ingested])[0], reader.settings or CorpusSettings()
            )
            run.warn(*unused_in_encode(settings))
            check_before_encoding(run, corpus, tokenizer, settings)
            stream.raise_if_refused()
            counts = stream.counts
            unknown = [(0, counts["unknown"], counts["text_tokens"])]
            losses = warn_of_losses(run, corpus, tokenizer, unknown)
            hashes[draft] = digest.result()
        return CorpusResult.of(corpus), TokensResult(
            version=hashes[draft],
            path=out.absolute(),
            engine=engine.name,
            engine_reason=engine.reason,
            count=npz.tokens,
            dtype=framing.dtype,
            eod_id=framing.eod,
            bos_id=framing.bos,
            documents={"train": npz.documents, "validation": 0},
            documents_spelling_special=counts["spelling_special"],
            documents_without_tokens=counts["dropped"],
            text_loss=losses,
            shards={"train": [out.absolute()], "validation": []},
        )

    load = partial(load_encoder, run.store, tokenizer.definition, framing, run.engine, small=small)
    return with_engine(load, attempt)


def _has_little_text(steps: Sequence[IngestStep]) -> bool:
    """Return whether small files hold little text. A compressed one may not."""
    parts = (part for step in steps for part in step.parts)
    if all(part.format in ("jsonl", "text") and not part.compressed for part in parts):
        return True
    batches = (make() for step in steps for make in step.batches(lambda _: None, ReadState()))
    return all(size <= SMALL_BYTES for size in accumulate(len(bytes_of(b.texts)) for b in batches))


def _as_corpus(source: IngestedSource, settings: CorpusSettings) -> BuiltCorpus:
    """Return the corpus of one source that nothing is held out of. Its version hashes the text."""
    members = tuple(
        Member(0, shard, {"train": shard.documents, "validation": 0}, shard.bytes)
        for shard in source.shards
    )
    version = digest_of_value([shard.content for shard in source.shards])
    return BuiltCorpus(
        version, 0, members, {}, (source,), (source.source,), settings, Funnel([source])
    )
