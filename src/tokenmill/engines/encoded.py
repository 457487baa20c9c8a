"""What goes into an engine and what comes out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Texts: TypeAlias = pa.LargeStringArray


def as_texts(texts: Sequence[str]) -> Texts:
    return pa.array(texts, pa.large_string())


def byte_offsets(texts: Texts) -> NDArray[np.int64]:
    return np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)


def bytes_of(texts: Texts) -> memoryview:
    """The texts end to end."""
    offsets = byte_offsets(texts)
    return memoryview(texts.buffers()[2] or b"")[offsets[0] : offsets[-1]]


def in_batches(texts: Texts, size: int) -> Iterator[Texts]:
    """Consecutive slices of about `size` bytes."""
    if len(texts):
        cuts = np.flatnonzero(np.diff(byte_offsets(texts)[:-1] // size)) + 1
        yield from (texts[a:b] for a, b in pairwise([0, *cuts.tolist(), len(texts)]))


@dataclass(frozen=True)
class Encoded:
    """Documents' ids end to end, with no special token added."""

    ids: NDArray[np.uint32]
    offsets: NDArray[np.int64]
    """Document i is ids[offsets[i]:offsets[i + 1]]."""

    @classmethod
    def of(cls, documents: Sequence[NDArray[np.uint32]]) -> "Encoded":
        lens = np.array([0, *map(len, documents)], np.int64)
        return cls(np.concatenate([np.empty(0, np.uint32), *documents]), np.cumsum(lens))

    @classmethod
    def joined(cls, batches: Sequence["Encoded"]) -> "Encoded":
        if len(batches) == 1:
            return batches[0]
        lens = np.concatenate([[0], *(batch.lens for batch in batches)])
        return cls(cls.of([batch.ids for batch in batches]).ids, np.cumsum(lens))

    @property
    def lens(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> NDArray[np.uint32]:
        return self.ids[self.offsets[index] : self.offsets[index + 1]]

    def same_as(self, other: "Encoded") -> bool:
        return np.array_equal(self.offsets, other.offsets) and np.array_equal(self.ids, other.ids)

    def with_replaced(self, chosen: NDArray[np.bool_], others: "Encoded") -> "Encoded":
        """With `others`, in order, in place of the chosen documents."""
        parts, done = [], 0
        for nth, index in enumerate(np.flatnonzero(chosen).tolist()):
            parts += [self.ids[done : self.offsets[index]], others[nth]]
            done = self.offsets[index + 1]
        lens = np.concatenate([[0], self.lens])
        lens[1:][chosen] = others.lens
        return Encoded(np.concatenate([*parts, self.ids[done:]]), np.cumsum(lens))

    def holding(self, value: int) -> NDArray[np.bool_]:
        """Which documents have this id."""
        found = np.zeros(len(self), np.bool_)
        found[np.searchsorted(self.offsets, np.flatnonzero(self.ids == value), "right") - 1] = True
        return found
