"""The BPE model: each word's characters become ids, and neighbours are merged by rank.

The merges are in a hash table of their own, whose slots are compared a bucket at a time. Probing
slot by slot, as hash_table.py does, would branch on each look-up.
"""

from functools import cached_property
from operator import add, itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.core.user_cache import Entry
from tokenmill.engines.definition import Json, byte_alphabet
from tokenmill.engines.encoded import Encoded
from tokenmill.engines.hash_table import home_slot
from tokenmill.engines.kernels import Integer, in_place_kernel, inlined, subroutine
from tokenmill.engines.native.characters import CODE_POINTS, codes_of
from tokenmill.engines.native.instructions import (
    BLOCK,
    LANES,
    highest_bit,
    lowest_bit,
    lowest_lane,
    lowest_xor,
)
from tokenmill.engines.native.models import NO_ID, Trie, compile_trie
from tokenmill.engines.utf8 import byte_of, size_of

Offsets = NDArray[np.int64]
Ids = NDArray[np.uint32]
Table = NDArray[np.uint64]

_ID_BITS, _RANK_BITS = 21, 22
"""A slot of the table has two ids and a rank. `pipeline.py` refuses a vocabulary past these."""
_NO_RANK = (1 << _RANK_BITS) - 1
_NO_KEY = 2**32 - 1
_ID = (1 << _ID_BITS) - 1
_FIRST = 1 << 31
"""A flag on the first id of a word."""
_BUCKET = BLOCK // 8
"""The number of slots that are compared at once."""
_TILES = 32
"""The number of tiles that are merged side by side."""
_SIDE_BITS = 10
"""In the table of characters that merges join, those that agree in these low bits are one."""
_SIDE = (1 << _SIDE_BITS) - 1
_CODE_OF_BYTE = np.array([ord(char) for _, char in sorted(byte_alphabet().items())], np.uint32)


def compile_bpe(model: Json) -> Entry:
    """Return the tables of a BPE `model` of tokenizer.json."""
    vocab, merges = model["vocab"], _merges_of(model)
    halves = list(map(itemgetter(0), merges)), list(map(itemgetter(1), merges))
    lefts, rights, merged = (
        np.fromiter(map(vocab.__getitem__, pieces), np.uint32, len(merges))
        for pieces in (*halves, map(add, *halves))
    )
    table = np.zeros(2 << (len(merges) + _BUCKET).bit_length(), np.uint64)
    _fill(table, lefts, rights)

    ids = np.fromiter(vocab.values(), np.uint32, len(vocab))
    sizes = np.fromiter(map(len, vocab), np.int64, len(vocab))
    codes, ends = codes_of("".join(vocab) + " ") & _SIDE, np.cumsum(sizes)
    sides = np.zeros(ids.max(initial=0) + 1, np.uint32)  # Last and first character.
    sides[ids] = codes[ends - 1] << _SIDE_BITS | codes[ends - sizes]
    joins = np.zeros(1 << 2 * _SIDE_BITS, np.bool_)
    joins[sides[lefts] & ~np.uint32(_SIDE) | sides[rights] & _SIDE] = True

    characters = np.zeros(CODE_POINTS, np.uint32)  # One more than the id.
    single = [piece for piece in vocab if len(piece) == 1]
    characters[list(map(ord, single))] = [vocab[piece] + 1 for piece in single]
    tables = {"table": table, "merged": merged, "sides": sides, "joins": joins}
    whole = compile_trie(list(vocab), ids) if model.get("ignore_merges") else {}
    certain = _certain_pairs(characters[_CODE_OF_BYTE], lefts, rights, merged, len(sides))
    return {**tables, "characters": characters, "certain": certain, **whole}


