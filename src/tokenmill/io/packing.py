"""Which parts share a step. Adding or editing a small file leaves the other packs as they were."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise

from tokenmill.io.parts import Part

EXPANSION = 4
"""About how much larger text is than its compressed file."""
_LIGHTEST = 256
"""Opening a file costs something even if it is nearly empty."""


def pack(parts: Sequence[Part], shard_bytes: int) -> Iterator[Sequence[Part]]:
    """Consecutive groups of about `shard_bytes`. A range or a large file is a group by itself."""
    reach = shard_bytes / 2
    for small, group in groupby(
        parts, lambda part: part.whole and not part.remote and _weight(part) < reach
    ):
        run = list(group)
        cuts = _cuts(run, reach) if small else range(1, len(run))
        yield from (run[a:b] for a, b in pairwise([0, *cuts, len(run)]))


def _weight(part: Part) -> float:
    """The size, rounded to a power of two so that most edits leave it alone."""
    size = max(_LIGHTEST, part.size * (EXPANSION if part.compressed else 1))
    return 0.75 * (1 << size.bit_length())


def _cuts(run: Sequence[Part], reach: float) -> Iterator[int]:
    """Cut before each file whose name has the lowest hash within `reach` bytes on either side.

    Cuts are then at least `reach` apart and twice that on average, and each depends only on the
    files near it.
    """
    ranks = [hashlib.blake2b(os.fsencode(part.name), digest_size=8).digest() for part in run]
    at = list(accumulate(map(_weight, run), initial=0.0))
    # The positions of the nearest lower hash before and after each file, else of the run's ends.
    before, after = [0.0] * len(run), [at[-1]] * len(run)
    rising: list[int] = []
    for index, rank in enumerate(ranks):
        while rising and ranks[rising[-1]] > rank:
            after[rising.pop()] = at[index]
        if rising:
            before[index] = at[rising[-1]]
        rising.append(index)
    # Files too near an end to be cut at still hide their neighbours, which is harmless: the
    # packs at the ends are a little larger.
    return (i for i in range(len(run)) if min(at[i] - before[i], after[i] - at[i]) >= reach)
