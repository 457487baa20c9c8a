"""The implementations that `tokenmill parity` runs a tokenizer through.

Every tokenizer has two: Hugging Face tokenizers and tokenmill's engine. Most have an independent
one too, which shares no code with those.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import regex
from tokenizers import Encoding, Tokenizer

from tokenmill.checks import libraries
from tokenmill.checks.libraries import NO_ID, Encode, UnavailableError, with_added_tokens
from tokenmill.checks.traits import AllPieces
from tokenmill.engines import patterns
from tokenmill.engines.bans import MismatchError
from tokenmill.engines.checked import Engine
from tokenmill.engines.definition import Json, encode_only, parts
from tokenmill.engines.encoded import Encoded, Texts, as_texts
from tokenmill.engines.reference import Reference
from tokenmill.store import Store, StoredFile

DocumentIds: TypeAlias = "Encoded | _Encodings | Sequence[Sequence[int]]"
"""Each document's ids, in the type that is fastest for the implementation."""

_EVERYTHING = r"[\s\S]+"


class Output(NamedTuple):
    """What an implementation makes of one document. It has a field for each `DifferenceKind`."""

    ids: list[int]
    ids_with_special_tokens: list[int]
    decoding: str


class TokenizerUnderTest:
    """The tokenizer that is being checked."""

    def __init__(self, store: Store, file: StoredFile) -> None:
        self.store, self.file = store, file
        data = store.read(file)
        self.spec = json.loads(data)
        self.definition = encode_only(data)
        self.vocabulary = AllPieces(data)
        self.library = Tokenizer.from_buffer(data)
        self.ids = {piece: id_ for id_, piece in self.vocabulary.pieces.items()}
        self.before: list[int] = []
        self.after: list[int] = []
        for before, after in self._added_by_post_processors():
            self.before = [self.ids.get(token, NO_ID) for token in before] + self.before
            self.after += [self.ids.get(token, NO_ID) for token in after]

    def _added_by_post_processors(self) -> Iterator[tuple[list[str], list[str]]]:
        """Yield the tokens added before and after a text, by name, since their ids may be stale."""
        for processor in parts(self.spec["post_processor"]):
            if "cls" in processor:
                yield [processor["cls"][0]], [processor["sep"][0]]
            elif processor["type"] == "TemplateProcessing":
                sides: list[list[str]] = [[]]
                for item in processor["single"]:
                    if special := item.get("SpecialToken"):
                        sides[-1] += processor["special_tokens"][special["id"]]["tokens"]
                    else:
                        sides.append([])
                yield sides[0], sides[-1] if sides[1:] else []


class Implementation(ABC):
    """One way to encode and decode with the tokenizer."""

    name: str

    def __init__(self, tokenizer: TokenizerUnderTest) -> None:
        self.tokenizer = tokenizer

    @abstractmethod
    def encode(self, texts: Texts) -> DocumentIds:
        """Return the ids without special tokens. One that is in the text is treated as text."""

    def with_special_tokens(
        self, texts: Texts, encoded: DocumentIds, bare: list[list[int]]
    ) -> list[list[int]]:
        """Return the ids with the special tokens that the tokenizer adds."""
        return [self.tokenizer.before + ids + self.tokenizer.after for ids in bare]

    def decode(self, ids: list[int]) -> str:
        """Decode the ids, special tokens included. Unlike `decode`, this call frees the GIL."""
        return str(self.tokenizer.library.decode_batch([ids], skip_special_tokens=False)[0])

    def decodes_as(self, other: "Implementation") -> bool:
        """Return whether both use the very same decoder."""
        return self.tokenizer is other.tokenizer and type(self).decode is type(other).decode

    def outputs(
        self, texts: Texts, encoded: DocumentIds, known: Sequence[Output] | None = None
    ) -> list[Output]:
        """Return the output for each text. `known` are outputs from the same decoder."""
        documents = (encoded[index] for index in range(len(texts)))
        bare = [ids.tolist() if isinstance(ids, np.ndarray) else list(ids) for ids in documents]
        pairs = enumerate(zip(bare, self.with_special_tokens(texts, encoded, bare), strict=True))
        return [
            Output(
                ids, full, known[n].decoding if known and known[n].ids == ids else self.decode(ids)
            )
            for n, (ids, full) in pairs
        ]

    def output(self, text: str) -> Output:
        texts = as_texts([text])
        return self.outputs(texts, self.encode(texts))[0]


class HuggingFace(Implementation):
    """Hugging Face tokenizers, which is the reference."""

    def __init__(self, tokenizer: TokenizerUnderTest, name: str = "tokenizers") -> None:
        super().__init__(tokenizer)
        self.name = name
        self._reference = _ReferenceWithPostProcessor(tokenizer)

    def encode(self, texts: Texts) -> DocumentIds:
        return self._reference.encodings(texts) or self._reference.encode(texts)

    def with_special_tokens(
        self, texts: Texts, encoded: DocumentIds, bare: list[list[int]]
    ) -> list[list[int]]:
        return [encoding.ids for encoding in self._reference.post_processed(texts, encoded)]


