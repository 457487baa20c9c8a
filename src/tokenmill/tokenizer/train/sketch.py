"""A small summary of a tokenizer's training text, used to flag a score on that same text.

It holds the lowest 64-bit hashes of the training documents and of their lines, ignoring white
space. Lines are included so that the text is still recognized when it is read with another `unit`.
The hashes of balance sets are kept beside those, however high they are.
"""

import hashlib
import io
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.engines.encoded import Texts, in_batches, utf8_of

_CAPACITY = 250_000
_BATCH_BYTES = 1 << 19
_MIN_LINES = 5
"""Fewer lines than this, out of a longer document, may be boilerplate."""


class _Hashes(NamedTuple):
    """The hashes of some documents, and of the lines of those that have several."""

    documents: NDArray[np.uint64]
    lines: NDArray[np.uint64]
    owners: NDArray[np.intp]
    """The document of each of those lines."""

    @classmethod
    def of(cls, texts: Texts) -> "_Hashes":
        from tokenmill.tokenizer.train.line_kernel import strip_lines

        data, offsets = utf8_of(texts)
        text, firsts = np.empty(len(data), np.uint8), np.empty(len(offsets), np.int64)
        bounds = np.empty(np.count_nonzero(data == ord("\n")) + len(offsets), np.int64)
        strip_lines(data, offsets, text, bounds, firsts)
        stripped, counts = text.data, np.diff(firsts)

        def hashes(starts: NDArray[np.int64], ends: NDArray[np.int64]) -> NDArray[np.uint64]:
            pairs, sha256 = zip(starts.tolist(), ends.tolist(), strict=True), hashlib.sha256
            digests = b"".join([sha256(stripped[a:b]).digest() for a, b in pairs])
            return np.frombuffer(digests, ">u8")[::4].astype(np.uint64)

        owners = np.repeat(np.arange(len(texts)), counts)
        lines = np.flatnonzero(counts[owners] > 1)
        documents = hashes(bounds[firsts[:-1]], bounds[firsts[1:]])
        return cls(documents, hashes(bounds[lines], bounds[lines + 1]), owners[lines])


class SketchBuilder:
    """Collects the hashes of texts, and of sketches that were saved."""

    def __init__(self) -> None:
        self._lowest: NDArray[np.uint64] = np.empty(0, np.uint64)
        self._kept: list[NDArray[np.uint64]] = []

    def add(self, texts: Texts) -> None:
        found = map(_Hashes.of, in_batches(texts, _BATCH_BYTES))
        self._insert(np.concatenate([self._lowest[:0], *(a for some in found for a in some[:2])]))

    def merge(self, saved: bytes) -> None:
        self._insert(np.load(io.BytesIO(saved), allow_pickle=False))

    def keep(self, saved: Iterable[bytes]) -> None:
        """Add saved sketches whose hashes are never dropped to make room."""
        self._kept += [np.load(io.BytesIO(sketch), allow_pickle=False) for sketch in saved]

    def _insert(self, new: NDArray[np.uint64]) -> None:
        if len(self._lowest) == _CAPACITY:
            new = new[new < self._lowest[-1]]
        both = np.sort(np.concatenate([self._lowest, np.sort(new)]), kind="stable")
        self._lowest = np.delete(both, np.flatnonzero(both[1:] == both[:-1]))[:_CAPACITY]

    def save(self, path: Path) -> None:
        hashes = (
            np.unique(np.concatenate([self._lowest, *self._kept])) if self._kept else self._lowest
        )
        np.save(path, hashes.astype("<u8"), allow_pickle=False)


class Sketch:
    """A saved sketch, in which texts can be looked up."""

    def __init__(self, data: bytes) -> None:
        self._known = known = np.sort(np.load(io.BytesIO(data), allow_pickle=False))
        self._bound = known[_CAPACITY - 1] if len(known) >= _CAPACITY else np.uint64(2**64 - 1)

    def has_seen(self, texts: Texts) -> NDArray[np.bool_]:
        """Return which of the texts were trained on. A full sketch misses some such texts."""
        documents, lines, owners = _Hashes.of(texts)
        is_known = self._has(lines)
        total, known, unknown = (
            np.bincount(some, minlength=len(texts))
            for some in (owners, owners[is_known], owners[~is_known & (lines <= self._bound)])
        )
        by_lines = (total > 0) & (known >= np.minimum(total, _MIN_LINES)) & (unknown == 0)
        seen: NDArray[np.bool_] = self._has(documents) | by_lines
        return seen

    def _has(self, hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
        return self._known.searchsorted(hashes) < self._known.searchsorted(hashes, "right")
