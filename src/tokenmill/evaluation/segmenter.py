"""The reference engine, with what the metrics need beside ids: spans, and decoding."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tokenmill.engines.definition import encode_only
from tokenmill.engines.encoded import Texts
from tokenmill.engines.reference import Reference
from tokenmill.evaluation.vocabulary import Vocabulary
from tokenmill.store import Store, StoredFile

Spans = NDArray[np.int64]
"""For each token, its first character and the one after its last."""


class Segmenter(Reference):
    def __init__(self, data: bytes) -> None:
        definition = encode_only(data)
        super().__init__(definition)
        self.unknown = definition.unknown
        self.vocabulary = Vocabulary(data)

    def segment(self, texts: Texts) -> Iterator[tuple[list[int], Spans]]:
        for encoding in self._encodings(texts, offsets=True):
            yield encoding.ids, np.array(encoding.offsets, np.int64).reshape(-1, 2)

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))


@lru_cache(maxsize=1)
def segmenter_for(store: Store, definition: StoredFile) -> Segmenter:
    """Kept, since a worker scores one tokenizer on set after set."""
    return Segmenter(store.read(definition))
