"""What cleaning dropped and rewrote: a release's record of it, and what `inspect` lists.

The record holds no text. That stays in the store, in the shards that had it.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache
from typing import Any, TypeVar

from pydantic import BaseModel

from tokenmill.core.errors import InputError
from tokenmill.core.results import Result
from tokenmill.corpus.concat import read_listing
from tokenmill.corpus.funnel import DECONTAMINATE, KEEP_OUT, NEAR_DEDUP, Funnel
from tokenmill.corpus.masks import CleanedShard, Dropped, read_drops
from tokenmill.corpus.origins import DROPPED, ShardOrigin, read_origins
from tokenmill.corpus.shards import Documents, Shard, fields_of
from tokenmill.store import Store, StoredFile
from tokenmill.store.records import Record
from tokenmill.store.releases import Release, find_release, intact_part

T = TypeVar("T")
Counts = Mapping[str, Mapping[str, int]]
"""A count for each source and reason."""


class _ListedDocument(BaseModel):
    source: str
    file: str
    """The name of the document's file within its source."""
    row: int
    """The document's row in that file, from 1."""
    fields: dict[str, Any]
    """The document's kept fields."""


class DroppedDocument(_ListedDocument):
    reason: str
    """The reason under which the document is counted."""
    detail: str
    """What the step found, such as the measure that was past its bound."""
    text: str


class DroppedDocuments(Result):
    """What `inspect --dropped` prints."""

    release: str
    counts: dict[str, dict[str, int]]
    """The counts by source and reason. Blank, short and bad rows are counted, but not listed."""
    documents: list[DroppedDocument]
    """The first few documents for each source and reason."""


class ChangedDocument(_ListedDocument):
    step: str
    """The step that rewrote the document, such as `pii`."""
    changes: dict[str, int]
    """The number of changes of each kind."""
    before: str
    """The text that the step was given. It has any personal data that the step replaced."""
    after: str


class ChangedDocuments(Result):
    """What `inspect --changed` prints."""

    release: str
    counts: dict[str, dict[str, int]]
    """The changes by source and kind. A function's kind is its name, once for each document."""
    documents: list[ChangedDocument]
    """The first few documents for each source and kind."""


def record_of_drops(funnel: Funnel) -> Record:
    """Return where the dropped and the rewritten documents are."""
    passes = [
        p
        for p in funnel.shard_changes
        if p.after.dropped or p.after.rewritten or p.step == NEAR_DEDUP
    ]
    return {
        "sources": [[source.label, dict(source.skipped)] for source in funnel.sources()],
        "sets": funnel.set_labels.get(DECONTAMINATE, []),
        **({KEEP_OUT: funnel.set_labels[KEEP_OUT]} if KEEP_OUT in funnel.set_labels else {}),
        "has_rewrites": True,
        "origins": {str(p.shard): funnel.origins[p.shard] for p in passes},
        "passes": [
            {
                "step": step,
                "index": index,
                "source": funnel.source_of[index],
                "shard": before.as_record(),
                "dropped": after.dropped,
                "reasons": after.reasons and asdict(after.reasons),
                "mask": after.shard.mask and asdict(after.shard.mask),
                **(_record_of_rewrites(step, after) if after.rewritten else {}),
            }
            for step, index, before, after in passes
        ],
    }


def _record_of_rewrites(step: str, after: CleanedShard) -> Record:
    return {
        "after": after.shard.as_record(),
        "changes": after.changes or {step: after.rewritten},
        "rewrites": after.rewrites and asdict(after.rewrites),
    }


def list_dropped(store: Store, reference: str, reason: str | None, limit: int) -> DroppedDocuments:
    """Return the counts, and the first `limit` documents for each source and reason."""
    reader = _Reader(store, find_release(store, reference))
    counts = reader.only(reason, dict(reader.record["sources"]), "dropped")
    documents = list(reader.dropped(counts, limit))
    return DroppedDocuments(release=str(reader.release), counts=counts, documents=documents)


def list_changed(store: Store, reference: str, kind: str | None, limit: int) -> ChangedDocuments:
    """Return the counts, and the first `limit` rewritten documents for each source and kind."""
    reader = _Reader(store, release := find_release(store, reference))
    holders = [release.recipe.get("corpus") or {}, *release.recipe.get("sources", ())]
    filters = {name for own in holders for item in own.get("filters") or () for name in item}
    if "has_rewrites" not in reader.record and filters - {"language", "quality"}:
        raise InputError(
            f"{release}: was made by an older tokenmill, which did not record what its filters "
            "rewrote. Run its recipe under another name, and inspect that release."
        )
    counts = {label: Counter[str]() for label, _ in reader.record["sources"]}
    for entry in reader.record["passes"]:
        counts[reader.source(entry)].update(entry.get("changes", {}))
    chosen = reader.only(kind, counts, "changes")
    documents = list(reader.changed(chosen, limit))
    return ChangedDocuments(release=str(release), counts=chosen, documents=documents)


