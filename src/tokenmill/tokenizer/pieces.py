"""How often each piece of some text occurs: all that a vocabulary is learnt from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

_FEWEST_TO_SUM = 1_000_000


@dataclass(frozen=True)
class Pieces:
    distinct: pa.Array
    """Strings, or the bytes that the pieces of a byte-level design stand for."""
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, counts: Mapping[str, int]) -> "Pieces":
        numbers = np.fromiter(counts.values(), np.int64, len(counts))
        return cls(pa.array(list(counts), pa.large_string()), numbers)

    @classmethod
    def among(cls, pieces: pa.ChunkedArray, kind: pa.DataType) -> "Pieces":
        found = pc.value_counts(pieces)
        return cls(found.field("values").cast(kind), numbers_in(found.field("counts"), np.int64))

    @classmethod
    def read(cls, data: bytes) -> "Pieces":
        table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
        distinct, counts = (table[name].combine_chunks() for name in ("piece", "count"))
        return cls(distinct, numbers_in(counts, np.int64))

    def write(self, path: Path) -> None:
        columns = [self.distinct, as_arrow(self.counts)]
        pq.write_table(
            pa.Table.from_arrays(columns, ["piece", "count"]),
            path,
            compression="zstd",
            compression_level=1,
            use_dictionary=False,
            write_statistics=False,
        )

    @property
    def are_bytes(self) -> bool:
        return bool(pa.types.is_large_binary(self.distinct.type))

    def as_dict(self) -> dict[str, int]:
        return dict(zip(self.distinct.to_pylist(), self.counts.tolist(), strict=True))

    def most_frequent_first(self) -> "Pieces":
        order = np.argsort(-self.counts, kind="stable")
        return Pieces(self.distinct.take(as_arrow(order)), self.counts[order])

    def symbols(self) -> tuple[NDArray[np.uint8 | np.uint32], NDArray[np.int64]]:
        """The bytes or code points of all the pieces end to end, and how many each piece has."""
        _, offsets, data = self.distinct.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(self.counts) + 1, 8 * self.distinct.offset)
        text = memoryview(data)[bounds[0] : bounds[-1]]
        if self.are_bytes:
            return np.frombuffer(text, np.uint8), np.diff(bounds)
        points = np.frombuffer(str(text, "utf-8").encode("utf-32-le"), "<u4")
        return points, numbers_in(pc.utf8_length(self.distinct), np.int64)


def summed(parts: Iterable[Pieces]) -> Pieces:
    """Holds the sum so far, and parts with about as many pieces again, however many there are."""
    held: list[Pieces] = []
    waiting = 0
    for part in parts:
        held.append(part)
        waiting += len(part.counts)
        if waiting > max(_FEWEST_TO_SUM, len(held[0].counts)):
            held, waiting = [_sum(held)], 0
    return _sum(held)


def _sum(parts: list[Pieces]) -> Pieces:
    parts = [part for part in parts if len(part.counts)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    coded = pa.chunked_array([part.distinct for part in parts]).dictionary_encode().chunks
    distinct = coded[-1].dictionary
    counts = np.zeros(len(distinct), np.int64)
    for part, chunk in zip(parts, coded, strict=True):
        counts[numbers_in(chunk.indices, np.int32)] += part.counts
    return Pieces(distinct, counts)


# pyarrow's own conversions import pandas, which takes longer than counting a shard does.
def numbers_in(array: pa.Array, kind: type[np.signedinteger]) -> NDArray[np.int64]:
    numbers = np.frombuffer(array.buffers()[1] or b"", kind)
    return numbers[array.offset : array.offset + len(array)].astype(np.int64)


def as_arrow(numbers: NDArray[np.int64]) -> pa.Array:
    return pa.Array.from_buffers(pa.int64(), len(numbers), [None, pa.py_buffer(numbers)])
