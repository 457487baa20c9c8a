"""What a cleaning step stores for a shard: its new mask, and why each document went."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from tokenmill.corpus.shards import Shard
from tokenmill.store import Artifact, Store, StoredFile
from tokenmill.store.records import Record


class Dropped(NamedTuple):
    position: int
    reason: str
    detail: str = ""
    others: Sequence[int] = ()
    """The sets that a contaminated document matches, or what a near-duplicate is like: the shard,
    and the document's index among those that were in it."""


@dataclass(frozen=True)
class Cleaned:
    """A shard after one cleaning step."""

    shard: Shard
    dropped: dict[str, int] = field(default_factory=dict)
    """By reason."""
    reasons: StoredFile | None = None
    """The `Dropped` rows. Without it, the difference of the masks shows what went."""
    rewritten: int = 0

    @classmethod
    def of(cls, before: Shard, artifact: Artifact, counts: Record, prefix: str = "") -> "Cleaned":
        """Open what `write_drops` wrote."""
        if not counts:
            return cls(before)
        mask, left = artifact.files[f"{prefix}mask.npy"], before.documents - sum(counts.values())
        after = replace(before, mask=mask, documents=left)
        return cls(after, counts, artifact.files[f"{prefix}dropped.json"])


def write_drops(
    folder: Path, store: Store, shard: Shard, drops: Sequence[Dropped], prefix: str = ""
) -> dict[str, int]:
    """Write the mask and the reasons, and return the counts by reason."""
    import numpy as np

    from tokenmill.corpus.parquet import write_mask

    (folder / f"{prefix}dropped.json").write_text(json.dumps(drops))
    if drops:
        positions = np.array([drop.position for drop in drops])
        write_mask(folder / f"{prefix}mask.npy", store, shard, positions)
    return dict(Counter(drop.reason for drop in drops))


def read_drops(store: Store, file: StoredFile) -> list[Dropped]:
    return [Dropped(*row) for row in json.loads(store.read(file))]
