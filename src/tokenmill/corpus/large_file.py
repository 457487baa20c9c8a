"""Ingests one large compressed, CSV, Parquet or WARC file on several cores.

The step's own process decompresses the file and cuts it into blocks, other processes parse, clean
and hash those, and threads write the shards. The files are the same as on one core, byte for byte.
"""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import BinaryIO

import pyarrow as pa

from tokenmill.corpus.batches import Batch, Tally, row_groups
from tokenmill.corpus.cleaning import RowFilter
from tokenmill.corpus.parquet import write_shard
from tokenmill.execution.steps import BuildContext
from tokenmill.execution.subprocesses import map_in_processes, map_in_threads
from tokenmill.io.parts import COMPRESSION_RATIO, Part, explain_damage, open_part
from tokenmill.io.readers import (
    Block,
    CannotSplitError,
    Input,
    ReadOptions,
    csv,
    get_reader,
    line_blocks,
    parquet,
    warc,
)
from tokenmill.io.streams import decompressed
from tokenmill.store.records import Record

MIN_TEXT_BYTES = 64_000_000
"""The least text that is read in blocks. Less is read in the time that processes take to start."""
MAX_PROCESSES = 8
"""The most processes that parse one file. The one core that decompresses cannot feed more."""


def is_large_file(part: Part, options: ReadOptions) -> bool:
    """Return whether a part's format lets it be read in blocks, and it is large enough for that."""
    by_row = part.format == "text" and options.unit != "file"
    ratio = COMPRESSION_RATIO if part.compressed else 2 if part.format == "parquet" else 1
    return (
        (by_row or part.format in ("jsonl", "csv", "parquet", "warc"))
        and part.whole_file
        and not part.remote
        and part.size * ratio >= MIN_TEXT_BYTES
    )


def ingest_in_blocks(
    part: Part, row_filter: RowFilter, context: BuildContext, shard_bytes: int
) -> tuple[list[Record], Tally] | None:
    """Write the file's shards. Return None, and leave none, if it must be read in one piece."""
    processes, tally, reported = min(context.cores, MAX_PROCESSES), Tally(), 0

    def tables(file: BinaryIO, batches: Iterator[Batch]) -> Iterator[pa.Table]:
        nonlocal reported
        for batch in batches:
            tally.add(batch.tally)
            context.advance((now := file.tell()) - reported)
            reported = now
            yield batch.table

    def write(shard: tuple[int, list[pa.Table]]) -> Record:
        return write_shard(context.folder / f"{shard[0]:05}.parquet", shard[1])

    try:
        with open_part(part) as file:
            blocks = _blocks(part, file, row_filter.options)
            parse = partial(_parse, part._replace(store=None), row_filter)
            with closing(map_in_processes(parse, blocks, processes)) as batches:
                groups = groupby(row_groups(tables(file, batches), shard_bytes), itemgetter(0))
                shards = ((number, [group for _, group in own]) for number, own in groups)
                threads = processes // 2
                return list(map_in_threads(write, shards, threads, ahead=threads)), tally
    except CannotSplitError:
        context.advance(-reported)
        for path in context.folder.glob("*.parquet"):
            path.unlink()
        return None


def _blocks(part: Part, file: BinaryIO, options: ReadOptions) -> Iterator[Block]:
    with explain_damage(part.location, compressed=part.compressed):
        source = Input(decompressed(file), options)
        if reader := {"csv": csv, "parquet": parquet, "warc": warc}.get(part.format):
            yield from reader.blocks(source)
        else:
            by_paragraph = part.format == "text" and options.unit == "paragraph"
            read = get_reader(part.format).read
            yield from line_blocks(source, read, "paragraph" if by_paragraph else "line")


def _parse(part: Part, row_filter: RowFilter, block: Block) -> Batch:
    """Return a block's clean documents. It runs in another process, on a copy of `row_filter`."""
    documents = row_filter.clean(part, block.rows(row_filter.options))
    return Batch.of([(0, document) for document in documents], row_filter)
