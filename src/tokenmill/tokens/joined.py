"""Several npz shards as one run of tokens, and one of documents."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.core.errors import InputError
from tokenmill.tokens.listing import ShardFile
from tokenmill.tokens.mapping import map_npz
from tokenmill.tokens.maps import Maps


class MappedShard:
    def __init__(self, file: ShardFile, path: Path | None = None) -> None:
        arrays, crc32 = map_npz(path or file.local_path())
        if file.crc32 not in (None, crc32):
            raise InputError(
                f"{file.path}: is not the shard that was listed: it has been replaced. "
                "Open the tokens again; if that does not help, copy or export them again."
            )
        self.ids, self.lens = arrays["ids"], arrays["lens"]
        if (len(self.lens), len(self.ids)) != (file.documents, file.tokens):
            raise InputError(f"{file.path}: does not hold what its listing says. Export it again.")
        self._path = file.path
        self._bounds: NDArray[np.int64] | None = None

    def bounds(self) -> NDArray[np.int64]:
        """Where each document starts, and where the last one ends."""
        if self._bounds is None:
            bounds = np.zeros(len(self.lens) + 1, np.int64)
            np.cumsum(self.lens, dtype=np.int64, out=bounds[1:])
            if bounds[-1] != len(self.ids) or self.lens.min(initial=0) < 0:
                raise InputError(
                    f"{self._path}: `lens` does not divide up the {len(self.ids):,} `ids` "
                    f"(it adds up to {bounds[-1]:,}). Encode the text again."
                )
            self._bounds = bounds
        return self._bounds


class Joined:
    """A shard is mapped when it is first needed. With `keep` it outlasts its place in the cache."""

    def __init__(self, files: Sequence[ShardFile], *, keep: bool = False) -> None:
        self.files = files
        self._token_starts = [0, *accumulate(file.tokens for file in files)]
        self._document_starts = [0, *accumulate(file.documents for file in files)]
        self.tokens, self.documents = self._token_starts[-1], self._document_starts[-1]
        self._mapped = Maps[MappedShard](cached=not keep and any(f.is_remote for f in files))

    def shard(self, number: int) -> MappedShard:
        shard = self._mapped.get(number)
        if shard is None:
            file = self.files[number]
            shard = self._mapped.add(number, file.local_path(), partial(MappedShard, file))
        return shard

    def locate(self, document: int) -> tuple[int, int]:
        """The number of its shard, and its place there."""
        number = bisect_right(self._document_starts, document) - 1
        return number, document - self._document_starts[number]

    def document(self, document: int) -> NDArray[Any]:
        number, place = self.locate(document)
        shard = self.shard(number)
        bounds = shard.bounds()
        return shard.ids[bounds[place] : bounds[place + 1]]

    def span(self, start: int, length: int) -> NDArray[np.int64]:
        starts = self._token_starts
        number = bisect_right(starts, start) - 1
        if start + length <= starts[number + 1]:
            offset = start - starts[number]
            return self.shard(number).ids[offset : offset + length].astype(np.int64)
        pieces = [shard.ids[max(at, 0) : at + length] for shard, at in self._under(start, length)]
        return np.concatenate(pieces, dtype=np.int64)

    def positions(self, start: int, length: int) -> NDArray[np.int64]:
        """Counts from 0 at the start of the span, and again at the start of each document."""
        restarts = np.zeros(length, np.int64)
        for shard, at in self._under(start, length):
            bounds = shard.bounds()
            first, last = bounds.searchsorted((at, at + length))
            inside = bounds[first:last] - at
            restarts[inside] = inside
        return np.arange(length) - np.maximum.accumulate(restarts)

    def _under(self, start: int, length: int) -> list[tuple[MappedShard, int]]:
        """The shards that a span touches, each with the span's start as counted from its own."""
        starts = self._token_starts
        numbers = range(bisect_right(starts, start) - 1, bisect_right(starts, start + length - 1))
        return [(self.shard(number), start - starts[number]) for number in numbers]
