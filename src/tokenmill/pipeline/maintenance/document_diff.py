"""Compares the documents of two releases by their hashes and places, in buckets on disk.

A shard that both releases have is not read, and text is read only for the examples. A document that
an edit of its file has moved to another row or file is the same document.
"""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pydantic import BaseModel

from tokenmill.core.digests import digest_of_value
from tokenmill.corpus.dropped import dropped_from
from tokenmill.corpus.duplicates import Partitions, Rows
from tokenmill.corpus.origins import ShardOrigin
from tokenmill.corpus.parquet import kept_positions
from tokenmill.corpus.shards import Documents, Shard
from tokenmill.pipeline.changes import Fingerprints
from tokenmill.pipeline.maintenance.documents import (
    ReleasedDocument,
    ReleasedShard,
    excerpt,
    released_shards,
)
from tokenmill.store import Store
from tokenmill.store.releases import Release, intact_part

Kind = Literal["added", "removed", "changed"]
_Group = tuple[Kind, str, str]
"""What happened to some documents, their source, and the reason."""
Mask = NDArray[np.bool_]

ROWS_PER_BUCKET = 1_000_000
_PLACE, _TEXT, _SIDE, _IS_EDITED, _REASON, _DOCUMENT = range(6)
"""The columns of a document's row. The last has the index of its shard, and its position there."""
_WIDTH, _DROPPED = 6, 2
"""A row's side is 0 or 1 for a release's document, and 2 or 3 for one that it dropped."""
_LOW = 2**32 - 1
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Example(ReleasedDocument):
    """A document that differs, as the release that has it numbers it, or else the second."""

    before: str | None = None
    """For a changed document, the same part of its old text."""


class DocumentGroup(BaseModel):
    """The documents of one source to which the same happened, for the same reason."""

    change: Kind
    source: str
    reason: str
    """Why the release without them dropped them, what happened to their file, or the steps that
    may have rewritten them."""
    documents: int
    examples: list[Example]

    def sentences(self) -> Iterator[str]:
        why = self.reason.replace("_", " ")
        yield f"{self.documents:,} {self.change} in {self.source} ({why})"
        for example in self.examples:
            yield f"  {example.place}"
            if example.before is not None:
                yield f"    - {example.before}"
            yield f"    {'-' if self.change == 'removed' else '+'} {example.text}"


def compare_documents(
    store: Store,
    releases: Sequence[Release],
    files: Sequence[Mapping[str, Fingerprints]],
    rewriters: Mapping[str, str],
    limit: int,
) -> list[DocumentGroup]:
    """Return the documents that differ between two releases, in groups.

    Args:
        files: For each release, the hashes of each source's files.
        rewriters: For each source, the reason for a text that changed while its file did not.
        limit: How many examples to give of each group.
    """
    with tempfile.TemporaryDirectory(prefix="tokenmill-") as scratch:
        return _Comparison(store, releases, files, rewriters, limit, scratch).groups()


