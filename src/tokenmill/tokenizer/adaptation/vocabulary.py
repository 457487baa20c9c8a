"""The vocabulary of a tokenizer.json, in one form for every type of model."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import AddedToken, Tokenizer, models

from tokenmill.engines.definition import byte_alphabet
from tokenmill.tokenizer.piece_counts import PieceCounts
from tokenmill.tokenizer.pipeline import BYTE_PIECES, Json, assemble, is_byte_level, spec_of

Ints = NDArray[np.int64]

UNKNOWN_COST = 20
"""A character that becomes the unknown token is lost, which counts as this many tokens."""
_BATCH = 2000


class NewToken(NamedTuple):
    text: str
    times: int
    """How often it occurred when it was made."""
    parts: tuple[str, ...] = ()
    """The two tokens that it joins. A character has none."""
    score: float = 0.0


class Segmented(NamedTuple):
    """Distinct pieces as the ids of their tokens."""

    ids: NDArray[np.int32]
    lengths: Ints
    counts: Ints

    def uses(self, size: int) -> Ints:
        """Return how often the text uses each id."""
        return np.bincount(self.ids, np.repeat(self.counts, self.lengths), size).astype(np.int64)

    def where(self, chosen: NDArray[np.bool_]) -> "Segmented":
        ids = self.ids[np.repeat(chosen, self.lengths)]
        return Segmented(ids, self.lengths[chosen], self.counts[chosen])


@dataclass(frozen=True)
class Vocabulary:
    spec: Json
    """The tokenizer.json that it is for."""
    tokens: Sequence[str | None]
    """By id, with the added tokens. None is an id that no token has."""
    scores: Sequence[float] = ()
    """By id, for Unigram."""
    merges: Sequence[Sequence[str]] = ()

    @classmethod
    def of(cls, spec: Json) -> "Vocabulary":
        model = spec["model"]
        if model["type"] == "Unigram":
            by_id = dict(enumerate(piece for piece, _ in model["vocab"]))
        else:
            by_id = {number: piece for piece, number in model["vocab"].items()}
        by_id |= {token["id"]: token["content"] for token in spec["added_tokens"]}
        tokens = [by_id.get(number) for number in range(max(by_id) + 1)]
        scores = [score for _, score in model["vocab"]] if model["type"] == "Unigram" else []
        scores += [min(scores)] * (len(tokens) - len(scores)) if scores else []
        return cls(spec, tokens, scores, model.get("merges", ()))

    @property
    def type(self) -> str:
        return str(self.spec["model"]["type"])

    @property
    def prefix(self) -> str:
        """What a token inside a word starts with, as ## does."""
        return self.spec["model"].get("continuing_subword_prefix") or ""

    @cached_property
    def ids(self) -> dict[str, int]:
        return {token: number for number, token in enumerate(self.tokens) if token is not None}

    @cached_property
    def is_byte_level(self) -> bool:
        return is_byte_level(self.spec)

    @cached_property
    def unknown(self) -> str | None:
        model = self.spec["model"]
        number = model.get("unk_id")
        return model.get("unk_token") if number is None else str(model["vocab"][number][0])

    @cached_property
    def reserved(self) -> set[str]:
        """The tokens that are no ordinary text: added, unknown and byte-fallback tokens."""
        fallback = BYTE_PIECES if self.spec["model"].get("byte_fallback") else ()
        added = [token["content"] for token in self.spec["added_tokens"]]
        return self.ids.keys() & {*added, *fallback, self.unknown or ""}

    def cost_without(self, character: str) -> int:
        """Return the number of tokens that a character takes if it has none of its own."""
        return len(character.encode()) if self.spec["model"].get("byte_fallback") else UNKNOWN_COST

    def plus(self, new: Sequence[NewToken]) -> "Vocabulary":
        """Return a vocabulary with these tokens after the last id."""
        merges = [token.parts for token in new if token.parts and self.type == "BPE"]
        scores = [token.score for token in new if self.type == "Unigram"]
        tokens = [*self.tokens, *(token.text for token in new)]
        return Vocabulary(self.spec, tokens, [*self.scores, *scores], [*self.merges, *merges])

    def only(self, kept: Sequence[int]) -> "Vocabulary":
        """Return a vocabulary of these ids, numbered from 0, and of the merges among them."""
        tokens = [self.tokens[number] for number in kept]
        known = set(tokens)
        merges = [(a, b) for a, b in self.merges if a in known and b in known and a + b in known]
        scores = [self.scores[number] for number in kept] if self.scores else []
        return replace(self, tokens=tokens, scores=scores, merges=merges)

    def tokenizer(self, added: Sequence[AddedToken]) -> Tokenizer:
        """Return the whole tokenizer.

        Added tokens are in the model's vocabulary too. Otherwise the library, which numbers them
        from the end of that vocabulary on loading, would move them behind the new tokens.
        """
        return assemble(self.spec, self._model(), added)

    def segment(self, pieces: PieceCounts) -> Segmented:
        """Encode each piece with the model alone. Many go in one text, with a separator between."""
        points, lengths = characters_of(pieces)
        taken = set(points[points >= 0xF0000].tolist())
        free = (chr(p) for p in range(0x10FFFF, 0, -1) if p not in taken and chr(p) not in self.ids)
        separator, unknown = next(free), next(free)
        lowest = min(self.scores, default=0.0)
        model = self.plus([NewToken(t, 0, (), lowest) for t in (separator, unknown)])._model()
        if self.type != "BPE" and self.unknown not in self.ids:  # The model would raise.
            model |= {"unk_id": len(self.tokens) + 1} if self.scores else {"unk_token": unknown}
        spec = spec_of(Tokenizer(models.BPE())) | {"model": model}
        tokenizer = Tokenizer.from_str(json.dumps(spec))
        tokenizer.add_tokens([AddedToken(separator, normalized=False)])

        ends = np.cumsum(lengths)
        points = np.insert(points.astype("<u4"), ends, ord(separator))
        cuts = [0, *(ends + np.arange(1, len(ends) + 1))[_BATCH::_BATCH].tolist(), len(points)]

        def batches() -> Iterator[NDArray[np.int32]]:
            texts = (points[a:b].tobytes().decode("utf-32-le") for a, b in pairwise(cuts))
            for text in texts:
                [encoding] = tokenizer.encode_batch_fast([text], add_special_tokens=False)
                yield np.array(encoding.ids, np.int32)

        ids = np.concatenate(list(batches()))
        is_separator = ids == len(self.tokens)
        sizes = np.diff(np.flatnonzero(is_separator), prepend=-1) - 1
        ids = ids[~is_separator]
        ids[ids > len(self.tokens)] = len(self.tokens)
        return Segmented(ids, sizes, pieces.counts)

    def _model(self) -> Json:
        model: Json = self.spec["model"]
        if self.type == "Unigram":
            vocab = list(zip(self.tokens, self.scores, strict=True))
            return model | {"vocab": vocab, "unk_id": self.ids.get(self.unknown or "")}
        return model | {"vocab": self.ids} | ({"merges": self.merges} if "merges" in model else {})


def characters_of(pieces: PieceCounts) -> tuple[NDArray[np.uint32], Ints]:
    """Return the code points that the model sees, and each piece's length."""
    symbols, lengths = pieces.symbols()
    if not pieces.are_bytes:
        return symbols.astype(np.uint32, copy=False), lengths.astype(np.int64)
    alphabet = byte_alphabet()
    return np.array([ord(alphabet[byte]) for byte in range(256)], np.uint32)[symbols], lengths


def character_counts(vocabulary: Vocabulary, pieces: PieceCounts) -> dict[str, int]:
    """Count the one-character tokens that would spell the pieces, the most frequent first."""
    points, lengths = characters_of(pieces)
    weights = np.repeat(pieces.counts, lengths)
    inner = np.full(len(points), bool(vocabulary.prefix))
    inner[np.cumsum(lengths) - lengths] = False
    counts: dict[str, int] = {}
    for prefix, chosen in (("", ~inner), (vocabulary.prefix, inner)):
        totals = np.bincount(points[chosen], weights[chosen])
        counts |= {prefix + chr(p): int(totals[p]) for p in np.flatnonzero(totals).tolist()}
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))
