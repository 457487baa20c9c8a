"""Byte-level BPE on tiktoken, built from the tokenizer's own vocabulary and merges."""

import regex

from tokenmill.engines import patterns
from tokenmill.engines.definition import Json, parts
from tokenmill.evaluation.parity.implementation import Subject
from tokenmill.evaluation.parity.independent import Independent, UnavailableError

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_EVERYTHING = r"[\s\S]+"


class Tiktoken(Independent):
    name = "tiktoken"

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        try:
            import tiktoken
        except ImportError:
            raise UnavailableError.of(
                Tiktoken.name, "it is not installed. The extra tokenmill[parity] installs it"
            ) from None
        model, splitters = subject.spec["model"], list(parts(subject.spec["pre_tokenizer"]))
        if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
            raise UnavailableError.of(Tiktoken.name, "it has no pieces with a prefix or a suffix")
        *first, last = [pattern for one in splitters if (pattern := _pattern(one))] or [_EVERYTHING]
        self._prefix_space = any(one.get("add_prefix_space") for one in splitters)
        if self._prefix_space and len(splitters) > 1:
            raise UnavailableError.of(Tiktoken.name, "it cannot put a space before every piece")
        ranks, self._ids = _ranks(subject)
        self._ranks = {number: rank for rank, number in enumerate(self._ids)}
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
        self._normalizer = subject.library.normalizer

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
        spelt = (
            self._encoding.decode_single_token_bytes(self._ranks[number])
            if number in self._ranks
            else self.subject.vocabulary.spelling(number)
            for number in ids
        )
        return b"".join(spelt).decode(errors="replace")


def _ranks(subject: Subject) -> tuple[dict[bytes, int], list[int]]:
    """tiktoken merges by rank, and ids need not follow the merges. Also gives each rank's id.

    A piece that no merge makes is ranked too, so a merge that has gone missing shows. A byte that
    the vocabulary lacks gets a rank with no id, and is dropped, as the tokenizer drops it.
    """
    model, vocabulary = subject.spec["model"], subject.vocabulary
    known = {piece: n for piece, n in model["vocab"].items() if n not in vocabulary.added}
    merged = ("".join(m.split(" ") if isinstance(m, str) else m) for m in model["merges"])
    single = (piece for piece in model["vocab"] if len(piece) == 1)
    ordered = [*single, *(piece for piece in merged if piece in known), *known]
    numbers = dict.fromkeys(model["vocab"][piece] for piece in ordered)
    ids = {vocabulary.spelling(number): number for number in numbers}
    spellings = dict.fromkeys([*ids, *(bytes([byte]) for byte in range(256))])
    return {spelling: rank for rank, spelling in enumerate(spellings)}, list(ids.values())


def _pattern(splitter: Json) -> str | None:
    """A pattern whose matches are the splitter's pieces."""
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
