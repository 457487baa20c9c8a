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

    @property
    def lens(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> NDArray[np.uint32]:
        return self.ids[self.offsets[index] : self.offsets[index + 1]]
