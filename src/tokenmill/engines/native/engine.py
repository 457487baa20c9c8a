"""The native engine itself. Importing this imports Numba."""

import threading

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.engines.definition import Definition
from tokenmill.engines.encoded import Encoded, Texts, in_batches
from tokenmill.engines.native.characters import CHUNK, CLUSTER, CODE, Characters, each
from tokenmill.engines.native.design import NAME, Design
from tokenmill.engines.native.memo import Memo, with_many_replaced
from tokenmill.engines.native.models import model_of
from tokenmill.engines.native.words import words_of
from tokenmill.engines.reference import Reference
from tokenmill.engines.spelling import Spotter

_BATCH = 1 << 20
_CHUNKS, _CLUSTERS = 1 << 20, 1 << 17
_HARD = 2**32 - 1
"""In place of an id: the reference has to encode the document."""
_IN_CONTEXT = ("Σ".encode(), b"/>", b'/"')
"""A chunk with none of these is untouched by the rules of `basic_english` that look around."""


class Native:
    name = NAME

    def __init__(
        self, design: Design, definition: Definition, reference: Reference, chunks: int = _CHUNKS
    ) -> None:
        self.design, self._reference = design, reference
        self._model = model_of(reference.part("model") or {})
        self.characters = characters = Characters(design)
        self._clusters = Memo(characters, CLUSTER, min(chunks, _CLUSTERS))
        self._chunks = Memo(characters, CHUNK, chunks)
        self._lock = threading.Lock()
        self._in_context = Spotter(_IN_CONTEXT if design.basic_english else ())
        raw = [token["content"] for token in definition.matched if not token["normalized"]]
        later = [reference.normalize(t["content"]) for t in definition.matched if t["normalized"]]
        self._added = Spotter(token.encode() for token in raw)
        signs = [characters.within_a_chunk(token).tobytes() for token in later]
        self._added_later = Spotter(signs) if signs else None

    def encode(self, texts: Texts) -> Encoded:
        """A document with an added token or a hard cluster goes to the reference."""
        encoded, hard = self.attempt(texts)
        if not hard.any():
            return encoded
        return encoded.with_replaced(hard, self._reference.encode(texts.filter(hard)))

    def attempt(self, texts: Texts) -> tuple[Encoded, NDArray[np.bool_]]:
        """The ids, and which documents have wrong ones and need the reference."""
        batches = in_batches(texts, _BATCH)
        with self._lock:
            encoded = Encoded.joined([self._chunks.values(b, self._encode_chunks) for b in batches])
        return encoded, encoded.holding(_HARD) | self._added.found_in(texts)

    def _encode_chunks(self, chunks: Texts) -> Encoded:
        points = self.characters.one_by_one(chunks)
        if (clustered := points.holding(CODE)).any():
            others = self._clusters.values(chunks.filter(clustered), self.characters.normalized)
            points = with_many_replaced(points, clustered, others)
        words, firsts = words_of(points, self.design)
        ids = self._model(words)
        encoded = Encoded(ids.ids, ids.offsets[firsts])
        hard, in_context = points.holding(CODE), self._in_context.found_in(chunks)
        if self._added_later:
            hard |= in_context | self._added_later.found_in(_as_bytes(points))
        if (in_context := in_context & ~hard).any():
            slow = self._reference.encode(chunks.filter(in_context))
            encoded = encoded.with_replaced(in_context, slow)
        return encoded.with_replaced(hard, each(_HARD, int(hard.sum()))) if hard.any() else encoded


def _as_bytes(points: Encoded) -> pa.LargeBinaryArray:
    buffers = [None, pa.py_buffer(4 * points.offsets), pa.py_buffer(points.ids & np.uint32(CODE))]
    return pa.LargeBinaryArray.from_buffers(pa.large_binary(), len(points), buffers)
