"""Best-fit packing (Ding et al. 2024, arXiv 2404.10830), for windows, exports and chats.

Only a document that is longer than a sequence is cut, into full sequences and one shorter piece.
The plan is made from the count of each length, so its cost does not grow with the documents. A seed
then decides which piece of a length takes which of that length's places.

Stored exports and resumed runs rely on the result, so it must never change.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.tokens.permutation import Permutation

_BLOCK = 1 << 16
"""The documents that are indexed together, so that a position among them fits in 16 bits."""
_WELL_FILLED = (90, 97, 99)
"""The percentages to which the emptiest sequences are raised in turn, by trading pieces."""
_EMPTIEST, _LEVELLED_PIECES, _TRADES = 64, 4096, 256
"""Best fit leaves a few sequences short. If many are, the lengths allow no better."""


class Pattern(NamedTuple):
    """Some sequences that all hold pieces of the same lengths."""

    sequences: int
    pieces: Counter[int]
    """How many pieces of each length one sequence holds."""

    @property
    def tokens(self) -> int:
        return sum(length * count for length, count in self.pieces.items())


def plan(counts: NDArray[np.int64], capacity: int) -> list[Pattern]:
    """Return patterns that hold `counts[n]` pieces of each length n from 1 to `capacity`."""
    patterns = list(_fill(counts, capacity, exchange=True))
    if _size(patterns) * capacity - counts @ np.arange(len(counts)) >= capacity:
        patterns = min(patterns, list(_fill(counts, capacity, exchange=False)), key=_size)
    for percentage in _WELL_FILLED:
        target = -(-capacity * percentage // 100)
        if any(pattern.tokens < target for pattern in patterns):
            patterns = _level(patterns, capacity, target)
    return patterns


def _fill(counts: NDArray[np.int64], capacity: int, *, exchange: bool) -> Iterator[Pattern]:
    """Fill each sequence with the longest piece that is left, and then with those that fit best."""
    left, lengths = counts.copy(), np.flatnonzero(counts).tolist()
    while lengths:
        room, end, pieces = capacity, len(lengths), Counter[int]()
        while end := bisect_right(lengths, room, 0, end):
            length = lengths[end := end - 1]
            pieces[length] = min(left.item(length), room // length)
            left[length] -= pieces[length]
            room -= length * pieces[length]
        if exchange and room > capacity // 1024:
            _close_gap(pieces, left, room)
        more = min(left.item(length) // count for length, count in pieces.items())
        for length, count in pieces.items():
            left[length] -= more * count
            if not left[length]:
                del lengths[bisect_left(lengths, length)]
        yield Pattern(1 + more, pieces)


def _close_gap(pieces: Counter[int], left: NDArray[np.int64], room: int) -> None:
    """Exchange the one or two shortest pieces for two that leave no room, if there are such."""
    shortest = [n for n in sorted(pieces)[:2] for _ in range(min(pieces[n], 2))]
    for given in (shortest[:count] for count in range(1, min(pieces.total(), 3))):
        total = room + sum(given)
        np.add.at(left, given, 1)
        pairs = np.minimum(left[1 : total // 2 + 1], left[total - 1 : (total - 1) // 2 : -1])
        pairs[-1] //= 2 - total % 2  # Two halves are of one length.
        shorter = int(pairs.argmax()) + 1
        taken = [total - shorter, shorter] if pairs[shorter - 1] else given
        np.subtract.at(left, taken, 1)
        if taken is not given:
            pieces += Counter(taken)
            pieces -= Counter(given)
            return


def _level(patterns: list[Pattern], capacity: int, target: int) -> list[Pattern]:
    """Fill the emptiest sequences from the last ones, whose pieces are the shortest."""
    left, room = [pattern.sequences for pattern in patterns], _LEVELLED_PIECES
    emptiest = sorted(range(len(patterns)), key=lambda n: patterns[n].tokens)[:_EMPTIEST]
    sequences: list[list[int]] = []
    for n, most in [*((n, 1) for n in emptiest), *reversed(list(enumerate(left)))]:
        if room > 0:
            lengths = list(patterns[n].pieces.elements())
            count = min(most, left[n], -(-room // len(lengths)))
            sequences += [lengths] * count
            left[n], room = left[n] - count, room - count * len(lengths)
    kept = [Pattern(count, p.pieces) for p, count in zip(patterns, left, strict=True) if count]
    return kept + [Pattern(1, Counter(own)) for own in _trade(sequences, capacity, target)]


def _trade(sequences: list[list[int]], capacity: int, target: int) -> list[list[int]]:
    """Let the emptiest sequence trade a piece with one that has tokens to spare, while it can."""
    sizes = np.array(list(chain(*sequences)), np.int64)
    home = np.arange(len(sequences)).repeat(list(map(len, sequences)))
    totals = np.array(list(map(sum, sequences)), np.int64)
    target = min(target, int(totals.sum()) // len(totals))
    for _ in range(_TRADES):
        if totals[poorest := int(totals.argmin())] >= target:
            break
        limits = np.minimum(totals[home] - target, capacity - totals[poorest])
        own = np.flatnonzero(home == poorest)
        best, trade = 0, None
        for given in [None, *own[np.unique(sizes[own], return_index=True)[1]][:32].tolist()]:
            gains = sizes - (0 if given is None else sizes[given])
            gains[gains > limits] = 0
            if gains[taken := int(gains.argmax())] > best:
                best, trade = int(gains[taken]), (given, taken)
        if trade is None:
            break
        given, taken = trade
        totals[[poorest, home[taken]]] += best, -best
        if given is not None:
            home[given] = home[taken]
        home[taken] = poorest
    traded: list[list[int]] = [[] for _ in sequences]
    for number, size in zip(home.tolist(), sizes.tolist(), strict=True):
        traded[number].append(size)
    return traded


def _size(patterns: Sequence[Pattern]) -> int:
    return sum(pattern.sequences for pattern in patterns)


class Piece(NamedTuple):
    """Consecutive tokens of one document."""

    shard: int
    document: int
    """The document's position in its shard."""
    start: int
    length: int


