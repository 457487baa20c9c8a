"""The worker's side of the encode step: one corpus shard in, one npz for each split out."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.corpus.parquet import held_out, read_documents
from tokenmill.corpus.shards import SPLITS, Shard
from tokenmill.engines.checked import Engine
from tokenmill.engines.encoded import Encoded, SubstringFinder
from tokenmill.execution.steps import BuildContext, Outcome
from tokenmill.store.records import Record
from tokenmill.tokens.encode import Framing
from tokenmill.tokens.npz import Column, write_npz

DROPPED = "dropped.json"


class _Split:
    """Collects one split's documents, and adds their BOS and EOD."""

    def __init__(self, framing: Framing) -> None:
        self._framing = framing
        self._ids: list[NDArray[Any]] = []
        self._lens: list[NDArray[np.int64]] = []

    def add(self, encoded: Encoded, keep: NDArray[np.bool_]) -> None:
        ids, lens = encoded.ids.astype(self._framing.dtype), encoded.lens
        if not keep.all():
            ids, lens = ids[np.repeat(keep, lens)], lens[keep]
        if self._framing.eod is not None:
            ids, lens = np.insert(ids, np.cumsum(lens), self._framing.eod), lens + 1
        if self._framing.bos is not None:
            ids, lens = np.insert(ids, np.cumsum(lens) - lens, self._framing.bos), lens + 1
        self._ids.append(ids)
        self._lens.append(lens)

    def write(self, path: Path) -> Record:
        tokens, documents = sum(map(len, self._ids)), sum(map(len, self._lens))
        if documents:
            ids = Column(self._framing.dtype, tokens, self._ids)
            write_npz(path, {"ids": ids, "lens": Column("int32", documents, self._lens)})
        return {"documents": documents, "tokens": tokens}


def write_tokens(
    context: BuildContext, shard: Shard, holdout: float, engine: Engine, framing: Framing
) -> Outcome:
    """Encode a shard into the step's folder, and return its counts."""
    splits = {name: _Split(framing) for name in SPLITS}
    specials = SubstringFinder(token.encode() for token in engine.definition.as_text)
    counts: Counter[str] = Counter(spelling_special=0, unknown=0, text_tokens=0)
    dropped: list[int] = []
    for documents in read_documents(context.store, shard):
        encoded = engine.encode(documents.texts)
        # A normalizer may remove all of a document. It then gets no entry, and no EOD.
        has_tokens = encoded.lens > 0
        dropped += documents.positions[~has_tokens].tolist()
        held = held_out(documents.digests, holdout)
        splits["train"].add(encoded, has_tokens & ~held)
        splits["validation"].add(encoded, has_tokens & held)
        counts["spelling_special"] += int(specials.found_in(documents.texts).sum())
        counts["text_tokens"] += len(encoded.ids)
        if engine.definition.unknown is not None:
            counts["unknown"] += int(np.count_nonzero(encoded.ids == engine.definition.unknown))
        context.advance(shard.bytes * len(documents) // shard.documents)
    if dropped:
        (context.folder / DROPPED).write_text(json.dumps({"positions": dropped}))
    sizes = {name: split.write(context.folder / f"{name}.npz") for name, split in splits.items()}
    notes = {"engine": engine.name, "engine_reason": engine.reason, "dropped": len(dropped)}
    return Outcome(sizes, {**notes, **counts})