def _certain_pairs(byte_ids: Ids, lefts: Ids, rights: Ids, merged: Ids, size: int) -> Ids:
    """Return, for each two bytes that are merged wherever they meet, one more than their id.

    That is so if no earlier merge can take either byte away, or uses the two together. Such merges
    may be applied first, and they are a third of all in Indic text. `byte_ids` are also one more.
    """
    as_left, as_right = np.full((2, size), _NO_RANK)
    ranks = np.arange(len(merged))
    np.minimum.at(as_left, lefts, ranks)
    np.minimum.at(as_right, rights, ranks)
    rivals = as_right[lefts], as_left[rights], as_left[merged], as_right[merged]
    ids = np.where(np.minimum.reduce(rivals) > ranks, merged + 1, 0)
    bytes_by_id = np.full(size + 1, -1)
    bytes_by_id[byte_ids] = np.arange(256)
    firsts, seconds = bytes_by_id[lefts + 1], bytes_by_id[rights + 1]
    certain = np.zeros(1 << 16, np.uint32)
    for rank in np.flatnonzero((firsts >= 0) & (seconds >= 0)):  # The later of two equals counts.
        certain[firsts[rank] << 8 | seconds[rank]] = ids[rank]
    return certain


def _merges_of(model: Json) -> list[list[str]]:
    merges = model["merges"]
    if merges and isinstance(merges[0], str):
        return [line.split(" ") for line in merges if not line.startswith("#version")]
    return list(merges)


class Bpe:
    """A BPE model. A call takes the code points of words, and returns their ids."""

    def __init__(self, model: Json, tables: Entry | None = None) -> None:
        self._model, tables = model, tables or compile_bpe(model)
        self.vocab: dict[str, int] = model["vocab"]
        self._table, self._merged = tables["table"], tables["merged"]
        self._sides, self._joins = tables["sides"], tables["joins"]
        self._characters, self._certain = tables["characters"], tables["certain"]
        self.unknown: str | None = model.get("unk_token")
        self._fuses = bool(model.get("fuse_unk"))
        self._bytes = np.full(256, NO_ID, np.uint32)
        if model.get("byte_fallback"):
            self._bytes[:] = [self.vocab.get(f"<0x{byte:02X}>", NO_ID) for byte in range(256)]
        self._whole = Trie(tables) if model.get("ignore_merges") else None

    def merges(self) -> list[list[str]]:
        """Return the two pieces of each merge."""
        return _merges_of(self._model)

    def __call__(self, words: Encoded, ranks: int = _NO_RANK) -> Encoded:
        """Return the words' ids, with only the first `ranks` merges if that is given."""
        whole = self._whole.ids_of(words) if self._whole else np.empty(0, np.uint32)
        most = len(words.ids) * (4 if self._falls_back else 1)
        ids, ends = np.empty(most, np.uint32), np.zeros_like(words.offsets)
        unknown = NO_ID if self.unknown is None else self.vocab[self.unknown]
        model = self._characters, self._bytes, unknown, self._fuses
        _symbols(words.ids, words.offsets, whole, *model, ids, ends)
        return self.merged(Encoded(ids, ends), ranks)

    def of_bytes(self, text: NDArray[np.uint8], ends: Offsets, ranks: int = _NO_RANK) -> Encoded:
        """Return the ids of a byte-level vocabulary's words, given their bytes."""
        values = np.empty(len(text), np.uint32)
        text = text.view()
        text.flags.writeable = False  # Numba would compile a second version for writable arrays.
        if self._whole or not (ids := self._characters[_CODE_OF_BYTE]).all():
            _translate(text, _CODE_OF_BYTE, values)
            return self(Encoded(values, ends), ranks)
        certain = self._certain if ranks == _NO_RANK else np.zeros_like(self._certain)
        _first_ids(text, ends, ids, certain, values, offsets := np.zeros_like(ends))
        return self.merged(Encoded(values, offsets), ranks)

    def merged(self, words: Encoded, ranks: int = _NO_RANK) -> Encoded:
        """Apply the merges to the ids of each word. This overwrites `words.ids`."""
        longest = int(words.lens.max(initial=0))
        tree = np.empty(2 << longest.bit_length(), np.int64)
        before, after = np.empty((2, longest + 1), np.int32)
        symbols, keys = np.empty((2, _TILES * LANES), np.uint32)
        alive, going = np.empty((2, _TILES), np.int64)
        pairs, ends = np.empty(4 * _TILES, np.int64), np.empty_like(words.offsets)
        model = self._sides, self._joins, self._table, self._merged, ranks
        arrays = (*model, symbols, keys, alive, going, pairs, tree, before, after)
        _merge(words.ids, words.offsets, *arrays, ends)
        return Encoded(words.ids[: ends[-1]], ends)

    def has_bytes_of(self, character: str) -> bool:
        """Return whether byte fallback can encode the character."""
        return all(self._bytes[byte] != NO_ID for byte in character.encode())

    @cached_property
    def _falls_back(self) -> bool:
        return bool((self._bytes != NO_ID).any())


