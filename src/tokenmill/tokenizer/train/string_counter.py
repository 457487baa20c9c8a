"""A hash table that counts byte strings.

It is not the table of hash_table.py, whose keys are integers. A string and its count are in one
record here, so that counting it costs two reads of memory, and both are fetched ahead.
"""

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from tokenmill.engines.kernels import Integer, in_place_kernel, inlined, kernel
from tokenmill.engines.native.instructions import load64, prefetch

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]

_MIX, _MIX_2, _MIX_3 = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x369DEA0F31A53F85
_PREFETCH = 32
"""Strings are hashed this many ahead, so that their reads from memory overlap."""
_HEAD = 3
"""The words that every string is padded to. A fixed number avoids an unpredictable branch."""
_MASKS = np.array([[255] * n + [0] * (8 * _HEAD - n) for n in range(8 * _HEAD + 1)], np.uint8)
"""Row n keeps the first n bytes of a head."""
_STRINGS, _WORDS = range(2)


class StringCounter:
    """Counts byte strings. A record is a count, a hash, a length, and the bytes in 8-byte words."""

    def __init__(self) -> None:
        self._slots = np.zeros(1 << 12, np.int64)
        self._records = np.empty(1 << 15, np.int64)
        self._used = np.array([0, 1], np.int64)

    def __len__(self) -> int:
        return int(self._used[_STRINGS])

    def add(self, text: Bytes, bounds: Ints, counts: Ints | None = None) -> None:
        """Count the strings between `bounds`: once each, or `counts` times."""
        padded = np.concatenate([text, np.zeros(8 * _HEAD, np.uint8)])
        # A copy, since Numba would compile the kernel a second time for a read-only array.
        times = np.array(() if counts is None else counts, np.int64)
        hashes, done = np.empty((_PREFETCH, 1 + _HEAD), np.int64), 0
        while True:
            table = self._slots, self._records, self._used
            done = _add(padded, bounds, times, done, _MASKS.view(np.int64), hashes, *table)
            if done == len(bounds) - 1:
                return
            if 4 * (self._used[_STRINGS] + _PREFETCH) > len(self._slots):
                self._slots = np.zeros(2 * len(self._slots), np.int64)
                _rehash(self._slots, self._records, self._used[_WORDS])
            else:
                self._records.resize(len(self._records) * 3 // 2, refcheck=False)

    def totals(self) -> tuple[Bytes, Ints, Ints]:
        """Return the distinct strings in order of first occurrence, their bounds and counts."""
        strings, words = self._used
        text = np.empty(8 * (words - 3 * strings), np.uint8)
        bounds, counts = np.zeros(strings + 1, np.int64), np.empty(strings, np.int64)
        _unpack(self._records, text, bounds, counts)
        return text[: bounds[-1]], bounds, counts


@inlined
def _word(text: Bytes, at: Integer, end: Integer, masks: Ints) -> Integer:
    """Return eight bytes, with zeros from `end` on."""
    return np.int64(load64(text, at)) & masks[uint64(min(end - at, 8)), 0]


@inlined
def _folded(product: Integer) -> Integer:
    return product ^ product >> 32 & 0xFFFFFFFF


@in_place_kernel
def _add(
    text: Bytes,
    bounds: Ints,
    times: Ints,
    first: int,
    masks: Ints,
    hashes: Ints,
    slots: Ints,
    records: Ints,
    used: Ints,
) -> int:
    """Add the strings from `first` on, and return the first that there was no room for.

    The indexes are unsigned, since Numba would otherwise test each for being negative.
    """
    mask = len(slots) - 1
    while first < len(bounds) - 1:
        last = first + _PREFETCH if first + _PREFETCH < len(bounds) else len(bounds) - 1
        words = (3 + _HEAD) * _PREFETCH + ((bounds[last] - bounds[first]) >> 3)
        if 4 * (used[_STRINGS] + _PREFETCH) > len(slots) or used[_WORDS] + words > len(records):
            break
        for n in range(last - first):
            at, end = bounds[uint64(first + n)], bounds[uint64(first + n + 1)]
            kept = uint64(min(end - at, 8 * _HEAD))
            hashes[uint64(n), 1] = one = np.int64(load64(text, at)) & masks[kept, 0]
            hashes[uint64(n), 2] = two = np.int64(load64(text, at + 8)) & masks[kept, 1]
            hashes[uint64(n), 3] = three = np.int64(load64(text, at + 16)) & masks[kept, 2]
            mixed = _folded(one * _MIX) + _folded(two * _MIX_2) + _folded(three * _MIX_3)
            mixed, at = _folded((mixed + end - at) * _MIX), at + 8 * _HEAD
            while at < end:
                mixed, at = _folded((mixed ^ _word(text, at, end, masks)) * _MIX), at + 8
            hashes[uint64(n), 0] = mixed
            prefetch(slots, mixed & mask)
        for n in range(last - first):
            record = slots[uint64(hashes[uint64(n), 0] & mask)]
            prefetch(records, record)
            prefetch(records, record + 2 + _HEAD)

        for n in range(last - first):
            start, end, mixed = (
                bounds[uint64(first + n)],
                bounds[uint64(first + n + 1)],
                hashes[uint64(n), 0],
            )
            slot = mixed & mask
            record = slots[uint64(slot)]
            while record:
                differs = records[uint64(record + 2)] ^ (end - start)
                for head in range(_HEAD):
                    differs |= records[uint64(record + 3 + head)] ^ hashes[uint64(n), 1 + head]
                if differs == 0:
                    at, word = start + 8 * _HEAD, record + 3 + _HEAD
                    while at < end and records[uint64(word)] == _word(text, at, end, masks):
                        at, word = at + 8, word + 1
                    if at >= end:
                        break
                slot = (slot + 1) & mask
                record = slots[uint64(slot)]
            if record == 0:
                record = slots[slot] = used[_WORDS]
                records[record], records[record + 1], records[record + 2] = 0, mixed, end - start
                for head in range(_HEAD):
                    records[record + 3 + head] = hashes[n, 1 + head]
                at, word = start + 8 * _HEAD, record + 3 + _HEAD
                while at < end:
                    records[word] = _word(text, at, end, masks)
                    at, word = at + 8, word + 1
                used[_STRINGS] += 1
                used[_WORDS] = word
            records[uint64(record)] += times[uint64(first + n)] if len(times) else 1
        first = last
    return first


@kernel
def _rehash(slots: Ints, records: Ints, words: int) -> None:
    record, mask = 1, len(slots) - 1
    while record < words:
        slot = records[record + 1] & mask
        while slots[slot]:
            slot = (slot + 1) & mask
        slots[slot] = record
        record += 3 + max((records[record + 2] + 7) >> 3, _HEAD)


@kernel
def _unpack(records: Ints, text: Bytes, bounds: Ints, counts: Ints) -> None:
    record = 1
    for n in range(len(counts)):
        length = records[record + 2]
        counts[n], bounds[n + 1] = records[record], bounds[n] + length
        for at in range(length):
            text[bounds[n] + at] = records[record + 3 + (at >> 3)] >> 8 * (at & 7)
        record += 3 + max((length + 7) >> 3, _HEAD)
