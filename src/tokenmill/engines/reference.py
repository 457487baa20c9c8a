"""The engine that defines what is correct: Hugging Face tokenizers."""

from array import array
from collections.abc import Iterator
from itertools import chain

import numpy as np
import orjson
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from tokenmill.core.errors import InputError
from tokenmill.engines.definition import Definition, Json
from tokenmill.engines.encoded import Encoded, Texts, in_batches

_BATCH = 1 << 19
"""The library takes about a hundred bytes of memory for each byte of text."""


class Reference:
    def __init__(self, definition: Definition) -> None:
        self._tokenizer = Tokenizer.from_buffer(orjson.dumps(definition.spec))
        self._tokenizer.encode_special_tokens = True
        self.model = type(self._tokenizer.model).__name__

    def encode(self, texts: Texts) -> Encoded:
        """Return the ids of the texts, with no special token added."""
        encodings = self._encodings(texts, offsets=False)
        return Encoded.of([np.array(encoding.ids, np.uint32) for encoding in encodings])

    def spans(self, texts: Texts) -> Iterator[NDArray[np.int64]]:
        """Yield the start and end character of each token, for each text."""
        for encoding in self._encodings(texts, offsets=True):
            yield np.array(encoding.offsets, np.int64).reshape(-1, 2)

    def with_spans(self, texts: Texts) -> tuple[Encoded, NDArray[np.int64]]:
        """Return the ids, and the start and end character of each token within its text."""
        ids, spans, ends = array("I"), array("q"), [0]
        for encoding in self._encodings(texts, offsets=True):
            ids.extend(encoding.ids)
            spans.extend(chain.from_iterable(encoding.offsets))
            ends.append(len(ids))
        return Encoded(np.array(ids, np.uint32), np.array(ends)), np.array(spans).reshape(-1, 2)

    def piece(self, number: int) -> str | None:
        piece: str | None = self._tokenizer.id_to_token(number)
        return piece

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def normalize(self, text: str) -> str:
        normalizer = self._tokenizer.normalizer
        return str(normalizer.normalize_str(text)) if normalizer else text

    def part(self, name: str) -> Json | None:
        """Return the normalizer, pre_tokenizer or model as the library parsed it, with defaults.

        The library may parse a Unigram score one bit differently from Python, and that decides
        ties.
        """
        part = getattr(self._tokenizer, name)
        return None if part is None else dict(orjson.loads(part.__getstate__()))

    def _encodings(self, texts: Texts, *, offsets: bool) -> Iterator[Encoding]:
        encode = self._tokenizer.encode_batch if offsets else self._tokenizer.encode_batch_fast
        for batch in in_batches(texts, _BATCH):
            try:
                encodings = encode(batch.to_pylist(), add_special_tokens=False)
            except Exception as error:  # tokenizers raises no narrower type.
                if "unk" not in str(error).lower():
                    raise
                raise InputError(
                    f"The tokenizer has no piece for some of the text, and no unknown token "
                    f"({error}). Use one with an unknown token or with byte fallback."
                ) from None
            yield from encodings
