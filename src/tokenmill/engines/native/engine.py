"""The native engine. Importing this module imports Numba."""

import threading

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill.engines.definition import Definition
from tokenmill.engines.encoded import Encoded, SubstringFinder, Texts, byte_offsets, in_batches
from tokenmill.engines.native.characters import CHUNK, CLUSTER, CODE, Characters, repeated
from tokenmill.engines.native.memo import Memo, with_many_replaced
from tokenmill.engines.native.models import model_of
from tokenmill.engines.native.pipeline import NAME, Pipeline
from tokenmill.engines.native.words import words_of
from tokenmill.engines.reference import Reference

_BATCH = 1 << 20
_CHUNKS, _CLUSTERS = 1 << 20, 1 << 17
_LONGEST_CHUNK = 24 << 20
"""A chunk takes some 60 bytes of memory for each byte. The reference refuses a longer one."""
_HARD = 2**32 - 1
"""A placeholder id, which marks a document that the reference has to encode."""
_IN_CONTEXT = ("Σ".encode(), b"/>", b'/"')
"""The context-dependent rules of `basic_english` only affect chunks that contain one of these."""


class Native:
    name = NAME

    def __init__(
        self,
        pipeline: Pipeline,
        definition: Definition,
        reference: Reference,
        chunks: int = _CHUNKS,
    ) -> None:
        self.pipeline, self._reference = pipeline, reference
        self._model = model_of(reference.part("model") or {})
        self.characters = characters = Characters(pipeline)
        self._clusters = Memo(characters, CLUSTER, min(chunks, _CLUSTERS))
        self._chunks = Memo(characters, CHUNK, chunks)
        self._lock = threading.Lock()
        self._in_context = SubstringFinder(_IN_CONTEXT if pipeline.basic_english else ())
        raw = [token["content"] for token in definition.matched if not token["normalized"]]
        normalized = [
            reference.normalize(t["content"]) for t in definition.matched if t["normalized"]
        ]
        self._added = SubstringFinder(token.encode() for token in raw)
        needles = [characters.within_a_chunk(token).tobytes() for token in normalized]
        self._added_normalized = SubstringFinder(needles) if needles else None

    def encode(self, texts: Texts) -> Encoded:
        """Return the ids. The reference encodes documents with an added token or hard cluster."""
        encoded, hard = self.attempt(texts)
        if not hard.any():
            return encoded
        return encoded.with_replaced(hard, self._reference.encode(texts.filter(hard)))

    def attempt(self, texts: Texts) -> tuple[Encoded, NDArray[np.bool_]]:
        """Return the ids, and a mask of the documents with wrong ids, which need the reference."""
        batches = in_batches(texts, _BATCH)
        with self._lock:
            encoded = Encoded.joined([self._chunks.values(b, self._encode_chunks) for b in batches])
        return encoded, encoded.containing(_HARD) | self._added.found_in(texts)

    def _encode_chunks(self, chunks: Texts) -> Encoded:
        if (long := np.diff(byte_offsets(chunks)) > _LONGEST_CHUNK).any():
            short = self._encode_chunks(pc.if_else(long, pa.scalar(" ", chunks.type), chunks))
            return short.with_replaced(long, repeated(_HARD, int(long.sum())))
        points = self.characters.single_points(chunks)
        if (clustered := points.containing(CODE)).any():
            others = self._clusters.values(chunks.filter(clustered), self.characters.normalized)
            points = with_many_replaced(points, clustered, others)
        words, firsts = words_of(points, self.pipeline)
        ids = self._model(words)
        encoded = Encoded(ids.ids, ids.offsets[firsts])
        hard, in_context = points.containing(CODE), self._in_context.found_in(chunks)
        if self._added_normalized:
            hard |= in_context | self._added_normalized.found_in(_as_bytes(points))
        if (in_context := in_context & ~hard).any():
            slow = self._reference.encode(chunks.filter(in_context))
            encoded = encoded.with_replaced(in_context, slow)
        return (
            encoded.with_replaced(hard, repeated(_HARD, int(hard.sum()))) if hard.any() else encoded
        )


def _as_bytes(points: Encoded) -> pa.LargeBinaryArray:
    buffers = [None, pa.py_buffer(4 * points.offsets), pa.py_buffer(points.ids & np.uint32(CODE))]
    return pa.LargeBinaryArray.from_buffers(pa.large_binary(), len(points), buffers)
