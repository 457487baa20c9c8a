"""The order of a mix's documents, which follows from a few numbers for each of its parts.

The export reads its documents in this order, and a reader finds their origins by it.
Stored exports rely on it, so changing it needs a new `MixStep.code_version`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokenmill.store.records import Record
from tokenmill.tokens.permutation import Permutation

BLOCK_DOCUMENTS = 1 << 16


@dataclass(frozen=True)
class Choice:
    """The documents that a part gives, out of the `pool` of their numbers."""

    pool: range
    key: tuple[int, int]
    """The mix's seed, and the part's first source."""
    epochs: int
    """The number of whole epochs."""
    considered: int
    """How far the last, partial epoch goes into its order."""
    skipped: tuple[int, ...]
    """The places in that order that the partial epoch leaves out."""

    @property
    def documents(self) -> int:
        return self.epochs * len(self.pool) + self.considered - len(self.skipped)

    def as_record(self) -> list[object]:
        return [
            self.pool.start,
            self.pool.stop,
            self.key,
            self.epochs,
            self.considered,
            self.skipped,
        ]

    def in_order(self, shuffle: int) -> Iterator[NDArray[np.int64]]:
        """Yield the documents' numbers in blocks: epoch by epoch, each in an order of its own."""
        for epoch in range(self.epochs):
            for block in _blocks(len(self.pool), "epoch", shuffle, self.key[1], epoch):
                yield self.pool.start + block
        choice = Permutation(len(self.pool), "choice", *self.key)
        for places in _blocks(self.considered, "epoch", shuffle, self.key[1], self.epochs):
            yield self.pool.start + choice.at(places[~np.isin(places, self.skipped)])


def interleaved(choices: Sequence[Choice], shuffle: int) -> Iterator[NDArray[np.int64]]:
    """Yield the documents' numbers in blocks, mixed at random. Each choice keeps its own order."""
    ends = np.cumsum([choice.documents for choice in choices])
    queues = [_Queue(choice.in_order(shuffle)) for choice in choices]
    for block in _blocks(int(ends[-1]), "mix", shuffle):
        owners, documents = ends.searchsorted(block, "right"), np.empty_like(block)
        for number, queue in enumerate(queues):
            places = np.flatnonzero(owners == number)
            documents[places] = queue.take(len(places))
        yield documents


def numbers_in_split(draws: Record) -> Iterator[NDArray[np.int64]]:
    """Yield each document's number in the train split, from what `MixSelection.draws` gave."""
    choices = [Choice(range(start, stop), *rest) for start, stop, *rest in draws["choices"]]
    in_pools, in_split = np.array(draws["first_documents"], np.int64)
    for numbers in interleaved(choices, draws["shuffle"]):
        yield numbers + (in_split - in_pools)[in_pools.searchsorted(numbers, "right") - 1]


def _blocks(size: int, *key: int | str) -> Iterator[NDArray[np.int64]]:
    """Yield a seeded order of 0 to `size` - 1, a block at a time."""
    order = Permutation(size, *key)
    for start in range(0, size, BLOCK_DOCUMENTS):
        yield order.between(start, min(start + BLOCK_DOCUMENTS, size))


class _Queue:
    """Hands out numbers in any amounts, from blocks of them."""

    def __init__(self, source: Iterator[NDArray[np.int64]]) -> None:
        self._source, self._waiting = source, np.empty(0, np.int64)

    def take(self, count: int) -> NDArray[np.int64]:
        pieces, size = [self._waiting], len(self._waiting)
        while size < count:
            pieces.append(next(self._source))
            size += len(pieces[-1])
        taken, self._waiting = np.split(np.concatenate(pieces), [count])
        return taken
