"""The implementations that share no code with Hugging Face tokenizers."""

import re
from abc import abstractmethod
from typing import Any

import regex

from tokenmill.engines import patterns
from tokenmill.engines.definition import Json, parts
from tokenmill.engines.encoded import Texts
from tokenmill.evaluation.parity.implementation import (
    NO_ID,
    DocumentIds,
    Implementation,
    TokenizerUnderTest,
)

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_EVERYTHING = r"[\s\S]+"


class UnavailableError(Exception):
    """An implementation cannot run the tokenizer. The message says why."""

    @classmethod
    def of(cls, name: str, reason: str) -> "UnavailableError":
        return cls(f"{name} was not run: {reason}.")


class Independent(Implementation):
    """These libraries have no added tokens, so this class finds those in the text first."""

    def __init__(self, tokenizer: TokenizerUnderTest) -> None:
        super().__init__(tokenizer)
        tokens = sorted(tokenizer.definition.matched, key=lambda token: -len(token["content"]))
        self._added_ids = [token["id"] for token in tokens]
        alternatives = (
            r"\s*" * token["lstrip"]
            + r"(?<!\w)" * token["single_word"]
            + f"({re.escape(token['content'])})"
            + r"(?!\w)" * token["single_word"]
            + r"\s*" * token["rstrip"]
            for token in tokens
        )
        self._added = re.compile("|".join(alternatives)) if tokens else None

    @abstractmethod
    def encode_plain(self, text: str) -> list[int]:
        """Encode a text that has no added token."""

    def encode(self, texts: Texts) -> DocumentIds:
        return [self._encode_one(text) for text in texts.to_pylist()]

    def _encode_one(self, text: str) -> list[int]:
        ids: list[int] = []
        done = 0
        for match in self._added.finditer(text) if self._added else ():
            ids += self.encode_plain(text[done : match.start()]) if match.start() > done else []
            ids.append(self._added_ids[(match.lastindex or 1) - 1])
            done = match.end()
        return ids + self.encode_plain(text[done:]) if done < len(text) else ids


class Tiktoken(Independent):
    """Byte-level BPE on tiktoken, built from the tokenizer's own vocabulary and merges."""

    name = "tiktoken"

    def __init__(self, tokenizer: TokenizerUnderTest) -> None:
        super().__init__(tokenizer)
        try:
            import tiktoken
        except ImportError:
            raise UnavailableError.of(
                Tiktoken.name, "it is not installed. The extra tokenmill[parity] installs it"
            ) from None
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
            self._encoding = tiktoken.Encoding(
                "parity", pat_str=last, mergeable_ranks=ranks, special_tokens={}
            )
        except (ValueError, regex.error) as error:
            raise UnavailableError.of(
                Tiktoken.name, f"it cannot read the split pattern ({error})"
            ) from None
        self._normalizer = tokenizer.library.normalizer

    def encode_plain(self, text: str) -> list[int]:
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
        return _GPT2 if splitter.get("use_regex", True) else None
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

    name = "pure-Python BERT"

    def __init__(self, tokenizer: TokenizerUnderTest) -> None:
        super().__init__(tokenizer)
        from transformers.models.bert import tokenization_bert_legacy

        bert: Any = tokenization_bert_legacy
        model, spec = tokenizer.spec["model"], tokenizer.spec
        if model["continuing_subword_prefix"] != "##":
            raise UnavailableError.of(
                self.name, "it knows only ## as the mark of a continuing piece"
            )
        # Text is never a special token, so those are not among its pieces.
        pieces = model["vocab"].keys() - set(tokenizer.definition.as_text)
        self._wordpiece = bert.WordpieceTokenizer(
            pieces, model["unk_token"], model["max_input_chars_per_word"]
        )
        stages = [*parts(spec["normalizer"]), *parts(spec["pre_tokenizer"])]
        self._basic = None
        if [stage["type"] for stage in stages] == ["BertNormalizer", "BertPreTokenizer"]:
            self._basic = bert.BasicTokenizer(
                do_lower_case=stages[0]["lowercase"],
                tokenize_chinese_chars=stages[0]["handle_chinese_chars"],
                strip_accents=stages[0]["strip_accents"],
            )
        else:
            self.name = "pure-Python BERT (WordPiece only)"
        self._cleans_up = any(stage.get("cleanup") for stage in parts(spec["decoder"]))

    def encode_plain(self, text: str) -> list[int]:
        words = self._basic.tokenize(text) if self._basic else self._words(text)
        pieces = (piece for word in words for piece in self._wordpiece.tokenize(word))
        return [self.tokenizer.ids.get(piece, NO_ID) for piece in pieces]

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

    name = "sentencepiece"

    def __init__(self, tokenizer: TokenizerUnderTest, model: bytes) -> None:
        super().__init__(tokenizer)
        import sentencepiece

        try:
            self._processor = processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        except RuntimeError:
            raise UnavailableError.of(self.name, "it cannot read the .model file") from None
        # Pieces are matched by name, since models such as XLM-R number them in their own way.
        pieces = processor.id_to_piece(list(range(processor.get_piece_size())))
        self._ids = [tokenizer.ids.get(piece, NO_ID) for piece in pieces]
        self._pieces = {id_: own_id for own_id, id_ in enumerate(self._ids)}

    def encode_plain(self, text: str) -> list[int]:
        return [self._ids[own_id] for own_id in self._processor.encode(text)]

    def decode(self, ids: list[int]) -> str:
        if self._pieces.keys() >= set(ids):
            return str(self._processor.decode([self._pieces[id_] for id_ in ids]))
        return str(self._processor.decode([self.tokenizer.vocabulary.readable(n) for n in ids]))
