"""Splits normalized chunks into words, as the pre-tokenizer does."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.engines.encoded import Encoded
from tokenmill.engines.kernels import in_place_kernel
from tokenmill.engines.native.characters import (
    ALONE,
    CODE,
    COLLAPSES,
    DROPPED,
    GAP,
    LETTER,
    MARK,
    NUMBER,
    SIGN,
    STARTS,
)
from tokenmill.engines.native.pipeline import Pipeline

Offsets = NDArray[np.int64]
Points = NDArray[np.uint32]


def words_of(chunks: Encoded, pipeline: Pipeline) -> tuple[Encoded, Offsets]:
    """Return the code points of each word, and the index of each chunk's first word."""
    points, offsets = chunks.ids, chunks.offsets
    starts, firsts = np.empty(len(points) + 1, np.int64), np.empty_like(offsets)
    if pipeline.by_pattern:
        _by_pattern(points, offsets, pipeline.splits_digits, starts, firsts)
        codes = points & np.uint32(CODE)
    else:
        codes = np.empty(2 * len(points), np.uint32)
        prefix = ord(pipeline.mark) if pipeline.prepends else -1
        _by_class(points, offsets, prefix, codes, starts, firsts)
    return Encoded(codes[: starts[firsts[-1]]], starts[: firsts[-1] + 1]), firsts


@in_place_kernel
def _by_class(
    points: Points, offsets: Offsets, prefix: int, codes: Points, starts: Offsets, firsts: Offsets
) -> None:
    """Split where the class of the characters changes, and add `prefix` before each word."""
    words = filled = 0
    for chunk in range(len(offsets) - 1):
        firsts[chunk] = words
        last = DROPPED
        for at in range(offsets[chunk], offsets[chunk + 1]):
            point: Any = np.int64(points[np.uint64(at)])
            kind, code = point >> 24, point & CODE
            if kind != DROPPED and not kind & last & COLLAPSES:
                splits = kind & 3 != last & 3 or kind & 3 == ALONE
                if splits or kind & STARTS:
                    starts[words] = filled
                    words += 1
                if splits and prefix >= 0 and code != prefix:
                    codes[filled] = prefix
                    filled += 1
                codes[np.uint64(filled)] = code
                filled += 1
            last = kind
    firsts[len(offsets) - 1] = words
    starts[words] = filled


@in_place_kernel
def _by_pattern(
    points: Points, offsets: Offsets, splits_digits: bool, starts: Offsets, firsts: Offsets
) -> None:
    """Split as `patterns.UNIGRAM` does. The text between two matches is also a word."""
    words, may_follow_mark = 0, LETTER | SIGN if splits_digits else LETTER | SIGN | NUMBER
    for chunk in range(len(offsets) - 1):
        firsts[chunk] = words
        at, end, in_gap = offsets[chunk], offsets[chunk + 1], False
        while at < end:
            kind, stop = np.int64(points[at] >> 24), at + 1
            if kind == MARK and stop < end and points[stop] >> 24 & may_follow_mark:
                kind = np.int64(points[stop] >> 24)
            if kind & LETTER:  # A joiner is a sign as well, but only after another sign.
                kind = np.int64(LETTER)
            if kind != NUMBER or not splits_digits:
                while stop < end and points[stop] >> 24 & kind:
                    stop += 1
            if kind == MARK and stop < end:  # The last of a run is left for what follows it.
                if stop == at + 1:
                    kind = np.int64(GAP)
                else:
                    stop -= 1
            if kind != GAP or not in_gap:
                starts[words] = at
                words += 1
            at, in_gap = stop, kind == GAP
    firsts[len(offsets) - 1] = words
    starts[words] = offsets[len(offsets) - 1]
