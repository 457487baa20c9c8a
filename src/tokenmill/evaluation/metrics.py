"""Counts over a set, and the metrics that follow from them."""

from collections import Counter
from collections.abc import Callable, Mapping
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tokenmill.corpus.parquet import Documents
from tokenmill.engines.encoded import as_texts, byte_offsets, bytes_of
from tokenmill.evaluation.segmenter import Segmenter
from tokenmill.evaluation.words import code_points, count_unspaced, passages
from tokenmill.store.records import Record

RENYI_ORDER = 2.5
_RESAMPLES = 1000
_GROUPS = 4096
"""Documents are resampled in groups chosen by hash, so any order or size of set costs the same."""
_MOST_UNSPACED = 0.25
_WORDS_KEPT = 250_000
_IDS_AT_ONCE = 1 << 22


class Isolated:
    """Counts over words that are each encoded alone."""

    def __init__(self, segmenter: Segmenter) -> None:
        self._segmenter = segmenter
        self._words = self._tokens = self._continued = 0

    def add(self, words: Mapping[str, int]) -> None:
        lens = self._segmenter.encode(as_texts(list(words))).lens
        counts = np.fromiter(words.values(), np.int64)
        self._words += int(counts.sum())
        self._tokens += int(counts @ lens)
        self._continued += int(counts[lens > 1].sum())

    def metrics(self) -> Record:
        return {
            "isolated_words": self._words,
            "isolated_fertility": _ratio(self._tokens, self._words),
            "isolated_continued_words": _ratio(self._continued, self._words),
        }


class Tally:
    def __init__(self, segmenter: Segmenter, *takers: Callable[[Mapping[str, int]], None]) -> None:
        """The takers are given the counts of the set's words, some at a time."""
        self._segmenter, self._takers = segmenter, takers
        self._words: Counter[str] = Counter()
        self.ids: Counter[int] = Counter()
        self.lengths: Counter[int] = Counter()
        """Documents, by their number of tokens."""
        self._groups = np.zeros((_GROUPS, 2), np.int64)
        self._characters = self._bytes = self._unspaced = self._continued = self._restored = 0

    def add(self, documents: Documents) -> None:
        if not len(texts := documents.texts):
            return
        encoded, continued, restored = self._segmenter.measure(texts)
        self._continued += continued
        self._restored += restored
        for start in range(0, len(encoded.ids), _IDS_AT_ONCE):
            counts = np.bincount(encoded.ids[start : start + _IDS_AT_ONCE])
            used = np.flatnonzero(counts)
            self.ids.update(dict(zip(used.tolist(), counts[used].tolist(), strict=True)))
        self.lengths.update(encoded.lens.tolist())
        data, offsets = bytes_of(texts), byte_offsets(texts) - byte_offsets(texts)[0]
        self._bytes += len(data)
        for start, end in passages(data):
            points = code_points(str(data[start:end], "utf-8"))
            self._characters += len(points)
            self._unspaced += count_unspaced(points)
        words = [self._count_words(data[start:end]) for start, end in pairwise(offsets.tolist())]
        groups = documents.digests[:, 1] % _GROUPS
        np.add.at(self._groups, groups, np.stack([encoded.lens, words], axis=1))

    def _count_words(self, document: memoryview) -> int:
        total = 0
        for start, end in passages(document):
            words = str(document[start:end], "utf-8").split()
            total += len(words)
            self._words.update(words)
            if len(self._words) > _WORDS_KEPT:
                self.hand_words_over()
        return total

    def hand_words_over(self) -> None:
        """Call it after the last documents."""
        for take in self._takers:
            take(self._words)
        self._words = Counter()

    @property
    def has_words(self) -> bool:
        return self._unspaced <= _MOST_UNSPACED * self._characters

    def metrics(self, vocab_size: int) -> Record:
        documents, tokens = self.lengths.total(), self.ids.total()
        words = int(self._groups[:, 1].sum())
        unknown, vocabulary = self._segmenter.unknown, self._segmenter.vocabulary
        partial = sum(count for number, count in self.ids.items() if vocabulary.is_partial(number))
        return {
            "vocab_size": vocab_size,
            "documents": documents,
            "words": words,
            "characters": self._characters,
            "bytes": self._bytes,
            "tokens": tokens,
            "word_metrics_apply": self.has_words,
            "fertility": _ratio(tokens, words),
            "fertility_interval": bootstrap_interval(self._groups[self._groups[:, 1] > 0]),
            "continued_words": _ratio(self._continued, words),
            "bytes_per_token": _ratio(self._bytes, tokens),
            "characters_per_token": _ratio(self._characters, tokens),
            "unknown_rate": _ratio(0 if unknown is None else self.ids[unknown], tokens),
            "partial_character_rate": _ratio(partial, tokens),
            "round_trip": _ratio(self._restored, documents),
            "vocabulary_use": _ratio(len(self.ids), vocab_size),
            "renyi_efficiency": renyi_efficiency(sorted(self.ids.values()), vocab_size),
        }


def renyi_efficiency(counts: list[int], vocab_size: int) -> float:
    if len(counts) < 2:
        return 0.0
    shares = np.array(counts) / sum(counts)
    entropy = np.log(np.sum(shares**RENYI_ORDER)) / (1 - RENYI_ORDER)
    return round(float(entropy / np.log(vocab_size)), 10)  # Processors differ in the last digits.


def bootstrap_interval(groups: NDArray[np.int64]) -> list[float] | None:
    """The 95% percentile interval of tokens over words. Each row is a group's tokens and words."""
    if len(groups) < 2:
        return None
    random = np.random.RandomState(0)  # Its stream is the same in every version of numpy.
    draws = random.randint(len(groups), size=(_RESAMPLES, len(groups)), dtype=np.int16)
    tokens, words = groups.T.copy()
    ratios = [tokens[drawn].sum() / words[drawn].sum() for drawn in draws]
    return [round(float(end), 10) for end in np.percentile(ratios, [2.5, 97.5])]


def _ratio(part: int, whole: int) -> float:
    return part / whole if whole else 0.0
