"""A cache that cuts texts into parts, and computes the values of each distinct part once.

A *record* is a run of 32-bit words: the part's size in bytes, the number of its values, its bytes
up to a multiple of eight, and the values. So a part that is found costs two reads of memory, its
slot and its record, and both are fetched ahead. A slot has 8 bits of the hash and the record's
position.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.engines.encoded import Encoded, Texts, byte_offsets, bytes_of
from tokenmill.engines.kernels import in_place_kernel, inlined
from tokenmill.engines.native.characters import KNOWN, NO_CUT_BEFORE, Characters
from tokenmill.engines.native.instructions import COPIED, copy_block, load64, prefetch, store64

Bytes = NDArray[np.uint8]
Offsets = NDArray[np.int64]
Values = NDArray[np.uint32]
Compute = Callable[[Texts], Encoded]

_RECORD_WORDS = 20
"""Room for each entry, on average. With its two slots, that is 88 bytes."""
_LONGEST = 256
"""A part of more bytes is seldom seen twice, and is not kept."""
_PENDING = 1 << 31
"""In place of a record's number of values, with the part's number among the new ones."""
_BLOCK = COPIED // 4
"""Values are copied this many at a time, so arrays of them need this much padding."""
_FETCHED = 32
_HEAD = 32
"""Bytes of a part that are hashed and compared with no branch."""
_MASKS = np.repeat(np.array([255, 0], np.uint8), _HEAD)
_MIX = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


class Memo:
    """Holds up to `entries` parts, a power of two up to 2**20, and is cleared when it is full."""

    def __init__(self, characters: Characters, cuts: int, entries: int) -> None:
        self._characters, self._cuts, self._entries = characters, cuts, entries
        self._unseen = np.zeros(len(characters.edges), np.bool_)
        self._step = max(1, entries // 8)
        self._slots = np.zeros(2 * entries, np.uint32)
        pending = self._step * (2 + _LONGEST // 4)
        self._records = np.zeros(_RECORD_WORDS * entries + pending + 4 * _BLOCK, np.uint32)
        self._found = np.empty(4 * self._step + 64 * _LONGEST, np.uint32)
        self._count, self._used = 0, 2  # A slot of 0 is empty, so no record starts there.

    def values(self, texts: Texts, compute: Compute) -> Encoded:
        """Return the concatenated values of each text's parts. `compute` handles new parts."""
        offsets = byte_offsets(texts)
        data = np.concatenate([np.frombuffer(bytes_of(texts), np.uint8), np.zeros(64, np.uint8)])
        cuts, firsts = self._cut(data, offsets - offsets[0])
        ends, gathered, done, total = np.zeros_like(firsts), [], 0, 0
        while done < len(cuts) - 1:
            try:
                values, lens = self._values_of(data, cuts[done : done + self._step + 1], compute)
            except BaseException:  # The new records have no values.
                self._clear()
                raise
            first, last = np.searchsorted(firsts, [done, done + len(lens) - 1], "right")
            ends[first:last] = total + lens[firsts[first:last] - done]
            gathered.append(values)
            done, total = done + len(lens) - 1, total + len(values)
        return Encoded(gathered[0] if len(gathered) == 1 else Encoded.of(gathered).ids, ends)

    def _cut(self, data: Bytes, offsets: Offsets) -> tuple[Values, Offsets]:
        """Return where each part starts, and each text's first part. Both include the end."""
        cuts, firsts = np.empty(len(data), np.uint32), np.empty_like(offsets)
        edges = self._characters.edges
        while not _cut(data, offsets, edges, self._cuts, self._unseen, cuts, firsts):
            self._characters.learn(np.flatnonzero(self._unseen))
            self._unseen[:] = False
        return cuts[: firsts[-1] + 1], firsts

    def _values_of(self, data: Bytes, cuts: Values, compute: Compute) -> tuple[Values, Offsets]:
        """Return the values of the first parts, as many as there is room for, and their bounds."""
        bounds = np.empty(len(cuts), np.int64)
        missing = np.empty((len(cuts), 2), np.int64)
        new_slots, offsets = np.empty(len(cuts), np.int64), np.empty(len(cuts), np.int64)
        text = np.empty(int(cuts[-1] - cuts[0]) + COPIED, np.uint8)
        table = self._slots, self._records, self._used
        scratch = np.empty(2 * _FETCHED, np.uint64)
        parts, misses, new = _look_up(
            data, cuts, *table, scratch, self._found, bounds, missing, text, offsets, new_slots
        )
        bounds, computed = bounds[: parts + 1], Encoded.of([])
        if new:
            buffers = pa.py_buffer(offsets), pa.py_buffer(text)
            computed = compute(pa.LargeStringArray.from_buffers(new, *buffers))
        ids = np.concatenate([computed.ids, np.zeros(_BLOCK, np.uint32)])
        size = int(bounds[-1] + computed.lens[missing[:misses, 1]].sum())
        values = np.empty(size + _BLOCK, np.uint32)
        _splice(self._found, bounds, missing[:misses], ids, computed.offsets, values)
        room = _RECORD_WORDS * self._entries, len(self._found) - _BLOCK
        self._used = _store(text, offsets, new_slots[:new], ids, computed.offsets, *table, *room)
        self._count += new
        if not self._used or self._count + self._step > self._entries:
            self._clear()
        return values[:size], bounds

    def _clear(self) -> None:
        self._slots[:] = 0
        self._count, self._used = 0, 2


