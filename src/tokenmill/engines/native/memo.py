"""A cache that cuts texts into parts, and computes the values of each distinct part once."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.engines.encoded import Encoded, Texts, byte_offsets, bytes_of
from tokenmill.engines.kernels import inlined, kernel
from tokenmill.engines.native.characters import KNOWN, NO_CUT_BEFORE, Characters

Bytes = NDArray[np.uint8]
Offsets = NDArray[np.int64]
Values = NDArray[np.uint32]
Words = NDArray[np.uint64]
Compute = Callable[[Texts], Encoded]

_KEY_WORDS, _VALUES = 5, 8
"""Room for each entry, on average. With its slots and its bound, that is 96 bytes."""
_AHEAD = 4
"""Values are copied this many at a time, so arrays of them need this much padding."""
_FETCHED = 128
_MIX = np.uint64(0x9E3779B97F4A7C15)
_ALL, _LOW, _HALF = np.uint64(2**64 - 1), np.uint64(2**32 - 1), np.uint64(32)


class Memo:
    """Holds up to `entries` parts, a power of two, and is cleared when it is full."""

    _values: Values
    _count: int
    _used: int

    def __init__(self, characters: Characters, cuts: int, entries: int) -> None:
        self._characters, self._cuts, self._entries = characters, cuts, entries
        self._unseen = np.zeros(len(characters.edges), np.bool_)
        self._clear()

    def values(self, texts: Texts, compute: Compute) -> Encoded:
        """Return the concatenated values of each text's parts. `compute` handles new parts."""
        offsets = byte_offsets(texts)
        data = np.concatenate([np.frombuffer(bytes_of(texts), np.uint8), np.zeros(16, np.uint8)])
        cuts, firsts = self._cut(data, offsets - offsets[0])
        ends = np.zeros(len(cuts), np.int64)
        step, gathered = max(1, self._entries // 8), []
        for at in range(0, len(cuts) - 1, step):
            numbers = self._entries_of(data, cuts[at : at + step + 1], compute)
            gathered.append(_concatenate(numbers, self._bounds, self._values, ends[at:]))
        return Encoded(
            gathered[0] if len(gathered) == 1 else Encoded.of(gathered).ids, ends[firsts]
        )

    def _cut(self, data: Bytes, offsets: Offsets) -> tuple[Offsets, Offsets]:
        """Return where each part starts, and each text's first part. Both include the end."""
        cuts, firsts = np.empty(len(data), np.int64), np.empty_like(offsets)
        edges = self._characters.edges
        while not _cut(data, offsets, edges, self._cuts, self._unseen, cuts, firsts):
            self._characters.learn(np.flatnonzero(self._unseen))
            self._unseen[:] = False
        return cuts[: firsts[-1] + 1], firsts

    def _entries_of(self, data: Bytes, cuts: Offsets, compute: Compute) -> Values:
        """Return the entry number of each part, adding the entries that are missing."""
        parts, size = len(cuts) - 1, int(cuts[-1] - cuts[0])
        most_words = size // 8 + 2 * parts
        if (
            self._count + parts > self._entries
            or self._used + most_words > len(self._keys)
            or self._bounds[self._count] > _VALUES * self._entries
        ):
            self._clear(most_words)
        numbers = np.empty(parts, np.uint32)
        text, offsets = np.empty(size, np.uint8), np.zeros(parts + 1, np.int64)
        words64 = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
        hashes = np.empty(parts, np.uint64)
        _hash(words64, cuts, hashes)
        state = hashes, self._slots, self._keys, self._count, self._used
        try:
            new, self._used = _look_up(data, words64, cuts, *state, numbers, text, offsets)
            if new:
                buffers = pa.py_buffer(offsets), pa.py_buffer(text)
                self._store(compute(pa.LargeStringArray.from_buffers(new, *buffers)))
        except BaseException:  # The new entries have no values.
            self._clear()
            raise
        return numbers

    def _store(self, computed: Encoded) -> None:
        start = int(self._bounds[self._count])
        end = start + len(computed.ids)
        if end + _AHEAD > len(self._values):
            self._values = np.resize(self._values, end + end // 4 + _AHEAD)
        self._values[start:end] = computed.ids
        self._bounds[self._count : self._count + len(computed) + 1] = start + computed.offsets
        self._count += len(computed)

    def _clear(self, words_needed: int = 0) -> None:
        self._slots = np.zeros(2 * self._entries, np.uint64)
        self._keys = np.empty(1 + max(_KEY_WORDS * self._entries, words_needed), np.uint64)
        self._bounds = np.zeros(self._entries + 1, np.int64)
        self._values = np.empty(_VALUES * self._entries + _AHEAD, np.uint32)
        self._count = 0
        self._used = 1  # A slot of 0 is empty, so no key starts there.


def with_many_replaced(encoded: Encoded, chosen: NDArray[np.bool_], others: Encoded) -> Encoded:
    """Do what `Encoded.with_replaced` does, with no Python loop over the documents."""
    numbers = np.arange(len(encoded), dtype=np.uint32)
    numbers[chosen] = np.arange(len(encoded), len(encoded) + len(others))
    both = Encoded.joined([encoded, others, Encoded.of([np.zeros(_AHEAD, np.uint32)])])
    ends = np.zeros_like(encoded.offsets)
    return Encoded(_concatenate(numbers, both.offsets, both.ids, ends), ends)


def _concatenate(numbers: Values, bounds: Offsets, values: Values, ends: Offsets) -> Values:
    total = _sum_lengths(numbers, bounds, ends)
    gathered = np.empty(total + _AHEAD, np.uint32)
    _gather(numbers, bounds, values, gathered)
    return gathered[:total]


@kernel
def _cut(
    data: Bytes,
    offsets: Offsets,
    edges: NDArray[np.uint16],
    kinds: int,
    unseen: NDArray[np.bool_],
    cuts: Offsets,
    firsts: Offsets,
) -> bool:
    """Fill `cuts` and `firsts`. Return False if characters lack edges, and mark them `unseen`."""
    count, complete = 0, True
    for text in range(len(offsets) - 1):
        firsts[text] = count
        at, end = offsets[text], offsets[text + 1]
        cuts[count] = at
        count += at < end
        allowed = made = 0
        while at < end:
            cuts[np.uint64(count)] = at
            code = np.int64(data[np.uint64(at)])
            at += 1
            if code >= 0x80:
                code = code << 6 | data[np.uint64(at)] & 0x3F
                at += 1
                if code < 0xE0 << 6:
                    code &= 0x7FF
                else:
                    code = code << 6 | data[np.uint64(at)] & 0x3F
                    at += 1
                    if code < 0xF0 << 12:
                        code &= 0xFFFF
                    else:
                        code = (code << 6 | data[np.uint64(at)] & 0x3F) & 0x1FFFFF
                        at += 1
            edge: Any = np.int64(edges[np.uint64(code)])
            if edge & (KNOWN | NO_CUT_BEFORE) != KNOWN:
                if edge == 0:
                    unseen[code], complete = True, False
                elif made and edge & allowed == 0:
                    count -= 1
            made = 1 if edge & allowed else 0
            count += made
            allowed = edge >> 8 & kinds
    firsts[len(offsets) - 1] = count
    cuts[count] = offsets[len(offsets) - 1]
    return complete


@inlined
def _tail(words64: Words, start: int, size: int) -> np.uint64:
    """Return the last one to eight bytes of a part. `words64[i]` is the 8 bytes from byte i."""
    word64: np.uint64 = words64[np.uint64(start + (size - 1 & -8))]
    return word64 & _ALL >> np.uint64(-8 * size & 63)


@kernel
def _hash(words64: Words, cuts: Offsets, hashes: Words) -> None:
    for part in range(len(hashes)):
        start, size = cuts[part], cuts[part + 1] - cuts[part]
        mixed = (_tail(words64, start, size) + np.uint64(size)) * _MIX
        for word in range(size - 1 >> 3):
            mixed = (mixed ^ mixed >> _HALF ^ words64[np.uint64(start + 8 * word)]) * _MIX
        hashes[part] = (mixed ^ mixed >> _HALF) * _MIX


@kernel
def _look_up(
    data: Bytes,
    words64: Words,
    cuts: Offsets,
    hashes: Words,
    slots: Words,
    keys: Words,
    count: int,
    used: int,
    numbers: Values,
    new_text: Bytes,
    new_offsets: Offsets,
) -> tuple[int, int]:
    """Return the number of new entries, and the words of `keys` that are now in use.

    A slot holds half of a hash and a position in `keys`, where a word with the size and the entry's
    number comes before the part's bytes.
    """
    new, mask = 0, np.uint64(len(slots) - 1)
    for part in range(len(hashes)):
        if part % _FETCHED == 0:  # With no branch between them, these reads of memory overlap.
            for later in range(part, min(part + _FETCHED, len(hashes))):
                numbers[later] = keys[slots[hashes[later] >> _HALF & mask] & _LOW]
        start, size, mixed = cuts[part], cuts[part + 1] - cuts[part], hashes[part]
        full_words, tail = size - 1 >> 3, _tail(words64, start, size)
        slot = mixed >> _HALF & mask
        while True:
            entry = slots[slot]
            if entry == 0:
                slots[slot] = mixed << _HALF | np.uint64(used)
                keys[used] = np.uint64(size << 32 | count + new)
                for word in range(full_words):
                    keys[used + 1 + word] = words64[start + 8 * word]
                keys[used + 1 + full_words] = tail
                used += full_words + 2
                filled = new_offsets[new]
                for at in range(size):
                    new_text[np.uint64(filled + at)] = data[np.uint64(start + at)]
                numbers[part] = count + new
                new += 1
                new_offsets[new] = filled + size
                break
            position = np.int64(entry & _LOW)
            if entry >> _HALF == mixed & _LOW and np.int64(keys[position] >> _HALF) == size:
                differs = keys[position + 1 + full_words] ^ tail
                for word in range(full_words):
                    differs |= keys[position + 1 + word] ^ words64[np.uint64(start + 8 * word)]
                if differs == 0:
                    numbers[part] = keys[position] & _LOW
                    break
            slot = slot + np.uint64(1) & mask
    return new, used


@kernel
def _sum_lengths(numbers: Values, bounds: Offsets, ends: Offsets) -> int:
    """Write the running total of lengths to `ends`, from `ends[0]` on. Return what was added."""
    total = ends[0]
    for part in range(len(numbers)):
        total += bounds[numbers[part] + np.uint32(1)] - bounds[numbers[part]]
        ends[part + 1] = total
    return int(total - ends[0])


@kernel
def _gather(numbers: Values, bounds: Offsets, values: Values, out: Values) -> None:
    filled = 0
    for part in range(len(numbers)):
        start = bounds[numbers[part]]
        size = bounds[numbers[part] + np.uint32(1)] - start
        done = 0
        while done < size:
            for at in range(_AHEAD):
                out[np.uint64(filled + done + at)] = values[np.uint64(start + done + at)]
            done += _AHEAD
        filled += size
