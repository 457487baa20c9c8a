"""Which file each document came from.

This is kept apart from the corpus, and made with a release, so that moving or renaming a file
changes no key and no version that a step gave.
"""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from tokenmill.corpus.ingest import Ingested
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record
from tokenmill.store.releases import Release, intact_part

if TYPE_CHECKING:
    from tokenmill.corpus.parquet import Documents

ORIGINS = "origins.json"
DROPPED = "dropped.json"

Files = Sequence[tuple[str, str]]
"""The name and the short hash of each file or range that a source read."""


class ShardOrigin(NamedTuple):
    files: list[str]
    """Source-relative names, which the shard's `file` column indexes."""
    rows_before: int
    """What to add to its `row` column."""

    def locate(self, documents: "Documents", index: int) -> tuple[str, int]:
        """Return the file and the row of one of the shard's documents."""
        return self.files[documents.files[index]], int(documents.rows[index]) + self.rows_before


def shard_origins(ingested: Sequence[Ingested]) -> list[ShardOrigin]:
    """Return one for each of a source's shards."""
    origins = []
    rows_before = 0
    for output in ingested:
        rows_before = rows_before if output.parts[0].start else 0
        origins += [ShardOrigin([part.name for part in output.parts], rows_before)] * len(
            output.shards
        )
        rows_before += output.lines
    return origins


def short(sha256: str) -> str:
    """Return enough of a file's hash to tell whether it changed."""
    return sha256[:12]


def record_origins(
    store: Store,
    origins: Sequence[ShardOrigin],
    files: Sequence[Files],
    dropped: Record | None = None,
) -> Artifact:
    """`files` has an entry for each source. `dropped` says where the dropped documents are."""
    with store.backend.scratch() as folder:
        shards = [origin._asdict() for origin in origins]
        (folder / ORIGINS).write_text(json.dumps({"shards": shards, "files": files}))
        if dropped:
            (folder / DROPPED).write_text(json.dumps(dropped))
        return store.add(folder, {"shards": len(origins)})


def files_in(store: Store, artifact: Artifact) -> list[Files]:
    sources = json.loads(store.read(artifact.files[ORIGINS]))["files"]
    return [[(name, digest) for name, digest in files] for files in sources]


def origins_in(store: Store, artifact: Artifact) -> list[ShardOrigin]:
    entries = json.loads(store.read(artifact.files[ORIGINS]))["shards"]
    return [ShardOrigin(**entry) for entry in entries]


def read_origins(store: Store, release: Release) -> list[ShardOrigin]:
    return origins_in(store, intact_part(store, release, release.origins))
