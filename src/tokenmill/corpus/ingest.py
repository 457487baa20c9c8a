"""The step that turns a pack of files, or a range of one, into corpus shards."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby
from operator import call, itemgetter
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from tokenmill.core.digests import digest_of_bytes
from tokenmill.core.errors import InputError, TransientError
from tokenmill.corpus.cleaning import Cleaning, Document, RowFilter
from tokenmill.corpus.shards import Shard, remember_sizes
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.execution.subprocesses import map_in_threads
from tokenmill.io.conversations import GROUP_FIELD
from tokenmill.io.parts import COMPRESSION_RATIO, Part, explain_damage, open_part
from tokenmill.io.readers import READ_OPTIONS, ReadOptions, get_reader, plugin_settings
from tokenmill.io.streams import BLOCK_SIZE, decompressed, is_plain_utf8, open_text
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record

if TYPE_CHECKING:
    import pyarrow as pa

    from tokenmill.corpus.batches import PendingBatch, Tally

_BATCH_BYTES, _BATCH_ROWS = 1 << 20, 1 << 14
_KERNEL_STEP_BYTES, _KERNEL_PART_BYTES = 4 << 20, 1 << 18
"""The least text for which the JSON kernel is loaded, and for which it is called."""
_READERS_VERSION = 3
"""The readers' version, which is in a step's notes and not in its key: see `IngestStep.is_valid`.

Version 1 ended some bzip2 and xz files early. Versions 1 and 2 misread some tables, NaN and crawls.
"""


class ReadLimit(NamedTuple):
    """How many more documents and bytes of a source may be read. None means no limit."""

    documents: int | None = None
    bytes: int | None = None

    def minus(self, documents: int, size: int) -> "ReadLimit":
        """Return what is left after this many documents and bytes."""
        return ReadLimit(
            None if self.documents is None else self.documents - documents,
            None if self.bytes is None else self.bytes - size,
        )


@dataclass(frozen=True)
class IngestResult:
    """The shards that one ingest step wrote, and its counts of rows."""

    source: int
    parts: tuple[Part, ...]
    shards: tuple[Shard, ...]
    skipped: dict[str, int]
    changed: dict[str, int]
    lines: int
    """How many lines a range of a file spans, to number the rows of the later ranges."""
    full: bool
    """Whether the source's `max_documents` or `max_mb` was reached."""
    fields: list[str] = field(default_factory=list)
    """The kept fields that have a value in any document."""


@dataclass
class ReadState:
    """What `IngestStep.batches` has found so far. `IngestResult` explains `lines` and `full`."""

    lines: int = 0
    full: bool = False
    reported: int = 0
    """The bytes that were reported as progress."""

    def notes(self, tally: "Tally") -> Record:
        """Return the counts of an `IngestResult`."""
        counts = {"skipped": dict(tally.skipped), "changed": dict(+tally.changed)}
        found = {"fields": sorted(tally.fields)} if tally.fields else {}
        return {**counts, "lines": self.lines, "full": self.full, **found}


