"""Memory-mapped shards, and several of them as one sequence of tokens and of documents."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, Generic, TypeVar
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from tokenmill.core.errors import InputError
from tokenmill.core.network import parallel_map
from tokenmill.core.packed import IGNORED
from tokenmill.store.s3.cache import local_cache
from tokenmill.tokens.listing import ShardFile
from tokenmill.tokens.npz import map_npz
from tokenmill.tokens.packing import Packing, Piece

T = TypeVar("T")
Example = dict[str, NDArray[np.int64]]
MAX_MAPS = 20_000
"""Linux allows a process 65,530 maps by default."""
_CHECKS_PER_CACHE_SIZE = 20
_LONGEST_PACKED = 1 << 24


class MappedShard:
    """The `ids` and `lens` of one npz, checked against its listing."""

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
        """Return the offset of each document, and then the end of the last one."""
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


class MapCache(Generic[T]):
    """The shards that a reader has mapped, by number.

    With `cached`, the maps of files that the local cache has evicted are dropped, since such a file
    uses disk space until then.
    """

    def __init__(self, *, cached: bool) -> None:
        self._cached = cached
        self._shards: dict[int, T] = {}
        self._files: dict[int, tuple[Path, int]] = {}
        self._bytes_since_check = 0
        self.get = self._shards.get

    def add(self, number: int, path: Path, map_: Callable[[Path], T]) -> T:
        """Map the file at `path` with `map_`, keep the result and return it."""
        if len(self._shards) >= MAX_MAPS:
            self._files.pop(self._shards.popitem()[0], None)
        shard = self._shards[number] = map_(path)
        if self._cached:
            stat = path.stat()
            self._files[number] = path, stat.st_ino
            self._bytes_since_check += stat.st_size
            if self._bytes_since_check * _CHECKS_PER_CACHE_SIZE > local_cache().limit:
                self._drop_evicted()
        return shard

    def _drop_evicted(self) -> None:
        self._bytes_since_check = 0
        for number, (path, inode) in self._files.copy().items():
            with suppress(FileNotFoundError):
                if path.stat().st_ino == inode:
                    continue
            self._shards.pop(number, None)
            self._files.pop(number, None)


class JoinedShards:
    """Several shards, end to end. A shard is mapped when it is first needed.

    With `keep`, a remote shard stays mapped after the local cache has evicted it.
    """

    def __init__(self, files: Sequence[ShardFile], *, keep: bool = False) -> None:
        self.files = files
        self._token_starts = [0, *accumulate(file.tokens for file in files)]
        self.document_starts = [0, *accumulate(file.documents for file in files)]
        self.tokens, self.documents = self._token_starts[-1], self.document_starts[-1]
        self._mapped = MapCache[MappedShard](cached=not keep and any(f.is_remote for f in files))
        self._packing: tuple[int, Packing] | None = None

    def shard(self, number: int) -> MappedShard:
        shard = self._mapped.get(number)
        if shard is None:
            file = self.files[number]
            shard = self._mapped.add(number, file.local_path(), partial(MappedShard, file))
        return shard

    def locate(self, document: int) -> tuple[int, int]:
        """Return the number of a document's shard, and the document's index in that shard."""
        number = bisect_right(self.document_starts, document) - 1
        return number, document - self.document_starts[number]

    def document(self, document: int) -> NDArray[Any]:
        """Return a document's ids, as a read-only view."""
        number, index = self.locate(document)
        shard = self.shard(number)
        bounds = shard.bounds()
        return shard.ids[bounds[index] : bounds[index + 1]]

    def span(self, start: int, length: int) -> NDArray[np.int64]:
        """Return a copy of `length` ids from `start`, across documents and shards."""
        starts = self._token_starts
        number = bisect_right(starts, start) - 1
        if start + length <= starts[number + 1]:
            offset = start - starts[number]
            return self.shard(number).ids[offset : offset + length].astype(np.int64)
        pieces = [
            shard.ids[max(offset, 0) : offset + length]
            for shard, offset in self._overlapping(start, length)
        ]
        return np.concatenate(pieces, dtype=np.int64)

    def positions(self, start: int, length: int) -> NDArray[np.int64]:
        """Return a span's position ids. They start at 0, and again at each document."""
        restarts = np.zeros(length, np.int64)
        for shard, offset in self._overlapping(start, length):
            bounds = shard.bounds()
            first, last = bounds.searchsorted((offset, offset + length))
            inside = bounds[first:last] - offset
            restarts[inside] = inside
        return np.arange(length) - np.maximum.accumulate(restarts)

    def pieces(self, start: int, length: int) -> list[Piece]:
        """Return the part of each document that a span holds."""
        pieces, first = [], bisect_right(self._token_starts, start) - 1
        for number, (shard, offset) in enumerate(self._overlapping(start, length), first):
            bounds = shard.bounds()
            inside = bounds.searchsorted((max(offset, 0) + 1, offset + length)).tolist()
            for document in range(inside[0] - 1, min(inside[1], len(shard.lens))):
                own, end = bounds[document : document + 2].tolist()
                if size := min(end, offset + length) - max(own, offset):
                    pieces.append(Piece(number, document, max(offset - own, 0), size))
        return pieces

    def packing(self, length: int) -> Packing:
        """Return the best-fit packing for a length. The last one is kept, for the next epoch."""
        if length > _LONGEST_PACKED:
            raise InputError(
                f"pack: {length:,} tokens are too many. Give at most {_LONGEST_PACKED:,}."
            )
        if not self._packing or self._packing[0] != length:
            self._packing = length, Packing(parallel_map(self._lens, self.files), length)
        return self._packing[1]

    def packed(self, pieces: Sequence[Piece], length: int, pad_id: int) -> Example:
        """Return the pieces as one sequence. Its padding is one more document, with no loss."""
        ids, positions, end = np.full(length, pad_id, np.int64), np.arange(length), 0
        labels = np.full(length, IGNORED, np.int64)
        for number, document, start, size in pieces:
            shard = self.shard(number)
            start += shard.bounds().item(document)
            ids[end : end + size] = shard.ids[start : start + size]
            positions[end : end + size] -= end
            end += size
        positions[end:] -= end
        np.copyto(labels[:end], ids[:end], where=positions[:end] > 0)
        return {"input_ids": ids, "labels": labels, "position_ids": positions}

    def _lens(self, file: ShardFile) -> NDArray[Any]:
        """Return a shard's lengths. Of a remote shard, only they are fetched."""
        if file.stored and file.is_remote:
            store, stored = file.stored
            try:
                with store.open(stored) as data, np.load(data) as arrays:
                    return np.asarray(arrays["lens"])
            except (BadZipFile, ValueError):
                raise store.damaged(stored) from None
        lens = MappedShard(file).lens
        if lens.sum(dtype=np.int64) != file.tokens or lens.min(initial=0) < 0:
            MappedShard(file).bounds()  # It says what is wrong.
        return lens if len(self.files) <= MAX_MAPS else lens.copy()

    def _overlapping(self, start: int, length: int) -> list[tuple[MappedShard, int]]:
        """Return each shard that a span overlaps, with the span's start relative to it."""
        starts = self._token_starts
        numbers = range(bisect_right(starts, start) - 1, bisect_right(starts, start + length - 1))
        return [(self.shard(number), start - starts[number]) for number in numbers]
