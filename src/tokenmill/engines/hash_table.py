"""A hash table of integer keys, for kernels. It is a plain array that starts as zeros.

Each slot is `stride` 64-bit words. The first word holds the key, above `value_bits` bits that are
the caller's, and is 0 while the slot is empty. The caller writes the slots, and keeps some empty.

The trie of pieces and the quality measures use it. The docstrings of native/bpe.py, native/memo.py,
string_counter.py and merge_loop.py say why those have tables of their own.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.engines.kernels import Integer, inlined

MIX = np.uint64(0x9E3779B97F4A7C15)
"""2**64 over the golden ratio. Multiplying by it spreads a number over the high bits."""


@inlined
def home_slot(key: Integer, slots: int) -> Integer:
    """Return the first slot in which the key is looked for."""
    return np.int64(np.uint64(key) * MIX >> np.uint64(36) & np.uint64(slots - 1))


@inlined
def find_slot(
    table: NDArray[Any], key: Integer, slots: int, stride: int, value_bits: int
) -> Integer:
    """Return the slot that holds the key, or the empty slot where it belongs.

    `slots` is a power of two. Pass constants for the last two, so that they cost nothing.
    """
    wanted, mask = np.uint64(key), np.uint64(slots - 1)
    slot = np.uint64(home_slot(key, slots))
    while True:
        word = np.uint64(table[slot * np.uint64(stride)])
        if min(word >> np.uint64(value_bits) ^ wanted, word) == np.uint64(
            0
        ):  # One branch, not two.
            return np.int64(slot)
        slot = slot + np.uint64(1) & mask