@inlined
def _pair(left: Any, right: Any) -> Any:
    return np.uint64(left & _ID) << np.uint64(_ID_BITS) | np.uint64(right & _ID)


@inlined
def _rank(table: Table, left: Any, right: Any) -> Any:
    """Return the pair's rank, or _NO_RANK. Slots have the rank's complement, so 0 is empty.

    It branches only at a full bucket, which is rare, so the processor overlaps many look-ups.
    """
    pair = _pair(left, right)
    wanted = pair << np.uint64(_RANK_BITS) | np.uint64(_NO_RANK)
    bucket = home_slot(pair, len(table)) & -_BUCKET
    while True:
        rank = lowest_xor(table, bucket, wanted)
        if not min(rank >> np.uint64(_RANK_BITS), table[np.uint64(bucket + _BUCKET - 1)]):
            return np.int64(min(rank, np.uint64(_NO_RANK)))
        bucket = bucket + _BUCKET & len(table) - 1


@in_place_kernel
def _fill(table: Table, lefts: Ids, rights: Ids) -> None:
    """Put the merges in the table. Of two equal pairs the later counts, as in the reference."""
    for rank in range(len(lefts)):
        pair = _pair(lefts[rank], rights[rank])
        slot = home_slot(pair, len(table)) & -_BUCKET
        while table[slot] and table[slot] >> np.uint64(_RANK_BITS) != pair:
            slot = slot + 1 & len(table) - 1
        table[slot] = pair << np.uint64(_RANK_BITS) | np.uint64(_NO_RANK - rank)


@in_place_kernel
def _symbols(
    codes: Ids,
    offsets: Offsets,
    whole: Ids,
    characters: Ids,
    byte_ids: Ids,
    unknown: int,
    fuses: bool,
    ids: Ids,
    ends: Offsets,
) -> None:
    """Write the ids that merging starts from. With no unknown token, such a character is lost.

    As in the reference, an unknown token is written after the bytes that follow it.
    """
    filled = 0
    for word in range(len(offsets) - 1):
        at, end, waiting = offsets[word], offsets[word + 1], False
        if len(whole) and whole[word] != NO_ID:
            ids[filled] = whole[word]
            filled, at = filled + 1, end
        while at < end:
            code = np.int64(codes[np.uint64(at)])
            at += 1
            if characters[np.uint64(code)]:
                if waiting:
                    ids[filled] = unknown
                    filled, waiting = filled + 1, False
                ids[np.uint64(filled)] = characters[np.uint64(code)] - 1
                filled += 1
                continue
            written = 0
            while written < size_of(code) and byte_ids[byte_of(code, written)] != NO_ID:
                ids[filled + written] = byte_ids[byte_of(code, written)]
                written += 1
            if written == size_of(code):
                filled += written
            elif unknown != NO_ID:
                if waiting and not fuses:
                    ids[filled] = unknown
                    filled += 1
                waiting = True
        if waiting:
            ids[filled] = unknown
            filled += 1
        ends[word + 1] = filled


@in_place_kernel
def _translate(text: NDArray[np.uint8], table: Ids, values: Ids) -> None:
    for at in range(len(text)):
        values[at] = table[text[at]]


@in_place_kernel
def _first_ids(
    text: NDArray[np.uint8], offsets: Offsets, byte_ids: Ids, certain: Ids, ids: Ids, ends: Offsets
) -> None:
    """Write the ids of each word's bytes, with the certain pairs merged. Those never overlap."""
    filled = 0
    for word in range(len(offsets) - 1):
        last, taken = offsets[np.uint64(word + 1)] - 1, False
        for at in range(offsets[np.uint64(word)], last + 1):
            byte = np.uint64(text[np.uint64(at)])
            pair = certain[byte << np.uint64(8) | text[np.uint64(min(at + 1, last))]] * (at < last)
            ids[np.uint64(filled)] = (pair if pair else byte_ids[byte]) - 1
            filled, taken = filled + (not taken), pair != 0
        ends[np.uint64(word + 1)] = filled


