"""The engine that defines what is correct: Hugging Face tokenizers.

For a tokenizer that was converted from a bare SentencePiece model, it is sentencepiece.
"""

import threading
from array import array
from collections.abc import Callable, Iterator
from itertools import chain, pairwise

import numpy as np
import orjson
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from tokenmill.core.errors import InputError
from tokenmill.engines.definition import Definition, Json, refuse_empty_tokens
from tokenmill.engines.encoded import Encoded, Texts, as_texts, bytes_of, in_batches
from tokenmill.engines.excerpts import Excerpts
from tokenmill.engines.passages import Cutter
from tokenmill.engines.sentencepiece import SentencePiece

Ids = NDArray[np.uint32]

_BATCH = 1 << 19
"""The library takes about a hundred bytes of memory for each byte of text."""


class Reference:
    """The reference engine. It raises DocumentTooLongError for a long text that cannot be cut.

    With `excerpts`, it loads the whole vocabulary only once it has had more than a little text.
    """

    def __init__(self, definition: Definition, excerpts: Excerpts | None = None) -> None:
        self.definition, self._excerpts = definition, excerpts
        self._whole: Tokenizer | None = None
        self._loading = threading.Lock()
        self._pipeline = excerpts.pipeline if excerpts else self.load()
        named = definition.outline["model"].get("type")
        self.model: str = named or type(self.load().model).__name__
        model = definition.sentencepiece
        self._sentencepiece = SentencePiece(model, definition.matched) if model else None
        whole = model is not None and self.model == "Unigram"
        self.cutter = Cutter(self._whole or self.load, definition.outline, whole=whole)

    def load(self) -> Tokenizer:
        """Return the library's tokenizer with the whole vocabulary, and use it from now on."""
        with self._loading:
            if self._whole is None:
                tokenizer = Tokenizer.from_buffer(orjson.dumps(self.definition.outline))
                tokenizer.encode_special_tokens = True
                refuse_empty_tokens(tokenizer)
                self._whole, self._excerpts = tokenizer, None
            return self._whole

    @property
    def is_loaded(self) -> bool:
        return self._whole is not None

    @property
    def _tokenizer(self) -> Tokenizer:
        return self.load()

    def encode(self, texts: Texts) -> Encoded:
        """Return the ids of the texts, with no special token added."""
        if self._sentencepiece is None:
            return self._encode_with_tokenizers(texts)
        passages = self.cutter.cut(texts, _BATCH)
        encoded = passages.joined(self._sentencepiece.encode(passages.texts))
        if not (added := self._sentencepiece.with_added_tokens(texts)).any():
            return encoded
        return encoded.with_replaced(added, self._encode_with_tokenizers(texts.filter(added)))

    def _encode_with_tokenizers(self, texts: Texts) -> Encoded:
        passages = self.cutter.for_library(texts)
        tokenizer, true_ids = self._tokenizer_for(passages.texts)
        encodings = _encodings(tokenizer, passages.texts, offsets=False)
        encoded = Encoded.of([np.array(e.ids, np.uint32) for e in encodings])
        return passages.joined(Encoded(true_ids(encoded.ids), encoded.offsets))

    def _tokenizer_for(self, texts: Texts) -> tuple[Tokenizer, Callable[[Ids], Ids]]:
        """Return a tokenizer for the texts, and a function from its ids to the true ones."""
        if (excerpts := self._excerpts) and excerpts.pays_for(len(bytes_of(texts))):
            tokenizer, ids = excerpts.for_texts(texts.to_pylist())
            return tokenizer, ids.take
        return self._tokenizer, np.asarray

    def spans(self, texts: Texts) -> Iterator[NDArray[np.int64]]:
        """Yield the start and end character of each token, for each text."""
        encoded, spans = self.with_spans(texts)
        return (spans[start:end] for start, end in pairwise(encoded.offsets.tolist()))

    def with_spans(self, texts: Texts) -> tuple[Encoded, NDArray[np.int64]]:
        """Return the ids, and the start and end character of each token within its text."""
        passages = self.cutter.for_library(texts)
        ids, flat, ends = array("I"), array("q"), [0]
        tokenizer, true_ids = self._tokenizer_for(passages.texts)
        for encoding in _encodings(tokenizer, passages.texts, offsets=True):
            ids.extend(encoding.ids)
            flat.extend(chain.from_iterable(encoding.offsets))
            ends.append(len(ids))
        encoded = Encoded(true_ids(np.array(ids, np.uint32)), np.array(ends))
        spans = np.asarray(flat).reshape(-1, 2)
        passages.shift(encoded, spans)
        encoded = passages.joined(encoded)
        if self._sentencepiece is None or (exact := self.encode(texts)).same_as(encoded):
            return encoded, spans
        by_text = np.split(spans, encoded.offsets[1:-1])
        for index, text in enumerate(texts):
            if not np.array_equal(exact[index], encoded[index]):
                by_text[index] = self._sentencepiece.spans(text.as_py())
        return exact, np.concatenate(by_text)

    def word_spans(self, normalized: str) -> list[tuple[int, int]]:
        """Return the start and end character of each word that the pre-tokenizer makes."""
        pre_tokenizer = self._pipeline.pre_tokenizer
        words = pre_tokenizer.pre_tokenize_str(normalized) if pre_tokenizer else []
        return [span for _, span in words]

    def added_tokens(self) -> list[Json]:
        """Return the added tokens as in tokenizer.json, with the ids that the library gave them."""
        tokens = self._tokenizer.get_added_tokens_decoder()
        return [{**token.__getstate__(), "id": number} for number, token in tokens.items()]

    def piece(self, number: int) -> str | None:
        piece: str | None = self._tokenizer.id_to_token(number)
        return piece

    def decode(self, ids: list[int]) -> str:
        excerpts, decoder = self._excerpts, self._pipeline.decoder
        if excerpts and decoder and (pieces := excerpts.pieces_of(ids)) is not None:
            return str(decoder.decode(pieces))
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def normalize(self, text: str) -> str:
        normalizer = self._pipeline.normalizer
        if normalizer and len(text) > _BATCH:
            passages = self.cutter.for_library(as_texts([text]))
            if not passages.gaps:
                return "".join(map(normalizer.normalize_str, passages.texts.to_pylist()))
        return str(normalizer.normalize_str(text)) if normalizer else text

    def part(self, name: str) -> Json | None:
        """Return the normalizer, pre_tokenizer or model as the library parsed it, with defaults.

        The library may parse a Unigram score one bit differently from Python, and that decides
        ties.
        """
        part = getattr(self._tokenizer if name == "model" else self._pipeline, name)
        return None if part is None else dict(orjson.loads(part.__getstate__()))


def _encodings(tokenizer: Tokenizer, texts: Texts, *, offsets: bool) -> Iterator[Encoding]:
    encode = tokenizer.encode_batch if offsets else tokenizer.encode_batch_fast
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
