"""An interpolated Kneser-Ney bigram model over token ids, with an EOD between documents."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, Self

import numpy as np
import orjson
from numpy.typing import NDArray

from tokenmill.engines.encoded import Encoded

DISCOUNT = 0.75
_OTHER_RULES = ("dropout", "ignore_merges", "continuing_subword_prefix", "end_of_word_suffix")
Ids = NDArray[np.unsignedinteger[Any]]


class BigramModel:
    """The counts of the pairs of ids in some documents, and the bits that other documents take."""

    def __init__(self, pairs: Ids, weights: NDArray[Any] | None, eod: int, vocab_size: int) -> None:
        """Take the sorted numbers of the pairs, and how often each counts. None stands for once.

        Not every tokenizer has an EOD, so `eod` is a new id, above all the others.
        """
        starts = np.flatnonzero(np.append(True, pairs[1:] != pairs[:-1])[: len(pairs)])
        self._pairs, self._eod = pairs[starts], eod
        if weights is None:
            self._seen = np.diff(starts, append=len(pairs)).astype(np.uint32)
        else:
            self._seen = np.add.reduceat(weights, starts)
        first, second = _split(self._pairs, eod)
        self._counts = np.bincount(first, self._seen, eod + 1)
        self._followers = np.bincount(first, minlength=eod + 1)
        leaders = np.bincount(second, minlength=eod + 1)
        # What is taken from the ids that were seen is shared by the whole vocabulary.
        shared = DISCOUNT * np.count_nonzero(leaders) / (vocab_size + 1)
        self._continuation = (np.maximum(leaders - DISCOUNT, 0) + shared) / max(len(starts), 1)

    @classmethod
    def of(cls, batches: Iterable[Encoded], largest_id: int, vocab_size: int) -> Self:
        """Count some documents. That takes 4 bytes for each token, or 8 past 65,535 ids."""
        eod = largest_id + 1
        held = bytearray()  # It grows in place, where joining arrays would hold them twice.
        for encoded in batches:
            held += _pairs_in(encoded, eod).data
        pairs = np.frombuffer(held, _dtype(eod))
        pairs.sort()
        return cls(pairs, None, eod, vocab_size)

    def __len__(self) -> int:
        return len(self._pairs)

    def bits(self, encoded: Encoded) -> NDArray[np.float64]:
        """Return the bits that each document takes, with the EOD that ends it."""
        pairs, places = np.unique(_pairs_in(encoded, self._eod), return_inverse=True)
        first, second = _split(pairs, self._eod)
        at = np.searchsorted(self._pairs, pairs).clip(max=len(self) - 1)
        seen = np.where(self._pairs[at] == pairs, self._seen[at] - DISCOUNT, 0)
        lower, counts = self._continuation[second], self._counts[first]
        mass = seen + DISCOUNT * self._followers[first] * lower
        probability = np.where(counts > 0, mass / np.maximum(counts, 1), lower)
        starts = encoded.offsets[:-1] + np.arange(len(encoded))
        return np.add.reduceat(-np.log2(probability)[places], starts)

    def undone(self, parts: Encoded, largest_id: int, vocab_size: int) -> Self:
        """Return the model of the same text, with each id replaced by its `parts`."""
        eod = largest_id + 1
        ids = np.append(parts.ids, np.uint32(eod))
        owners = np.repeat(np.arange(self._eod + 1), np.append(parts.lens, 1))
        heads, tails = ids[parts.offsets], ids[np.append(parts.offsets[1:] - 1, -1)]
        first, second = _split(self._pairs, self._eod)
        inside = np.flatnonzero((owners[1:] == owners[:-1]) & (self._counts[owners[1:]] > 0))
        between = _joined(tails[first], heads[second], eod)
        pairs = np.append(between, _joined(ids[inside], ids[inside + 1], eod))
        weights = np.append(self._seen, self._counts[owners[inside]].astype(self._seen.dtype))
        order = np.argsort(pairs, kind="stable")  # Most pairs stay as they are, and in order.
        return type(self)(pairs[order], weights[order], eod, vocab_size)


def _dtype(eod: int) -> np.dtype[np.unsignedinteger[Any]]:
    return np.dtype("u4" if eod < 2**16 else "u8")


def _joined(first: Ids, second: Ids, eod: int) -> Ids:
    """Return one number for each pair of ids."""
    pairs: Ids = first.astype(_dtype(eod)) << eod.bit_length() | second
    return pairs


def _split(pairs: Ids, eod: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    bits = eod.bit_length()
    return (pairs >> bits).astype(np.int32), (pairs & 2**bits - 1).astype(np.int32)


def _pairs_in(encoded: Encoded, eod: int) -> Ids:
    """Return a number for each id and the one before it. An EOD is on both sides of a text."""
    ids = np.insert(encoded.ids, encoded.offsets, eod)
    return _joined(ids[:-1], ids[1:], eod)


def parts_in(larger: bytes, smaller: bytes, largest_ids: tuple[int, int]) -> Encoded | None:
    """Return the ids in `smaller` of each id of `larger`, or None unless it only lacks merges.

    Both are the bytes of a tokenizer.json, and `largest_ids` has the largest id of each.
    """
    specs = orjson.loads(larger), orjson.loads(smaller)
    model = specs[0]["model"]
    if model["type"] != "BPE" or any(map(model.get, _OTHER_RULES)):
        return None
    vocab, known = (spec["model"].pop("vocab") for spec in specs)
    merges, first_merges = (spec["model"].pop("merges", []) for spec in specs)
    if specs[0] != specs[1] or merges[: len(first_merges)] != first_merges:
        return None
    parts = [[min(id_, largest_ids[1])] for id_ in range(largest_ids[0] + 1)]
    for merge in merges[len(first_merges) :]:
        left, right = merge.split(" ") if isinstance(merge, str) else merge
        if left + right in known or left not in known or right not in known:
            return None
        id_ = known[left + right] = vocab[left + right]
        parts[id_] = parts[known[left]] + parts[known[right]]
    if known != vocab:
        return None
    return Encoded(np.fromiter(chain(*parts), np.uint32), np.cumsum([0, *map(len, parts)]))


def in_parts(encoded: Encoded, parts: Encoded) -> Encoded:
    """Return the documents with each id replaced by its parts."""
    lens = parts.lens[encoded.ids]
    bounds = np.append(0, np.cumsum(lens))
    places = np.repeat(parts.offsets[encoded.ids] - bounds[:-1], lens) + np.arange(bounds[-1])
    return Encoded(parts.ids[places], bounds[encoded.offsets])
