"""Finds the documents whose hash came earlier. It sorts on disk, so its memory is bounded."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.uint64]


def find_copies(
    digests: Iterable[Rows], documents: Sequence[int], scratch: Path, at_once: int
) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """For each shard that has copies, its index and their positions.

    `digests` and `documents` give each shard's hashes and their count. About `at_once` documents
    are in memory at a time.
    """
    starts = list(accumulate(documents, initial=0))
    by_hash = _Spill(scratch / "hashes", at_once)
    buckets = np.uint64(math.ceil(starts[-1] / at_once))
    for start, hashes in zip(starts, digests, strict=False):
        numbers = np.arange(start, start + len(hashes), dtype=np.uint64)
        by_hash.add(hashes[:, 0] % buckets, np.column_stack([hashes, numbers]))

    # Copies are found in the order of their hashes, so they are parted again, by runs of shards.
    runs = [list(run) for _, run in groupby(range(len(documents)), lambda i: starts[i] // at_once)]
    firsts = np.array([starts[run[0]] for run in runs], np.uint64)
    by_place = _Spill(scratch / "copies", at_once)
    for bucket in by_hash.finish():
        seen = np.empty((0, 3), np.uint64)
        for piece in by_hash.read(bucket, 3):  # One text may have more copies than fit at once.
            # A bucket is in corpus order and the sort is stable, so the first copy leads.
            rows = np.concatenate([seen, piece])
            rows = rows[np.lexsort((rows[:, 1], rows[:, 0]))]
            repeats = np.concatenate([[False], (rows[1:, :2] == rows[:-1, :2]).all(axis=1)])
            seen, copies = rows[~repeats], rows[repeats, 2]
            by_place.add(np.searchsorted(firsts, copies, side="right") - 1, copies[:, None])

    for number in by_place.finish():
        run = runs[number]
        first = starts[run[0]]
        is_copy = np.zeros(starts[run[-1] + 1] - first, np.bool_)
        for piece in by_place.read(number, 1):
            is_copy[piece[:, 0] - np.uint64(first)] = True
        for index in run:
            own = is_copy[starts[index] - first : starts[index + 1] - first]
            if own.any():
                yield index, np.flatnonzero(own)


class _Spill:
    """Rows of numbers, parted into files by a key, each file in the order that they came in."""

    def __init__(self, folder: Path, at_once: int) -> None:
        folder.mkdir()
        self._folder, self._at_once = folder, at_once
        self._waiting: list[tuple[NDArray[np.integer], Rows]] = []
        self._count = 0

    def add(self, keys: NDArray[np.integer], rows: Rows) -> None:
        self._waiting.append((keys, rows))
        self._count += len(rows)
        if self._count >= self._at_once:
            self._flush()

    def finish(self) -> list[int]:
        """The keys that have rows."""
        self._flush()
        return sorted(int(path.name) for path in self._folder.iterdir())

    def read(self, key: int, width: int) -> Iterator[Rows]:
        """A key's rows, once."""
        with (self._folder / str(key)).open("rb") as file:
            while len(piece := np.fromfile(file, np.uint64, width * self._at_once)):
                yield piece.reshape(-1, width)
        (self._folder / str(key)).unlink()

    def _flush(self) -> None:
        waiting, count, self._waiting, self._count = self._waiting, self._count, [], 0
        if not count:
            return
        keys, rows = (np.concatenate(column) for column in zip(*waiting, strict=True))
        order = np.argsort(keys, kind="stable")
        found, firsts = np.unique(keys[order], return_index=True)
        for key, some in zip(found, np.split(rows[order], firsts[1:]), strict=True):
            with (self._folder / str(key)).open("ab") as file:
                file.write(some.data)