def with_many_replaced(encoded: Encoded, chosen: NDArray[np.bool_], others: Encoded) -> Encoded:
    """Do what `Encoded.with_replaced` does, with no Python loop over the documents."""
    kept = encoded.ids[np.repeat(~chosen, encoded.lens)]
    bounds = np.concatenate([[0], np.cumsum(encoded.lens * ~chosen)])
    missing = np.stack([np.flatnonzero(chosen), np.arange(len(others))], axis=1)
    padding = np.zeros(_BLOCK, np.uint32)
    values = np.empty(len(kept) + len(others.ids) + _BLOCK, np.uint32)
    found, ids = np.concatenate([kept, padding]), np.concatenate([others.ids, padding])
    _splice(found, bounds, missing, ids, others.offsets, values)
    return Encoded(values[:-_BLOCK], bounds)


@in_place_kernel
def _cut(
    data: Bytes,
    offsets: Offsets,
    edges: NDArray[np.uint16],
    kinds: int,
    unseen: NDArray[np.bool_],
    cuts: Values,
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
def _head(array: Any, at: int, size: int, word: int) -> Any:
    """Return the eight bytes at `array[at]`, less those that word `word` of the part lacks."""
    return load64(array, at) & load64(_MASKS, _HEAD - min(size, _HEAD) + 8 * word)


@inlined
def _mixed(state: Any, word: Any) -> Any:
    state = (state ^ word) * _MIX
    return state ^ state >> _HALF


@inlined
def _copy(source: Any, start: int, target: Any, at: int, count: int, block: int) -> None:
    """Copy `count` elements, and up to a block more."""
    copy_block(source, start, target, at)
    done = block
    while done < count:
        copy_block(source, start + done, target, at + done)
        done += block


@in_place_kernel
def _look_up(
    data: Bytes,
    cuts: Values,
    slots: Values,
    records: Values,
    used: int,
    hashes: NDArray[np.uint64],
    found: Values,
    bounds: Offsets,
    missing: Offsets,
    new_text: Bytes,
    new_offsets: Offsets,
    new_slots: Offsets,
) -> tuple[int, int, int]:
    """Copy the values of the known parts to `found`, until it is full, and list the other parts.

    A row of `missing` has a part and its number among the distinct new ones. Return the numbers of
    parts that were done, of those that are missing, and of new ones.
    """
    parts, mask = len(cuts) - 1, len(slots) - 1
    filled = misses = new = bounds[0] = new_offsets[0] = 0
    for part in range(-_FETCHED, parts):
        # Three parts are under way: one is hashed, one's slot is read, and one's record.
        ahead = part + _FETCHED
        if ahead < parts:
            start = np.int64(cuts[np.uint64(ahead)])
            size = np.int64(cuts[np.uint64(ahead + 1)]) - start
            mixed = np.uint64(size)
            for word in range(_HEAD // 8):
                mixed = _mixed(mixed, _head(data, start + 8 * word, size, word))
            if _HEAD < size <= _LONGEST:
                at = _HEAD
                while at < size:
                    mixed = _mixed(mixed, load64(data, start + min(at, size - 8)))
                    at += 8
            mixed = mixed * _MIX >> _HALF
            hashes[np.uint64(ahead & 2 * _FETCHED - 1)] = mixed
            prefetch(slots, np.int64(mixed) >> 8 & mask)
        ahead = part + _FETCHED // 2
        if 0 <= ahead < parts:
            slot = np.int64(hashes[np.uint64(ahead & 2 * _FETCHED - 1)]) >> 8 & mask
            record = np.int64(slots[np.uint64(slot)]) >> 8 << 1
            prefetch(records, record)
            prefetch(records, record + _BLOCK)
        if part < 0:
            continue

        start = np.int64(cuts[np.uint64(part)])
        size = np.int64(cuts[np.uint64(part + 1)]) - start
        code = np.int64(hashes[np.uint64(part & 2 * _FETCHED - 1)])
        slot, count = code >> 8 & mask, -1
        while size <= _LONGEST:
            entry = np.int64(slots[np.uint64(slot)])
            if entry == 0:
                break
            record = entry >> 8 << 1
            if (entry ^ code) & 255 == 0 and records[np.uint64(record)] == size:
                differs = np.uint64(0)
                for word in range(_HEAD // 8):
                    ours = _head(data, start + 8 * word, size, word)
                    differs |= ours ^ _head(records, record + 2 + 2 * word, size, word)
                at = _HEAD
                while at < size:
                    other = load64(data, start + at) ^ load64(records, record + 2 + (at >> 2))
                    differs |= other << np.uint64(8 * max(0, at + 8 - size))
                    at += 8
                if differs == 0:
                    count = np.int64(records[np.uint64(record + 1)])
                    break
            slot = slot + 1 & mask

        if 0 <= count < _PENDING:
            if filled + count + _BLOCK > len(found):
                return part, misses, new
            _copy(records, record + 2 + (size + 7 >> 3 << 1), found, filled, count, _BLOCK)
            filled += count
        else:
            missing[misses, 0], missing[misses, 1] = part, new if count < 0 else count - _PENDING
            misses += 1
            if count < 0:
                _copy(data, start, new_text, new_offsets[new], size, COPIED)
                new_offsets[new + 1], new_slots[new] = new_offsets[new] + size, -1
                if size <= _LONGEST:
                    slots[slot], new_slots[new] = used << 7 | code & 255, slot
                    used = _write_key(data, start, size, _PENDING + new, records, used)
                new += 1
        bounds[np.uint64(part + 1)] = filled
    return parts, misses, new


@inlined
def _write_key(text: Bytes, start: int, size: int, count: int, records: Values, at: int) -> int:
    """Write a record up to its values, and return where they go."""
    records[at], records[at + 1] = size, count
    for word in range(size + 7 >> 3):
        store64(records, at + 2 + 2 * word, load64(text, start + 8 * word))
    return at + 2 + (size + 7 >> 3 << 1)


@in_place_kernel
def _store(
    text: Bytes,
    offsets: Offsets,
    new_slots: Offsets,
    values: Values,
    bounds: Offsets,
    slots: Values,
    records: Values,
    used: int,
    room: int,
    most_values: int,
) -> int:
    """Write the new parts' records over the pending ones. Return the words in use, or 0 if full."""
    for new in range(len(new_slots)):
        slot, count = new_slots[new], bounds[new + 1] - bounds[new]
        if slot >= 0:
            size = offsets[new + 1] - offsets[new]
            if used + size // 4 + count + 5 > room or count > most_values:
                return 0
            slots[slot] = used << 7 | slots[slot] & 255
            used = _write_key(text, offsets[new], size, count, records, used)
            _copy(values, bounds[new], records, used, count, _BLOCK)
            used += count + 1 & -2
    return used


@in_place_kernel
def _splice(
    found: Values, bounds: Offsets, missing: Offsets, new: Values, offsets: Offsets, out: Values
) -> None:
    """Write the values of the found and the missing parts in order, and move `bounds` to match."""
    read = added = part = 0
    for miss in range(len(missing) + 1):
        stop = missing[miss, 0] if miss < len(missing) else len(bounds) - 1
        end = bounds[stop]
        _copy(found, read, out, read + added, end - read, _BLOCK)
        while part <= stop:
            bounds[np.uint64(part)] += added
            part += 1
        if miss < len(missing):
            start = offsets[missing[miss, 1]]
            count = offsets[missing[miss, 1] + 1] - start
            _copy(new, start, out, end + added, count, _BLOCK)
            read, added = end, added + count
