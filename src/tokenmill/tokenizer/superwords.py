"""Trains a vocabulary with superwords, from the counts of phrases.

The first stage is ordinary BPE on the words of the phrases. The second encodes the phrases with
those merges, and goes on merging. Nearly every phrase is distinct, so the counts are about as large
as the text. They are read a shard at a time, once for each stage.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.tokenizer.export_formats import piece_bytes
from tokenmill.tokenizer.merge_loop import MAX_CELLS, Limits, Text, merge_pairs
from tokenmill.tokenizer.merges import train_merges
from tokenmill.tokenizer.phrase_encoder import PhraseEncoder
from tokenmill.tokenizer.piece_counts import LONGEST_PIECE, PieceCounts, bytes_of
from tokenmill.tokenizer.pipeline import Json
from tokenmill.tokenizer.scanner import O200K, Scanner
from tokenmill.tokenizer.string_counter import StringCounter
from tokenmill.tokenizer.training_data import TrainingData

Ints = NDArray[np.int64]

MAX_TOKENS = 1 << 25
"""The most tokens of text that the second stage holds. This bounds its memory."""
_SLICE_BYTES = 1 << 22


def train_superwords(data: TrainingData) -> Json:
    """Return the fields `vocab` and `merges` of the model."""
    data.require_room(256)
    point = data.options["transition_point"]
    transition = round(point * data.vocab_size if point <= 1 else point)
    transition = max(transition, len(data.reserved) + 256)
    model = train_merges(replace(data, vocab_size=transition, counts=lambda: _word_counts(data)))
    pieces = sorted(model["vocab"], key=model["vocab"].get)
    if len(pieces) == data.vocab_size:
        return model

    specials = len(data.reserved)
    limits = Limits(
        [*(token.encode() for token in pieces[:specials]), *map(piece_bytes, pieces[specials:])],
        data.options["max_token_length"] or LONGEST_PIECE,
        data.options["max_token_words"],
        specials,
    )
    text, stride = _encoded_sample(data, PhraseEncoder(model))
    min_count = -(-data.options["min_frequency"] // stride)
    rows = merge_pairs(text, pieces, "", data.vocab_size, min_count, MAX_CELLS, limits)
    merges = list(model["merges"])
    for left, right, _ in rows.tolist():
        merges.append([pieces[left], pieces[right]])
        pieces.append(pieces[left] + pieces[right])
    return {"vocab": {piece: number for number, piece in enumerate(pieces)}, "merges": merges}


def _phrase_counts(data: TrainingData) -> Iterator[PieceCounts]:
    """Yield the counts of each shard, in slices of a few megabytes."""
    for read in data.shard_counts:
        shard = read()
        starts = bytes_of(shard.distinct)[1][:-1]
        cuts = np.flatnonzero(np.diff(starts // _SLICE_BYTES, prepend=-1)).tolist()
        for start, end in pairwise([*cuts, len(starts)]):
            yield PieceCounts(shard.distinct[start:end], shard.counts[start:end])


def _word_counts(data: TrainingData) -> PieceCounts:
    """Return the counts of the pieces that o200k's pattern splits the phrases into."""
    counter = StringCounter()
    for phrases in _phrase_counts(data):
        text, bounds = bytes_of(phrases.distinct)
        words = Scanner(O200K).split(text, bounds, LONGEST_PIECE)
        counter.add(text, words, np.repeat(phrases.counts, np.diff(np.searchsorted(words, bounds))))
    return PieceCounts.from_counter(counter, pa.large_binary())


class _Sampler:
    """Keeps every `stride`-th occurrence of the phrases whose counts it is given."""

    def __init__(self, stride: int) -> None:
        self.stride, self._seen = stride, 0

    def counts(self, counts: Ints) -> Ints:
        totals = self._seen + np.concatenate([[0], np.cumsum(counts)])
        self._seen = int(totals[-1])
        return np.diff(totals // self.stride)


@dataclass(frozen=True)
class _Encoded:
    """Phrases as lists of ids, and how often each occurs."""

    ids: pa.LargeListArray
    counts: Ints

    def where(self, kept: NDArray[np.bool_]) -> "_Encoded":
        return _Encoded(self.ids.filter(kept), self.counts[kept])

    def sampled(self, sampler: _Sampler) -> "_Encoded":
        counts = sampler.counts(self.counts)
        return _Encoded(self.ids, counts).where(counts > 0)


def _encoded_sample(data: TrainingData, encoder: PhraseEncoder) -> tuple[Text, int]:
    """Return at most MAX_TOKENS tokens of phrases, and n if those are every n-th phrase."""
    parts: list[_Encoded] = []
    sampler = _Sampler(1)
    for phrases in _phrase_counts(data):
        counts = sampler.counts(phrases.counts)
        part = _Encoded(encoder.encode(phrases.distinct.filter(counts > 0)), counts[counts > 0])
        parts.append(part.where(np.diff(part.ids.offsets.to_numpy()) > 1))
        while sum(len(part.ids.values) for part in parts) > MAX_TOKENS:
            sampler, half = _Sampler(2 * sampler.stride), _Sampler(2)
            parts = [part.sampled(half) for part in parts]

    gap, size = data.vocab_size, 1
    cells = np.full(1 + sum(len(p.ids.values) + len(p.ids) for p in parts), gap, np.int32)
    ends, weights = [np.ones(1, np.int64)], [np.zeros(1, np.int64)]
    for part in parts:
        order = np.argsort(-part.counts, kind="stable")
        ids, counts = part.ids.take(order), part.counts[order]
        offsets = ids.offsets.to_numpy()[1:]
        with_gaps = np.insert(ids.values.to_numpy(), offsets, gap)
        cells[size : size + len(with_gaps)] = with_gaps
        lasts = np.flatnonzero(np.diff(counts, append=0))
        ends.append(size + offsets[lasts] + lasts + 1)
        weights.append(counts[lasts])
        size += len(with_gaps)
    return Text(cells, np.concatenate(ends), np.concatenate(weights)), sampler.stride
