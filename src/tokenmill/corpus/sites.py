"""The steps that find the sites with the most text in a corpus."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from tokenmill.core.urls import site_of, url_field
from tokenmill.corpus.shards import Shard, unpack_fields
from tokenmill.corpus.sources import IngestedSource
from tokenmill.execution.run import Run
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.store import Artifact, Store, StoredFile
from tokenmill.store.records import Record

_LISTED = 20
_SITES = "sites.json"


class Site(BaseModel):
    site: str
    """The host of its pages' URLs, in lower case and with no `www.`."""
    documents: int
    bytes: int
    """The size of its documents as UTF-8."""


class Sites(BaseModel):
    """The sites of the documents that are in the corpus and have a `url`."""

    count: int
    """The number of sites."""
    largest: list[Site]
    """The twenty sites with the most text."""


def find_sites(run: Run, sources: Sequence[IngestedSource]) -> Sites | None:
    """Return the largest sites of some cleaned sources, or None if no source has URLs."""
    steps = [
        ShardSitesStep(shard, field, f"{source.label} {number}")
        for source in sources
        if (field := url_field(sorted(source.fields)))
        for number, shard in enumerate(source.shards)
    ]
    return run.build([LargestSitesStep(tuple(run.build(steps)))])[0] if steps else None


@dataclass(frozen=True)
class ShardSitesStep(Step[StoredFile]):
    """Counts the documents and the bytes of each site in a shard, without reading its text."""

    kind = "shard-sites"
    group = "sites"
    is_small = True
    code_version = 1

    shard: Shard
    field: str
    title: str

    def settings(self) -> Record:
        return {"field": self.field}

    def inputs(self) -> object:
        return [self.shard.content, self.shard.file.sha256]

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.corpus.parquet import read_fields, read_measures

        store, documents, sizes = context.store, Counter[str](), Counter[str]()
        rows = (
            row for own in read_fields(store, self.shard) for row in unpack_fields(own, len(own))
        )
        # A shard in which no document has a kept field gives no rows.
        for row, size in zip(rows, read_measures(store, self.shard)[1].tolist(), strict=False):
            if site := site_of(row.get(self.field)):
                documents[site] += 1
                sizes[site] += size
        (context.folder / _SITES).write_text(json.dumps([documents, sizes]))
        return Outcome({})

    def open(self, store: Store, artifact: Artifact) -> StoredFile:
        return artifact.files[_SITES]


@dataclass(frozen=True)
class LargestSitesStep(Step[Sites]):
    """Adds up the shards' counts, and keeps the sites with the most text."""

    kind = "sites"
    is_small = True
    code_version = 1

    counts: tuple[StoredFile, ...]

    def settings(self) -> Record:
        return {"listed": _LISTED}

    def inputs(self) -> object:
        return [file.sha256 for file in self.counts]

    def build(self, context: BuildContext) -> Outcome:
        documents, sizes = totals = Counter[str](), Counter[str]()
        for file in self.counts:
            for total, own in zip(totals, json.loads(context.store.read(file)), strict=True):
                total.update(own)
        largest = [
            Site(site=site, documents=documents[site], bytes=size)
            for site, size in sizes.most_common(_LISTED)
        ]
        found = Sites(count=len(sizes), largest=largest)
        (context.folder / _SITES).write_text(json.dumps(found.model_dump()))
        return Outcome({})

    def open(self, store: Store, artifact: Artifact) -> Sites:
        return Sites(**json.loads(store.read(artifact.files[_SITES])))
