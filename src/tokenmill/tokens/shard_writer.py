"""From texts to the ids of an npz, with their BOS and EOD, for a step and for a stream."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill.corpus.parquet import read_documents
from tokenmill.corpus.shards import SPLITS, Shard, held_out
from tokenmill.engines.checked import Engine
from tokenmill.engines.encoded import SubstringFinder, Texts, bytes_of, from_utf8, in_batches
from tokenmill.execution.steps import BuildContext, Outcome
from tokenmill.tokens.npz import DROPPED, NpzColumn, write_npz

_BATCH_BYTES = 1 << 20
_PASSAGE_BYTES = 1 << 18
"""A document over eight times this size is encoded in passages, if that gives the same ids."""


class EncodedTexts(NamedTuple):
    """The ids of some documents, in the dtype of the npz and with no BOS or EOD yet."""

    ids: NDArray[Any]
    lens: NDArray[np.int64]
    counts: dict[str, int]
    """The counts that a `TokenShard` has."""


class Framed(NamedTuple):
    """Some documents as an npz holds them."""

    ids: NDArray[Any]
    lens: NDArray[np.int32]


class DocumentEncoder:
    """Encodes documents and adds their BOS and EOD. Several threads may use it at once."""

    def __init__(self, engine: Engine, dtype: str, prefix: Sequence[int], eod: int | None) -> None:
        self.engine, self.dtype = engine, np.dtype(dtype)
        self._markers = np.array(prefix, dtype), np.array([] if eod is None else [eod], dtype)
        self._specials = SubstringFinder(token.encode() for token in engine.definition.as_text)

    def encode(self, texts: Texts) -> EncodedTexts:
        """Return the ids. The engine gets a few passages at a time, which bounds its memory."""
        engine, unknown = self.engine, self.engine.definition.unknown
        size = _BATCH_BYTES if engine.fast else _PASSAGE_BYTES
        passages = engine.reference.cutter.cut(texts, size)
        pieces, sizes = [np.empty(0, self.dtype)], [np.zeros(1, np.int64)]
        for batch in in_batches(passages.texts, 3 * _BATCH_BYTES):
            encoded = engine.encode(batch)
            pieces.append(encoded.ids.astype(self.dtype))
            sizes.append(encoded.lens)
        ids = pieces[1] if len(pieces) == 2 else np.concatenate(pieces)
        lens = np.diff(np.cumsum(np.concatenate(sizes))[passages.firsts])
        counts = {
            "dropped": int(np.count_nonzero(lens == 0)),
            "spelling_special": int(self._specials.found_in(texts).sum()),
            "unknown": 0 if unknown is None else int(np.count_nonzero(ids == unknown)),
            "text_tokens": len(ids),
        }
        return EncodedTexts(ids, lens, counts)

    def framed(self, encoded: EncodedTexts, keep: NDArray[np.bool_] | bool = True) -> Framed:
        """Return the documents to keep. One that a normalizer emptied gets no entry, and no EOD."""
        keep = keep & (encoded.lens > 0)
        # The ids are viewed as strings, since Arrow copies a run at a time, and numpy an id.
        bounds = np.concatenate([[0], np.cumsum(encoded.lens)]) * self.dtype.itemsize
        runs = from_utf8(encoded.ids, bounds, pa.large_binary())
        bos, eod, empty = (pa.scalar(bytes(ids), runs.type) for ids in (*self._markers, b""))
        runs = pc.binary_join_element_wise(
            bos, runs if keep.all() else runs.filter(keep), eod, empty
        )
        lens = encoded.lens[keep] + sum(map(len, self._markers))
        return Framed(np.frombuffer(bytes_of(runs), self.dtype), lens.astype(np.int32))


def write_tokens(
    context: BuildContext, shard: Shard, holdout: float, encoder: DocumentEncoder
) -> Outcome:
    """Encode a shard into the step's folder, with an npz for each split that has a document."""
    counts: Counter[str] = Counter(dropped=0, spelling_special=0, unknown=0, text_tokens=0)
    splits: dict[str, list[Framed]] = {name: [] for name in SPLITS}
    dropped: list[int] = []
    for documents in read_documents(context.store, shard):
        encoded, held = encoder.encode(documents.texts), held_out(documents.digests, holdout)
        splits["train"].append(encoder.framed(encoded, ~held))
        splits["validation"].append(encoder.framed(encoded, held))
        dropped += documents.positions[encoded.lens == 0].tolist()
        counts.update(encoded.counts)
        context.advance(shard.bytes * len(documents) // shard.documents)
    if dropped:
        (context.folder / DROPPED).write_text(json.dumps({"positions": dropped}))
    sizes = {}
    for name, pieces in splits.items():
        ids, lens = [piece.ids for piece in pieces], [piece.lens for piece in pieces]
        sizes[name] = size = {"documents": sum(map(len, lens)), "tokens": sum(map(len, ids))}
        if size["documents"]:
            columns = {
                "ids": NpzColumn(encoder.dtype.name, size["tokens"], ids),
                "lens": NpzColumn("int32", size["documents"], lens),
            }
            write_npz(context.folder / f"{name}.npz", columns)
    engine = encoder.engine
    return Outcome(sizes, {"engine": engine.name, "engine_reason": engine.reason, **counts})
