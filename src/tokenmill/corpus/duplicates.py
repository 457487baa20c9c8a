"""Searches for equal hashes and similar MinHash signatures. Both sort on disk, to bound memory."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.uint64]
Signatures = NDArray[np.uint16]

PERMUTATIONS = 128
_EARLIER = 32
"""How many of the documents before it in one bucket a document is compared with."""
_IN_ONE_BUCKET = 256
"""How many of an index's signatures that share one band a document is compared with."""
_FILTER_BITS, _LAST = 25, 2**32 - 1
_FILES_AT_ONCE = 128
_PAIRS_AT_ONCE = 20_000
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def find_duplicates(
    digests: Iterable[Rows], documents: Sequence[int], scratch: Path, batch_size: int
) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Yield the index of each shard that has duplicates, and their positions in it.

    `digests` and `documents` give each shard's hashes and their count. About `batch_size` documents
    are in memory at a time.
    """
    starts = list(accumulate(documents, initial=0))
    by_hash = Partitions(scratch / "hashes", batch_size)
    buckets = np.uint64(math.ceil(starts[-1] / batch_size))
    for start, hashes in zip(starts, digests, strict=False):
        numbers = np.arange(start, start + len(hashes), dtype=np.uint64)
        by_hash.add(hashes[:, 0] % buckets, np.column_stack([hashes, numbers]))

    # Copies are found in the order of their hashes, so partition them again, by runs of shards.
    runs = [
        list(run) for _, run in groupby(range(len(documents)), lambda i: starts[i] // batch_size)
    ]
    firsts = np.array([starts[run[0]] for run in runs], np.uint64)
    by_position = Partitions(scratch / "copies", batch_size)
    for bucket in by_hash.finish():
        seen = np.empty((0, 3), np.uint64)
        for batch in by_hash.read(bucket, 3):  # One text may have more copies than fit at once.
            # A bucket is in corpus order and the sort is stable, so the original is first.
            rows = np.concatenate([seen, batch])
            rows = rows[np.lexsort((rows[:, 1], rows[:, 0]))]
            repeats = np.concatenate([[False], (rows[1:, :2] == rows[:-1, :2]).all(axis=1)])
            seen, copies = rows[~repeats], rows[repeats, 2]
            by_position.add(np.searchsorted(firsts, copies, side="right") - 1, copies[:, None])

    for number in by_position.finish():
        run = runs[number]
        first = starts[run[0]]
        is_copy = np.zeros(starts[run[-1] + 1] - first, np.bool_)
        for batch in by_position.read(number, 1):
            is_copy[batch[:, 0] - np.uint64(first)] = True
        for index in run:
            in_shard = is_copy[starts[index] - first : starts[index + 1] - first]
            if in_shard.any():
                yield index, np.flatnonzero(in_shard)


class Partitions:
    """Rows of numbers, partitioned into files by a key. Each file keeps their order."""

    def __init__(self, folder: Path, batch_size: int) -> None:
        folder.mkdir()
        self._folder, self._batch_size = folder, batch_size
        self._pending: list[tuple[NDArray[np.integer], Rows]] = []
        self._count = 0

    def add(self, keys: NDArray[np.integer], rows: Rows) -> None:
        self._pending.append((keys, rows))
        self._count += len(rows)
        if self._count >= self._batch_size:
            self._flush()

    def finish(self) -> list[int]:
        """Write the pending rows, and return the keys that have any."""
        self._flush()
        return sorted(int(path.name) for path in self._folder.iterdir())

    def count(self, key: int, width: int) -> int:
        return (self._folder / str(key)).stat().st_size // (8 * width)

    def read(self, key: int, width: int) -> Iterator[Rows]:
        """Yield a key's rows in batches, then delete its file."""
        with (self._folder / str(key)).open("rb") as file:
            while len(batch := np.fromfile(file, np.uint64, width * self._batch_size)):
                yield batch.reshape(-1, width)
        (self._folder / str(key)).unlink()

    def _flush(self) -> None:
        pending, count, self._pending, self._count = self._pending, self._count, [], 0
        if not count:
            return
        keys, rows = (np.concatenate(column) for column in zip(*pending, strict=True))
        order = np.argsort(keys, kind="stable")
        found, firsts = np.unique(keys[order], return_index=True)
        for key, group in zip(found, np.split(rows[order], firsts[1:]), strict=True):
            with (self._folder / str(key)).open("ab") as file:
                file.write(group.data)


