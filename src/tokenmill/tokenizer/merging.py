"""Learns a vocabulary by merging the most frequent pair, again and again: BPE and WordPiece.

The merges and ids are those of the trainer in tokenizers.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, repeat

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, models, trainers

from tokenmill.core.errors import InputError
from tokenmill.engines.byte_level import byte_alphabet
from tokenmill.engines.definition import parts
from tokenmill.tokenizer.designs import Json, spec_of
from tokenmill.tokenizer.merge_loop import MOST_CELLS, Text, merge_pairs
from tokenmill.tokenizer.pieces import Pieces
from tokenmill.tokenizer.training_data import TrainingData

_MARKS = "continuing_subword_prefix", "end_of_word_suffix"
_MOST_STOCK_PAIRS = 2**31 - 1
"""The trainer in tokenizers counts in 32 bits, and passes over a pair whose count has wrapped."""


@dataclass(frozen=True)
class _Start:
    """The vocabulary before any merge."""

    seeds: list[str]
    alphabet: list[str]
    prefix: str
    suffix: str

    @classmethod
    def of(cls, lesson: TrainingData) -> "_Start":
        prefix, suffix = (lesson.design["model"].get(mark) or "" for mark in _MARKS)
        alone = _stands_alone(lesson.design)

        def forms(character: str) -> list[str]:
            starts = [character] if alone(character) else [character, prefix + character]
            return list(dict.fromkeys([*starts, *(start + suffix for start in starts)]))

        alphabet, _ = lesson.alphabet(forms)
        marked = (form for character in alphabet for form in forms(character))
        seeds = list(dict.fromkeys([*lesson.reserved, *alphabet, *marked]))
        return cls(seeds, alphabet, prefix, suffix)

    def joined(self, left: str, right: str) -> str:
        return left + right.removeprefix(self.prefix)


def learn_merges(lesson: TrainingData) -> Json:
    """The fields `vocab` and `merges` of the model."""
    start = _Start.of(lesson)
    return _cut(lesson, start) or _merged(lesson, start) or _by_stock_trainer(lesson, start)


def _cut(lesson: TrainingData, start: _Start) -> Json | None:
    """A smaller vocabulary is the head of a larger one, if the two began alike."""
    if lesson.larger is None:
        return None
    vocab, merges = lesson.larger["vocab"], lesson.larger.get("merges", [])
    ranked = sorted(vocab, key=vocab.get)
    begun = len(start.seeds)
    if ranked[:begun] != start.seeds or any(len(piece) == 1 for piece in ranked[begun:]):
        return None
    made = [vocab[start.joined(*pair)] for pair in merges]
    if len(set(made)) < len(made) or any(len(lesson.reserved) <= n < begun for n in made):
        return None  # See _by_stock_trainer, which does not list its merges in order.
    last = lesson.vocab_size - 1
    kept = 0 if last < begun else made.index(last) + 1 if last in made else len(made)
    return {"vocab": dict(zip(ranked, range(last + 1), strict=False)), "merges": merges[:kept]}


def _merged(lesson: TrainingData, start: _Start) -> Json | None:
    """None if the text spells one piece in two ways."""
    size = lesson.vocab_size
    longest = lesson.options["max_token_length"] or MOST_CELLS
    cells, counts, whole = _laid_out(lesson.count().most_frequent_first(), start, size)
    if len(cells) > MOST_CELLS:
        raise InputError(
            f"tokenizer.sample_mb: the sample's distinct pieces have {len(cells):,} symbols, and "
            f"the limit is {MOST_CELLS:,}. Lower it."
        )
    gaps = np.flatnonzero(cells == size)
    lengths = np.diff(gaps) - 1
    # A merge finishes at most one piece. So until the last merge one of this many pieces is
    # unfinished, and no pair that is rarer than they all are needs to be kept track of.
    joinable = counts[whole & (lengths > 1) & (lengths <= longest)]
    floor = int(joinable[size]) if size < len(joinable) else 1
    runs = np.flatnonzero(np.diff(counts, append=0))
    text = Text(cells, gaps[runs + 1], counts[runs])
    del gaps, lengths, joinable, counts
    floor = max(floor, lesson.options["min_frequency"])
    found = merge_pairs(text, start.seeds, start.prefix, size, floor, longest)

    ranked, merges = list(start.seeds), []
    unused = {n for n, piece in enumerate(lesson.reserved) if len(piece) > 1}
    for left, right, made in found.tolist():
        piece = start.joined(ranked[left], ranked[right])
        if made == len(ranked):
            ranked.append(piece)
        elif made in unused and ranked[made] == piece:
            unused.remove(made)
        else:
            return None
        merges.append([ranked[left], ranked[right]])
    vocab = {piece: number for number, piece in enumerate(ranked)}
    return {"vocab": vocab, "merges": merges} if len(vocab) == len(ranked) else None


def _laid_out(
    pieces: Pieces, start: _Start, gap: int
) -> tuple[NDArray[np.int32], NDArray[np.int64], NDArray[np.bool_]]:
    """The pieces as ids between gaps, their counts, and which of them lost no character."""
    symbols, lengths = pieces.symbols()
    vocab = {piece: number for number, piece in enumerate(start.seeds)}
    characters = byte_alphabet() if pieces.are_bytes else {ord(c): c for c in vocab if len(c) == 1}

    def ids(before: str, after: str) -> NDArray[np.int32]:
        table = np.full(256 if pieces.are_bytes else 0x110000, -1, np.int32)
        table[list(characters)] = [vocab.get(before + c + after, -1) for c in characters.values()]
        return table

    gaps = np.concatenate([[0], np.cumsum(lengths + 1)])
    symbols = np.insert(symbols, gaps - np.arange(len(gaps)), 0)
    cells = ids(start.prefix, "")[symbols]
    if start.prefix or start.suffix:
        for places, before, after in (
            (gaps[:-1] + 1, "", ""),
            (gaps[1:] - 1, start.prefix, start.suffix),
            (gaps[1:][lengths == 1] - 1, "", start.suffix),
        ):
            cells[places] = ids(before, after)[symbols[places]]
    cells[gaps] = gap
    whole = np.ones(len(lengths), np.bool_)
    if len(lost := np.flatnonzero(cells < 0)):
        whole[np.searchsorted(gaps, lost) - 1] = False
        cells = np.delete(cells, lost)
    return cells, pieces.counts, whole


def _by_stock_trainer(lesson: TrainingData, start: _Start) -> Json:
    """For a design whose words can hold its own mark, so that # and ###a make ##a a second time.

    What the trainer does then follows from its bookkeeping, and not from a rule.
    """
    pieces = lesson.count()
    if (pairs := int(pieces.counts @ (pieces.symbols()[1] - 1))) > _MOST_STOCK_PAIRS:
        raise InputError(
            f"tokenizer.sample_mb: the text spells this design's own prefix or suffix, and then "
            f"at most {_MOST_STOCK_PAIRS:,} pairs can be counted, not {pairs:,}. Lower it to 2000."
        )
    longest = lesson.options["max_token_length"]
    marks = dict(zip(_MARKS, (start.prefix, start.suffix), strict=True))
    trainer = trainers.BpeTrainer(
        vocab_size=lesson.vocab_size,
        min_frequency=lesson.options["min_frequency"],
        # Left to itself, it numbers pieces such as ##a in the order of a hash table.
        special_tokens=start.seeds,
        initial_alphabet=start.alphabet,
        limit_alphabet=len(start.alphabet),
        max_token_length=longest + 1 if longest else None,  # Its bound is exclusive.
        show_progress=False,
        **{name: mark for name, mark in marks.items() if mark},
    )
    words = _every_occurrence(pieces)
    tokenizer = Tokenizer(models.BPE())
    batches = iter(lambda: list(islice(words, lesson.options["batch_size"])), [])
    tokenizer.train_from_iterator(batches, trainer)
    trained = spec_of(tokenizer)["model"]
    return {"vocab": trained["vocab"], "merges": trained["merges"]}


def _every_occurrence(pieces: Pieces) -> Iterator[str]:
    shown = byte_alphabet()
    for piece, count in zip(pieces.distinct.to_pylist(), pieces.counts.tolist(), strict=True):
        word = piece.decode("latin-1").translate(shown) if pieces.are_bytes else piece
        yield from repeat(word, count)


def _stands_alone(design: Json) -> Callable[[str], bool]:
    """To BERT, a Chinese character or a comma is a word, and so needs no piece with ##."""
    if not any(part["type"] == "BertPreTokenizer" for part in parts(design["pre_tokenizer"])):
        return lambda _: False
    tokenizer = Tokenizer.from_str(json.dumps(design))
    normalize = tokenizer.normalizer.normalize_str if tokenizer.normalizer else str
    split = tokenizer.pre_tokenizer.pre_tokenize_str
    return lambda character: len(split(normalize(f"a{character}a"))) == 3