@dataclass(frozen=True)
class _Encodings:
    """The library's own results, which its post-processor takes, and their ids."""

    encodings: list[Encoding]
    ids: list[list[int]]

    def __getitem__(self, index: int) -> list[int]:
        return self.ids[index]


class _ReferenceWithPostProcessor(Reference):
    def __init__(self, tokenizer: TokenizerUnderTest) -> None:
        super().__init__(replace(tokenizer.definition, sentencepiece=None))
        if (processor := tokenizer.library.post_processor) is not None:
            self._tokenizer.post_processor = processor

    def encodings(self, texts: Texts) -> _Encodings | None:
        """Return None if `encode` is needed: to cut a long text, or to explain an error."""
        if len(self.cutter.for_library(texts).texts) == len(texts):
            with suppress(Exception):  # tokenizers raises no narrower type.
                found = self._tokenizer.encode_batch_fast(
                    texts.to_pylist(), add_special_tokens=False
                )
                return _Encodings(found, [encoding.ids for encoding in found])
        return None

    def post_processed(self, texts: Texts, encoded: DocumentIds) -> Iterable[Encoding]:
        """Return the texts with special tokens. Those that were cut are encoded again, whole."""
        if isinstance(encoded, _Encodings):
            return map(self._tokenizer.post_process, encoded.encodings)
        return list(self._tokenizer.encode_batch_fast(texts.to_pylist(), add_special_tokens=True))


class Tokenmill(Implementation):
    """The engine that `encode` uses. Its time includes its checks against the reference."""

    def __init__(self, tokenizer: TokenizerUnderTest) -> None:
        super().__init__(tokenizer)
        self._engine = _EngineWithoutFallback(tokenizer.store, tokenizer.file)
        self.name = f"tokenmill ({self._engine.name})"

    def encode(self, texts: Texts) -> DocumentIds:
        return self._engine.encode(texts)


class _EngineWithoutFallback(Engine):
    """Returns a fast engine's wrong ids, where a run would switch to the reference."""

    def encode(self, texts: Texts) -> Encoded:
        try:
            return super().encode(texts)
        except MismatchError:
            if self.fast is None:
                raise
            return self.fast.encode(texts)


def independent_implementation(tokenizer: TokenizerUnderTest, model: Path | None) -> Implementation:
    """Return the tokenizer's independent implementation. `model` is its SentencePiece file.

    Raises UnavailableError if there is none, or if it cannot run this tokenizer.
    """
    kind = tokenizer.spec["model"]["type"]
    if kind == "BPE" and tokenizer.vocabulary.byte_level:
        return Tiktoken(tokenizer)
    if kind == "WordPiece":
        return PythonBert(tokenizer)
    if model:
        return SentencePiece(tokenizer, model.read_bytes())
    if kind == "WordLevel":
        raise UnavailableError("There is no independent implementation of a word vocabulary.")
    raise UnavailableError.of(SentencePiece.name, "the tokenizer has no .model file beside it")


class Independent(Implementation):
    """An implementation on one of the libraries of `checks.libraries`."""

    def __init__(
        self, tokenizer: TokenizerUnderTest, encode: Encode, added: Iterable[Json]
    ) -> None:
        """`encode` is given the text between the `added` tokens."""
        super().__init__(tokenizer)
        self._encode = with_added_tokens(encode, added)

    def encode(self, texts: Texts) -> DocumentIds:
        return [self._encode(text) for text in texts.to_pylist()]


class Tiktoken(Independent):
    """Byte-level BPE on tiktoken, built from the tokenizer's own vocabulary and merges."""

    name = libraries.TIKTOKEN

    def __init__(self, tokenizer: TokenizerUnderTest) -> None:
        super().__init__(tokenizer, self._encode_plain, tokenizer.definition.matched)
        model, splitters = tokenizer.spec["model"], list(parts(tokenizer.spec["pre_tokenizer"]))
        if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
            raise UnavailableError.of(Tiktoken.name, "it has no pieces with a prefix or a suffix")
        *first, last = list(filter(None, map(_pattern, splitters))) or [_EVERYTHING]
        self._prefix_space = any(splitter.get("add_prefix_space") for splitter in splitters)
        if self._prefix_space and len(splitters) > 1:
            raise UnavailableError.of(Tiktoken.name, "it cannot put a space before every piece")
        ranks, self._ids = _ranks(tokenizer)
        self._ranks = {id_: rank for rank, id_ in enumerate(self._ids)}
        self._ids_are_ranks = self._ids == list(range(len(ranks)))
        try:
            self._first_splits = [regex.compile(pattern) for pattern in first]
        except regex.error as error:
            reason = f"it cannot read the split pattern ({error})"
            raise UnavailableError.of(self.name, reason) from None
        self._encoding = libraries.tiktoken_encoding(ranks, last)
        self._normalizer = tokenizer.library.normalizer
        self._cached_bytes = cache(self._bytes_of)

    def _encode_plain(self, text: str) -> list[int]:
        text = self._normalizer.normalize_str(text) if self._normalizer else text
        pieces = [f" {text}" if self._prefix_space and text[:1] not in " " else text]
        for split in self._first_splits:
            pieces = [match[0] for piece in pieces for match in split.finditer(piece)]
        ranks: list[int] = []
        for piece in pieces:
            ranks += self._encoding.encode_ordinary(piece)
        if self._ids_are_ranks:
            return ranks
        return [self._ids[rank] for rank in ranks if rank < len(self._ids)]

    def decode(self, ids: list[int]) -> str:
        return b"".join(map(self._cached_bytes, ids)).decode(errors="replace")

    def _bytes_of(self, id_: int) -> bytes:
        if id_ in self._ranks:
            return self._encoding.decode_single_token_bytes(self._ranks[id_])
        return self.tokenizer.vocabulary.token_bytes(id_)


