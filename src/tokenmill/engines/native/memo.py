"""A cache that cuts texts into parts, and computes the values of each distinct part once.

A *record* is a run of 32-bit words: the part's size in bytes, the number of its values, its bytes
up to a multiple of four, and the values. So a part that is found costs two reads of memory, its
slot and its record, and both are fetched ahead. A slot has 8 bits of the hash and the record's
position. The keys are strings, and a slot is half as large as in hash_table.py, so that more of the
table stays in the processor's cache.

Threads share the table. They read it with no lock, and add to it one at a time. A record is whole
before its slot is written, and neither changes afterwards. A full table is replaced, not cleared,
so a thread that is still reading it is not disturbed.
"""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.engines.encoded import Encoded, Texts, from_utf8, utf8_of
from tokenmill.engines.hash_table import MIX
from tokenmill.engines.kernels import Integer, in_place_kernel, inlined, subroutine
from tokenmill.engines.native.characters import (
    CLUSTER,
    CODE_POINTS,
    KNOWN,
    NO_CUT_BEFORE,
    Characters,
)
from tokenmill.engines.native.instructions import (
    BLOCK,
    bytes_between,
    copy_block,
    differing_bytes,
    load64,
    lowest_bit,
    prefetch,
    publish,
    published,
)
from tokenmill.engines.utf8 import character_at

Bytes = NDArray[np.uint8]
Offsets = NDArray[np.int64]
Values = NDArray[np.uint32]
Compute = Callable[[Texts], Encoded]

_RECORD_WORDS = 20
"""The words that an entry has room for, on average. With its two slots, that is 88 bytes."""
_LONGEST = 256
"""A part of more bytes is seldom seen twice, and is not kept."""
_STEP = 1 << 16
"""The number of parts that are looked up before the new ones among them are computed."""
_WORDS = BLOCK // 4
"""Bytes and values are read and copied by the block, so their arrays need a block of padding."""
_KEPT_BYTES = 1 << 23
"""A thread gives up scratch arrays for more text than this, once it has less."""
_AHEAD = 64
_HASHED = 32
"""Bytes of a part that are hashed at a time."""
_MASKS = np.repeat(np.array([255, 0], np.uint8), _HASHED)


class _Table:
    """The slots and the records of up to `entries` parts."""

    def __init__(self, entries: int) -> None:
        self.slots = np.full(2 * entries, 0, np.uint32)  # np.zeros would get no huge pages.
        self.records = np.empty(_RECORD_WORDS * entries + 4 * _WORDS, np.uint32)
        self.count, self.used = 0, 2  # A slot of 0 is empty, so no record starts there.


class _Scratch(threading.local):
    """The arrays that each thread reuses, since a page fault costs more than encoding the page."""

    def __init__(self, step: int) -> None:
        self.unseen = np.zeros(CODE_POINTS, np.bool_)
        self.data, self.cuts = np.empty(0, np.uint8), np.empty(0, np.uint32)
        self.hashes = np.empty(_AHEAD, np.int64)
        self.found = np.empty(8 * step + 64 * _LONGEST, np.uint32)
        self.positions = np.empty(step + 1, np.uint32)
        self.missing = np.empty((step, 2), np.int64)
        self.new_slots = np.empty(4 * step, np.uint32)
        self.new_offsets, self.new_hashes = np.empty((2, step + 1), np.int64)


