"""The kernels that find words in UTF-8, as `str.split` does, and count ids.

Importing this imports Numba.
"""

import numpy as np
from numpy.typing import NDArray

from tokenmill.engines.kernels import in_place_kernel
from tokenmill.engines.utf8 import character_at

Bytes = NDArray[np.uint8]
Offsets = NDArray[np.int64]

SPACE, UNSPACED = 1, 2
"""The classes of characters: white space, and the scripts that put no space between words."""


@in_place_kernel
def split_words(
    data: Bytes, offsets: Offsets, classes: Bytes, text: Bytes, bounds: Offsets, counts: Offsets
) -> tuple[int, int, int]:
    """Copy the words into `text`, with their `bounds`, and add each document's words to `counts`.

    Return the numbers of words, of characters, and of characters that are UNSPACED.
    """
    words = characters = unspaced = filled = bounds[0] = 0
    for document in range(len(offsets) - 1):
        at, end, before = offsets[document], offsets[document + 1], words
        while at < end:
            start = stop = at
            while at < end:
                code, size = character_at(data, at)
                kind = classes[np.uint64(code)]
                at, characters = at + size, characters + 1
                if kind == SPACE:
                    break
                stop, unspaced = at, unspaced + (kind == UNSPACED)
            for byte in range(stop - start):
                text[np.uint64(filled + byte)] = data[np.uint64(start + byte)]
            filled, words = filled + stop - start, words + (stop > start)
            bounds[np.uint64(words)] = filled
        counts[document] += words - before
    return words, characters, unspaced


@in_place_kernel
def count_ids(ids: NDArray[np.uint32], counts: Offsets) -> None:
    """Add to each id's count. `np.bincount` would copy the ids, and hold the GIL."""
    for id_ in ids:
        counts[id_] += 1


@in_place_kernel
def continued_in_exact(
    data: Bytes,
    offsets: Offsets,
    classes: Bytes,
    ids: NDArray[np.uint32],
    id_offsets: Offsets,
    tokens: Bytes,
    token_offsets: Offsets,
    exact: NDArray[np.bool_],
) -> int:
    """Mark the texts that equal the bytes of their tokens, and return their continued words."""
    total = 0
    for document in range(len(offsets) - 1):
        at, end = offsets[document], offsets[document + 1]
        following = word_start = at  # Where the next character starts, and the last word.
        continued, counted, differs = 0, -1, 0
        for position in range(id_offsets[document], id_offsets[document + 1]):
            id_ = np.int64(ids[np.uint64(position)])
            first = token_offsets[np.uint64(id_)]
            size = token_offsets[np.uint64(id_ + 1)] - first
            if at + size > end:
                differs = 1
                break
            for byte in range(size):
                differs |= data[np.uint64(at + byte)] ^ tokens[np.uint64(first + byte)]
            at += size
            while following < at:
                code, size = character_at(data, following)
                following += size
                word_start = following if classes[np.uint64(code)] == SPACE else word_start
            if word_start < at < end and counted != word_start:
                inside = following > at or classes[np.uint64(character_at(data, at)[0])] != SPACE
                continued, counted = continued + inside, word_start if inside else counted
        exact[document] = differs == 0 and at == end
        total += continued if exact[document] else 0
    return total
