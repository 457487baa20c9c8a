"""The input from which a kind of tokenizer trains its vocabulary."""

import json
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, pre_tokenizers

from tokenmill.core.errors import InputError
from tokenmill.recipe.kinds import Options
from tokenmill.tokenizer.piece_counts import PieceCounts
from tokenmill.tokenizer.pipeline import BYTE_PIECES, Json, is_byte_level

_END_OF_ALPHABETS, _SCRIPT_SHARE = 0x2000, 0.01
_COVERAGE = 0.9995
"""SentencePiece's default, for scripts with more characters than a vocabulary can hold."""


@dataclass
class TrainingData:
    spec: Json
    """The tokenizer.json that the vocabulary is for."""
    specials: tuple[str, ...]
    """The special tokens, which must take the first ids."""
    vocab_size: int
    options: Options
    counts: Callable[[], PieceCounts]
    """Returns the sample's piece counts. Each call sums them again, so a caller can free them."""
    larger: Json | None = None
    """The model that the same data gave with a larger `vocab_size`, if there is one."""
    warnings: list[str] = field(default_factory=list)
    shard_counts: Sequence[Callable[[], PieceCounts]] = ()
    """Each returns the counts of one shard, for a kind whose sum would not fit in memory."""

    @property
    def reserved(self) -> list[str]:
        """The pieces that come before the trained ones."""
        fallback = BYTE_PIECES if self.spec["model"].get("byte_fallback") else ()
        return list(dict.fromkeys([*self.specials, *fallback]))

    @property
    def room(self) -> int:
        """The number of pieces that are left to train."""
        return self.vocab_size - len(self.reserved)

    def alphabet(self, variants: Callable[[str], list[str]] = list) -> tuple[list[str], list[str]]:
        """Return the characters that get a piece, and those that there is no room for.

        `variants` gives the pieces that a character takes, such as `a` and `##a`.
        """
        if is_byte_level(self.spec):
            # Without all 256 bytes, a character that training never saw would be dropped silently.
            self.require_room(256 * len(variants("a")))
            return sorted(pre_tokenizers.ByteLevel.alphabet()), []
        self.require_room(len(variants("a")) + 1)
        ranked, counts = self._characters()
        taken = np.cumsum([len(variants(character)) for character in ranked])
        half, full = np.searchsorted(taken, [self.room // 2, self.room], "right").tolist()
        common = int(np.searchsorted(np.cumsum(counts), _COVERAGE * sum(counts))) + 1
        fit = min(max(common, half), full)
        seen = int(np.count_nonzero(counts))
        if seen > fit and not self.spec["model"].get("byte_fallback"):
            self.warnings.append(
                f"there is no room for the {seen - fit:,} rarest of the text's {seen:,} "
                f"characters ({sum(counts[fit:]) / sum(counts):.3%} of it), so they are unknown. "
                "Raise vocab_size to keep them."
            )
        return sorted(ranked[:fit]), ranked[fit:]

    def require_room(self, pieces: int) -> None:
        """Raise InputError if the vocabulary has no room for this many pieces."""
        if self.room < pieces:
            raise InputError(
                f"tokenizer.vocab_size: {self.vocab_size} is too small for the special "
                f"tokens and alphabet. Raise it to {len(self.reserved) + pieces} or more."
            )

    def _characters(self) -> tuple[list[str], Sequence[int]]:
        """Return the characters that reach the model, most frequent first, and their counts."""
        tokenizer = Tokenizer.from_str(json.dumps(self.spec | {"added_tokens": []}))
        pieces = self.counts()
        points, lengths = pieces.symbols()
        counts = np.zeros(0x110000, np.int64)
        np.add.at(counts, points, np.repeat(pieces.counts, lengths))
        by_character = {chr(point): int(counts[point]) for point in np.flatnonzero(counts).tolist()}
        if not by_character:
            raise InputError(
                "tokenizer: nothing is left of the training text once it is normalized. "
                "Check the sources."
            )
        if not self.spec["model"].get("byte_fallback"):
            normalize = tokenizer.normalizer.normalize_str if tokenizer.normalizer else str
            by_character = {c: 0 for c in scripts_in(counts) if normalize(c) == c} | by_character
        ranked = sorted(by_character, key=lambda character: (-by_character[character], character))
        return ranked, [by_character[character] for character in ranked]


def scripts_in(counts: NDArray[np.int64]) -> Iterator[str]:
    """Yield every letter, mark and digit of ASCII and of each alphabet that is common in the text.

    Older Hindi never has the vowel sign of डॉक्टर, and each word with it would be unknown.
    """
    blocks = counts[:_END_OF_ALPHABETS].reshape(-1, 128).sum(axis=1)
    for block in {0, *np.flatnonzero(blocks >= _SCRIPT_SHARE * counts.sum()).tolist()}:
        characters = map(chr, range(128 * block, 128 * (block + 1)))
        # These tables are the same in every Python.
        yield from (c for c in characters if unicodedata.ucd_3_2_0.category(c)[0] in "LMN")
