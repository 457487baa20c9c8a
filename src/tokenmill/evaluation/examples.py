"""What the report shows of one tokenizer on one set, beside the figures."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
import regex
from pydantic import BaseModel

from tokenmill.engines.encoded import as_texts
from tokenmill.evaluation.metrics import Tally
from tokenmill.evaluation.segmenter import Segmenter, Spans

SAMPLES = 3
_SAMPLE_CHARACTERS = 160
_FREQUENT_WORDS = 1000
_SPLIT_WORDS = 7
_WORD = regex.compile(r"\p{P}*(\p{L}[\p{L}\p{M}\p{Cf}]{0,59})\p{P}*")


class Stretch(BaseModel):
    """Whole letters, with the tokens that cover them: several, if they part inside a letter."""

    text: str
    pieces: list[str]
    unknown: bool = False


class Marked(BaseModel):
    stretches: list[Stretch]
    occurrences: int = 1

    @property
    def tokens(self) -> int:
        return sum(len(stretch.pieces) for stretch in self.stretches)


class Examples(BaseModel):
    format: int = 1
    samples: list[Marked]
    split_words: list[Marked]
    lengths: list[int]
    """The 5th, 25th, 50th, 75th and 95th percentile of tokens in a document."""
    used: list[int]


class BareWords(Counter[str]):
    """Words of letters, without the punctuation round them."""

    def add(self, counts: Mapping[str, int]) -> None:
        for word, count in counts.items():
            if bare := _WORD.fullmatch(word):
                self[bare[1]] += count


def examples_of(
    texts: Sequence[str], tally: Tally, words: BareWords, segmenter: Segmenter
) -> Examples:
    lengths = np.repeat(list(tally.lengths), list(tally.lengths.values()))
    return Examples(
        samples=list(_marked([_opening(text) for text in texts], segmenter)),
        split_words=_most_split(words, segmenter) if tally.has_words else [],
        lengths=np.percentile(lengths, [5, 25, 50, 75, 95], method="nearest").tolist(),
        used=sorted(tally.ids),
    )


def _opening(text: str) -> str:
    text = text.strip()
    if len(text) <= _SAMPLE_CHARACTERS:
        return text
    letters = regex.findall(r"\X", text[: _SAMPLE_CHARACTERS + 1])
    head = "".join(letters[:-1] or letters)
    cut = head.rfind(" ", _SAMPLE_CHARACTERS // 2)
    return head[:cut] if cut > 0 else head


def _most_split(words: BareWords, segmenter: Segmenter) -> list[Marked]:
    """Each word is encoded after a space, as it is in running text."""
    frequent = heapq.nsmallest(_FREQUENT_WORDS, words, key=lambda word: (-words[word], word))
    lens = segmenter.encode(as_texts([f" {word}" for word in frequent])).lens.tolist()
    split = {word: tokens for word, tokens in zip(frequent, lens, strict=True) if tokens > 1}
    worst = sorted(split, key=lambda word: (words[word] < 2, -split[word]))[:_SPLIT_WORDS]
    marked = zip(worst, _marked([f" {word}" for word in worst], segmenter), strict=True)
    return [Marked(stretches=one.stretches, occurrences=words[word]) for word, one in marked]


def _marked(texts: list[str], segmenter: Segmenter) -> Iterator[Marked]:
    for text, (ids, spans) in zip(texts, segmenter.segment(as_texts(texts)), strict=True):
        yield Marked(stretches=list(_stretches(text, ids, spans, segmenter)))


def _stretches(text: str, ids: list[int], spans: Spans, segmenter: Segmenter) -> Iterator[Stretch]:
    """A vowel sign or a conjunct that is cut from its letter cannot be read, so cuts avoid them."""
    edges = [letter.start() for letter in regex.finditer(r"\X", text)] + [len(text)]
    starts = [edges[i - 1] for i in np.searchsorted(edges, spans[:, 0], side="right")]
    ends = [edges[i] for i in np.searchsorted(edges, np.maximum.accumulate(spans[:, 1]))]
    firsts = [i for i in range(len(ids)) if i == 0 or starts[i] >= ends[i - 1]]
    done = 0
    for first, stop in pairwise([*firsts, len(ids)]):
        if starts[first] > done:
            yield Stretch(text=text[done : starts[first]], pieces=[])
        done = ends[stop - 1]
        yield Stretch(
            text=text[starts[first] : done],
            pieces=[segmenter.vocabulary.readable(number) for number in ids[first:stop]],
            unknown=segmenter.unknown in ids[first:stop],
        )
    if done < len(text):
        yield Stretch(text=text[done:], pieces=[])
