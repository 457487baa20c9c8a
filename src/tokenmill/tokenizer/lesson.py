"""What a family is given to learn its vocabulary from."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from tokenmill.engines.patterns import KNOWN
from tokenmill.errors import InputError
from tokenmill.tokenizer.designs import BYTE_PIECES, Json, Options, is_byte_level, parts_of, spec_of

# A trainer's time grows with the square of a piece's length, so longer runs are cut for it.
LONGEST_RUN = 1000
_LONG_RUN = re.compile(rf"(?<!\S)\S{{{LONGEST_RUN},}}|(?<!\s)\s{{{LONGEST_RUN},}}")
_CHUNK = re.compile(rf" {{0,{LONGEST_RUN}}}[^ ]{{1,{LONGEST_RUN}}}| {{1,{LONGEST_RUN}}}")
_CHUNKS_HELD = 2_000_000
_END_OF_ALPHABETS, _SCRIPT_SHARE = 0x2000, 0.01
_COVERAGE = 0.9995
"""SentencePiece's default, for scripts with more characters than a vocabulary can hold."""


@dataclass
class Lesson:
    design: Json
    specials: tuple[str, ...]
    vocab_size: int
    options: Options
    read: Callable[[], Iterator[list[str]]]
    """Batches of documents. It may be called more than once."""
    bytes: int
    """At least as many as `read` gives."""
    word_counts: Mapping[str, int] | None = None
    """If they were counted beforehand, shard by shard."""
    warnings: list[str] = field(default_factory=list)

    @property
    def reserved(self) -> list[str]:
        """The pieces that come before any that is learnt."""
        fallback = BYTE_PIECES if self.design["model"].get("byte_fallback") else ()
        return list(dict.fromkeys([*self.specials, *fallback]))

    @property
    def room(self) -> int:
        return self.vocab_size - len(self.reserved)

    def train(self, model: models.Model, trainer: trainers.Trainer) -> Json:
        """The model's fields, once the trainer has seen the text as the design splits it."""
        splits = list(parts_of(self.design["pre_tokenizer"]))
        if not any(map(_ends_words, splits)):
            # Llama's design sees a document as one word. SentencePiece trains it on real words.
            before_space = {"behavior": "MergedWithNext", "invert": False}
            splits.append({"type": "Split", "pattern": {"Regex": "[▁ ]+"}, **before_space})
        if any(map(_may_give_long_words, splits)):
            splits.append({"type": "FixedLength", "length": 4 * LONGEST_RUN})
        spec = spec_of(Tokenizer(model)) | {
            "normalizer": self.design["normalizer"],
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": splits},
        }
        tokenizer = Tokenizer.from_str(json.dumps(spec))
        batches = (
            [cut for text in texts for cut in _without_long_runs(text)] for texts in self.read()
        )
        tokenizer.train_from_iterator(batches, trainer)
        trained: Json = spec_of(tokenizer)["model"]
        return trained

    def count_words(self) -> Counter[str]:
        """How often the model would see each word. Each distinct chunk of text is split once."""
        tokenizer = Tokenizer.from_str(json.dumps(self.design))
        normalize = tokenizer.normalizer.normalize_str if tokenizer.normalizer else str
        splitter = tokenizer.pre_tokenizer
        words, chunks = Counter[str](), Counter[str]()

        def take() -> None:
            for chunk, count in chunks.items():
                text = normalize(chunk)
                for word, _ in splitter.pre_tokenize_str(text) if splitter else [(text, None)]:
                    words[word] += count
            chunks.clear()

        # A design that puts a space before every text would otherwise give each chunk two.
        prefixed = normalize(" a").startswith("▁▁")
        for texts in self.read():
            for text in texts:
                found = _CHUNK.findall(text)
                chunks.update([c.removeprefix(" ") for c in found] if prefixed else found)
                if len(chunks) > _CHUNKS_HELD:
                    take()
        take()
        words.pop("", None)
        return words

    def alphabet(self, forms: Callable[[str], list[str]] = list) -> tuple[list[str], list[str]]:
        """The characters that get a piece, and those that there is no room for.

        `forms` gives the pieces that a character takes, such as `a` and `##a`.
        """
        if is_byte_level(self.design):
            # Without all 256 bytes, a character that training never saw is dropped without a word.
            self.need(256 * len(forms("a")))
            return sorted(pre_tokenizers.ByteLevel.alphabet()), []
        self.need(len(forms("a")) + 1)
        ranked, counts = self._characters()
        taken = np.cumsum([len(forms(character)) for character in ranked])
        half, whole = np.searchsorted(taken, [self.room // 2, self.room], "right").tolist()
        common = int(np.searchsorted(np.cumsum(counts), _COVERAGE * sum(counts))) + 1
        fit = min(max(common, half), whole)
        seen = int(np.count_nonzero(counts))
        if seen > fit and not self.design["model"].get("byte_fallback"):
            self.warnings.append(
                f"there is no room for the {seen - fit:,} rarest of the text's {seen:,} "
                f"characters ({sum(counts[fit:]) / sum(counts):.3%} of it), so they are unknown. "
                "Raise vocab_size to keep them."
            )
        return sorted(ranked[:fit]), ranked[fit:]

    def need(self, pieces: int) -> None:
        if self.room < pieces:
            raise InputError(
                f"tokenizer.vocab_size: {self.vocab_size} is too small for this design's special "
                f"tokens and alphabet. Raise it to {len(self.reserved) + pieces} or more."
            )

    def _characters(self) -> tuple[list[str], Sequence[int]]:
        """Those that reach the model, the most frequent first, and their counts."""
        tokenizer = Tokenizer.from_str(json.dumps(self.design | {"added_tokens": []}))
        counts = np.zeros(0x110000, np.int64)
        for texts in self.read():
            if tokenizer.normalizer:
                texts = [tokenizer.normalizer.normalize_str(text) for text in texts]
            seen = np.bincount(np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32))
            counts[: len(seen)] += seen
        reaching: dict[str, int] = {}
        for point in np.flatnonzero(counts).tolist():
            pieces = [chr(point)]
            if splitter := tokenizer.pre_tokenizer:  # It may drop a space, or add a mark for one.
                pieces = [piece for piece, _ in splitter.pre_tokenize_str(chr(point))]
            for character in set("".join(pieces)):
                reaching[character] = reaching.get(character, 0) + int(counts[point])
        if not reaching:
            raise InputError(
                "tokenizer: nothing is left of the training text once it is normalised. "
                "Check the sources."
            )
        if not self.design["model"].get("byte_fallback"):
            normalize = tokenizer.normalizer.normalize_str if tokenizer.normalizer else str
            reaching = {c: 0 for c in _scripts_in(counts) if normalize(c) == c} | reaching
        ranked = sorted(reaching, key=lambda character: (-reaching[character], character))
        return ranked, [reaching[character] for character in ranked]


def _scripts_in(counts: NDArray[np.int64]) -> Iterator[str]:
    """Every letter, mark and digit of the alphabets that make up a share of the text.

    Older Hindi never has the vowel sign of डॉक्टर, and each word with it would be unknown.
    """
    blocks = counts[:_END_OF_ALPHABETS].reshape(-1, 128).sum(axis=1)
    for block in np.flatnonzero(blocks >= _SCRIPT_SHARE * counts.sum()).tolist():
        characters = map(chr, range(128 * block, 128 * (block + 1)))
        # These tables are the same in every Python.
        yield from (c for c in characters if unicodedata.ucd_3_2_0.category(c)[0] in "LMN")


def _ends_words(split: Json) -> bool:
    if split["type"] == "Metaspace":
        return bool(split["split"])
    if split["type"] == "ByteLevel":
        return bool(split["use_regex"])
    if split["type"] == "Split":
        return "Regex" in split["pattern"]
    return split["type"] not in ("Digits", "Punctuation")


def _may_give_long_words(split: Json) -> bool:
    return split["type"] == "Split" and split["pattern"].get("Regex") not in KNOWN


def _without_long_runs(text: str) -> Iterator[str]:
    start = 0
    for run in _LONG_RUN.finditer(text):
        for cut in range(run.start() + LONGEST_RUN, run.end(), LONGEST_RUN):
            yield text[start:cut]
            start = cut
    yield text[start:]
