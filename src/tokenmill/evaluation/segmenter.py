"""The engine, with what the metrics need beside ids: offsets, and decoding."""

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from tokenmill.engines.checked import Engine, FastEngine
from tokenmill.engines.definition import Definition, parts
from tokenmill.engines.encoded import Encoded, Texts, bytes_of
from tokenmill.engines.native.pipeline import NAME as NATIVE
from tokenmill.evaluation import continued
from tokenmill.evaluation.decoding import Decoder, Spellings
from tokenmill.evaluation.vocabulary import Pieces
from tokenmill.recipe import EngineChoice
from tokenmill.store import Store, StoredFile

if TYPE_CHECKING:
    from tokenmill.engines.native.engine import Native

Spans = NDArray[np.int64]
"""For each token, its first character and the one after its last."""


class Segmented(NamedTuple):
    encoded: Encoded
    continued_words: int
    restored: int
    """Documents that decode to themselves."""


class Segmenter:
    def __init__(self, store: Store, file: StoredFile, choice: EngineChoice) -> None:
        # A run names one engine, and the tokenizers that it compares may need the other.
        self.engine = engine = Engine(store, file, "reference" if choice == "reference" else "auto")
        self.encode, self.unknown = engine.encode, engine.definition.unknown
        definition = engine.definition
        self.vocabulary = Pieces(definition.spec, definition.added, engine.reference.piece)
        self._decoder = Decoder(definition, engine.reference, self.vocabulary)
        decoders = [step["type"] for step in parts(definition.spec["decoder"])]
        self._decodes_to_spelling = decoders == ["ByteLevel"]
        self._chunks, self._spellings = None, None
        if engine.name == NATIVE:
            self._chunks = continued.ByChunks(cast("Native", engine.fast), engine.reference)
        elif engine.fast:
            self._spellings = _spellings(engine.fast, definition, self.vocabulary)

    def measure(self, texts: Texts) -> Segmented:
        """Raises MismatchError, as the engine does."""
        reference, spelt = self.engine.reference, np.zeros(len(texts), np.bool_)
        if self._chunks:
            encoded, split_words = self.encode(texts), self._chunks.count(texts)
        elif self._spellings:
            encoded = self.encode(texts)
            spelt = self._spellings.exact(texts, encoded)
            ids = encoded.ids if spelt.all() else encoded.ids[np.repeat(spelt, encoded.lens)]
            split_words = continued.by_sizes(texts.filter(spelt), ids, self._spellings.sizes)
            split_words += int(continued.by_offsets(reference, texts.filter(~spelt))[1].sum())
        else:
            encoded, counts = continued.by_offsets(reference, texts)
            split_words = int(counts.sum())
        restored = spelt & self._decodes_to_spelling
        for index in np.flatnonzero(~restored).tolist():
            text = bytes_of(texts[index : index + 1])
            restored[index] = self._decoder.restores(encoded[index], text)
        return Segmented(encoded, split_words, int(restored.sum()))

    def segment(self, texts: Texts) -> Iterator[tuple[list[int], Spans]]:
        """On the reference."""
        encoded, spans = self.engine.reference.with_spans(texts)
        for start, end in pairwise(encoded.offsets.tolist()):
            yield encoded.ids[start:end].tolist(), spans[start:end]


_SPELLINGS: WeakKeyDictionary[FastEngine, Spellings] = WeakKeyDictionary()


def _spellings(fast: FastEngine, definition: Definition, vocabulary: Pieces) -> Spellings:
    """Kept as long as the engine is, since a worker scores one tokenizer on set after set."""
    if fast not in _SPELLINGS:
        _SPELLINGS[fast] = Spellings(definition, vocabulary)
    return _SPELLINGS[fast]