@dataclass
class _Comparison:
    """Passes a row for each document through some sieves, each of which pairs rows off."""

    _store: Store
    _releases: Sequence[Release]
    _files: Sequence[Mapping[str, Fingerprints]]
    _rewriters: Mapping[str, str]
    _limit: int
    _scratch: str

    def __post_init__(self) -> None:
        self._all = old, new = [released_shards(self._store, r) for r in self._releases]
        self._shards = _without(old, new)
        self._first_new = len(self._shards)
        self._shards += _without(new, old)
        documents = sum(item.shard.documents for item in self._shards)
        self._buckets = np.uint64(documents // ROWS_PER_BUCKET + 1)
        self._reasons: dict[str, int] = {}
        self._counts: Counter[_Group] = Counter()
        self._firsts: dict[_Group, list[tuple[int, ...]]] = {}

    def groups(self) -> list[DocumentGroup]:
        rows = self._without_moved(self._without_same(self._kept_rows()))
        self._explain(self._without_changed(rows))
        wanted = sorted({n for firsts in self._firsts.values() for own in firsts for n in own})
        read = dict(zip(wanted, self._read(wanted), strict=True))
        return [
            DocumentGroup(
                change=group[0],
                source=group[1],
                reason=group[2],
                documents=count,
                examples=[_example(*(read[n] for n in own)) for own in self._firsts[group]],
            )
            for group, count in sorted(
                self._counts.items(), key=lambda item: (item[0][:2], -item[1])
            )
        ]

    def _read(self, documents: Sequence[int]) -> Iterator[ReleasedDocument]:
        """Yield some documents in order. Each shard is read once, and only as far as is needed."""
        for index, own in groupby(documents, lambda n: n >> 32):
            positions = [n & _LOW for n in own]
            batches = self._shards[index].documents(partial(_is_at, positions))
            yield from islice((found for _, chosen in batches for found in chosen), len(positions))

    def _kept_rows(self) -> Iterator[Rows]:
        for index, item in enumerate(self._shards):
            positions = kept_positions(self._store, item.shard)
            side = int(index >= self._first_new)
            rows = self._rows(side, item.source, item.origin, item.shard)[positions]
            rows[:, _DOCUMENT] = index << 32 | positions
            yield rows

    def _dropped_rows(self) -> Iterator[Rows]:
        """Yield what each release dropped from the files of the shards that differ."""
        files = {(item.source, name) for item in self._shards for name in item.origin.files}
        shared = {(item.source, str(item.origin)) for own in self._all for item in own}
        shared -= {(item.source, str(item.origin)) for item in self._shards}

        def is_wanted(source: str, origin: ShardOrigin) -> bool:
            is_shared = (source, str(origin)) in shared
            return not is_shared and any((source, name) in files for name in origin.files)

        for side, release in enumerate(self._releases):
            passes = dropped_from(self._store, release, is_wanted) if self._all[side] else ()
            for source, origin, shard, drops in passes:
                rows = self._rows(side, source, origin, shard)[[drop.position for drop in drops]]
                rows[:, _SIDE] += _DROPPED
                was = "was " * (not side)
                rows[:, _REASON] = [self._reason(was + drop.reason) for drop in drops]
                yield rows

    def _rows(self, side: int, source: str, origin: ShardOrigin, shard: Shard) -> Rows:
        """Return a row for everything in a shard's file, with what its file says as the reason."""
        intact_part(self._store, self._releases[side], shard.file.version)
        with self._store.open(shard.file) as file:
            table = pq.ParquetFile(file).read(["digest", "file", "row"], use_threads=False)
        ordinals, digests = table["file"].to_numpy(), table["digest"].combine_chunks()
        names = np.array([int(digest_of_value([source, n])[:16], 16) for n in origin.files], "u8")
        states = [self._state_of(side, source, name) for name in origin.files]
        rows = np.zeros((len(table), _WIDTH), np.uint64)
        rows[:, _PLACE] = names[ordinals] + (table["row"].to_numpy() + origin.rows_before).view(
            "u8"
        )
        rows[:, _TEXT] = np.frombuffer(digests.buffers()[1], np.uint64, 2 * len(table))[1::2]
        rows[:, _SIDE] = side
        rows[:, _IS_EDITED] = np.array([bool(state) for state in states])[ordinals]
        rows[:, _REASON] = np.array([self._reason(state) for state in states])[ordinals]
        return rows

    def _state_of(self, side: int, source: str, name: str) -> str:
        """Return how a file of one release differs in the other, or "" if it does not."""
        own, others = self._files[side][source], self._files[1 - side].get(source)
        if others is None or name not in others:
            return f"{'source' if others is None else 'file'} {'added' if side else 'removed'}"
        return "" if own[name] == others[name] else "file changed"

    def _reason(self, reason: str) -> int:
        return self._reasons.setdefault(reason, len(self._reasons))

    def _in_buckets(self, batches: Iterable[Rows], key: Callable[[Rows], Rows]) -> Iterator[Rows]:
        """Yield the rows again, so that all those with one key are in one batch."""
        parts = Partitions(Path(tempfile.mkdtemp(dir=self._scratch), "rows"), ROWS_PER_BUCKET)
        for rows in batches:
            parts.add(key(rows) % self._buckets, rows)
        for bucket in parts.finish():
            yield np.concatenate(list(parts.read(bucket, _WIDTH)))

    def _without_same(self, batches: Iterable[Rows]) -> Iterator[Rows]:
        for rows in self._in_buckets(batches, lambda rows: rows[:, _PLACE]):
            keys = rows[:, _PLACE] * _MIXER ^ rows[:, _TEXT]
            yield np.delete(rows, _pairs(keys, rows[:, _SIDE] == 0, rows[:, _SIDE] == 1), axis=0)

    def _without_moved(self, batches: Iterable[Rows]) -> Iterator[Rows]:
        for rows in self._in_buckets(batches, lambda rows: rows[:, _TEXT]):
            old, new = ((rows[:, _SIDE] == side) & (rows[:, _IS_EDITED] == 1) for side in (0, 1))
            yield np.delete(rows, _pairs(rows[:, _TEXT], old, new), axis=0)

    def _without_changed(self, batches: Iterable[Rows]) -> Iterator[Rows]:
        for rows in self._in_buckets(batches, lambda rows: rows[:, _PLACE]):
            pairs = _pairs(rows[:, _PLACE], rows[:, _SIDE] == 0, rows[:, _SIDE] == 1)
            self._count("changed", rows[pairs[1]], rows[pairs[0]])
            yield np.delete(rows, pairs, axis=0)

    def _explain(self, batches: Iterable[Rows]) -> None:
        """Count what is left. If the other release dropped a document, that is the reason."""

        def key(rows: Rows) -> Rows:  # A row of an edited file may hold another document now.
            return np.where(rows[:, _IS_EDITED], rows[:, _TEXT], rows[:, _PLACE])

        for rows in self._in_buckets(chain(batches, self._dropped_rows()), key):
            for side in (0, 1):
                is_own = rows[:, _SIDE] == side
                own, drops = _pairs(key(rows), is_own, rows[:, _SIDE] == _DROPPED + 1 - side)
                rows[own, _REASON] = rows[drops, _REASON]
                self._count("added" if side else "removed", rows[is_own])

    def _count(self, change: Kind, rows: Rows, before: Rows | None = None) -> None:
        keys = rows[:, _DOCUMENT] >> 32 << 32 | rows[:, _REASON]
        order = np.lexsort((rows[:, _DOCUMENT], keys))
        documents = np.column_stack([r[order, _DOCUMENT] for r in (rows, before) if r is not None])
        found = np.unique(keys[order], return_index=True, return_counts=True)
        reasons = list(self._reasons)
        for key, start, count in zip(*(column.tolist() for column in found), strict=True):
            source = self._shards[key >> 32].source
            unknown = self._rewriters.get(source) if before is not None else None
            group = change, source, reasons[key & _LOW] or unknown or "other settings"
            self._counts[group] += count
            firsts = map(tuple, documents[start : start + min(count, self._limit)].tolist())
            self._firsts[group] = sorted([*self._firsts.get(group, ()), *firsts])[: self._limit]


def _without(
    shards: Sequence[ReleasedShard], others: Sequence[ReleasedShard]
) -> list[ReleasedShard]:
    """Return the shards whose documents are not those of one of the others."""

    def content(item: ReleasedShard) -> tuple[str, str]:
        return item.shard.digest, item.shard.mask.sha256 if item.shard.mask else ""

    spare, left = Counter(map(content, others)), []
    for item in shards:
        spare[content(item)] -= 1
        if spare[content(item)] < 0:
            left.append(item)
    return left


def _pairs(keys: Rows, first: Mask, second: Mask) -> NDArray[np.intp]:
    """Return two rows of indices, which pair those of `first` and `second` that have equal keys."""
    ones, others = (np.flatnonzero(mask) for mask in (first, second))
    ones, others = (own[np.argsort(keys[own], kind="stable")] for own in (ones, others))
    wanted, offered = keys[ones], keys[others]
    # The nth row with a key is paired with the other side's nth.
    at = offered.searchsorted(wanted) + np.arange(len(ones)) - wanted.searchsorted(wanted)
    is_paired = at < offered.searchsorted(wanted, "right")
    return np.stack([ones[is_paired], others[at[is_paired]]])


def _is_at(positions: Sequence[int], batch: Documents) -> Mask:
    return np.isin(batch.positions, positions)


def _example(document: ReleasedDocument, old: ReleasedDocument | None = None) -> Example:
    at = len(os.path.commonprefix([document.text, old.text])) if old else 0  # noqa: RUF071
    texts = {"text": excerpt(document.text, at), "before": old and excerpt(old.text, at)}
    return Example.model_validate(dict(document) | texts)