@dataclass(frozen=True)
class IngestStep(Step[IngestResult]):
    """Reads some parts of a source's files, and writes their clean documents as shards."""

    kind = "ingest"
    code_version = 1

    parts: tuple[Part, ...]
    options: ReadOptions
    cleaning: Cleaning
    shard_bytes: int
    source: int
    title: str
    group: str = "ingest"
    """It is `sets` for an evaluation set."""
    holdout: float | None = None
    """If set, the step caches its shards' sizes, so that concat need not read every shard."""
    head: ReadLimit | None = None
    """If set, only the start of the parts is read, up to this limit."""
    compress: bool = True
    """Whether to compress the shards. It is not in the key, so a lasting store needs it on."""

    def __getstate__(self) -> dict[str, Any]:
        """Send the parts to a worker as plain tuples, which is several times as fast."""
        return {**vars(self), "parts": list(map(tuple, self.parts))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, parts=tuple(map(Part._make, state["parts"])))

    @cached_property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def is_threaded(self) -> bool:
        """Threads parse JSON Lines. A file that is too small for the kernel costs little anyway."""
        is_json = all(part.format == "jsonl" and not part.compressed for part in self.parts)
        return is_json and self._takes_text_as_it_is

    @property
    def reads(self) -> list[str]:
        return list(dict.fromkeys(part.location for part in self.parts))

    @property
    def space(self) -> int:
        """Half the text's size, since the shards and their tokens each take about a quarter."""
        text = sum(map(text_bytes, self.parts))
        return (self.head.bytes or 0 if self.head else text) // 2

    def settings(self) -> Record:
        formats = {part.format for part in self.parts}
        # A remote part's format may not be known yet, so any option could matter.
        used = (get_reader(name).options if name else READ_OPTIONS for name in formats)
        options = {name: getattr(self.options, name) for name in sorted({"on_error"}.union(*used))}
        for name in ("field", "keep_fields"):
            if not options.get(name):
                options.pop(name, None)
        sizes = {"shard_bytes": self.shard_limit, "head": self.head}
        return {**options, **self.cleaning.settings(), **sizes, **plugin_settings(formats)}

    def inputs(self) -> object:
        listing = "".join(
            f"{p.format} {p.start == 0} {p.whole_file} {p.sha256}\n" for p in self.parts
        )
        return {"parts": len(self.parts), "sha256": digest_of_bytes(listing.encode())}

    @property
    def shard_limit(self) -> int:
        """The size at which a new shard starts. It is higher for a pack or a range."""
        first = self.parts[0]
        one_file = len(self.parts) == 1 and first.whole_file
        large = first.compressed or first.format == "parquet" or first.size > 2 * self.shard_bytes
        return self.shard_bytes * (1 if one_file and (large or first.remote) else 4)

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.corpus.parquet import measures_in

        state = ReadState()
        shards, tally = self._write_in_blocks(context) or self._write(context, state)
        for shard in shards:
            if self.holdout is not None:
                with (context.folder / shard["file"]).open("rb") as file:
                    remember_sizes(context.store, shard["digest"], self.holdout, measures_in(file))
        return Outcome({"shards": shards}, {**state.notes(tally), "readers": _READERS_VERSION})

    def _write_in_blocks(self, context: BuildContext) -> tuple[list[Record], "Tally"] | None:
        """Read one large file on all the step's cores. Return None if that cannot be done."""
        if context.cores == 1 or self.head or len(self.parts) > 1:
            return None
        from tokenmill.corpus import large_file

        if not large_file.is_large_file(part := self.parts[0], self.options):
            return None
        return large_file.ingest_in_blocks(part, self._row_filter(), context, self.shard_limit)

    def _write(self, context: BuildContext, state: ReadState) -> tuple[list[Record], "Tally"]:
        from tokenmill.corpus.batches import Tally, row_groups
        from tokenmill.corpus.parquet import write_shard

        tally, pending, cores = Tally(), self.batches(context.advance, state), context.cores
        made = (
            map_in_threads(call, pending, cores, ahead=cores) if cores > 1 else map(call, pending)
        )

        def tables() -> Iterator["pa.Table"]:
            for batch in made:
                tally.add(batch.tally)
                yield batch.table

        write = partial(write_shard, compress=self.compress)
        shards = [
            write(context.folder / f"{number:05}.parquet", map(itemgetter(1), groups))
            for number, groups in groupby(row_groups(tables(), self.shard_limit), itemgetter(0))
        ]
        return shards, tally

    def is_valid(self, store: Store, artifact: Artifact) -> bool:
        """Return whether today's readers give these shards. A file at risk is reread once."""
        version = artifact.notes.get("readers", 1)
        if version == _READERS_VERSION or not any(_was_at_risk(p, version) for p in self.parts):
            return True
        topic = ["read again", _READERS_VERSION, self.key, artifact.version]
        if not (memo := store.read_memo(topic)):
            try:
                same = not self._has_old_fields(store, artifact) and self._reads_the_same(artifact)
            except TransientError:
                return True  # The head of a remote file stays usable without the network.
            store.write_memo(topic, memo := {"same": same})
        return bool(memo["same"])

    def _has_old_fields(self, store: Store, artifact: Artifact) -> bool:
        """Return whether a kept field may hold NaN for a null, or a title's XML entities."""
        import pyarrow.compute as pc

        from tokenmill.corpus.parquet import read_fields

        formats = {part.format for part in self.parts}
        wrong = r":NaN[,}]|&#?\w+;" if "wikiextractor" in formats else ":NaN[,}]"
        shards = self.open(store, artifact).shards if "fields" in artifact.notes else ()
        columns = (column for shard in shards for column in read_fields(store, shard))
        return any(pc.any(pc.match_substring_regex(c, wrong)).as_py() for c in columns)

    def _reads_the_same(self, artifact: Artifact) -> bool:
        documents = size = 0
        try:
            for make in self.batches(lambda _: None, ReadState()):
                table = make().table
                # Older shards lack a conversation's group.
                if any(GROUP_FIELD in json.loads(f) for f in table["fields"].to_pylist() if f):
                    return False
                documents, size = documents + len(table), size + sum(table["bytes"].to_pylist())
        except InputError:
            return False
        shards = artifact.statistics["shards"]
        return [documents, size] == [sum(s[key] for s in shards) for key in ("documents", "bytes")]

    def _row_filter(self) -> RowFilter:
        options = replace(self.options, head_only=self.parts[0].remote is not None)
        return RowFilter(options, self.cleaning)

    def batches(self, advance: Callable[[int], None], state: ReadState) -> Iterator["PendingBatch"]:
        """Read the parts, and yield their clean documents in at least one batch."""
        from tokenmill.corpus.batches import Batch, json_batches

        row_filter, head, has_kernel = self._row_filter(), self.head, self._has_kernel
        held: list[tuple[int, Document]] = []
        before = size = 0

        def taken() -> "PendingBatch":
            nonlocal held, size
            pending, held, size = partial(Batch.of, held, row_filter.take_counts()), [], 0
            return pending

        def report(position: int) -> None:
            advance(before + position - state.reported)
            state.reported = before + position

        for ordinal, part in enumerate(self.parts):
            with open_part(part) as file:
                if has_kernel and (content := _plain_json_lines(part, file)):
                    yield taken()
                    for lines, pending in json_batches(part, ordinal, content, row_filter):
                        state.lines += 0 if part.whole_file else lines
                        report(file.tell())
                        yield pending
                    before += part.size
                    continue
                if not part.whole_file:
                    state.lines = _count_lines(file)
                with closing(row_filter.documents(part, file)) as documents:
                    for document in documents:
                        if head:
                            head = head.minus(1, len(document[1]))
                            state.full = head.bytes is not None and head.bytes < 0
                        if not state.full:
                            held.append((ordinal, document))
                        if state.full or (head and 0 in head):
                            state.full = True
                            yield taken()
                            return
                        size += len(document[1])
                        if size > _BATCH_BYTES or len(held) > _BATCH_ROWS:
                            report(file.tell())
                            yield taken()
            before += part.size
        yield taken()

    @property
    def _has_kernel(self) -> bool:
        """Whether JSON Lines goes through the kernel, which gives only the text, as it is."""
        size = sum(map(text_bytes, self.parts))
        return self._takes_text_as_it_is and size >= _KERNEL_STEP_BYTES

    @property
    def _takes_text_as_it_is(self) -> bool:
        options, cleaning = self.options, self.cleaning
        changes_text = cleaning.normalize or cleaning.collapse_whitespace
        return not (self.head or options.encoding or options.keep_fields or changes_text)

    def open(self, store: Store, artifact: Artifact) -> IngestResult:
        shards = tuple(
            Shard(
                artifact.files[entry["file"]], entry["digest"], entry["documents"], entry["bytes"]
            )
            for entry in artifact.statistics["shards"]
        )
        notes = {name: value for name, value in artifact.notes.items() if name != "readers"}
        return IngestResult(self.source, self.parts, shards, **notes)


def text_bytes(part: Part) -> int:
    """Return about how much text a part holds."""
    return part.size * (COMPRESSION_RATIO if part.compressed else 1)


def _count_lines(file: BinaryIO) -> int:
    count = sum(block.count(b"\n") for block in iter(partial(file.read, BLOCK_SIZE), b""))
    file.seek(0)
    return count


def _plain_json_lines(part: Part, file: BinaryIO) -> BinaryIO | None:
    """Return the decompressed bytes of a part, if it is JSON Lines that the kernel can read."""
    if part.format != "jsonl" or part.remote or text_bytes(part) < _KERNEL_PART_BYTES:
        return None
    with explain_damage(part.location, compressed=part.compressed):
        content = file if part.start else decompressed(file)
        return content if is_plain_utf8(open_text(content, from_start=not part.start)) else None


def _was_at_risk(part: Part, version: int) -> bool:
    was_cut_short = version == 1 and part.name.lower().endswith((".bz2", ".xz"))
    return was_cut_short or part.format not in ("text", "conllu")