class Memo:
    """Holds up to `entries` parts, a power of two up to 2**20, and starts again when full."""

    def __init__(self, characters: Characters, cuts: int, entries: int) -> None:
        self._characters, self._cuts, self._entries = characters, cuts, entries
        self._step = max(1, min(entries // 8, _STEP))
        self._table, self._scratch = _Table(entries), _Scratch(self._step)
        self._writing = threading.Lock()

    def values(self, texts: Texts, compute: Compute) -> Encoded:
        """Return the concatenated values of each text's parts. `compute` handles new parts."""
        data, cuts, firsts = self._cut(texts)
        values, ends = np.empty(len(data), np.uint32), np.zeros_like(firsts)
        done = filled = 0
        while done < len(cuts) - 1:
            parts, missing, new = self._step_of(data, cuts[done:][: self._step + 1], compute)
            positions = self._scratch.positions[: parts + 1]
            most = filled + int(positions[-1] + new.lens[missing[:, 1]].sum()) + _WORDS
            if most > len(values):  # More values than bytes, as when NFKC spells out a sign.
                values = np.concatenate([values[:filled], np.empty(most, np.uint32)])
            first, last = np.searchsorted(firsts, [done, done + parts], "right")
            ends[first:last] = firsts[first:last] - done
            ours = self._scratch.found, positions, missing, new.ids, new.offsets
            filled = _splice(*ours, values, filled, ends[first:last])
            done += parts
        return Encoded(values[:filled], ends)

    def _cut(self, texts: Texts) -> tuple[Bytes, Values, Offsets]:
        """Return the padded bytes, where each part starts, and each text's first part.

        The last two include the end.
        """
        own, (text, offsets) = self._scratch, utf8_of(texts)
        size = len(text) + BLOCK
        if not size <= len(own.data) <= max(2 * size, _KEPT_BYTES):
            own.data, own.cuts = np.empty(2 * size, np.uint8), np.empty(2 * size, np.uint32)
        data, firsts = own.data[:size], np.empty_like(offsets)
        data[:-BLOCK], data[-BLOCK:] = text, 0
        edges = self._characters.edges
        while not _cut(data, offsets, edges, self._cuts, own.unseen, own.cuts, firsts):
            self._characters.learn(np.flatnonzero(own.unseen))
            own.unseen[:] = False
        return data, own.cuts[: firsts[-1] + 1], firsts

    def _step_of(self, data: Bytes, cuts: Values, compute: Compute) -> tuple[int, Offsets, Encoded]:
        """Look up the first parts. Return how many, the missing ones, and the new ones' values."""
        own, table = self._scratch, self._table
        text = np.empty(int(cuts[-1] - cuts[0]) + BLOCK, np.uint8)
        own.new_slots[: (size := 1 << len(cuts).bit_length())] = 0
        known = table.slots, table.records, own.hashes, own.found, own.positions, own.missing
        unknown = text, own.new_offsets, own.new_hashes, own.new_slots[:size]
        parts, misses, new = _look_up(data, cuts, *known, *unknown)
        computed, offsets = Encoded.of([]), own.new_offsets[: new + 1]
        if new:
            computed = compute(from_utf8(text, offsets, pa.large_string()))
        computed = Encoded(_padded(computed.ids), computed.offsets)
        self._add(text, offsets, own.new_hashes[:new], computed)
        return parts, own.missing[:misses], computed

    def _add(self, text: Bytes, offsets: Offsets, hashes: Offsets, computed: Encoded) -> None:
        most = len(self._scratch.found) - _WORDS
        with self._writing:
            table = self._table
            arrays = computed.ids, computed.offsets, table.slots, table.records
            table.used, added = _store(text, offsets, hashes, *arrays, table.used, most)
            table.count += added
            if not table.used or table.count + self._step > self._entries:
                self._table = _Table(self._entries)


def with_many_replaced(encoded: Encoded, chosen: NDArray[np.bool_], others: Encoded) -> Encoded:
    """Do what `Encoded.with_replaced` does, with no Python loop over the documents."""
    kept = encoded.ids
    if (lens := encoded.lens)[chosen].any():
        kept, lens = kept[np.repeat(~chosen, lens)], lens * ~chosen
    positions = np.concatenate([[0], np.cumsum(lens)]).astype(np.uint32)
    missing = np.stack([np.flatnonzero(chosen), np.arange(len(others))], axis=1)
    values = np.empty(len(kept) + len(others.ids) + _WORDS, np.uint32)
    ends = np.arange(len(positions))
    _splice(_padded(kept), positions, missing, _padded(others.ids), others.offsets, values, 0, ends)
    return Encoded(values[:-_WORDS], ends)


def _padded(values: Values) -> Values:
    return np.concatenate([values, np.zeros(_WORDS, np.uint32)])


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
    """Fill `cuts` and `firsts`. Return False if characters lack edges, and mark them `unseen`.

    Any cut between chunks may be left out. So none is tried after a space, or before an ASCII
    letter or digit or a character from U+00C0 to U+0FFF, which are nearly all letters.
    """
    count, complete = 0, True
    for text in range(len(offsets) - 1):
        firsts[text] = count
        start, end = offsets[text], offsets[text + 1]
        cuts[count] = start
        count += start < end
        if start < end and edges[character_at(data, start)[0]] == 0:
            unseen[character_at(data, start)[0]], complete = True, False
        for block in range(start + 1, end, BLOCK):
            passed = bytes_between(data, block, 0x80, 0xBF)
            if kinds != CLUSTER:
                passed |= bytes_between(data, block, 0xC3, 0xE0)
                passed |= bytes_between(data, block, 0x30, 0x39)
                passed |= bytes_between(data, block, 0x41, 0x5A)
                passed |= bytes_between(data, block, 0x61, 0x7A)
                passed |= bytes_between(data, block - 1, 0x20, 0x20) & ~_kept(data, block)
            tried = ~passed if end - block >= BLOCK else ~passed & (1 << end - block) - 1
            while tried:
                at = block + lowest_bit(tried)
                tried = tried & tried - 1
                previous = at - 1
                while data[np.uint64(previous)] & 0xC0 == 0x80:
                    previous -= 1
                left, right = character_at(data, previous)[0], character_at(data, at)[0]
                before, after = np.int64(edges[np.uint64(left)]), np.int64(edges[np.uint64(right)])
                allowed = before >> 8 & after & kinds
                if (before & after & KNOWN) | (after & NO_CUT_BEFORE) != KNOWN:
                    if before == 0 or after == 0:
                        unseen[left], unseen[right], complete = before == 0, after == 0, False
                    elif not allowed and previous > start and cuts[count - 1] == previous:
                        count -= 1
                cuts[np.uint64(count)] = at
                count += allowed != 0
    firsts[len(offsets) - 1] = count
    cuts[count] = offsets[len(offsets) - 1]
    return complete


@inlined
def _kept(data: Bytes, block: int) -> Any:
    """Return the bytes that may take back a cut before them. See NO_CUT_BEFORE."""
    return bytes_between(data, block, 0x22, 0x22) | bytes_between(data, block, 0x2F, 0x2F)


@inlined
def _hash(data: Bytes, start: Integer, size: Integer) -> Any:
    """Return a 32-bit hash. The words of a block are mixed side by side, which is faster."""
    state, at = np.uint64(size), 0
    while True:
        masks = _HASHED - min(size - at, _HASHED)
        for word in range(0, _HASHED, 8):
            mixed = (load64(data, start + at + word) & load64(_MASKS, masks + word)) * MIX
            state += mixed >> np.uint64(2 * word + 7) | mixed << np.uint64(57 - 2 * word)
        state, at = (state ^ state >> np.uint64(32)) * MIX, at + _HASHED
        if at >= size:
            return np.int64(state >> np.uint64(32))


@inlined
def _probe(slots: Values, code: int) -> Any:
    """Return the hash, with its slot moved on to one that is empty or has the same 8 bits."""
    while True:
        entry = published(slots, code >> 8 & len(slots) - 1)
        if (entry == 0) | ((entry ^ code) & 255 == 0):
            return code
        code += 256


@inlined
def _same(data: Bytes, start: Integer, size: Integer, other: Any, at: Integer, block: int) -> bool:
    """Return whether a part's bytes are also at `other[at]`, where a block has `block` elements."""
    while True:
        differing = differing_bytes(data, start, other, at)
        if size < BLOCK:
            return bool(differing & (1 << size) - 1 == 0)
        if differing:
            return False
        start, size, at = start + BLOCK, size - BLOCK, at + block


@inlined
def _find(
    slots: Values, records: Values, code: int, data: Bytes, start: Integer, size: Integer
) -> tuple[Integer, Integer]:
    """Return the part's record and its slot, or 0 and the empty slot where it belongs."""
    while True:
        slot = code >> 8 & len(slots) - 1
        record = published(slots, slot) >> 8 << 1
        if record == 0 or (
            records[np.uint64(record)] == size
            and _same(data, start, size, records, record + 2, _WORDS)
        ):
            return record, slot
        code = _probe(slots, code + 256)


@inlined
def _copy(source: Any, start: Integer, target: Any, at: int, count: Integer, block: int) -> None:
    """Copy `count` elements, and up to a block more."""
    copy_block(source, start, target, at)
    done = block
    while done < count:
        copy_block(source, start + done, target, at + done)
        done += block


@subroutine
def _fetch(
    data: Bytes, cuts: Values, first: int, slots: Values, records: Values, hashes: Offsets
) -> None:
    """Hash the next parts, and start to read their slots and then their records."""
    count, mask = min(_AHEAD, len(cuts) - 1 - first), len(slots) - 1
    for nth in range(count):
        start = np.int64(cuts[np.uint64(first + nth)])
        size = np.int64(cuts[np.uint64(first + nth + 1)]) - start
        hashes[np.uint64(nth)] = code = _hash(data, start, min(size, _LONGEST))
        prefetch(slots, code >> 8 & mask)
    for nth in range(count):
        hashes[np.uint64(nth)] = code = _probe(slots, hashes[np.uint64(nth)])
        record = published(slots, code >> 8 & mask) >> 8 << 1
        for line in range(3):
            prefetch(records, record + line * _WORDS)


@in_place_kernel
def _look_up(
    data: Bytes,
    cuts: Values,
    slots: Values,
    records: Values,
    hashes: Offsets,
    found: Values,
    positions: Values,
    missing: Offsets,
    new_text: Bytes,
    new_offsets: Offsets,
    new_hashes: Offsets,
    new_slots: Values,
) -> tuple[int, int, int]:
    """Copy the values of the known parts to `found`, until it is full, and list the other parts.

    A row of `missing` has a part and its number among the distinct new ones. `new_slots` is a hash
    table of those numbers, plus one. Return the numbers of parts that were done, of those that are
    missing, and of new ones.
    """
    parts = len(cuts) - 1
    filled = misses = new = positions[0] = new_offsets[0] = 0
    for part in range(parts):
        if part & _AHEAD - 1 == 0:
            _fetch(data, cuts, part, slots, records, hashes)
        start = np.int64(cuts[np.uint64(part)])
        size = np.int64(cuts[np.uint64(part + 1)]) - start
        code: Integer = hashes[np.uint64(part & _AHEAD - 1)]
        record, _ = _find(slots, records, code, data, start, size)
        if record:
            count: Integer = np.int64(records[np.uint64(record + 1)])
            if filled + count + _WORDS > len(found):
                return part, misses, new
            _copy(records, record + 2 + (size + 3 >> 2), found, filled, count, _WORDS)
            filled += count
        else:
            code = slot = _hash(data, start, size)
            while True:
                slot = slot + 1 & len(new_slots) - 1
                nth: Integer = np.int64(new_slots[np.uint64(slot)]) - 1
                if nth < 0:
                    _copy(data, start, new_text, new_offsets[new], size, BLOCK)
                    new_offsets[new + 1], new_hashes[new] = new_offsets[new] + size, code
                    nth, new = new, new + 1
                    new_slots[np.uint64(slot)] = new
                    break
                if new_offsets[nth + 1] - new_offsets[nth] == size and _same(
                    data, start, size, new_text, new_offsets[nth], BLOCK
                ):
                    break
            missing[misses, 0], missing[misses, 1] = part, nth
            misses += 1
        positions[np.uint64(part + 1)] = filled
    return parts, misses, new


@in_place_kernel
def _store(
    text: Bytes,
    offsets: Offsets,
    hashes: Offsets,
    values: Values,
    bounds: Offsets,
    slots: Values,
    records: Values,
    used: int,
    most_values: int,
) -> tuple[int, int]:
    """Add the parts that are still new. Return the words in use (0 if full) and the parts added."""
    added = 0
    for new in range(len(hashes)):
        prefetch(slots, hashes[min(new + 16, len(hashes) - 1)] >> 8 & len(slots) - 1)
        start, size = offsets[new], offsets[new + 1] - offsets[new]
        count = bounds[new + 1] - bounds[new]
        if size > _LONGEST or count > most_values:
            continue
        record, slot = _find(slots, records, _probe(slots, hashes[new]), text, start, size)
        if record:
            continue
        first = used + 2 + (size + 3 >> 2)
        if first + count + 4 * _WORDS > len(records):
            return 0, added
        records[used], records[used + 1] = size, count
        for done in range(0, size, BLOCK):
            copy_block(text, start + done, records, used + 2 + (done >> 2))
        _copy(values, bounds[new], records, first, count, _WORDS)
        publish(slots, slot, used << 7 | hashes[new] & 255)
        used, added = first + count + 1 & -2, added + 1
    return used, added


@in_place_kernel
def _splice(
    found: Values,
    positions: Values,
    missing: Offsets,
    new: Values,
    offsets: Offsets,
    out: Values,
    filled: int,
    marks: Offsets,
) -> int:
    """Write the values of the found and the missing parts in order, and return where they end.

    `marks` has the numbers of some parts, in order, and gets where each one starts in `out`.
    """
    read = mark = 0
    for miss in range(len(missing) + 1):
        part = missing[miss, 0] if miss < len(missing) else len(positions) - 1
        while mark < len(marks) and marks[mark] <= part:
            marks[mark] = filled + positions[marks[mark]] - read
            mark += 1
        count = positions[part] - read
        _copy(found, read, out, filled, count, _WORDS)
        read, filled = read + count, filled + count
        if miss < len(missing):
            start = offsets[missing[miss, 1]]
            count = offsets[missing[miss, 1] + 1] - start
            _copy(new, start, out, filled, count, _WORDS)
            filled += count
    return filled
