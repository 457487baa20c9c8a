"""How often each piece of some text occurs: all that a vocabulary is learnt from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tokenmill.tokenizer.tally import Bytes, Ints, Tally


@dataclass(frozen=True)
class Pieces:
    distinct: pa.Array
    """Strings, or the bytes that the pieces of a byte-level design stand for."""
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, counts: Mapping[str, int]) -> "Pieces":
        numbers = np.fromiter(counts.values(), np.int64, len(counts))
        return cls(strings(*laid_flat(counts), pa.large_string()), numbers)

    @classmethod
    def counted(cls, tally: Tally, kind: pa.DataType) -> "Pieces":
        text, bounds, counts = tally.totals()
        return cls(strings(text, bounds, kind), counts)

    @classmethod
    def read(cls, data: bytes) -> "Pieces":
        table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
        distinct, counts = (table[name].combine_chunks() for name in ("piece", "count"))
        return cls(distinct, counts.to_numpy())

    def write(self, path: Path) -> None:
        columns = [self.distinct, pa.array(self.counts)]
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
        return Pieces(self.distinct.take(order), self.counts[order])

    def symbols(self) -> tuple[NDArray[np.uint8 | np.uint32], Ints]:
        """The bytes or code points of all the pieces end to end, and how many each piece has."""
        text, bounds = bytes_of(self.distinct)
        if self.are_bytes:
            return text, np.diff(bounds)
        points = np.frombuffer(text.tobytes().decode().encode("utf-32-le"), "<u4")
        return points, pc.utf8_length(self.distinct).to_numpy()


def summed(parts: Iterable[Pieces]) -> Pieces:
    """It holds one part at a time, and each distinct piece once."""
    tally, kind = Tally(), pa.large_string()
    for part in parts:
        tally.add(*bytes_of(part.distinct), part.counts)
        kind = part.distinct.type
    return Pieces.counted(tally, kind)


def bytes_of(texts: pa.Array) -> tuple[Bytes, Ints]:
    """Large strings, end to end, and their bounds."""
    _, offsets, data = texts.buffers()
    if not len(texts):
        return laid_flat([])
    bounds = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def laid_flat(texts: Iterable[str]) -> tuple[Bytes, Ints]:
    encoded = [text.encode() for text in texts]
    bounds = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    return np.frombuffer(b"".join(encoded), np.uint8), bounds


def strings(text: Bytes, bounds: Ints, kind: pa.DataType) -> pa.Array:
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(text)]
    return pa.Array.from_buffers(kind, len(bounds) - 1, buffers)