@in_place_kernel
def _merge(
    ids: Ids,
    offsets: Offsets,
    sides: Ids,
    joins: NDArray[np.bool_],
    table: Table,
    merged: Ids,
    ranks: int,
    symbols: Ids,
    keys: Ids,
    alive: Offsets,
    going: Offsets,
    pairs: Offsets,
    tree: Offsets,
    before: NDArray[np.int32],
    after: NDArray[np.int32],
    ends: Offsets,
) -> None:
    """Merge each word's ids in place, and write where the words then end.

    The ids are cut into *tiles* of under `LANES`, where no merge can cross. A tile's `symbols` are
    its ids, `alive` has a bit for each that is left, and its `keys` are as `_set_key` writes them.
    """
    size = offsets[len(offsets) - 1]
    for start in offsets:
        if start < size:
            ids[start] |= _FIRST
    start = filled = words = tiles = 0
    while start < size:
        end = min(start + LANES - 1, size)
        while start < end < size and _may_join(ids, end, sides, joins):
            end -= 1
        if end > start:
            tile = tiles * LANES
            for at in range(LANES):
                symbols[np.uint64(tile + at)], keys[np.uint64(tile + at)] = _FIRST, _NO_KEY
            for at in range(end - start):
                symbols[np.uint64(tile + at)] = ids[np.uint64(start + at)]
            for at in range(tile, tile + end - start - 1):
                _set_key(table, symbols, keys, at, at + 1)
            alive[tiles], tiles = (1 << end - start) - 1, tiles + 1
        if tiles == _TILES or end in (start, size):
            _merge_tiles(tiles, table, merged, ranks, symbols, keys, alive, going, pairs)
            for tile in range(tiles):
                left = alive[tile]
                while left:
                    symbol = symbols[np.uint64(tile * LANES + lowest_bit(left))]
                    ids[np.uint64(filled)], ends[np.uint64(words)] = symbol & _ID, filled
                    filled, words, left = filled + 1, words + symbol // _FIRST, left & left - 1
            tiles = 0
        if end == start:
            end += LANES
            while end < size and _may_join(ids, end, sides, joins):
                end += 1
            ends[words], words = filled, words + ids[start] // _FIRST
            ids[start] &= _ID
            model = table, merged, ranks
            filled = _merge_many(ids, start, end - start, *model, tree, before, after, filled)
        start = end
    for word in range(len(offsets) - 1, 0, -1):  # So far, `ends` has no entry for an empty word.
        ends[word] = filled
        if offsets[word - 1] < offsets[word]:
            words -= 1
            filled = ends[words]
    ends[0] = 0


@inlined
def _may_join(ids: Ids, at: Integer, sides: Ids, joins: NDArray[np.bool_]) -> bool:
    """Return whether some merge may join the id at this position to the one before it."""
    left, right = sides[ids[at - 1] & _ID], sides[ids[at] & _ID]
    return bool(ids[at] < _FIRST and joins[left >> _SIDE_BITS << _SIDE_BITS | right & _SIDE])


@inlined
def _set_key(table: Table, symbols: Ids, keys: Ids, left: Integer, right: Integer) -> None:
    """Write a pair's rank and its position in the tile, so that the lowest key is the next merge.

    The key of a pair across two words is above that of any merge.
    """
    second = symbols[np.uint64(right)]
    rank = _rank(table, symbols[np.uint64(left)], second)
    keys[np.uint64(left)] = second & _FIRST | rank << 8 | left & LANES - 1


