"""What cleaning steps share: each reads a shard, and stores a mask and the reasons for it.

A step that changes text stores a new shard too, which has only the documents that stay.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from tokenmill.corpus.filters import Drop, Rewrite
from tokenmill.corpus.filters.spread import Spread
from tokenmill.corpus.shards import Documents, Shard
from tokenmill.execution.steps import BuildContext, Outcome
from tokenmill.store import Artifact, Store, StoredFile
from tokenmill.store.records import Record

_BATCH_BYTES = 1 << 19
_BYTES_A_DOCUMENT = 128
_REWRITES = "rewrites.json"


class Dropped(NamedTuple):
    """A document that a cleaning step dropped: its position in the shard, and the reason."""

    position: int
    reason: str
    detail: str = ""
    others: Sequence[int] = ()
    """For a contaminated document, the indices of the sets that it matches. For a near-duplicate,
    the shard of the document that it is like, and that document's index among the unmasked ones."""


@dataclass(frozen=True)
class CleanedShard:
    """A shard after one cleaning step."""

    shard: Shard
    dropped: dict[str, int] = field(default_factory=dict)
    """The number of dropped documents for each reason."""
    reasons: StoredFile | None = None
    """The file of `Dropped` rows. Without it, the two masks' difference shows what was dropped."""
    rewritten: int = 0
    """The number of documents whose text changed."""
    changes: dict[str, int] = field(default_factory=dict)
    """The number of changes of each kind, if the step tells kinds apart."""
    rewrites: StoredFile | None = None
    """The file of each rewritten document's position and changes. It holds no text."""
    spreads: Sequence[Spread] = ()

    @classmethod
    def of(
        cls, before: Shard, artifact: Artifact, counts: Record, prefix: str = ""
    ) -> "CleanedShard":
        """Open what `write_drops` wrote."""
        if not counts:
            return cls(before)
        mask, left = artifact.files[f"{prefix}mask.npy"], before.documents - sum(counts.values())
        after = replace(before, mask=mask, documents=left)
        return cls(after, counts, artifact.files[f"{prefix}dropped.json"])

    @classmethod
    def of_verdicts(cls, before: Shard, artifact: Artifact) -> "CleanedShard":
        """Open what `write_verdicts` wrote."""
        cleaned = cls.of(before, artifact, artifact.statistics["dropped"])
        if not (entry := artifact.statistics.get("shard")):
            return cleaned
        return replace(
            cleaned,
            shard=Shard(**entry | {"file": artifact.files[entry["file"]]}),
            rewritten=artifact.notes["rewritten"],
            changes=artifact.statistics.get("changes", {}),
            rewrites=artifact.files.get(_REWRITES),
        )


def documents_to_clean(
    context: BuildContext, shard: Shard, *, fields: bool = False
) -> Iterator[Documents]:
    """Yield a shard's documents in batches whose working arrays fit the processor's cache."""
    import numpy as np

    from tokenmill.corpus.parquet import read_documents

    for batch in read_documents(context.store, shard, fields=fields):
        texts = batch.texts
        if not len(batch):
            continue
        starts = np.frombuffer(texts.buffers()[1], np.int64, len(texts), 8 * texts.offset)
        numbers = (starts + _BYTES_A_DOCUMENT * np.arange(len(batch))) // _BATCH_BYTES
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(numbers)) + 1, len(batch)]):
            columns = vars(batch).items()
            yield Documents(**{name: c[start:stop] for name, c in columns if c is not None})
        context.advance(shard.bytes * len(batch) // shard.documents)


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


def write_verdicts(
    context: BuildContext, shard: Shard, name: str, verdicts: Iterable[tuple[int, Drop | Rewrite]]
) -> Outcome:
    """Write a mask, and a new shard if any text changed.

    Args:
        name: The reason under which a document is dropped if its new text is blank.
        verdicts: The position of each document that is dropped or changed, with its verdict.
    """
    drops: list[Dropped] = []
    rewrites: dict[int, Rewrite] = {}
    for position, verdict in verdicts:
        if isinstance(verdict, Drop):
            drops.append(Dropped(position, *verdict))
        elif not verdict.text or verdict.text.isspace():
            drops.append(Dropped(position, name, "its new text is blank"))
        else:
            rewrites[position] = verdict
    statistics: Record = {"dropped": write_drops(context.folder, context.store, shard, drops)}
    if rewrites:
        statistics["shard"] = _rewrite(context, shard, rewrites, {drop.position for drop in drops})
    if rows := [(position, dict(own)) for position, (_, own) in rewrites.items() if own]:
        changes: Counter[str] = Counter()
        for _, own in rows:
            changes.update(own)
        statistics["changes"] = dict(changes)
        (context.folder / _REWRITES).write_text(json.dumps(rows))
    return Outcome(statistics, {"rewritten": len(rewrites)})


def _rewrite(
    context: BuildContext, shard: Shard, rewrites: Mapping[int, Rewrite], gone: set[int]
) -> Record:
    """Write the documents that stay as a new shard, and return its entry in the manifest."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from tokenmill.corpus.parquet import ShardWriter, read_documents

    writer = None
    for batch in read_documents(context.store, shard, fields=True):
        has_fields = batch.fields is not None
        writer = writer or ShardWriter(context.folder / "shard.parquet", has_fields=has_fields)
        texts = batch.texts.cast(pa.large_binary()).to_pylist()
        fields = [None] * len(batch) if batch.fields is None else batch.fields.to_pylist()
        numbers = (batch.positions, pc.utf8_length(batch.texts), batch.files, batch.rows)
        columns = (column.tolist() for column in numbers)
        for text, position, characters, *rest in zip(texts, *columns, fields, strict=True):
            if new := rewrites.get(position):
                writer.add(new.text.encode(), len(new.text), *rest)
            elif position not in gone:
                writer.add(text, characters, *rest)
    assert writer
    return writer.close()


def read_drops(store: Store, file: StoredFile) -> list[Dropped]:
    return [Dropped(*row) for row in json.loads(store.read(file))]
