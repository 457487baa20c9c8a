"""Corpus shards on disk: Parquet, with each document's text, file ordinal, row, hash and size.

A shard whose documents have kept fields has one more column, `fields`.
"""

import hashlib
import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tokenmill.corpus.shards import DIGEST_BYTES, Documents, Measures, ScratchShard, Shard, held_out
from tokenmill.store import Store
from tokenmill.store.records import Record

ROW_GROUP_BYTES = 4 << 20
ROW_GROUP_ROWS = 50_000
_SCHEMA = pa.schema(
    [
        ("text", pa.large_string()),
        ("file", pa.int32()),
        ("row", pa.int64()),
        ("digest", pa.binary(DIGEST_BYTES)),
        ("bytes", pa.int32()),
        ("characters", pa.int32()),
    ]
)
_FIELDS = pa.field("fields", pa.large_string())


def shard_schema(*, has_fields: bool) -> pa.Schema:
    return _SCHEMA.append(_FIELDS) if has_fields else _SCHEMA


class ShardWriter:
    """Writes one shard, a row group at a time."""

    def __init__(self, path: Path, *, has_fields: bool = False, compress: bool = True) -> None:
        self.path, self.has_fields = path, has_fields
        self._schema = shard_schema(has_fields=has_fields)
        self.bytes = 0
        self._documents = 0
        self._content = hashlib.sha256()
        self._rows: list[tuple[bytes, int, int, bytes, int, int, str | None]] = []
        self._flushed_bytes = 0
        self._writer = pq.ParquetWriter(
            path,
            self._schema,
            compression="zstd" if compress else "none",
            compression_level=1 if compress else None,
            use_dictionary=False,
            write_statistics=False,
        )

    def add(
        self,
        text: bytes,
        characters: int,
        file: int,
        row: int,
        fields: str | None = None,
        identity: bytes | None = None,
    ) -> None:
        """Add a document's UTF-8 text, with the index of its file and its row there.

        If the text is only a part of what makes the document a copy, `identity` is all of that.
        """
        digest = hashlib.sha256(identity or text).digest()[:DIGEST_BYTES]
        self._rows.append((text, file, row, digest, len(text), characters, fields))
        self.bytes += len(text)
        if self.bytes - self._flushed_bytes >= ROW_GROUP_BYTES or len(self._rows) >= ROW_GROUP_ROWS:
            self._flush()

    def add_group(self, group: pa.Table) -> None:
        """Add a whole row group, as `corpus.batches.row_groups` cuts them."""
        self._writer.write_table(group.combine_chunks())
        self._content.update(digest_bytes(group))
        self._documents += len(group)
        self.bytes += int(group["bytes"].to_numpy().sum())

    def close(self) -> Record:
        """Finish the file, and return its entry in the manifest."""
        self._flush()
        self._writer.close()
        return {
            "file": self.path.name,
            "digest": self._content.hexdigest(),
            "documents": self._documents,
            "bytes": self.bytes,
        }

    def _flush(self) -> None:
        if not self._rows:
            return
        texts, files, rows, digests, *others = zip(*self._rows, strict=True)
        text = pa.array(texts, pa.large_binary()).view(pa.large_string())
        columns = [text, files, rows, digests, *others][: len(self._schema)]
        self._writer.write_table(pa.table(columns, schema=self._schema))
        self._content.update(b"".join(digests))
        self._documents += len(texts)
        self._rows, self._flushed_bytes = [], self.bytes


def write_shard(path: Path, groups: Iterable[pa.Table], *, compress: bool = True) -> Record:
    """Write a shard of one or more row groups, and return its entry in the manifest."""
    writer = None
    for group in groups:
        has_fields = "fields" in group.column_names
        writer = writer or ShardWriter(path, has_fields=has_fields, compress=compress)
        writer.add_group(group)
    assert writer
    return writer.close()


def read_documents(store: Store, shard: Shard, *, fields: bool = False) -> Iterator[Documents]:
    """Yield the documents that are not masked, a few megabytes at a time."""
    if isinstance(shard, ScratchShard):
        tables = (pa.ipc.open_file(pa.memory_map(str(path))).read_all() for path in shard.groups)
        rows = shard.documents
    else:
        file = _open(store, shard)
        names = ["text", "digest", "file", "row"]
        names += ["fields"] if fields and "fields" in file.schema_arrow.names else []
        groups, rows = range(file.num_row_groups), file.metadata.num_rows
        tables = (file.read_row_group(group, names, use_threads=False) for group in groups)
    start, kept, moves = 0, _kept(store, shard, rows), _read_moves(store, shard)
    for table in tables:
        documents = documents_in(table, start)
        here = moves[(moves[:, 0] >= start) & (moves[:, 0] < start + len(table))]
        documents.digests[here[:, 0] - np.uint64(start), 0] = here[:, 1]
        yield documents.where(kept[documents.positions])
        start += len(table)


