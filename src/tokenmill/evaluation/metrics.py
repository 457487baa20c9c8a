"""Counts over a set, and the metrics that follow from them."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from tokenmill.corpus.parquet import Documents
from tokenmill.engines.encoded import as_texts
from tokenmill.evaluation.segmenter import Segmenter
from tokenmill.evaluation.words import code_points, count_unspaced, tokens_over_each_word
from tokenmill.store.records import Record

RENYI_ORDER = 2.5
_RESAMPLES = 1000
_GROUPS = 4096
"""Documents are resampled in groups chosen by hash, so any order or size of set costs the same."""
_MOST_UNSPACED = 0.25


class Tally:
    def __init__(self, segmenter: Segmenter) -> None:
        self._segmenter = segmenter
        self.words: Counter[str] = Counter()
        self.ids: Counter[int] = Counter()
        self.lengths: Counter[int] = Counter()
        """Documents, by their number of tokens."""
        self._groups = np.zeros((_GROUPS, 2), np.int64)
        self._characters = self._bytes = self._unspaced = self._continued = self._restored = 0

    def add(self, documents: Documents) -> None:
        segmented = self._segmenter.segment(documents.texts)
        groups = (documents.digests[:, 1] % _GROUPS).tolist()
        texts = documents.texts.to_pylist()
        for text, (ids, spans), group in zip(texts, segmented, groups, strict=True):
            points = code_points(text)
            overlaps = tokens_over_each_word(points, spans)
            self.words.update(text.split())
            self.ids.update(ids)
            self.lengths[len(ids)] += 1
            self._groups[group] += len(ids), len(overlaps)
            self._characters += len(text)
            self._bytes += len(text.encode())
            self._unspaced += count_unspaced(points)
            self._continued += int(np.count_nonzero(overlaps > 1))
            self._restored += self._segmenter.decode(ids) == text

    @property
    def has_words(self) -> bool:
        return self._unspaced <= _MOST_UNSPACED * self._characters

    def metrics(self, vocab_size: int) -> Record:
        documents, words, tokens = self.lengths.total(), self.words.total(), self.ids.total()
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


def isolated_metrics(words: Mapping[str, int], segmenter: Segmenter) -> Record:
    lens = segmenter.encode(as_texts(list(words))).lens
    counts = np.fromiter(words.values(), np.int64)
    total = int(counts.sum())
    return {
        "isolated_words": total,
        "isolated_fertility": _ratio(int(counts @ lens), total),
        "isolated_continued_words": _ratio(int(counts[lens > 1].sum()), total),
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
