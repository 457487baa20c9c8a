"""Which file each document came from.

This is kept apart from the corpus, and made with a release, so that moving or renaming a file
changes no key and no version that a step gave.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from tokenmill.corpus.reading import ReadSource
from tokenmill.store import Artifact, Store
from tokenmill.store.releases import Release, whole_part

ORIGINS = "origins.json"


class ShardOrigin(NamedTuple):
    files: list[str]
    """Source-relative names, which the shard's `file` column indexes."""
    rows_before: int
    """What to add to its `row` column."""


def shard_origins(sources: Sequence[ReadSource]) -> list[ShardOrigin]:
    """One for each of the corpus's shards."""
    origins = []
    rows_before = 0
    for source in sources:
        kept = {shard.file for shard in source.shards}
        for one in source.ingested:
            rows_before = rows_before if one.parts[0].start else 0
            origin = ShardOrigin([part.name for part in one.parts], rows_before)
            origins += [origin for shard in one.shards if shard.file in kept]
            rows_before += one.lines
    return origins


def record_origins(store: Store, sources: Sequence[ReadSource]) -> Artifact:
    entries = [origin._asdict() for origin in shard_origins(sources)]
    with store.backend.scratch() as folder:
        (folder / ORIGINS).write_text(json.dumps({"shards": entries}))
        return store.add(folder, {"shards": len(entries)})


def read_origins(store: Store, release: Release) -> list[ShardOrigin]:
    file = whole_part(store, release, release.origins).files[ORIGINS]
    return [ShardOrigin(**entry) for entry in json.loads(store.read(file))["shards"]]
