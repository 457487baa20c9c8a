"""The step that turns a pack of files, or a range of one, into corpus shards."""

import io
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from tokenmill.corpus.cleaning import Cleaning
from tokenmill.corpus.parts import Part, opened, rows_of
from tokenmill.corpus.readers import FORMATS
from tokenmill.corpus.readers.rows import MAX_DOCUMENT_BYTES, TOO_LARGE, Fault, ReadOptions
from tokenmill.corpus.shards import Shard
from tokenmill.digests import digest_of_bytes
from tokenmill.steps import Outcome, Step, Workshop
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record

_REPORT_EVERY = 1 << 18

BAD_CHARACTER = Fault(
    "bad_character",
    "not valid UTF-8: it has a stray byte, or half of a surrogate pair. Save the file as UTF-8.",
)


@dataclass(frozen=True)
class Ingested:
    source: int
    version: str
    parts: tuple[Part, ...]
    shards: tuple[Shard, ...]
    skipped: dict[str, int]
    lines: int
    """How many lines a range of a file spans, which places the rows of the ranges after it."""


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
    heading: str = "ingest"

    @property
    def stage(self) -> str:
        return self.heading

    @property
    def label(self) -> str:
        return self.title

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def settings(self) -> Record:
        heeded = {name for part in self.parts for name in FORMATS[part.format].options}
        options = {name: getattr(self.options, name) for name in sorted(heeded)}
        return {**options, **asdict(self.cleaning), "shard_bytes": self._shard_limit}

    def inputs(self) -> object:
        listing = "".join(f"{p.format} {p.start == 0} {p.sha256}\n" for p in self.parts)
        return {"parts": len(self.parts), "sha256": digest_of_bytes(listing.encode())}

    @property
    def _shard_limit(self) -> int:
        """A pack or a range is meant to be one shard, and is split only if it is far too large."""
        one_file = len(self.parts) == 1 and self.parts[0].whole
        large = self.parts[0].compressed or self.size > 2 * self.shard_bytes
        return self.shard_bytes * (1 if one_file and large else 4)

    def build(self, shop: Workshop) -> Outcome:
        from tokenmill.corpus.parquet import ShardWriter

        shards: list[Record] = []
        counts: Counter[str] = Counter()
        limit, writer = self._shard_limit, None
        for text, ordinal, row in self._documents(shop, counts):
            writer = writer or ShardWriter(shop.folder / f"{len(shards):05}.parquet")
            writer.add(text, ordinal, row)
            if writer.bytes >= limit:
                shards.append(writer.close())
                writer = None
        if writer:
            shards.append(writer.close())
        lines = counts.pop("lines", 0)
        return Outcome({"shards": shards}, {"skipped": dict(counts), "lines": lines})

    def _documents(self, shop: Workshop, counts: Counter[str]) -> Iterator[tuple[bytes, int, int]]:
        before = reported = unreported = 0
        for ordinal, part in enumerate(self.parts):
            with opened(part) as file:
                if isinstance(file, io.BytesIO):
                    counts["lines"] += file.getvalue().count(b"\n")
                for row, text in rows_of(part, file, self.options):
                    data = as_document(part, row, text, self.cleaning)
                    if not data:
                        counts["blank"] += 1
                        continue
                    yield data, ordinal, row
                    unreported += len(data)
                    if unreported > _REPORT_EVERY:
                        shop.advance((now := before + file.tell()) - reported)
                        reported, unreported = now, 0
            before += part.size

    def open(self, store: Store, artifact: Artifact) -> Ingested:
        shards = tuple(
            Shard(artifact.files[one["file"]], one["content"], one["documents"], one["bytes"])
            for one in artifact.statistics["shards"]
        )
        skipped, lines = artifact.notes["skipped"], artifact.notes["lines"]
        return Ingested(self.source, artifact.version, self.parts, shards, skipped, lines)


def as_document(part: Part, row: int, text: str | Fault, cleaning: Cleaning) -> bytes:
    """A row's cleaned text in UTF-8, which is empty for a blank row."""
    if isinstance(text, Fault):
        raise part.refusal(row, text)
    if not text or text.isspace():
        return b""
    try:
        data = cleaning.apply(text).encode()
    except UnicodeEncodeError:
        if part.format == "text":
            row += text.count("\n", 0, next(i for i, c in enumerate(text) if _is_half(c)))
        raise part.refusal(row, BAD_CHARACTER) from None
    if len(data) > MAX_DOCUMENT_BYTES:
        raise part.refusal(row, TOO_LARGE)
    return data


def _is_half(character: str) -> bool:
    return "\ud800" <= character <= "\udfff"
