"""The step that turns a pack of files, or a range of one, into corpus shards."""

import io
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

from tokenmill.core.digests import digest_of_bytes
from tokenmill.corpus.cleaning import Cleaning, RowFilter
from tokenmill.corpus.shards import Shard
from tokenmill.corpus.sizes import remember_sizes
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.io.packing import EXPANSION
from tokenmill.io.parts import Part, opened
from tokenmill.io.readers import FORMATS
from tokenmill.io.readers.rows import ReadOptions
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record

_REPORT_EVERY = 1 << 18


class Head(NamedTuple):
    """How much more of a source is wanted. None is no limit."""

    documents: int | None = None
    bytes: int | None = None

    def less(self, documents: int, size: int) -> "Head":
        return Head(
            None if self.documents is None else self.documents - documents,
            None if self.bytes is None else self.bytes - size,
        )


@dataclass(frozen=True)
class Ingested:
    source: int
    parts: tuple[Part, ...]
    shards: tuple[Shard, ...]
    skipped: dict[str, int]
    changed: dict[str, int]
    lines: int
    """How many lines a range of a file spans, which places the rows of the ranges after it."""
    full: bool
    """The source's head is complete."""


@dataclass
class _Tally:
    lines: int = 0
    full: bool = False


@dataclass(frozen=True)
class IngestStep(Step[Ingested]):
    kind = "ingest"
    code_version = 1

    parts: tuple[Part, ...]
    options: ReadOptions
    cleaning: Cleaning
    shard_bytes: int
    source: int
    title: str
    heading: str
    holdout: float | None = None
    """If set, it measures its shards for concat, which would have to read them all alone."""
    head: Head | None = None

    @property
    def stage(self) -> str:
        return self.heading

    @property
    def label(self) -> str:
        return self.title

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def space(self) -> int:
        """Its shards and their tokens each take about a quarter of the text."""
        text = sum(part.size * (EXPANSION if part.compressed else 1) for part in self.parts)
        return (self.head.bytes or 0 if self.head else text) // 2

    def settings(self) -> Record:
        formats = {part.format for part in self.parts}
        heeded = {
            name for form in FORMATS if {form, ""} & formats for name in FORMATS[form].options
        }
        options = {name: getattr(self.options, name) for name in sorted({"on_error", *heeded})}
        sizes = {"shard_bytes": self._shard_limit, "head": self.head}
        return {**options, **self.cleaning.settings(), **sizes}

    def inputs(self) -> object:
        listing = "".join(f"{p.format} {p.start == 0} {p.whole} {p.sha256}\n" for p in self.parts)
        return {"parts": len(self.parts), "sha256": digest_of_bytes(listing.encode())}

    @property
    def _shard_limit(self) -> int:
        """A pack or a range is meant to be one shard, and is split only if it is far too large."""
        first = self.parts[0]
        one_file = len(self.parts) == 1 and first.whole
        large = first.compressed or first.format == "parquet" or first.size > 2 * self.shard_bytes
        return self.shard_bytes * (1 if one_file and (large or first.remote) else 4)

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.corpus.parquet import ShardWriter, measures_in

        options = replace(self.options, hurried=self.parts[0].remote is not None)
        row_filter, tally = RowFilter(options, self.cleaning), _Tally()
        shards: list[Record] = []
        limit, writer = self._shard_limit, None
        for ordinal, row, text, characters in self._documents(context, row_filter, tally):
            writer = writer or ShardWriter(context.folder / f"{len(shards):05}.parquet")
            writer.add(text, characters, ordinal, row)
            if writer.bytes >= limit:
                shards.append(writer.close())
                writer = None
        if writer:
            shards.append(writer.close())
        for shard in shards:
            if self.holdout is not None:
                with (context.folder / shard["file"]).open("rb") as file:
                    remember_sizes(context.store, shard["digest"], self.holdout, measures_in(file))
        counts = {"skipped": dict(row_filter.skipped), "changed": dict(+row_filter.changed)}
        return Outcome({"shards": shards}, {**counts, **vars(tally)})

    def _documents(
        self, context: BuildContext, row_filter: RowFilter, tally: _Tally
    ) -> Iterator[tuple[int, int, bytes, int]]:
        head = self.head
        before = reported = unreported = 0
        for ordinal, part in enumerate(self.parts):
            with opened(part) as file, closing(row_filter.documents(part, file)) as documents:
                if not part.whole and isinstance(file, io.BytesIO):
                    tally.lines = file.getvalue().count(b"\n")
                for row, text, characters in documents:
                    if head:
                        head = head.less(1, len(text))
                        tally.full = head.bytes is not None and head.bytes < 0
                        if tally.full:
                            return
                    yield ordinal, row, text, characters
                    if head and 0 in head:
                        tally.full = True
                        return
                    unreported += len(text)
                    if unreported > _REPORT_EVERY:
                        context.advance((now := before + file.tell()) - reported)
                        reported, unreported = now, 0
            before += part.size

    def open(self, store: Store, artifact: Artifact) -> Ingested:
        shards = tuple(
            Shard(artifact.files[one["file"]], one["digest"], one["documents"], one["bytes"])
            for one in artifact.statistics["shards"]
        )
        return Ingested(self.source, self.parts, shards, **artifact.notes)
