"""Chooses the documents of a mix, and reads them in its order.

A part gives all of its documents for each whole epoch. For the rest of its tokens it gives the
start of one seeded order of them, less a few that are skipped to meet the target. Orders are
computed and never held, so a draw is a few numbers, however large the part is.

Stored exports rely on the choice, so changing it needs a new `MixStep.code_version`.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.core.errors import InputError
from tokenmill.exports.mix.plan import MixPlan, MixSummary
from tokenmill.exports.selection import Batch, Selection, batch_ranges
from tokenmill.store.records import Record
from tokenmill.tokens.listing import ShardFile
from tokenmill.tokens.mapped import MappedShard
from tokenmill.tokens.mix_order import BLOCK_DOCUMENTS, Choice, interleaved
from tokenmill.tokens.npz import offset_in_file
from tokenmill.tokens.permutation import Permutation

_OFFSET_BYTES = 8
_MAX_SKIPPED = 1024
_RECONSIDERED = 32
"""How many of the last documents taken may be exchanged for skipped ones."""
_MAX_SUMS = 1 << 16
TOLERANCE = 0.02
"""How far the tokens may be from the budget, and a share from its weight, relative to it."""


class DocumentSpans(NamedTuple):
    """Where some documents are: each one's shard, and its start and length in tokens."""

    shards: NDArray[np.int64]
    starts: NDArray[np.int64]
    lens: NDArray[np.int64]

    def between(self, first: int, last: int) -> "DocumentSpans":
        return DocumentSpans(*(column[first:last] for column in self))


class _Shard(NamedTuple):
    path: Path | None
    """The shard's file, or None if its ids were copied to the temporary file."""
    identity: tuple[int, ...]
    ids_at: int
    dtype: np.dtype[Any]