def dropped_from(
    store: Store, release: Release, is_wanted: Callable[[str, ShardOrigin], bool]
) -> Iterator[tuple[str, ShardOrigin, Shard, list[Dropped]]]:
    """Yield what each step dropped from each wanted shard, with the shard's source and origin."""
    reader = _Reader(store, release)
    for entry in reader.record["passes"]:
        if entry["dropped"] and is_wanted(*(place := (reader.source(entry), reader.origin(entry)))):
            yield *place, reader.shard(entry["shard"]), reader.drops(entry)


def _from_masks(store: Store, release: Release) -> Record:
    """Return a record of drops for an old release that has none, from the masks of `dedup`."""
    from tokenmill.corpus.parquet import read_mask

    members = read_listing(store, intact_part(store, release, release.parts["corpus"])).members
    counts: list[Counter[str]] = [Counter() for _ in release.labels]
    passes = []
    for index, member in enumerate(members):
        if copies := len(read_mask(store, member.shard)):
            counts[member.source]["duplicate"] += copies
            shard = asdict(member.shard) | {"documents": member.shard.documents + copies}
            passes.append(
                {"step": "dedup", "index": index, "source": member.source, "reasons": None}
                | {"shard": shard | {"mask": None}, "mask": shard["mask"]}
                | {"dropped": {"duplicate": copies}}
            )
    return {
        "sources": list(zip(release.labels, counts, strict=True)),
        "origins": {str(n): origin for n, origin in enumerate(read_origins(store, release))},
        "passes": passes,
    }


