"""How much text a shard has, by split and by the rate at which each document is first drawn.

A sample takes the documents whose hash is under a threshold. There are 256 thresholds, or levels:
level 0 takes everything, and each further level about 8% less.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tokenmill.corpus.shards import Shard
from tokenmill.store import Store

if TYPE_CHECKING:
    from tokenmill.corpus.parquet import Measures

LEVELS = 256
LEVELS_TO_HALVE = 8

# 2 ** (-n / 8) in 16 bits, written out so that no machine's rounding can move a document.
_STEPS = (65536, 60097, 55109, 50535, 46341, 42495, 38968, 35734)
THRESHOLDS = tuple((_STEPS[n % 8] << 48 >> n // 8) - 1 for n in range(LEVELS))

_VERSION = 1


@dataclass(frozen=True)
class ShardSizes:
    validation: int
    """Documents held out."""
    bytes: int
    levels: list[list[int]]
    """The train split: [level, documents, bytes, characters], by the last level to draw them."""


def sizes_of(store: Store, shard: Shard, holdout: float) -> ShardSizes:
    """Remembered, so that a corpus that grew reads only its new shards."""
    if memo := store.recall(_topic(shard.content, holdout)):
        return ShardSizes(**memo)
    from tokenmill.corpus.parquet import read_measures

    return remember_sizes(store, shard.content, holdout, read_measures(store, shard))


def remember_sizes(store: Store, content: str, holdout: float, measures: "Measures") -> ShardSizes:
    sizes = _summed(measures, holdout)
    store.remember(_topic(content, holdout), vars(sizes))
    return sizes


def _topic(content: str, holdout: float) -> object:
    return ["sizes", _VERSION, content, float(holdout)]


def _summed(measures: "Measures", holdout: float) -> ShardSizes:
    import numpy as np

    from tokenmill.corpus.parquet import held_out

    digests, sizes, characters = measures
    train = ~held_out(digests, holdout)
    rising = np.array(THRESHOLDS[::-1], np.uint64)
    level = LEVELS - 1 - np.searchsorted(rising, digests[train, 1], side="left")
    sums = [np.bincount(level, w, LEVELS) for w in (None, sizes[train], characters[train])]
    levels = [[int(n), *(int(column[n]) for column in sums)] for n in np.flatnonzero(sums[0])]
    return ShardSizes(int((~train).sum()), int(sizes.sum()), levels)