def documents_in(table: pa.Table, start: int = 0) -> Documents:
    """Return the documents of some rows, the first of which has the position `start`."""
    texts, digests = one_array(table["text"]), _as_uint64(table["digest"])
    columns = (
        np.arange(start, start + len(table)),
        table["file"].to_numpy(),
        table["row"].to_numpy(),
    )
    packed = table["fields"].combine_chunks() if "fields" in table.column_names else None
    return Documents(texts, digests, *columns, packed)


def digest_bytes(table: pa.Table) -> bytes:
    """Return the hashes of some rows' documents, of which a shard's digest is the SHA-256."""
    return _as_uint64(table["digest"]).astype(">u8").tobytes()


def read_fields(store: Store, shard: Shard) -> Iterator[pa.LargeStringArray]:
    """Yield the kept fields of the documents that are not masked, without reading the text."""
    file = _open(store, shard)
    if "fields" in file.schema_arrow.names:
        column = file.read(["fields"], use_threads=False)["fields"]
        yield from column.filter(_kept(store, shard, len(column))).chunks


def measures_in(file: BinaryIO) -> Measures:
    """Return the measures of every document in a shard file, without reading the text."""
    table = pq.ParquetFile(file).read(["digest", "bytes", "characters"], use_threads=False)
    return _as_uint64(table["digest"]), _numbers(table["bytes"]), _numbers(table["characters"])


def read_places(store: Store, shard: Shard) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Return the `file` and the `row` of every document in a shard's file, masked or not."""
    with store.open(shard.file) as file:
        table = pq.ParquetFile(file).read(["file", "row"], use_threads=False)
    return _numbers(table["file"]), _numbers(table["row"])


def read_measures(store: Store, shard: Shard) -> Measures:
    """Return the measures of the documents that are not masked."""
    with store.open(shard.file) as file:
        digests, sizes, characters = measures_in(file)
    if hashlib.sha256(digests.astype(">u8").tobytes()).hexdigest() != shard.digest:
        raise store.damaged(shard.file)
    kept, moves = _kept(store, shard, len(digests)), _read_moves(store, shard)
    digests[moves[:, 0], 0] = moves[:, 1]
    return digests[kept], sizes[kept], characters[kept]


def read_digests(store: Store, shard: Shard) -> NDArray[np.uint64]:
    """Return the hashes of the documents that are not masked."""
    return read_measures(store, shard)[0]


def read_mask(store: Store, shard: Shard) -> NDArray[np.uint32]:
    """Return the positions of the documents that were dropped, in order."""
    if not shard.mask:
        return np.empty(0, np.uint32)
    mask: NDArray[np.uint32] = np.load(io.BytesIO(store.read(shard.mask)), allow_pickle=False)
    return mask


def kept_positions(store: Store, shard: Shard) -> NDArray[np.intp]:
    """Return the positions of the documents that are not masked."""
    mask = read_mask(store, shard)
    return np.delete(np.arange(shard.documents + len(mask)), mask)


def write_mask(path: Path, store: Store, shard: Shard, dropped: NDArray[np.integer]) -> None:
    """Write the shard's mask, with these positions added."""
    np.save(path, np.union1d(read_mask(store, shard), dropped).astype("<u4"))


def write_moves(
    path: Path, store: Store, shard: Shard, moved: NDArray[np.intp], holdout: float
) -> None:
    """Write which of the unmasked documents change sides, each with a number on its new side."""
    digests, bound = read_digests(store, shard)[moved], np.uint64(int(holdout * 2**64))
    numbers = np.where(held_out(digests, holdout), np.uint64(2**64 - 1), digests[:, 0] % bound)
    positions = kept_positions(store, shard)[moved].astype(np.uint64)
    np.save(path, np.column_stack([positions, numbers]).astype("<u8"))


def _read_moves(store: Store, shard: Shard) -> NDArray[np.uint64]:
    if not shard.moves:
        return np.empty((0, 2), np.uint64)
    moves: NDArray[np.uint64] = np.load(io.BytesIO(store.read(shard.moves)), allow_pickle=False)
    return moves


def _open(store: Store, shard: Shard) -> pq.ParquetFile:
    """Open a shard's file, and check its hash, unless this same command has just written it."""
    if store.is_temporary:
        return pq.ParquetFile(pa.OSFile(bytes(store.path(shard.file))))
    return pq.ParquetFile(pa.BufferReader(store.read(shard.file)))


def _kept(store: Store, shard: Shard, rows: int) -> NDArray[np.bool_]:
    kept = np.ones(rows, np.bool_)
    kept[read_mask(store, shard)] = False
    return kept


def one_array(column: pa.ChunkedArray) -> pa.Array:
    """Return a column as one array. `combine_chunks` would copy even a single chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _numbers(column: pa.ChunkedArray) -> NDArray[Any]:
    """Return a column of numbers. `to_numpy` would import pandas, if that is installed."""
    return np.from_dlpack(one_array(column))


def _as_uint64(digests: pa.ChunkedArray) -> NDArray[np.uint64]:
    flat = digests.combine_chunks()
    numbers = np.frombuffer(flat.buffers()[1], ">u8", 2 * len(flat), DIGEST_BYTES * flat.offset)
    return numbers.astype(np.uint64).reshape(-1, 2)
