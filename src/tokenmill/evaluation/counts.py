"""The worker's side of scoring: counts a set's documents, and picks the report's examples."""

import heapq
import math
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow.compute as pc
import regex
from numpy.typing import NDArray
from pydantic import BaseModel

from tokenmill.corpus.shards import Documents
from tokenmill.engines.encoded import Encoded, Texts, as_texts, bytes_of, in_batches
from tokenmill.evaluation.metrics import METRICS, TextBatch, Totals
from tokenmill.evaluation.segmenter import MeasuredBatch, Segmenter, Spans
from tokenmill.evaluation.words import WordCounter, code_points
from tokenmill.execution.subprocesses import map_in_threads
from tokenmill.store.records import Record

_RESAMPLES = 1000
GROUPS = 4096
"""Documents are resampled in groups chosen by hash, so a set's order and size do not matter."""
_MAX_UNSPACED = 0.25
_WORDS_KEPT = 250_000
_ISOLATED_BYTES = 1 << 19
_TOTALS_IN_A_SCORE = (
    "vocab_size",
    "documents",
    "words",
    "characters",
    "bytes",
    "tokens",
    "isolated_words",
)
SAMPLES = 3
_SAMPLE_CHARACTERS = 160
_FREQUENT_WORDS = 1000
_SPLIT_WORDS = 7
_LONGEST_WORD = 60
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}\p{Cf}]*")


class SetCounter:
    """Counts one set. Call `add` with its documents, and then `finish`."""

    def __init__(
        self,
        segmenter: Segmenter,
        vocab_size: int,
        metrics: Sequence[str],
        own_words: Mapping[str, int],
        threads: int,
    ) -> None:
        """Start with no documents.

        Args:
            segmenter: The tokenizer to score.
            vocab_size: The size of its vocabulary.
            metrics: The names of the metrics to compute.
            own_words: The words for the isolated metrics. If empty, the text's words are used.
            threads: How many batches are encoded at once.
        """
        self._segmenter, self._threads = segmenter, threads
        self._counts: dict[str, Counter[Any]] = {name: Counter() for name in metrics}
        self._words, self.bare_words = WordCounter(), BareWords()
        self._counting_words = threading.Lock()
        self._ids = np.zeros(0, np.int64)
        self._groups = np.zeros((GROUPS, 2), np.int64)
        self._has_own_words = bool(own_words)
        self.totals = Totals(vocab_size)
        self.lengths: Counter[int] = Counter()
        """How many documents have each number of tokens."""
        self._add_isolated(as_texts(list(own_words)), np.fromiter(own_words.values(), np.int64))

    @property
    def has_words(self) -> bool:
        """Whether the set is in a script that puts spaces between words."""
        return self._words.unspaced <= _MAX_UNSPACED * self._words.characters

    def add(self, batches: Iterable[Documents]) -> None:
        """Encode and count the documents."""
        measured = map_in_threads(
            self._measure, filter(len, batches), self._threads, ahead=self._threads
        )
        with closing(measured):
            for documents, batch, words in measured:
                self._add_batch(documents, batch, words)

    def _measure(self, documents: Documents) -> tuple[Documents, MeasuredBatch, NDArray[np.int64]]:
        """Return a batch with its ids, and each text's number of words. Threads call this."""
        measured = self._segmenter.measure(documents.texts)
        with self._counting_words:
            words = self._words.add_texts(documents.texts)
            if self._words.distinct > _WORDS_KEPT:
                self._flush_words()
        return documents, measured, words

    def _add_batch(
        self, documents: Documents, batch: MeasuredBatch, words: NDArray[np.int64]
    ) -> None:
        from tokenmill.evaluation.word_kernels import count_ids

        totals, texts, (encoded, continued, restored) = self.totals, documents.texts, batch
        totals.continued_words += continued
        totals.round_trips += restored
        if (room := int(encoded.ids.max(initial=0)) + 1 - len(self._ids)) > 0:
            self._ids = np.pad(self._ids, (0, room))
        count_ids(np.ascontiguousarray(encoded.ids), self._ids)
        self.lengths.update(encoded.lens.tolist())
        totals.bytes += len(bytes_of(texts))
        groups = documents.digests[:, 1] % GROUPS
        np.add.at(self._groups, groups, np.stack([encoded.lens, words], axis=1))
        self._add_metric_counts(texts, encoded)

    def finish(self) -> Record:
        """Return the fields of the score that follow from the counts."""
        self._flush_words()
        totals, unknown = self.totals, self._segmenter.unknown
        used = np.flatnonzero(self._ids)
        totals.ids = Counter(dict(zip(used.tolist(), self._ids[used].tolist(), strict=True)))
        totals.characters = self._words.characters
        is_partial = self._segmenter.vocabulary.is_partial
        totals.documents, totals.tokens = self.lengths.total(), totals.ids.total()
        totals.words = int(self._groups[:, 1].sum())
        totals.unknown_tokens = 0 if unknown is None else totals.ids[unknown]
        totals.partial_tokens = sum(count for id_, count in totals.ids.items() if is_partial(id_))
        return {
            **{name: getattr(totals, name) for name in _TOTALS_IN_A_SCORE},
            "word_metrics_apply": self.has_words,
            "fertility_interval": bootstrap_interval(self._groups[self._groups[:, 1] > 0]),
            **{name: self._compute(name) for name in self._counts},
        }

    def _add_metric_counts(self, texts: Texts, encoded: Encoded) -> None:
        functions = {name: count for name in self._counts if (count := METRICS[name].count)}
        if not functions:
            return
        read_only = replace(encoded, ids=encoded.ids.view())
        read_only.ids.flags.writeable = False
        ids = tuple(read_only[index] for index in range(len(texts)))
        batch = TextBatch(tuple(texts.to_pylist()), ids, self._segmenter.vocabulary.token_bytes)
        for name, count in functions.items():
            with METRICS.plugin_errors(name):
                self._counts[name].update({**count(batch)})  # Only a mapping is accepted.

    def _compute(self, name: str) -> float | None:
        totals = replace(self.totals, ids=self.totals.ids.copy(), counts=self._counts[name])
        with METRICS.plugin_errors(name):
            value = METRICS[name].compute(totals)
            if value is not None and not math.isfinite(value):
                raise ValueError(f"compute returned {value}, and not a finite number or None")
        return None if value is None else float(value)

    def _flush_words(self) -> None:
        words, counts = self._words.totals()
        self._words.forget_words()
        self.bare_words.add(words, counts)
        if not self._has_own_words:
            self._add_isolated(words, counts)

    def _add_isolated(self, words: Texts, counts: NDArray[np.int64]) -> None:
        batches = in_batches(words, _ISOLATED_BYTES)
        lens = Encoded.joined(
            [*map_in_threads(self._segmenter.encode, batches, self._threads)]
        ).lens
        self.totals.isolated_words += int(counts.sum())
        self.totals.isolated_tokens += int(counts @ lens)
        self.totals.isolated_continued_words += int(counts[lens > 1].sum())


