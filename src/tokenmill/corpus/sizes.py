"""How much text a shard has, by split and by the rate at which each document is first drawn.

A sample takes the documents whose hash is under a threshold. There are 256 thresholds, or levels:
level 0 takes everything, and each further level about 8% less.
"""

from dataclasses import dataclass

from tokenmill.corpus.shards import Shard
from tokenmill.store import Store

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
    topic = ["sizes", _VERSION, shard.content, float(holdout)]
    if not (memo := store.recall(topic)):
        memo = vars(_measure(store, shard, holdout))
        store.remember(topic, memo)
    return ShardSizes(**memo)


def _measure(store: Store, shard: Shard, holdout: float) -> ShardSizes:
    import numpy as np

    from tokenmill.corpus.parquet import held_out, read_measures

    digests, sizes, characters = read_measures(store, shard)
    train = ~held_out(digests, holdout)
    rising = np.array(THRESHOLDS[::-1], np.uint64)
    level = LEVELS - 1 - np.searchsorted(rising, digests[train, 1], side="left")
    sums = [np.bincount(level, w, LEVELS) for w in (None, sizes[train], characters[train])]
    levels = [[int(n), *(int(column[n]) for column in sums)] for n in np.flatnonzero(sums[0])]
    return ShardSizes(int((~train).sum()), int(sizes.sum()), levels)
