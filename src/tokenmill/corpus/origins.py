"""Which file each document came from.

This is kept apart from the corpus, and made with a release, so that moving or renaming a file
changes no key and no version that a step gave.
"""

import json
from collections.abc import Sequence

from tokenmill.corpus.ingest import Ingested
from tokenmill.store import Artifact, Store

ORIGINS = "origins.json"


def record_origins(store: Store, ingested: Sequence[Ingested]) -> Artifact:
    """An entry a shard: its `file` column indexes `files`, and `rows_before` shifts its `row`."""
    entries = []
    rows_before = 0
    for one in ingested:
        rows_before = rows_before if one.parts[0].start else 0
        entry = {"files": [part.name for part in one.parts], "rows_before": rows_before}
        entries += [entry] * len(one.shards)
        rows_before += one.lines
    with store.backend.scratch() as folder:
        (folder / ORIGINS).write_text(json.dumps({"shards": entries}))
        return store.add(folder, {"shards": len(entries)})
