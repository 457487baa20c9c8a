"""Learns new tokens by continued BPE: encode the text with the old model, and go on merging.

The method is from arXiv 2512.03989. A new BPE token is reachable because two tokens are neighbours
only where their joined text, on its own, is encoded as those two.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from tokenmill.checks.traits import llama_cpp_name
from tokenmill.core.errors import InputError
from tokenmill.engines.definition import Json
from tokenmill.recipe import TokenizerSettings
from tokenmill.tokenizer.adapt.vocabulary import (
    EditableVocabulary,
    NewToken,
    Segmented,
    character_counts,
)
from tokenmill.tokenizer.kinds.components import piece_bytes, splits_marks
from tokenmill.tokenizer.train.counts import PieceCounts
from tokenmill.tokenizer.train.merge_loop import MAX_CELLS, Rules, Text, merge_pairs

Mask = NDArray[np.bool_]

# English text may hold any Latin letter, phonetic sign, accent, punctuation, symbol or emoji.
_ENGLISH = (
    "\x00-\u036f\u1d00-\u1eff\u2000-\u200b\u200e-\u2bff\ufb00-\ufb06\ufe00-\ufe0f\ufeff\ufffd"
    "\U0001f000-\U0001faff"
)
_OTHER_SCRIPT = regex.compile(f"[^{_ENGLISH}]")
_NOT_ENGLISH = regex.compile(rf"[^{_ENGLISH}]|(?![\x00-\x7f])[\p{{Latin}}\u0300-\u036f]")
_LATIN_WORD = regex.compile(r"[ ▁]?\p{Latin}+")
_MARK = regex.compile(r"(?![\ufe00-\ufe0f])\p{M}")
_DIGIT_OR_SIGN = regex.compile(r"[\x00-\x1f!-@\[-`{-~]")

_MARKS_SHARE = 0.001
"""The split pattern is repaired only if at least this share of the pieces has combining marks."""
_ENGLISH_FERTILITY = 1.5
"""Latin text that takes fewer tokens a word than this is taken to be English."""


class Extended(NamedTuple):
    vocabulary: EditableVocabulary
    warnings: list[str]


def extend(
    base: EditableVocabulary, pieces: PieceCounts, settings: TokenizerSettings, counted_with: Json
) -> Extended:
    """Return the base with up to `new_tokens` more tokens.

    `counted_with` is the spec that split the pieces: the base's own, or a repaired copy.
    """
    extension = _Extension(base, pieces.most_frequent_first(), settings)
    spec = extension.choose_pattern(counted_with)
    new = extension.learn()
    if not new:
        raise InputError(
            "tokenizer.new_tokens: the text gives no token that the tokenizer does not have. "
            f"{extension.advice()}"
        )
    if len(new) < extension.size:
        extension.warnings.append(
            f"the text gave only {len(new):,} of the {extension.size:,} new tokens requested. "
            f"{extension.advice()}"
        )
    grown = base.plus(new)
    return Extended(replace(grown, spec=spec), extension.warnings)


@dataclass
class _Extension:
    """Learns the new tokens for one base from the pieces of one text."""

    base: EditableVocabulary
    pieces: PieceCounts
    settings: TokenizerSettings
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.size = self.settings.new_tokens or 0
        self._min_count = self.settings.min_frequency or 1
        self._required: regex.Pattern[str] | None = None
        """What every new token must contain, so that it never occurs in English."""
        texts = self.pieces.distinct.to_pylist()
        if self.base.is_byte_level:
            texts = texts if self.pieces.are_bytes else map(piece_bytes, texts)
            texts = [text.decode(errors="ignore") for text in texts]
        self._texts: list[str] = texts
        self._usable = np.ones(len(texts), np.bool_)

    def advice(self) -> str:
        fixes = ["lower new_tokens"]
        if self._min_count > 1:
            fixes.append("lower min_frequency")
        if self._required:
            fixes.append("set keep_english: false")
        return f"Add text, or {', or '.join(fixes)}."

    def choose_pattern(self, fixed: Json) -> Json:
        """Return the spec to save: with the repaired pattern, if the text needs that."""
        spec = self.base.spec
        if self.settings.replaces_pattern:
            if llama_cpp_name(spec) not in ("qwen2", "qwen35"):
                self.warnings.append(
                    "its split pattern was replaced with qwen35, so blank lines, indentation or "
                    "numbers may get other ids than before. Train the model on such text too."
                )
            return fixed
        if not splits_marks(spec):
            return spec
        has_marks, counts = self._where(map(_MARK.search, self._texts)), self.pieces.counts
        if counts[has_marks].sum() < _MARKS_SHARE * counts.sum():
            self._usable &= ~has_marks
            return spec
        problem = "its split pattern cuts words at combining marks, such as vowel signs"
        if fixed is not spec:
            self.warnings.append(
                f"{problem}, so it was repaired: marks now stay with their letters, and other text "
                "is split as before. keep_pattern: true (--keep-pattern) keeps the old one."
            )
        elif self.settings.keep_pattern:
            self.warnings.append(f"{problem}, so new tokens save less. Remove keep_pattern.")
        else:
            self.warnings.append(
                f"{problem}, and it could not be repaired, so new tokens save less. Let its "
                r"pre-tokenizer keep \p{M} with letters, and extend that copy."
            )
        return fixed

    def learn(self) -> list[NewToken]:
        missing = self._missing_characters()
        start = self.base.plus(missing)
        text = start.segment(self.pieces)
        self._choose_script(text)
        if self._required:
            self._usable &= self._where(map(self._required.search, self._texts))
        text = text.where(self._usable)
        characters = [c for c in missing if self._may_add(c.text) and c.times >= self._min_count]
        left_out = {c.text for c in missing} - {c.text for c in characters}
        if self.base.type == "BPE":
            merged = self._merges(start, text, left_out, self.size)
            return self._by_gain(characters, merged)[: self.size]
        # These models do not follow the merges, and so leave some of the results unused.
        merged = self._merges(start, text, left_out, 3 * self.size + 100)
        if self.base.type == "Unigram":
            merged = _with_scores(start, merged, int(self.pieces.counts.sum()))
        return self._first_used(self._by_gain(characters, merged))

    def _missing_characters(self) -> list[NewToken]:
        counts = character_counts(self.base, self.pieces)
        total, lowest = sum(counts.values()), min(self.base.scores, default=0.0)
        return [
            NewToken(token, count, (), max(round(math.log(count / total), 4), lowest))
            for token, count in counts.items()
            if token not in self.base.ids
        ]

    def _choose_script(self, text: Segmented) -> None:
        """Keep new tokens out of English, unless the text to learn is in the same letters."""
        if self.settings.keep_english is False:
            return
        spare = (text.lengths - 1) * text.counts
        words = self._where(map(_LATIN_WORD.fullmatch, self._texts))
        latin = int(spare[words].sum())
        other = int(spare[self._where(map(_OTHER_SCRIPT.search, self._texts))].sum())
        is_english = latin < (_ENGLISH_FERTILITY - 1) * text.counts[words].sum()
        if latin < other * (9 if is_english else 0.25):
            self._required = _OTHER_SCRIPT
        elif self.settings.keep_english:
            self._required = _NOT_ENGLISH
        else:
            self.warnings.append(
                "the text is in Latin letters, so some new tokens also occur in English and change "
                "its ids. With keep_english: true (--keep-english), each must have a letter that "
                "English lacks."
            )

    def _may_add(self, token: str) -> bool:
        """Return whether a new token may contain this one, whatever else it contains."""
        if self._required is None:
            return True
        try:
            text = piece_bytes(token).decode() if self.base.is_byte_level else token
        except UnicodeError:  # It is part of a character, in a piece that is not English.
            return True
        return bool(self._required.search(text))

    def _merges(
        self, start: EditableVocabulary, text: Segmented, left_out: set[str], size: int
    ) -> list[NewToken]:
        """Run the merge loop on the tokens that the text has, numbered from 0."""
        prefix, tokens = start.prefix, [*start.tokens, None]
        present = np.flatnonzero(np.bincount(text.ids)).tolist()
        joinable = {
            number: token
            for number in present
            if (token := tokens[number]) and token not in left_out and token not in start.reserved
            # As in SentencePiece, where no pattern keeps digits and signs apart from words.
            if start.is_byte_level or not _DIGIT_OR_SIGN.search(token.removeprefix(prefix))
        }
        seeds = list(joinable.values())
        if not seeds:
            return []
        gap = len(seeds) + size
        renumbered = np.full(len(tokens), gap, np.int32)
        renumbered[list(joinable)] = np.arange(len(seeds))
        ends = np.concatenate([[0], np.cumsum(text.lengths)])
        loop_text = Text.of(np.insert(renumbered[text.ids], ends, gap), text.lengths, text.counts)
        longest = self.settings.max_token_length or MAX_CELLS
        rules = Rules(start.ids, [self._may_add(seed) for seed in seeds], longest)
        rows = merge_pairs(loop_text, seeds, prefix, gap, self._min_count, MAX_CELLS, rules)
        merged: dict[str, NewToken] = {}
        for left, right, _, count in rows.tolist():
            seeds.append(token := seeds[left] + seeds[right].removeprefix(prefix))
            merged.setdefault(token, NewToken(token, count, (seeds[left], seeds[right])))
        return list(merged.values())

    def _by_gain(self, characters: list[NewToken], merged: list[NewToken]) -> list[NewToken]:
        """Sort new tokens by how much they shorten the text. A merge comes after its parts."""

        def gain(token: NewToken) -> int:
            saved = 1 if token.parts else self.base.cost_without(token.text[-1]) - 1
            return token.times * max(saved, 1)

        return sorted([*characters, *merged], key=lambda token: -gain(token))

    def _first_used(self, candidates: list[NewToken]) -> list[NewToken]:
        """Replace each token that the text does not use with the next candidate, until all are.

        Characters stay, since without them a word that the text lacks would be unknown.
        """
        pieces = PieceCounts(
            self.pieces.distinct.filter(self._usable), self.pieces.counts[self._usable]
        )
        used: list[NewToken] = []
        while candidates and (room := self.size - len(used)):
            chosen, candidates = used + candidates[:room], candidates[room:]
            grown = self.base.plus(chosen)
            uses = grown.segment(pieces).uses(len(grown.tokens))[len(self.base.tokens) :]
            used = [t for t, n in zip(chosen, uses.tolist(), strict=False) if n or not t.parts]
        return used

    def _where(self, matches: "map[object]") -> Mask:
        return np.fromiter(map(bool, matches), np.bool_, len(self._texts))


def _with_scores(
    start: EditableVocabulary, merged: Sequence[NewToken], total: int
) -> list[NewToken]:
    """Give each token its log frequency, or more if Unigram would prefer its two parts to that."""
    scores = dict(zip(start.tokens, start.scores, strict=True))
    lowest = min(start.scores)
    for token in merged:
        parts = sum(scores[part] for part in token.parts)
        frequency = math.log(token.times / (total + token.times))
        scores[token.text] = max(round(max(frequency, parts + 0.1), 4), lowest)
    return [token._replace(score=scores[token.text]) for token in merged]
