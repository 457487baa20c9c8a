"""The implementations that share no code with Hugging Face tokenizers."""

from collections.abc import Iterable
from typing import Any

import regex

from tokenmill.engines import patterns
from tokenmill.engines.definition import Json, parts
from tokenmill.engines.encoded import Texts
from tokenmill.engines.patterns import GPT2
from tokenmill.evaluation.parity.implementation import (
    DocumentIds,
    Implementation,
    TokenizerUnderTest,
)
from tokenmill.tokenizer import libraries
from tokenmill.tokenizer.libraries import Encode, UnavailableError, with_added_tokens

_EVERYTHING = r"[\s\S]+"


class Independent(Implementation):
    """An implementation on one of the libraries of `tokenizer.libraries`."""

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
        *first, last = [pattern for splitter in splitters if (pattern := _pattern(splitter))] or [
            _EVERYTHING
        ]
        self._prefix_space = any(splitter.get("add_prefix_space") for splitter in splitters)
        if self._prefix_space and len(splitters) > 1:
            raise UnavailableError.of(Tiktoken.name, "it cannot put a space before every piece")
        ranks, self._ids = _ranks(tokenizer)
        self._ranks = {id_: rank for rank, id_ in enumerate(self._ids)}
        self._ids_are_ranks = self._ids == list(range(len(ranks)))
        try:
            self._first_splits = [regex.compile(pattern) for pattern in first]
        except regex.error as error:
            raise UnavailableError.of(
                Tiktoken.name, f"it cannot read the split pattern ({error})"
            ) from None
        self._encoding = libraries.tiktoken_encoding(ranks, last)
        self._normalizer = tokenizer.library.normalizer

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
        pieces = (
            self._encoding.decode_single_token_bytes(self._ranks[id_])
            if id_ in self._ranks
            else self.tokenizer.vocabulary.token_bytes(id_)
            for id_ in ids
        )
        return b"".join(pieces).decode(errors="replace")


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
        return GPT2 if splitter.get("use_regex", True) else None
    if splitter["type"] == "Digits":
        return r"\p{N}|\P{N}+" if splitter["individual_digits"] else r"\p{N}+|\P{N}+"
    if splitter["type"] == "Split" and (pattern := splitter["pattern"].get("Regex")):
        if (splitter["behavior"], splitter["invert"]) == ("Removed", True):
            return str(pattern)
        if splitter["behavior"] == "Isolated":
            between = "" if pattern in patterns.KNOWN else rf"|(?:(?!{pattern})[\s\S])+"
            return f"(?:{pattern}){between}"
    raise UnavailableError.of(
        Tiktoken.name, f"it has nothing like the pre-tokenizer's {splitter['type']}"
    )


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
        """Split with Hugging Face tokenizers, for a pipeline that is not BERT's."""
        normalizer, splitter = (
            self.tokenizer.library.normalizer,
            self.tokenizer.library.pre_tokenizer,
        )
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
