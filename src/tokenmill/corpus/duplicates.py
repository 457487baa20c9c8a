"""Finds the documents whose hash occurs earlier. It sorts on disk, so its memory is bounded."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.uint64]


def find_duplicates(
    digests: Iterable[Rows], documents: Sequence[int], scratch: Path, batch_size: int
) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Yields the index of each shard that has duplicates, and their positions in it.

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
        """Writes the pending rows, and returns the keys that have any."""
        self._flush()
        return sorted(int(path.name) for path in self._folder.iterdir())

    def count(self, key: int, width: int) -> int:
        return (self._folder / str(key)).stat().st_size // (8 * width)

    def read(self, key: int, width: int) -> Iterator[Rows]:
        """Yields a key's rows in batches, then deletes its file."""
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