def bootstrap_interval(groups: NDArray[np.int64]) -> list[float] | None:
    """Return the 95% interval of tokens per word. Each row has one group's tokens and words."""
    if len(groups) < 2:
        return None
    return [round(float(end), 10) for end in np.percentile(resampled_ratios(groups), [2.5, 97.5])]


def resampled_ratios(groups: NDArray[Any]) -> list[float]:
    """Return the first column's sum over the second's, for each bootstrap sample of the rows.

    The samples depend only on the number of rows, so two tokenizers' values on a set are paired.
    """
    random = np.random.RandomState(0)  # Its stream is the same in every version of numpy.
    draws = random.randint(len(groups), size=(_RESAMPLES, len(groups)), dtype=np.int16)
    above, below = groups.T.copy()
    return [above[drawn].sum() / below[drawn].sum() for drawn in draws]


class TokenGroup(BaseModel):
    """Complete graphemes, with their tokens: several, if a token ends inside a grapheme."""

    text: str
    pieces: list[str]
    unknown: bool = False


class TokenizedText(BaseModel):
    """A text with its token boundaries."""

    stretches: list[TokenGroup]
    occurrences: int = 1

    @property
    def tokens(self) -> int:
        return sum(len(group.pieces) for group in self.stretches)


class Examples(BaseModel):
    """The examples that the report shows for one tokenizer on one set."""

    format: int = 1
    samples: list[TokenizedText]
    split_words: list[TokenizedText]
    lengths: list[int]
    """The 5th, 25th, 50th, 75th and 95th percentile of tokens in a document."""
    used: list[int]
    """The ids that occur in the set."""


