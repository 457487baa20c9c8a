"""A seeded shuffle of 0 to n-1 that is computed for each index, and never held in memory.

Stored exports and resumed runs rely on the order, so it must never change. It is plain integer
arithmetic, which gives the same order with every version of numpy and on every machine.
"""

import hashlib
import math
import struct
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

_PRIME = 2**31 - 1
_SMALL = 400

Index = TypeVar("Index", int, NDArray[np.int64])


class Permutation:
    """A Feistel network on a grid just larger than `size`, applied until it lands inside."""

    def __init__(self, size: int, *key: int | str) -> None:
        self._size = size
        self._columns = math.isqrt(max(size - 1, 0)) + 1
        self._rows = max(1, -(-size // self._columns))
        # A small grid mixes slowly: with five items, six rounds are measurably biased.
        rounds = 6 if size > _SMALL else 24
        digest = hashlib.shake_256(" ".join(map(str, key)).encode()).digest(8 * rounds)
        self._keys = [
            (a % (_PRIME - 1) + 1, b % _PRIME, c % (_PRIME - 1) + 1, d % _PRIME)
            for a, b, c, d in struct.iter_unpack("<4I", digest)
        ]

    def __call__(self, index: int) -> int:
        index = self._step(index)
        while index >= self._size:
            index = self._step(index)
        return index

    def between(self, start: int, stop: int) -> NDArray[np.int64]:
        """Return the shuffled value of each index from `start` up to `stop`."""
        return self.at(np.arange(start, stop, dtype=np.int64))

    def at(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the shuffled value of each of these indices."""
        indices = self._step(indices)
        while (outside := indices >= self._size).any():
            indices[outside] = self._step(indices[outside])
        return indices

    def _step(self, index: Index) -> Index:
        rows, columns = self._rows, self._columns
        row, column = index // columns, index % columns
        for a, b, c, d in self._keys:
            mixed = (column * a + b) % _PRIME
            row = (row + mixed * mixed % _PRIME) % rows
            mixed = (row * c + d) % _PRIME
            column = (column + mixed * mixed % _PRIME) % columns
        return row * columns + column