class Packing:
    """The sequences of some shards, each of which can be looked up without the others."""

    def __init__(self, shards: Sequence[NDArray[Any]], capacity: int) -> None:
        """Each of `shards` has the lengths of a shard's documents. They are read once."""
        self._capacity = capacity
        self._blocks = [
            (shard, first, lens[first : first + _BLOCK])
            for shard, lens in enumerate(shards)
            for first in range(0, len(lens), _BLOCK)
        ]
        self._sorted: dict[int, NDArray[np.uint16]] = {}
        counts, runs = np.zeros(capacity + 1, np.int64), [np.empty((4, 0), np.int32)]
        for number, (_, _, lens) in enumerate(self._blocks):
            whole, rests = self._cut(lens)
            found = np.bincount(rests)
            lengths = np.append(np.flatnonzero(found), capacity)
            sizes = np.append(found[lengths[:-1]], whole.sum())
            counts[lengths] += sizes
            blocks, starts = np.full_like(sizes, number), sizes.cumsum() - sizes
            runs.append(np.array([lengths, sizes, blocks, starts], np.int32))
        # A run is the pieces of one length in one block. Pieces are ranked by length, then block.
        lengths, sizes, blocks, starts = np.concatenate(runs, axis=1)
        order = lengths.astype(np.min_scalar_type(capacity)).argsort(kind="stable")
        self._run_ends = sizes[order].cumsum(dtype=np.int64)
        self._run_blocks, self._ends_in_block = blocks[order], (starts + sizes)[order]
        self._counts, self._first_ranks = counts, counts.cumsum() - counts
        counts[0] = 0  # These documents end with a full sequence.
        self._patterns = plan(counts, capacity)
        self._starts = [0, *accumulate(pattern.sequences for pattern in self._patterns)]
        self._used_before, used = list[list[int]](), Counter[int]()
        for sequences, pieces in self._patterns:
            self._used_before.append([used[length] for length in pieces])
            used.update({length: sequences * count for length, count in pieces.items()})

    def __len__(self) -> int:
        return self._starts[-1]

    def shuffled(self, *key: int | str) -> Callable[[int], list[Piece]]:
        """Return the function that gives a sequence's pieces. Each key pairs them differently."""
        order = cache(lambda length: Permutation(int(self._counts[length]), "pack", length, *key))
        return lambda number: self._pieces(number, lambda length, place: order(length)(place))

    def in_order(self, number: int) -> list[Piece]:
        """Return a sequence's pieces, where those of one length are taken in their own order."""
        return self._pieces(number, lambda _, place: place)

    def _pieces(self, number: int, choose: Callable[[int, int], int]) -> list[Piece]:
        at = bisect_right(self._starts, number) - 1
        earlier, pieces = number - self._starts[at], self._patterns[at].pieces
        return [
            self._piece(length, choose(length, used + earlier * count + n))
            for (length, count), used in zip(pieces.items(), self._used_before[at], strict=True)
            for n in range(count)
        ]

    def _piece(self, length: int, index: int) -> Piece:
        """Return one of the pieces of a length, counted in the order of the shards."""
        rank = self._first_ranks.item(length) + index
        run = self._run_ends.searchsorted(rank, "right")
        block = self._run_blocks.item(run)
        at = self._ends_in_block.item(run) - (self._run_ends.item(run) - rank)
        shard, first, lens = self._blocks[block]
        if (documents := self._sorted.get(block)) is None:
            whole, rests = self._cut(lens)
            by_length = np.sort(rests.astype(np.int64) * _BLOCK + np.arange(len(lens))) % _BLOCK
            documents = np.append(by_length, np.arange(len(lens)).repeat(whole)).astype(np.uint16)
            self._sorted[block] = documents
        document = documents.item(at)
        if length < self._capacity:
            return Piece(shard, first + document, lens.item(document) - length, length)
        before = at - len(lens) - int(documents[len(lens) :].searchsorted(documents[at]))
        return Piece(shard, first + document, before * length, length)

    def _cut(self, lens: NDArray[Any]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """Return each document's number of full sequences, and the length of its last piece."""
        lens = lens.astype(np.int32)
        whole = lens // self._capacity
        return whole, lens - whole * self._capacity


def pack_sequences(lengths: Sequence[int], capacity: int) -> list[list[int]]:
    """Return the indices of each sequence's items, which all fit. Both are in input order."""
    packing = Packing([np.array(lengths)], capacity)
    return sorted(sorted(p.document for p in packing.in_order(n)) for n in range(len(packing)))
