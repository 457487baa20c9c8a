"""An interpolated Kneser-Ney bigram model over token ids, with an EOD between documents."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.engines.encoded import Encoded

DISCOUNT = 0.75
_PAIRS_AT_ONCE = 1 << 20


class BigramModel:
    """Counts the pairs of ids in some documents, and gives the bits that others take.

    It holds one sorted number for each pair in the text: 4 bytes, or 8 for a large vocabulary.
    """

    def __init__(self, batches: Iterable[Encoded], largest_id: int, vocab_size: int) -> None:
        self._eod = largest_id + 1  # Not every tokenizer has one, so each gets a new id.
        self._ids = ids = self._eod + 1
        self._dtype = np.uint32 if ids * ids <= 2**32 else np.uint64
        pairs = bytearray()  # It grows in place, where joining arrays would hold them twice.
        for encoded in batches:
            pairs += self._pairs_in(encoded).data
        self._pairs = np.frombuffer(pairs, self._dtype)
        self._pairs.sort()

        starts = np.searchsorted(self._pairs, (np.arange(ids) * ids).astype(self._dtype))
        self._counts = np.diff(starts, append=len(self._pairs))
        self._followers, leaders = np.zeros((2, ids), np.int64)
        for start in range(0, len(self._pairs), _PAIRS_AT_ONCE):
            some = self._pairs[start : start + _PAIRS_AT_ONCE]
            is_new = np.append(
                not start or some[0] != self._pairs[start - 1], some[1:] != some[:-1]
            )
            first, second = np.divmod(some[is_new].astype(np.int64), ids)
            self._followers += np.bincount(first, minlength=ids)
            leaders += np.bincount(second, minlength=ids)
        # What is taken from the ids that were seen is shared by the whole vocabulary.
        shared = DISCOUNT * np.count_nonzero(leaders) / (vocab_size + 1)
        self._continuation = (np.maximum(leaders - DISCOUNT, 0) + shared) / max(leaders.sum(), 1)

    def __len__(self) -> int:
        return len(self._pairs)

    def bits(self, encoded: Encoded) -> NDArray[np.float64]:
        """Return the bits that each document takes, with the EOD that ends it."""
        pairs, places = np.unique(self._pairs_in(encoded), return_inverse=True)
        first, second = np.divmod(pairs.astype(np.int64), self._ids)
        seen = np.searchsorted(self._pairs, pairs, "right") - np.searchsorted(self._pairs, pairs)
        lower, counts = self._continuation[second], self._counts[first]
        mass = np.maximum(seen - DISCOUNT, 0) + DISCOUNT * self._followers[first] * lower
        probability = np.where(counts > 0, mass / np.maximum(counts, 1), lower)
        starts = encoded.offsets[:-1] + np.arange(len(encoded))
        return np.add.reduceat(-np.log2(probability)[places], starts)

    def _pairs_in(self, encoded: Encoded) -> NDArray[Any]:
        """Return a number for each id and the one before it. An EOD is on both sides of a text."""
        ids = np.insert(encoded.ids, encoded.offsets, self._eod).astype(self._dtype, copy=False)
        return ids[:-1] * self._dtype(self._ids) + ids[1:]
