"""The documents of one export, in the export's order, a few megabytes at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.tokens.listing import ShardFile
from tokenmill.tokens.mapped import JoinedShards, MappedShard
from tokenmill.tokens.permutation import Permutation

BATCH_TOKENS = 1 << 22
_BLOCK_DOCUMENTS = 1 << 16


class Batch(NamedTuple):
    """Complete documents: their ids end to end, little-endian, and the length of each."""

    ids: NDArray[Any]
    lens: NDArray[np.int32]


class Selection:
    """What a format writes: `documents` documents, with `tokens` ids of `dtype` in all."""

    def __init__(
        self,
        files: Sequence[ShardFile],
        dtype: str,
        shuffle: int | None,
        advance: Callable[[int], None],
    ) -> None:
        """`advance` is called with the number of tokens in each batch."""
        self._joined = JoinedShards(files, keep=True)  # A shuffle comes back to every shard.
        self._advance = advance
        self.files, self.shuffle = files, shuffle
        self.dtype = np.dtype(dtype).newbyteorder("<")
        self.documents, self.tokens = self._joined.documents, self._joined.tokens

    def of(self, file: ShardFile) -> "Selection":
        """Return the selection of one shard, in corpus order."""
        return Selection([file], self.dtype.name, None, self._advance)

    def parts(self) -> list["Selection"]:
        """For a mix of several weights, return the documents of each weight, without repeats."""
        return []

    def batches(self) -> Iterator[Batch]:
        """Yield the documents, about four million tokens at a time."""
        for ids, lens in self._in_order() if self.shuffle is None else self._shuffled(self.shuffle):
            yield Batch(np.ascontiguousarray(ids, self.dtype), lens.astype("<i4"))
            self._advance(len(ids))

    def _in_order(self) -> Iterator[Batch]:
        for file in self.files:
            shard = MappedShard(file)  # Not kept, so that its pages are freed after use.
            bounds = shard.bounds()
            for first, last in batch_ranges(bounds):
                yield Batch(shard.ids[bounds[first] : bounds[last]], shard.lens[first:last])

    def _shuffled(self, seed: int) -> Iterator[Batch]:
        order = Permutation(self.documents, "documents", seed)
        for start in range(0, self.documents, _BLOCK_DOCUMENTS):
            numbers = order.between(start, min(start + _BLOCK_DOCUMENTS, self.documents))
            documents: list[NDArray[Any]] = []
            size = 0
            for number in numbers.tolist():
                documents.append(self._joined.document(number))
                size += len(documents[-1])
                if size >= BATCH_TOKENS:
                    yield _concatenate(documents)
                    documents, size = [], 0
            if documents:
                yield _concatenate(documents)


def _concatenate(documents: Sequence[NDArray[Any]]) -> Batch:
    return Batch(np.concatenate(documents), np.fromiter(map(len, documents), np.int32))


def batch_ranges(bounds: NDArray[np.int64]) -> Iterator[tuple[int, int]]:
    """Yield ranges of documents that fit in a batch. A longer document is a range of its own."""
    first = 0
    while first < len(bounds) - 1:
        last = max(first + 1, int(bounds.searchsorted(bounds[first] + BATCH_TOKENS, "right")) - 1)
        yield first, last
        first = last