@subroutine
def _merge_tiles(
    tiles: int,
    table: Table,
    merged: Ids,
    ranks: int,
    symbols: Ids,
    keys: Ids,
    alive: Offsets,
    going: Offsets,
    pairs: Offsets,
) -> None:
    """Apply the merges to some tiles. Each gets one in turn, so that they wait for memory together.

    `going` has where each unfinished tile's next merge is, and `pairs` those whose keys it changes.
    """
    for nth in range(tiles):
        going[nth] = nth * LANES
    while tiles:
        count, tiles = tiles, 0
        for nth in range(count):
            tile = going[np.uint64(nth)] & -LANES
            key = np.int64(lowest_lane(keys, tile))
            if key >> 8 < ranks:
                going[np.uint64(tiles)], tiles = tile | key & 255, tiles + 1
        for nth in range(tiles):
            place = going[np.uint64(nth)]
            tile, at, number = (
                place & -LANES,
                place & LANES - 1,
                np.uint64(place) // np.uint64(LANES),
            )
            piece, bits = merged[keys[np.uint64(place)] >> np.uint64(8)], alive[number]
            gone = lowest_bit(bits & -2 << at)
            alive[number], keys[np.uint64(tile + gone)] = bits ^ 1 << gone, _NO_KEY
            symbols[np.uint64(place)] = symbols[np.uint64(place)] & _FIRST | piece
            # With nothing before the piece, it is its own left. With nothing after, a _FIRST is.
            pairs[np.uint64(4 * nth)] = tile + highest_bit(bits & (1 << at) - 1 | 1)
            pairs[np.uint64(4 * nth + 1)] = pairs[np.uint64(4 * nth + 2)] = place
            pairs[np.uint64(4 * nth + 3)] = tile + lowest_bit(bits & -2 << gone | -1 << LANES - 1)
        for nth in range(0, 4 * tiles, 2):
            _set_key(table, symbols, keys, pairs[np.uint64(nth)], pairs[np.uint64(nth + 1)])


@subroutine
def _merge_many(
    ids: Ids,
    start: int,
    size: int,
    table: Table,
    merged: Ids,
    ranks: int,
    tree: Offsets,
    before: NDArray[np.int32],
    after: NDArray[np.int32],
    filled: int,
) -> int:
    """Merge a run of any size, move it to `filled`, and return where it then ends.

    The keys are the leaves of a tree, whose root is the lowest.
    """
    leaves = 2 << highest_bit(size - 1)
    for at in range(leaves):
        rank = _NO_RANK
        if at + 1 < size:
            rank = _rank(table, ids[np.uint64(start + at)], ids[np.uint64(start + at + 1)])
        tree[np.uint64(leaves + at)] = rank << 32 | at
    for at in range(size):
        before[np.uint64(at)], after[np.uint64(at)] = at - 1, at + 1
    for node in range(leaves - 1, 0, -1):
        tree[np.uint64(node)] = min(tree[np.uint64(2 * node)], tree[np.uint64(2 * node + 1)])

    while tree[1] >> 32 < ranks:
        at, piece = tree[1] & 0xFFFFFFFF, merged[np.uint64(tree[1] >> 32)]
        left, gone = np.int64(before[np.uint64(at)]), np.int64(after[np.uint64(at)])
        right = np.int64(after[np.uint64(gone)])
        ids[np.uint64(start + at)] = piece
        after[np.uint64(at)], before[np.uint64(right)] = right, at
        rank = _rank(table, piece, ids[np.uint64(start + right)]) if right < size else _NO_RANK
        _set(tree, leaves, gone, _NO_RANK)
        _set(tree, leaves, at, rank)
        if left >= 0:
            _set(tree, leaves, left, _rank(table, ids[np.uint64(start + left)], piece))

    kept: Integer = 0
    while kept < size:
        ids[np.uint64(filled)] = ids[np.uint64(start + kept)]
        filled, kept = filled + 1, np.int64(after[np.uint64(kept)])
    return filled


@subroutine
def _set(tree: Offsets, leaves: int, at: Integer, rank: int) -> None:
    node, lowest = np.uint64(leaves + at), rank << 32 | at
    tree[node] = lowest
    while node > np.uint64(1):
        lowest = min(lowest, tree[node ^ np.uint64(1)])
        node >>= np.uint64(1)
        tree[node] = lowest