class RandomAccess:
    """Reads the documents of some shards in any order. They are numbered from 0.

    A page of a memory map stays resident once it is touched, and a shuffle touches them all. So
    this reads with `pread`, and keeps the documents' offsets in a temporary file.
    """

    def __init__(self, files: Sequence[ShardFile], index: IO[bytes], copies: IO[bytes]) -> None:
        self.files, self._index, self._copies = files, index, copies
        self.first_documents = np.cumsum([0, *(file.documents for file in files)])
        """The number of each shard's first document, and then the count of all."""
        self._shards = [self._add(file) for file in files]
        index.flush()
        copies.flush()

    @classmethod
    @contextmanager
    def open(cls, files: Sequence[ShardFile], scratch: Path) -> Iterator["RandomAccess"]:
        """Index the shards. The temporary files have no name, and are on the disk of `scratch`."""
        with TemporaryFile(dir=scratch) as index, TemporaryFile(dir=scratch) as copies:
            yield cls(files, index, copies)

    def locate(self, documents: NDArray[np.int64]) -> DocumentSpans:
        """Return where these documents are."""
        shards = self.first_documents.searchsorted(documents, "right") - 1
        # In the index, each shard has one more offset than it has documents.
        places, index = (documents + shards) * _OFFSET_BYTES, self._index.fileno()
        pairs = b"".join([os.pread(index, 2 * _OFFSET_BYTES, at) for at in places.tolist()])
        starts, ends = np.frombuffer(pairs, np.int64).reshape(len(documents), 2).T
        return DocumentSpans(shards, starts, ends - starts)

    def read(self, spans: DocumentSpans, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Return the documents' ids end to end. Each shard is opened once, and read forwards."""
        ids, places = np.empty(spans.lens.sum(), dtype), np.cumsum(spans.lens) - spans.lens
        order = np.lexsort((spans.starts, spans.shards))
        for group in np.split(order, np.flatnonzero(np.diff(spans.shards[order])) + 1):
            shard = self._shards[spans.shards[group[0]]]
            width = shard.dtype.itemsize
            columns = (column[group].tolist() for column in (spans.starts, spans.lens, places))
            with self._opened(shard) as file:
                for start, length, place in zip(*columns, strict=True):
                    data = os.pread(file, length * width, shard.ids_at + start * width)
                    ids[place : place + length] = np.frombuffer(data, shard.dtype, length)
        return ids

    def _add(self, file: ShardFile) -> _Shard:
        path = file.local_path()
        identity = _identity(path.stat())
        shard = MappedShard(file, path)
        self._index.write(shard.bounds().data)
        if not file.is_remote:
            return _Shard(path, identity, offset_in_file(shard.ids), shard.ids.dtype)
        ids_at = self._copies.tell()  # The local cache may evict its copy at the next fetch.
        self._copies.write(shard.ids.view(np.uint8).data)
        return _Shard(None, (), ids_at, shard.ids.dtype)

    @contextmanager
    def _opened(self, shard: _Shard) -> Iterator[int]:
        if shard.path is None:
            yield self._copies.fileno()
            return
        with shard.path.open("rb", buffering=0) as file:
            if _identity(os.fstat(file.fileno())) != shard.identity:
                raise InputError(f"{shard.path}: was replaced while it was read. Export again.")
            yield file.fileno()


def _identity(stat: os.stat_result) -> tuple[int, ...]:
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


@dataclass(frozen=True)
class Draw(Choice):
    """A choice of documents, with what it takes from each shard."""

    whole: NDArray[np.int64]
    """The documents and tokens of each shard, in two rows. Shards of other parts have 0."""
    partial: NDArray[np.int64]
    """The documents and tokens that each shard gives to the partial epoch, in two rows."""

    @property
    def counts(self) -> NDArray[np.int64]:
        """The documents and tokens that each shard gives, in two rows."""
        return self.epochs * self.whole + self.partial

    @property
    def tokens(self) -> int:
        return int(self.counts[1].sum())

    def without_repeats(self) -> "Draw":
        """Return the draw that gives each of this one's documents once."""
        if not self.epochs:
            return self
        return replace(self, epochs=1, considered=0, skipped=(), partial=0 * self.partial)


def _draw(
    access: RandomAccess, shards: range, key: tuple[int, int], target: int, limit: int
) -> Draw:
    """Choose whole documents of these shards with about `target` tokens, and at most `limit`."""
    pool = range(*access.first_documents[[shards.start, shards.stop]].tolist())
    whole = np.zeros((2, len(access.files)), np.int64)
    for shard in shards:
        whole[:, shard] = access.files[shard].documents, access.files[shard].tokens
    epochs, missing = divmod(target, int(whole[1].sum()))
    choice, partial = Permutation(len(pool), "choice", *key), np.zeros_like(whole)

    def locate(places: Sequence[int]) -> DocumentSpans:
        return access.locate(pool.start + choice.at(np.array(places, np.int64)))

    considered, skipped = 0, list[int]()
    while missing and len(skipped) < _MAX_SKIPPED and considered < len(pool):
        first, spans = considered, locate(range(considered, len(pool))[:BLOCK_DOCUMENTS])
        for length in spans.lens.tolist():
            if length <= missing:
                missing -= length
            else:
                skipped.append(considered)
            considered += 1
            if not missing or len(skipped) == _MAX_SKIPPED:
                break
        _count(partial, spans.between(0, considered - first), 1)
    if missing:  # Nothing else fits, but other documents in place of the last ones may.
        taken = sorted(set(range(considered)[-_MAX_SKIPPED - _RECONSIDERED :]) - set(skipped))
        taken = taken[-_RECONSIDERED:]
        places = sorted([*taken, *skipped])
        wanted, lengths = missing + int(locate(taken).lens.sum()), locate(places).lens.tolist()
        better = _nearest_subset(lengths, wanted, limit - target)
        surplus = sum(lengths[index] for index in better) - wanted
        if abs(surplus) < missing and surplus <= limit - target:
            skipped = sorted(set(places) - {places[index] for index in better})
    _count(partial, locate(skipped), -1)
    return Draw(pool, key, epochs, considered, tuple(skipped), whole, partial)


def _count(counts: NDArray[np.int64], spans: DocumentSpans, sign: int) -> None:
    np.add.at(counts[0], spans.shards, sign)
    np.add.at(counts[1], spans.shards, sign * spans.lens)


def _nearest_subset(lengths: Sequence[int], wanted: int, slack: int) -> list[int]:
    """Return the indexes of lengths whose sum is nearest to `wanted`, and at most `slack` above.

    Earlier lengths are preferred. Large sums are rounded, to bound the work.
    """
    unit = -(-wanted // _MAX_SUMS)
    sizes = [(length + unit // 2) // unit for length in lengths]
    goal, largest = wanted // unit, (wanted + min(slack, wanted)) // unit
    mask = (2 << largest) - 1
    sums = [1]  # Bit s of sums[n] says whether some of the first n sizes add up to s.
    for size in sizes:
        sums.append(sums[-1] | (sums[-1] << size & mask if size <= largest else 0))
        if sums[-1] >> goal & 1:
            break
    reached = (total for total, bit in enumerate(reversed(f"{sums[-1]:b}")) if bit == "1")
    total = min(reached, key=lambda total: abs(total - goal))
    chosen = []
    for index in reversed(range(len(sums) - 1)):
        if not sums[index] >> total & 1:
            chosen.append(index)
            total -= sizes[index]
    return chosen


class MixSelection(Selection):
    """The draws' documents, interleaved at random. Each draw keeps its own order."""

    shuffle: int

    def __init__(
        self,
        access: RandomAccess,
        draws: Sequence[Draw],
        dtype: str,
        shuffle: int,
        advance: Callable[[int], None],
    ) -> None:
        super().__init__(access.files, dtype, shuffle, advance)
        self._access, self._draws = access, draws
        self.documents = sum(draw.documents for draw in draws)
        self.tokens = sum(draw.tokens for draw in draws)

    def parts(self) -> list[Selection]:
        if len(self._draws) == 1:
            return []
        shared = self.dtype.name, self.shuffle, lambda _: None
        return [MixSelection(self._access, [d.without_repeats()], *shared) for d in self._draws]

    def draws(self, split: Sequence[ShardFile]) -> Record:
        """Return what `numbers_in_split` needs. `split` has the shards that were drawn from."""
        starts = accumulate((file.documents for file in split), initial=0)
        firsts = dict(zip(map(id, split), starts, strict=False))
        in_pools = self._access.first_documents[:-1].tolist()
        return {
            "choices": [draw.as_record() for draw in self._draws],
            "shuffle": self.shuffle,
            "first_documents": [in_pools, [firsts[id(file)] for file in self.files]],
        }

    def _shuffled(self, seed: int) -> Iterator[Batch]:
        for documents in interleaved(self._draws, seed):
            spans = self._access.locate(documents)
            for first, last in batch_ranges(np.concatenate([[0], np.cumsum(spans.lens)])):
                batch = spans.between(first, last)
                yield Batch(self._access.read(batch, self.dtype), batch.lens.astype(np.int32))


def files_of(plan: MixPlan, files: Sequence[ShardFile]) -> list[list[ShardFile]]:
    """Return the shards of each part. Shards that name no source are all the first source."""
    return [[f for f in files if (f.source or 0) in part.sources] for part in plan.parts]


@contextmanager
def select_mix(
    plan: MixPlan,
    files: Sequence[ShardFile],
    dtype: str,
    shuffle: int,
    scratch: Path,
    advance: Callable[[int], None],
) -> Iterator[tuple[MixSelection, MixSummary]]:
    """Draw the plan's documents from the train shards `files`. Raise if they cannot meet it."""
    by_part = files_of(plan, files)
    with RandomAccess.open([file for own in by_part for file in own], scratch) as access:
        draws, ranges = [], pairwise([0, *accumulate(map(len, by_part))])
        for part, own, shards in zip(plan.parts, by_part, ranges, strict=True):
            amounts = plan.target(part), plan.limit(sum(file.tokens for file in own))
            draws.append(_draw(access, range(*shards), (plan.seed, part.sources[0]), *amounts))
        _check_tolerance(plan, draws)
        counts = np.sum([draw.counts for draw in draws], axis=0).T.tolist()
        summary = MixSummary.of(plan, files, zip(access.files, counts, strict=True))
        yield MixSelection(access, draws, dtype, shuffle, advance), summary


def _check_tolerance(plan: MixPlan, draws: Sequence[Draw]) -> None:
    total, pairs = sum(draw.tokens for draw in draws), list(zip(plan.parts, draws, strict=True))
    if abs(total / plan.budget - 1) <= TOLERANCE and all(
        abs(draw.tokens / (total * part.share) - 1) <= TOLERANCE for part, draw in pairs
    ):
        return
    part, worst = max(pairs, key=lambda p: abs(p[1].tokens / (plan.budget * p[0].share) - 1))
    documents, tokens = worst.whole.sum(axis=1).tolist()
    raise InputError(
        f"mix: {part.title} must give {plan.target(part):,} tokens, and the nearest sum of whole "
        f"documents is {worst.tokens:,}: they have {tokens // documents:,} tokens on average. A "
        f"mix must be within {TOLERANCE:.0%} of its budget and of each share. Ask for more tokens, "
        "or split the text into shorter documents, as unit: paragraph does."
    )
