"""What a family is given to learn its vocabulary from."""

import json
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, pre_tokenizers

from tokenmill.core.errors import InputError
from tokenmill.tokenizer.designs import BYTE_PIECES, Json, Options, is_byte_level
from tokenmill.tokenizer.pieces import Pieces

_END_OF_ALPHABETS, _SCRIPT_SHARE = 0x2000, 0.01
_COVERAGE = 0.9995
"""SentencePiece's default, for scripts with more characters than a vocabulary can hold."""


@dataclass
class TrainingData:
    design: Json
    specials: tuple[str, ...]
    vocab_size: int
    options: Options
    count: Callable[[], Pieces]
    """The sample's pieces. They are summed anew at each call, so that the caller can free them."""
    larger: Json | None = None
    """The model that the same lesson gave with a larger `vocab_size`, if that is at hand."""
    warnings: list[str] = field(default_factory=list)

    @property
    def reserved(self) -> list[str]:
        """The pieces that come before any that is learnt."""
        fallback = BYTE_PIECES if self.design["model"].get("byte_fallback") else ()
        return list(dict.fromkeys([*self.specials, *fallback]))

    @property
    def room(self) -> int:
        return self.vocab_size - len(self.reserved)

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
        pieces = self.count()
        points, lengths = pieces.symbols()
        counts = np.zeros(0x110000, np.int64)
        np.add.at(counts, points, np.repeat(pieces.counts, lengths))
        reaching = {chr(point): int(counts[point]) for point in np.flatnonzero(counts).tolist()}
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
    """Every letter, mark and digit of ASCII and of the alphabets that make up a share of the text.

    Older Hindi never has the vowel sign of डॉक्टर, and each word with it would be unknown.
    """
    blocks = counts[:_END_OF_ALPHABETS].reshape(-1, 128).sum(axis=1)
    for block in {0, *np.flatnonzero(blocks >= _SCRIPT_SHARE * counts.sum()).tolist()}:
        characters = map(chr, range(128 * block, 128 * (block + 1)))
        # These tables are the same in every Python.
        yield from (c for c in characters if unicodedata.ucd_3_2_0.category(c)[0] in "LMN")