def rows_per_band(threshold: float) -> int:
    """Return the widest band that makes a pair at the threshold a candidate nine times in ten."""
    return max(n for n in range(1, 17) if (1 - threshold**n) ** (PERMUTATIONS // n) <= 0.1)


def find_similar(
    signatures: Iterable[Signatures],
    documents: Sequence[int],
    threshold: float,
    scratch: Path,
    batch_size: int,
) -> Iterator[tuple[int, Rows]]:
    """Yield the index of each shard with documents that are like an earlier one, and their rows.

    A row has a document's number in the corpus, the earlier one's, and how many of their hashes are
    equal. Memory holds about `batch_size` bucket entries, and one bit for each document.
    """
    starts, width = list(accumulate(documents, initial=0)), rows_per_band(threshold)
    by_shard = Partitions(scratch / "similar", batch_size)
    is_dropped = np.zeros(starts[-1] // 8 + 1, np.uint8)
    with (scratch / "signatures").open("w+b") as file:
        entries, count = _entries(signatures, width, file), starts[-1] * (PERMUTATIONS // width)
        for part in partitioned(entries, count, scratch / "keys", batch_size):
            for later, earlier in _candidates(part, is_dropped):
                equal = (_read_signatures(file, later) == _read_signatures(file, earlier)).sum(
                    axis=1, dtype=np.uint64
                )
                rows = np.column_stack([later, earlier, equal])[equal >= threshold * PERMUTATIONS]
                rows = rows[np.unique(rows[:, 0], return_index=True)[1]]
                np.bitwise_or.at(is_dropped, rows[:, 0] >> 3, _bit(rows[:, 0]))
                by_shard.add(np.searchsorted(starts, rows[:, 0].astype(int), "right") - 1, rows)
    for shard in by_shard.finish():
        rows = np.concatenate(list(by_shard.read(shard, 3)))
        yield shard, rows[np.argsort(rows[:, 0])]


class SignatureIndex:
    """Some signatures in memory, each with the similarity from which another one matches it."""

    def __init__(self, signatures: Signatures, thresholds: NDArray[np.float64]) -> None:
        self._signatures, self._least = signatures, np.ceil(thresholds * PERMUTATIONS)
        # With more bands than hashes that may differ, every match shares a whole band.
        self._width = PERMUTATIONS // int(PERMUTATIONS - self._least.min() + 1)
        self._unique, self._inverse = np.unique(
            np.column_stack([signatures, self._least.astype(np.uint16)]).view(
                f"V{2 * PERMUTATIONS + 2}"
            )[:, 0],
            return_index=True,
            return_inverse=True,
        )[1:]
        keys = _band_keys(signatures[self._unique], self._width)
        order = np.argsort(keys, axis=None, kind="stable")
        self._keys, self._owners = keys.ravel()[order], self._unique[order // keys.shape[1]]
        self._filter = np.zeros(1 << _FILTER_BITS, np.bool_)
        self._filter[self._keys >> np.uint64(64 - _FILTER_BITS)] = True
        self._matched = np.zeros(len(signatures), np.bool_)

    @property
    def was_matched(self) -> NDArray[np.bool_]:
        """Whether `find` has met a match of each signature."""
        return self._matched[self._unique[self._inverse]]

    def find(self, signatures: Signatures) -> tuple[NDArray[np.intp], ...]:
        """Return the rows that match, which signature each is most like, and their equal hashes."""
        keys = _band_keys(signatures, self._width)
        rows, bands = self._filter[keys >> np.uint64(64 - _FILTER_BITS)].nonzero()
        keys = keys[rows, bands]
        at = np.searchsorted(self._keys, keys)
        best = np.zeros(len(signatures), np.int64)
        for _ in range(_IN_ONE_BUCKET):
            is_open = (at < len(self._keys)) & (best[rows] == 0)
            is_open[is_open] = self._keys[at[is_open]] == keys[is_open]
            if not is_open.any():
                break
            rows, keys, at = rows[is_open], keys[is_open], at[is_open]
            own, other = np.divmod(np.unique(rows << 32 | self._owners[at]), 1 << 32)
            equal = (signatures[own] == self._signatures[other]).sum(axis=1)
            is_like = equal >= self._least[other]
            self._matched[other[is_like]] = True
            # Of equally good matches, the first has the highest number here.
            np.maximum.at(best, own[is_like], (equal << 32 | _LAST - other)[is_like])
            at += 1
        rows = best.nonzero()[0]
        return rows, _LAST - (best[rows] & _LAST), best[rows] >> 32


def _entries(signatures: Iterable[Signatures], width: int, copy: BinaryIO) -> Iterator[Rows]:
    """Yield a bucket's key and a document's number for each band, and write the signatures."""
    first = 0
    for batch in signatures:
        copy.write(batch.data)
        keys = _band_keys(batch, width)
        numbers = np.arange(first, first := first + len(batch), dtype=np.uint64)
        yield np.column_stack([keys.ravel(), numbers.repeat(keys.shape[1])])
    copy.flush()


def partitioned(
    batches: Iterable[Rows], count: int, folder: Path, batch_size: int, shift: int = 48
) -> Iterator[Iterator[Rows]]:
    """Yield parts that hold whole buckets. One that is too large for memory is split again."""
    parts = Partitions(folder, batch_size)
    files = np.uint64(min(math.ceil(1.1 * count / batch_size), _FILES_AT_ONCE))
    for rows in batches:
        parts.add((rows[:, 0] >> np.uint64(shift)).astype(np.uint16) % files, rows)
    for key in parts.finish():
        if (size := parts.count(key, 2)) > batch_size and shift:
            yield from partitioned(
                parts.read(key, 2), size, folder / f"{key}-parts", batch_size, shift - 16
            )
        else:
            yield parts.read(key, 2)


def _band_keys(signatures: Signatures, width: int) -> Rows:
    bands = PERMUTATIONS // width
    keys = np.tile(np.arange(1, bands + 1, dtype=np.uint64) << np.uint64(48), (len(signatures), 1))
    for row in range(width):
        keys = (keys ^ keys >> np.uint64(29) ^ signatures[:, row : bands * width : width]) * _MIXER
    return keys


def _candidates(
    batches: Iterable[Rows], is_dropped: NDArray[np.uint8]
) -> Iterator[tuple[Rows, Rows]]:
    """Yield documents that are still kept, each with an earlier one that shares a band with it."""
    carried = np.empty((0, 2), np.uint64)
    for batch in batches:  # One bucket may have more documents than fit at once.
        rows = np.concatenate([carried, batch])
        order = np.argsort(rows[:, 0], kind="stable")  # Each bucket stays in corpus order.
        keys, numbers = rows[order, 0], rows[order, 1]
        waiting = np.flatnonzero((keys[1:] == keys[:-1]) & (order[1:] >= len(carried))) + 1
        for start in range(0, len(waiting), _PAIRS_AT_ONCE):
            at = waiting[start : start + _PAIRS_AT_ONCE]
            for lag in range(1, _EARLIER + 1):
                at = at[at >= lag]
                at = at[keys[at] == keys[at - lag]]
                at = at[is_dropped[numbers[at] >> 3] & _bit(numbers[at]) == 0]
                if not len(at):
                    break
                differ = numbers[at] != numbers[at - lag]
                yield numbers[at][differ], numbers[at - lag][differ]
        is_recent = np.ones(len(keys), np.bool_)
        is_recent[:-_EARLIER] = keys[:-_EARLIER] != keys[_EARLIER:]
        carried = rows[order[is_recent]]


def _bit(numbers: Rows) -> NDArray[np.uint8]:
    return np.uint8(1) << (numbers & 7).astype(np.uint8)


def _read_signatures(file: BinaryIO, numbers: Rows) -> Signatures:
    """Return these documents' signatures. The file is not mapped, which would count as memory."""
    size, descriptor = 2 * PERMUTATIONS, file.fileno()
    data = b"".join([os.pread(descriptor, size, size * n) for n in numbers.tolist()])
    return np.frombuffer(data, np.uint16).reshape(-1, PERMUTATIONS)
