"""Trains a byte-level BPE vocabulary that gives every language about the same cost.

The merges are those of `ParityBpeTrainer(variant="base")` in tokenizers.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.engines.definition import byte_alphabet
from tokenmill.tokenizer.balance_loop import MAX_SYMBOLS, ParityMerger, Pieces
from tokenmill.tokenizer.piece_counts import PieceCounts
from tokenmill.tokenizer.pipeline import Json
from tokenmill.tokenizer.training_data import TrainingData


class LanguageCost(NamedTuple):
    """How one language came out."""

    tokens: int
    """In its balance set."""
    pieces: int
    """In its balance set. No vocabulary can give fewer tokens than this."""
    merges: int
    """How many were chosen for it."""


def train_balanced(
    data: TrainingData, languages: Iterable[tuple[PieceCounts, PieceCounts]]
) -> tuple[Json, list[LanguageCost]]:
    """Return the fields `vocab` and `merges` of the model, and each language's cost.

    Each language has the counts of its training text, and then those of its balance set.
    """
    alphabet, _ = data.alphabet()
    pieces = list(_as_symbols(languages, alphabet))
    floors = [int(balance_set.counts.sum()) for _, balance_set in pieces]
    longest = data.options.get("max_token_length") or MAX_SYMBOLS
    merger = ParityMerger(pieces, data.vocab_size, data.options.get("min_frequency", 1), longest)
    del pieces

    vocab = {token: n for n, token in enumerate(dict.fromkeys([*data.reserved, *alphabet]))}
    tokens, merges, chosen = list(alphabet), [], [0] * len(floors)
    # A merge that spells a special token takes that token's id, and leaves room for one more.
    while rows := merger.merge(data.vocab_size - len(vocab)):
        for left, right, language in rows:
            merges.append([tokens[left], tokens[right]])
            tokens.append(tokens[left] + tokens[right])
            vocab.setdefault(tokens[-1], len(vocab))
            chosen[language] += 1
    costs = [LanguageCost(*row) for row in zip(merger.costs, floors, chosen, strict=True)]
    return {"vocab": vocab, "merges": merges}, costs


def _as_symbols(
    languages: Iterable[tuple[PieceCounts, PieceCounts]], alphabet: Sequence[str]
) -> Iterator[tuple[Pieces, Pieces]]:
    """Yield the pieces with each byte as its place in the alphabet, or raise if too many."""
    of_character = np.zeros(ord(alphabet[-1]) + 1, np.uint8)
    of_character[list(map(ord, alphabet))] = range(len(alphabet))
    characters = byte_alphabet()
    of_byte = of_character[[ord(characters[byte]) for byte in range(len(alphabet))]]

    def convert(counts: PieceCounts) -> Pieces:
        symbols, lengths = counts.symbols()
        table = of_byte if counts.are_bytes else of_character
        return Pieces(table[symbols], lengths.astype(np.int64), counts.counts)

    size = 0
    for training, balance_set in languages:
        both = convert(training), convert(balance_set)
        size += sum(len(pieces.symbols) + len(pieces.counts) for pieces in both)
        if size > MAX_SYMBOLS:
            raise InputError(
                f"tokenizer.sample_mb: the sample's distinct pieces have over {MAX_SYMBOLS:,} "
                "bytes, which is the limit with balance: parity. Lower it."
            )
        yield both
