"""Measures what one tokenizer does to a sample of one set."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np
import regex
from fontTools import unicodedata
from numpy.typing import NDArray

from tokenmill.engines.encoded import as_texts
from tokenmill.engines.reference import Reference
from tokenmill.engines.text_loss import find_split_marks
from tokenmill.evaluation.costs.steps import DearWord, Figures
from tokenmill.evaluation.vocabulary import Vocabulary

_JAPANESE = ("Han", "Hiragana", "Katakana")
_RARE_SCRIPT = 0.05
_SHARED_SCRIPTS = ("Zyyy", "Zinh", "Zzzz")
_DEAR_WORDS = 5
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}\p{Cf}]*")
_LONGEST_WORD = 60


class Meter:
    """Measures one tokenizer on any number of samples."""

    def __init__(self, reference: Reference, vocabulary: Vocabulary) -> None:
        self._reference, self._size = reference, len(vocabulary.pieces)
        self._tokens_by_scripts: Counter[frozenset[str | None]] = Counter()
        self._single_bytes = []
        special = {*reference.definition.forbidden, reference.definition.unknown}
        for id_ in vocabulary.pieces:
            token = vocabulary.token_bytes(id_)
            if len(token) == 1 and not token.isascii():
                self._single_bytes.append(id_)
            elif id_ not in special:
                self._tokens_by_scripts[frozenset(map(_script, token.decode(errors="ignore")))] += 1

    def measure(self, texts: Sequence[str]) -> Figures:
        reference, scripts = self._reference, _main_scripts(texts)
        encoded, spans = reference.with_spans(as_texts(texts))
        in_script = sum(n for used, n in self._tokens_by_scripts.items() if used & set(scripts))
        size = sum(len(text.encode()) for text in texts)
        pieces = sum(len(reference.word_spans(reference.normalize(text))) for text in texts)
        return Figures(
            scripts=scripts,
            script_tokens=in_script,
            script_share=in_script / self._size,
            sampled_bytes=size,
            sampled_words=sum(len(text.split()) for text in texts),
            sampled_tokens=len(encoded.ids),
            single_byte_share=int(np.isin(encoded.ids, self._single_bytes).sum()) / (size or 1),
            floor_tokens=pieces or None,
            split_marks=find_split_marks(reference, texts).counts["split"].total(),
            dearest_words=_dearest_words(texts, np.split(spans, encoded.offsets[1:-1])),
        )


@cache
def _script(character: str) -> str | None:
    """Return the script of a letter or a mark, and None for any other character."""
    code = unicodedata.script(character)
    if code in _SHARED_SCRIPTS or unicodedata.category(character)[0] not in "LM":
        return None
    return str(unicodedata.script_name(code))


def _main_scripts(texts: Sequence[str]) -> list[str]:
    """Return the script with the most letters, or those that Japanese writes together.

    Latin names in Hindi text must not make an English vocabulary count as Hindi's.
    """
    letters = Counter(filter(None, map(_script, "".join(texts))))
    main = [name for name, _ in letters.most_common(1)]
    if main and main[0] in _JAPANESE:
        return [name for name in _JAPANESE if letters[name] >= _RARE_SCRIPT * letters[main[0]]]
    return main


def _dearest_words(texts: Sequence[str], spans: Sequence[NDArray[np.int64]]) -> list[DearWord]:
    """Return the repeated words that would save the most tokens if each were one token."""
    occurrences: Counter[str] = Counter()
    tokens: Counter[str] = Counter()
    for text, own in zip(texts, spans, strict=False):
        words = [word for word in _WORD.finditer(text) if len(word[0]) <= _LONGEST_WORD]
        starts, ends = np.sort(own[own[:, 1] > own[:, 0]], axis=0).T
        begun = np.searchsorted(starts, [word.end() for word in words], side="left")
        over = np.searchsorted(ends, [word.start() for word in words], side="right")
        for word, count in zip(words, (begun - over).tolist(), strict=True):
            occurrences[word[0]] += 1
            tokens[word[0]] += count
    dear = [word for word, n in occurrences.items() if tokens[word] > n > 1]
    dear.sort(key=lambda word: (occurrences[word] - tokens[word], word))
    return [
        DearWord(word=word, occurrences=occurrences[word], tokens=tokens[word])
        for word in dear[:_DEAR_WORDS]
    ]
