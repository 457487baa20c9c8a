"""Applies the merges of a byte-level BPE to whole phrases, as the tokenizers library does."""

import heapq

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.engines.definition import byte_alphabet
from tokenmill.engines.kernels import kernel, subroutine
from tokenmill.tokenizer.piece_counts import bytes_of
from tokenmill.tokenizer.pipeline import Json

Ints = NDArray[np.int64]
Ids = NDArray[np.int32]

_MIX = 0x2545F4914F6CDD1D


class PhraseEncoder:
    """Cuts phrases before the spaces that no merge can cross, and encodes each chunk once."""

    def __init__(self, model: Json) -> None:
        vocab, alphabet = model["vocab"], byte_alphabet()
        self._byte_ids = np.array([vocab[alphabet[byte]] for byte in range(256)], np.int32)
        rows = [(vocab[a] << 32 | vocab[b], vocab[a + b]) for a, b in model["merges"]]
        self._merges = np.array(rows, np.int64).reshape(-1, 2)
        self._slots = np.full(4 << len(rows).bit_length(), -1, np.int32)
        _fill(self._slots, self._merges)
        # A merge that was learnt in white space can match the last byte of a letter too.
        before = {a[-1] for a, b in model["merges"] if b[0] == alphabet[ord(" ")]}
        self._joins_space = np.array([alphabet[byte] in before for byte in range(256)])

    def encode(self, phrases: pa.LargeBinaryArray) -> pa.LargeListArray:
        """Return a list of ids for each phrase."""
        text, bounds = bytes_of(phrases)
        is_cut = np.append(text == ord(" "), True)
        spaces = np.flatnonzero(is_cut)
        if len(text):
            is_cut[spaces] = ~self._joins_space[text[spaces - 1]]
        is_cut[bounds] = True
        cuts = np.flatnonzero(is_cut)
        buffers = [None, pa.py_buffer(cuts), pa.py_buffer(text)]
        chunks = pa.Array.from_buffers(phrases.type, len(cuts) - 1, buffers).dictionary_encode()

        text, chunk_bounds = bytes_of(chunks.dictionary)
        ids = self._byte_ids[text]
        ends = _encode(ids, chunk_bounds, self._slots, self._merges)
        encoded = pa.LargeListArray.from_arrays(ends, ids[: ends[-1]]).take(chunks.indices)
        offsets = encoded.offsets.to_numpy()[np.searchsorted(cuts, bounds)]
        return pa.LargeListArray.from_arrays(offsets, encoded.values)


@subroutine
def _slot(key: int, slots: Ids, merges: Ints) -> int:
    """Return the slot that holds the rank of this pair, or else the empty one where it would."""
    slot = (key ^ key >> 13) * _MIX >> 32 & (len(slots) - 1)
    while slots[slot] >= 0 and merges[slots[slot], 0] != key:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@kernel
def _fill(slots: Ids, merges: Ints) -> None:
    for rank in range(len(merges)):
        slots[_slot(merges[rank, 0], slots, merges)] = rank


@kernel
def _encode(ids: Ids, bounds: Ints, slots: Ids, merges: Ints) -> Ints:
    """Merge the ids of each chunk, move the results to the front, and return their bounds.

    The queue holds a rank and a position in each number, so the leftmost of a rank comes first.
    """
    ends = np.zeros(len(bounds), np.int64)
    before, after = np.empty(len(ids) + 1, np.int32), np.empty(len(ids), np.int32)
    queue = [0]
    queue.pop()
    for chunk in range(len(bounds) - 1):
        start, stop = bounds[chunk], bounds[chunk + 1]
        for at in range(start, stop):
            before[at], after[at] = at - 1, at + 1
            if at + 1 < stop:
                rank = slots[_slot(ids[at] << 32 | ids[at + 1], slots, merges)]
                if rank >= 0:
                    heapq.heappush(queue, rank << 32 | at)
        while queue:
            top = heapq.heappop(queue)
            rank, at = top >> 32, top & 0xFFFFFFFF
            second = after[at]
            if second == stop or merges[rank, 0] != ids[at] << 32 | ids[second]:
                continue
            ids[at], ids[second], after[at] = merges[rank, 1], -1, after[second]
            before[after[at]] = at
            for left in (np.int64(before[at]), at):
                if left >= start and after[left] < stop:
                    rank = slots[_slot(ids[left] << 32 | ids[after[left]], slots, merges)]
                    if rank >= 0:
                        heapq.heappush(queue, rank << 32 | left)
        done = ends[chunk]
        for at in range(start, stop):
            if ids[at] >= 0:
                ids[done] = ids[at]
                done += 1
        ends[chunk + 1] = done
    return ends