def _ranks(tokenizer: TokenizerUnderTest) -> tuple[dict[bytes, int], list[int]]:
    """Return tiktoken's ranks, and the id of each rank, since ids need not follow the merges.

    A piece that no merge makes is ranked too, so that a missing merge shows. A byte that
    the vocabulary lacks gets a rank with no id, and is dropped, as the tokenizer drops it.
    """
    model, vocabulary = tokenizer.spec["model"], tokenizer.vocabulary
    known = {piece: n for piece, n in model["vocab"].items() if n not in vocabulary.added}
    merged = ("".join(m.split(" ") if isinstance(m, str) else m) for m in model["merges"])
    single = (piece for piece in model["vocab"] if len(piece) == 1)
    ordered = [*single, *(piece for piece in merged if piece in known), *known]
    ordered_ids = dict.fromkeys(model["vocab"][piece] for piece in ordered)
    ids = {vocabulary.token_bytes(id_): id_ for id_ in ordered_ids}
    all_bytes = dict.fromkeys([*ids, *(bytes([byte]) for byte in range(256))])
    return {data: rank for rank, data in enumerate(all_bytes)}, list(ids.values())


def _pattern(splitter: Json) -> str | None:
    """Return a pattern whose matches are the splitter's pieces."""
    if splitter["type"] == "ByteLevel":
        return patterns.GPT2 if splitter.get("use_regex", True) else None
    if splitter["type"] == "Digits":
        return r"\p{N}|\P{N}+" if splitter["individual_digits"] else r"\p{N}+|\P{N}+"
    if splitter["type"] == "Split" and (pattern := splitter["pattern"].get("Regex")):
        if (splitter["behavior"], splitter["invert"]) == ("Removed", True):
            return str(pattern)
        if splitter["behavior"] == "Isolated":
            between = "" if pattern in patterns.KNOWN else rf"|(?:(?!{pattern})[\s\S])+"
            return f"(?:{pattern}){between}"
    reason = f"it has nothing like the pre-tokenizer's {splitter['type']}"
    raise UnavailableError.of(Tiktoken.name, reason)


class PythonBert(Independent):
    """WordPiece, on the pure-Python BERT tokenizer of transformers."""

    name = libraries.BERT

    def __init__(self, tokenizer: TokenizerUnderTest) -> None:
        spec, definition = tokenizer.spec, tokenizer.definition
        if (split := libraries.bert_splitter(spec)) is None:
            self.name, split = f"{libraries.BERT} (WordPiece only)", self._words
        model = spec["model"]
        encode = libraries.bert_encoder(model, model["vocab"], definition.as_text, split)
        super().__init__(tokenizer, encode, definition.matched)
        self._cleans_up = any(stage.get("cleanup") for stage in parts(spec["decoder"]))

    def decode(self, ids: list[int]) -> str:
        from transformers.models.bert.tokenization_bert_legacy import BertTokenizerLegacy

        bert: Any = BertTokenizerLegacy.__new__(BertTokenizerLegacy)  # Decoding needs no state.
        text = bert.convert_tokens_to_string([self.tokenizer.vocabulary.readable(n) for n in ids])
        return str(bert.clean_up_tokenization(text) if self._cleans_up else text)

    def _words(self, text: str) -> list[str]:
        """Return the words that Hugging Face tokenizers finds, if the pipeline is not BERT's."""
        library = self.tokenizer.library
        normalizer, splitter = library.normalizer, library.pre_tokenizer
        text = normalizer.normalize_str(text) if normalizer else text
        return [word for word, _ in splitter.pre_tokenize_str(text)] if splitter else [text]


class SentencePiece(Independent):
    """A SentencePiece model, on the library that made it."""

    name = libraries.SENTENCEPIECE

    def __init__(self, tokenizer: TokenizerUnderTest, data: bytes) -> None:
        model = libraries.SentencePieceModel(data, tokenizer.ids)
        super().__init__(tokenizer, model.encode, model.unknown_to_it(tokenizer.definition.matched))
        self._processor = model.processor
        self._pieces = {id_: own_id for own_id, id_ in enumerate(model.ids)}

    def decode(self, ids: list[int]) -> str:
        if self._pieces.keys() >= set(ids):
            return str(self._processor.decode([self._pieces[id_] for id_ in ids]))
        return str(self._processor.decode([self.tokenizer.vocabulary.readable(n) for n in ids]))