class BareWords:
    """Counts words of letters, without the punctuation around them."""

    def __init__(self) -> None:
        self._words = WordCounter()

    def add(self, words: Texts, counts: NDArray[np.int64]) -> None:
        used = np.flatnonzero(np.bincount(code_points(str(bytes_of(words), "utf-8"))))
        signs = "".join(regex.findall(r"\p{P}", "".join(map(chr, used.tolist()))))
        bare = pc.utf8_trim(words, signs)
        short = pc.utf8_length(bare).to_numpy() <= _LONGEST_WORD
        self._words.add_words(bare.filter(short), counts[short])

    def most_frequent(self, number: int) -> dict[str, int]:
        """Return this many words with their counts, by count and then in alphabetical order."""
        words, counts = self._words.totals()
        found: list[tuple[int, str]] = []
        for index in np.argsort(-counts):
            if len(found) >= number and -counts[index] > found[-1][0]:
                break
            if _WORD.fullmatch(word := words[index].as_py()):
                found.append((-int(counts[index]), word))
        return {word: -count for count, word in heapq.nsmallest(number, found)}


def examples_of(texts: Sequence[str], counter: SetCounter, segmenter: Segmenter) -> Examples:
    """Return the examples for a set whose first documents are `texts`."""
    lengths = np.repeat(list(counter.lengths), list(counter.lengths.values()))
    return Examples(
        samples=samples_of([text.lstrip() for text in texts], segmenter),
        split_words=_most_split(counter.bare_words, segmenter) if counter.has_words else [],
        lengths=np.percentile(lengths, [5, 25, 50, 75, 95], method="nearest").tolist(),
        used=sorted(counter.totals.ids),
    )


def samples_of(texts: Sequence[str], segmenter: Segmenter) -> list[TokenizedText]:
    """Return the start of each text, with its tokens."""
    return list(_tokenize([_start_of(text) for text in texts], segmenter))


def _start_of(text: str) -> str:
    text = text.rstrip()
    if len(text) <= _SAMPLE_CHARACTERS:
        return text
    graphemes = regex.findall(r"\X", text[: _SAMPLE_CHARACTERS + 1])
    head = "".join(graphemes[:-1] or graphemes)
    cut = head.rfind(" ", _SAMPLE_CHARACTERS // 2)
    return head[:cut] if cut > 0 else head


def _most_split(bare: BareWords, segmenter: Segmenter) -> list[TokenizedText]:
    """Return the frequent words with the most tokens. Each is encoded after a space."""
    words = bare.most_frequent(_FREQUENT_WORDS)
    lens = segmenter.encode(as_texts([f" {word}" for word in words])).lens.tolist()
    split = {word: tokens for word, tokens in zip(words, lens, strict=True) if tokens > 1}
    worst = sorted(split, key=lambda word: (words[word] < 2, -split[word]))[:_SPLIT_WORDS]
    tokenized = zip(worst, _tokenize([f" {word}" for word in worst], segmenter), strict=True)
    return [
        TokenizedText(stretches=text.stretches, occurrences=words[word]) for word, text in tokenized
    ]


def _tokenize(texts: list[str], segmenter: Segmenter) -> Iterator[TokenizedText]:
    for text, (ids, spans) in zip(texts, segmenter.segment(as_texts(texts)), strict=True):
        yield TokenizedText(stretches=list(_token_groups(text, ids, spans, segmenter)))


def _token_groups(
    text: str, ids: list[int], spans: Spans, segmenter: Segmenter
) -> Iterator[TokenGroup]:
    """Split a text at token boundaries, but not inside a grapheme, which would be unreadable."""
    edges = [grapheme.start() for grapheme in regex.finditer(r"\X", text)] + [len(text)]
    starts = [edges[i - 1] for i in np.searchsorted(edges, spans[:, 0], side="right")]
    ends = [edges[i] for i in np.searchsorted(edges, np.maximum.accumulate(spans[:, 1]))]
    firsts = [i for i in range(len(ids)) if i == 0 or starts[i] >= ends[i - 1]]
    done = 0
    for first, stop in pairwise([*firsts, len(ids)]):
        if starts[first] > done:
            yield TokenGroup(text=text[done : starts[first]], pieces=[])
        done = ends[stop - 1]
        yield TokenGroup(
            text=text[starts[first] : done],
            pieces=[segmenter.vocabulary.readable(id_) for id_ in ids[first:stop]],
            unknown=segmenter.unknown in ids[first:stop],
        )
    if done < len(text):
        yield TokenGroup(text=text[done:], pieces=[])