class _Reader:
    """Finds a release's dropped and rewritten documents in the shards that hold their text."""

    def __init__(self, store: Store, release: Release) -> None:
        if "corpus" not in release.parts:
            raise InputError(
                f"{release}: has no corpus, so nothing was cleaned. Name one that has."
            )
        stored = intact_part(store, release, release.origins).files.get(DROPPED)
        self.record = json.loads(store.read(stored)) if stored else _from_masks(store, release)
        self._store, self.release = store, release
        self._searched = {p["index"]: p for p in self.record["passes"] if p["step"] == NEAR_DEDUP}
        self._places = lru_cache(maxsize=16)(self._read_places)

    def only(self, name: str | None, counts: Counts, field: str) -> dict[str, dict[str, int]]:
        """Return the counts of one reason or step. `field` has such counts in each pass."""
        known = {why: {why} for own in counts.values() for why in own}
        for entry in self.record["passes"]:
            if entry.get(field):
                known.setdefault(entry["step"], set()).update(entry[field])
        chosen = [own for why, own in known.items() if not name or _same(why, name)]
        if name and not chosen:
            verb, other = ("dropped", "changed") if field == "dropped" else ("changed", "dropped")
            raise InputError(
                f'--reason: nothing in {self.release} was {verb} as "{name}". Its reasons are: '
                f"{', '.join(known) or 'none'}. See also --{other}."
            )
        wanted = set().union(*chosen)
        return {label: {w: own[w] for w in own if w in wanted} for label, own in counts.items()}

    def dropped(self, counts: Counts, limit: int) -> Iterator[DroppedDocument]:
        def rows(entry: Record) -> Iterator[tuple[int, Sequence[str], Dropped]]:
            return ((drop.position, [drop.reason], drop) for drop in self.drops(entry))

        for entry, chosen in self._first(counts, limit, "dropped", rows):
            for batch in self._batches(entry["shard"]):
                for index, position in enumerate(batch.positions.tolist()):
                    if found := chosen.get(position):
                        yield self._dropped_document(entry, batch, index, found)

    def changed(self, counts: Counts, limit: int) -> Iterator[ChangedDocument]:
        for entry, chosen in self._first(counts, limit, "changes", self._rewrites):
            for (batch, index), (new, at) in self._before_and_after(entry):
                if changes := chosen.pop(int(batch.positions[index]), None):
                    texts = {"before": batch.texts[index].as_py(), "after": new.texts[at].as_py()}
                    place = self._place(entry, batch, index)
                    yield ChangedDocument(**place, step=entry["step"], changes=changes, **texts)
                if not chosen:
                    break

    def _first(
        self,
        counts: Counts,
        limit: int,
        field: str,
        rows: Callable[[Record], Iterable[tuple[int, Iterable[str], T]]],
    ) -> Iterator[tuple[Record, dict[int, T]]]:
        """Yield each pass that has some of the first documents of a reason, with their rows."""
        room = Counter({(source, why): limit for source, own in counts.items() for why in own})
        for entry in self.record["passes"]:
            source, chosen = self.source(entry), {}
            if any(room[source, why] > 0 for why in entry.get(field, ())):
                for position, reasons, row in rows(entry):
                    if why := next((why for why in reasons if room[source, why] > 0), None):
                        room[source, why] -= 1
                        chosen[position] = row
                yield entry, chosen

    def _rewrites(self, entry: Record) -> Iterator[tuple[int, Iterable[str], dict[str, int]]]:
        """Yield the position, the kinds of change and their counts, for each rewritten document."""
        if entry["rewrites"]:
            intact_part(self._store, self.release, entry["rewrites"]["version"])
            rows = json.loads(self._store.read(StoredFile(**entry["rewrites"])))
        else:
            rows = (
                (int(old.positions[n]), {entry["step"]: 1})
                for (old, n), (new, at) in self._before_and_after(entry)
                if old.digests[n, 1] != new.digests[at, 1]
            )
        return ((position, changes, changes) for position, changes in rows)

    def _before_and_after(self, entry: Record) -> Iterator[tuple[tuple[Documents, int], ...]]:
        """Yield each document that a pass kept, as a batch and an index in both shards."""
        gone = {drop.position for drop in self.drops(entry)} if entry["dropped"] else set()
        old, new = (
            ((batch, n) for batch in self._batches(entry[shard]) for n in range(len(batch)))
            for shard in ("shard", "after")
        )
        return zip(((b, n) for b, n in old if b.positions[n] not in gone), new, strict=True)

    def source(self, entry: Record) -> str:
        return str(self.record["sources"][entry["source"]][0])

    def _place(self, entry: Record, batch: Documents, index: int) -> Record:
        file, row = self.origin(entry).locate(batch, index)
        fields = fields_of(batch, index)
        return {"source": self.source(entry), "file": file, "row": row, "fields": fields}

    def origin(self, entry: Record) -> ShardOrigin:
        return ShardOrigin(*self.record["origins"][str(entry["index"])])

    def shard(self, record: Record) -> Shard:
        shard = Shard.from_record(record)
        for version in shard.versions:
            intact_part(self._store, self.release, version)
        return shard

    def _batches(self, shard: Record) -> Iterator[Documents]:
        from tokenmill.corpus.parquet import read_documents

        return read_documents(self._store, self.shard(shard), fields=True)

    def drops(self, entry: Record) -> list[Dropped]:
        import numpy as np

        from tokenmill.corpus.parquet import read_mask

        intact_part(self._store, self.release, (entry["reasons"] or entry["mask"])["version"])
        if entry["reasons"]:
            return read_drops(self._store, StoredFile(**entry["reasons"]))
        after = Shard.from_record(entry["shard"] | {"mask": entry["mask"]})
        new = np.setdiff1d(
            read_mask(self._store, after), read_mask(self._store, self.shard(entry["shard"]))
        )
        return [Dropped(n, "duplicate", "a copy of an earlier document") for n in new.tolist()]

    def _read_places(self, shard: int) -> list[tuple[str, int]]:
        entry = self._searched[shard]
        origin = self.origin(entry)
        return [
            origin.locate(batch, n)
            for batch in self._batches(entry["shard"])
            for n in range(len(batch))
        ]

    def _dropped_document(
        self, entry: Record, batch: Documents, index: int, drop: Dropped
    ) -> DroppedDocument:
        detail = drop.detail
        if drop.others and entry["step"] == NEAR_DEDUP:
            file, row = self._places(drop.others[0])[drop.others[1]]
            source = self.source(self._searched[drop.others[0]])
            detail = f"about {detail} like {source}: {file}, row {row}"
        elif entry["step"] == KEEP_OUT:
            detail = f"is in {', '.join(self.record[KEEP_OUT][n] for n in drop.others)}"
        elif drop.others:
            detail = f"has a passage of {', '.join(self.record['sets'][n] for n in drop.others)}"
        place, text = self._place(entry, batch, index), batch.texts[index].as_py()
        return DroppedDocument(**place, reason=drop.reason, detail=detail, text=text)


def _same(name: str, typed: str) -> bool:
    return name.replace("_", " ") == typed.replace("_", " ")
