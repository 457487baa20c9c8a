"""The search for similar MinHash signatures. It sorts on disk, so its memory is bounded."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from tokenmill.corpus.duplicates import Partitions, Rows

Signatures = NDArray[np.uint16]

PERMUTATIONS = 128
_EARLIER = 32
"""How many of the documents before it in one bucket a document is compared with."""
_FILES_AT_ONCE = 128
_PAIRS_AT_ONCE = 20_000
_MIXER = np.uint64(0x9E3779B97F4A7C15)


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
        for part in _split(entries, count, scratch / "keys", batch_size):
            for later, earlier in _candidates(part, is_dropped):
                equal = (_read(file, later) == _read(file, earlier)).sum(axis=1, dtype=np.uint64)
                rows = np.column_stack([later, earlier, equal])[equal >= threshold * PERMUTATIONS]
                rows = rows[np.unique(rows[:, 0], return_index=True)[1]]
                np.bitwise_or.at(is_dropped, rows[:, 0] >> 3, _bit(rows[:, 0]))
                by_shard.add(np.searchsorted(starts, rows[:, 0].astype(int), "right") - 1, rows)
    for shard in by_shard.finish():
        rows = np.concatenate(list(by_shard.read(shard, 3)))
        yield shard, rows[np.argsort(rows[:, 0])]


def _entries(signatures: Iterable[Signatures], width: int, copy: BinaryIO) -> Iterator[Rows]:
    """Yield a bucket's key and a document's number for each band, and write the signatures."""
    first = 0
    for batch in signatures:
        copy.write(batch.data)
        keys = _band_keys(batch, width)
        numbers = np.arange(first, first := first + len(batch), dtype=np.uint64)
        yield np.column_stack([keys.ravel(), numbers.repeat(keys.shape[1])])
    copy.flush()


def _split(
    batches: Iterable[Rows], count: int, folder: Path, batch_size: int, shift: int = 48
) -> Iterator[Iterator[Rows]]:
    """Yield parts that hold whole buckets. One that is too large for memory is split again."""
    parts = Partitions(folder, batch_size)
    files = np.uint64(min(math.ceil(1.1 * count / batch_size), _FILES_AT_ONCE))
    for rows in batches:
        parts.add((rows[:, 0] >> np.uint64(shift)).astype(np.uint16) % files, rows)
    for key in parts.finish():
        if (size := parts.count(key, 2)) > batch_size and shift:
            yield from _split(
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


def _read(file: BinaryIO, numbers: Rows) -> Signatures:
    """A mapped file would count as the process's memory."""
    size, descriptor = 2 * PERMUTATIONS, file.fileno()
    data = b"".join([os.pread(descriptor, size, size * n) for n in numbers.tolist()])
    return np.frombuffer(data, np.uint16).reshape(-1, PERMUTATIONS)
