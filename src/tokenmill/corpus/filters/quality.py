"""The `quality` filter: rules that tell prose from menus, lists, spam and boilerplate."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from tokenmill.corpus.filters import DocumentBatch, Drop, Filter, PreparedFilter, Verdict
from tokenmill.corpus.filters.spread import SHARES, Measure, spreads_of
from tokenmill.execution.run import Run
from tokenmill.recipe import Source
from tokenmill.recipe.filters import FilterSettings, QualitySettings

_VERSION = 2
_COUNTS = tuple(n * 10**power for power in range(6) for n in (1, 2, 3, 5))
_LENGTHS = (*range(1, 15), 16, 18, 20, 25, 30)
_RATES = tuple(n / 50 for n in range(1, 16))


class _Rule(NamedTuple):
    reason: str
    setting: str
    """The setting that holds the rule's bound. Without `min_` or `max_`, it names the measure."""
    finding: str
    edges: Sequence[float] = SHARES
    """The edges of its histogram."""


_RULES = (
    _Rule("too_short", "min_characters", "{:g} characters", _COUNTS),
    _Rule("too_short", "min_words", "{:g} words", _COUNTS),
    _Rule("too_long", "max_words", "{:,.0f} words", _COUNTS),
    _Rule("word_length", "min_word_length", "words of {:.1f} characters", _LENGTHS),
    _Rule("word_length", "max_word_length", "words of {:.1f} characters", _LENGTHS),
    _Rule("symbols", "max_symbols", "{:.2f} hash signs or ellipses a word", _RATES),
    _Rule("few_letters", "min_letters", "{:.0%} letters"),
    _Rule("bullet_lines", "max_bullet_lines", "{:.0%} of the lines start with a bullet"),
    _Rule("ellipsis_lines", "max_ellipsis_lines", "{:.0%} of the lines end in an ellipsis"),
    _Rule("repeated_paragraphs", "max_repeated_paragraphs", "{:.0%} in repeated paragraphs"),
    _Rule("repeated_lines", "max_repeated_lines", "{:.0%} in repeated lines"),
    _Rule("frequent_ngram", "max_frequent_ngram", "{:.0%} in one run of words"),
    _Rule("repeated_ngrams", "max_repeated_ngrams", "{:.0%} in repeated runs of words"),
    _Rule("no_sentences", "max_unpunctuated_words", "{:,.0f} words, and no sentence ends", _COUNTS),
    _Rule("no_sentences", "max_sentence_words", "{:,.0f} words a sentence", _COUNTS),
    _Rule("boilerplate", "max_boilerplate", "{:.0%} in boilerplate"),
)


def _prepare(entry: FilterSettings, source: Source, label: str, run: Run) -> PreparedFilter:
    versions = {"version": _VERSION, "unicode": unicodedata.unidata_version}
    return PreparedFilter("quality", entry.value, entry.value.model_dump(mode="json") | versions)


def _apply(batch: DocumentBatch, settings: QualitySettings) -> list[Verdict]:
    from tokenmill.corpus.filters.measures import measure

    found = measure(batch.texts, settings.boilerplate_phrases, settings.banned_phrases)
    verdicts: list[Verdict] = [True] * len(batch)
    for index in found["banned"].nonzero()[0].tolist():
        verdicts[index] = Drop("boilerplate", "has one of banned_phrases")
    measures = []
    for rule in _RULES:
        side, _, name = rule.setting.partition("_")
        bound = getattr(settings, rule.setting)
        measures.append(Measure(rule.setting, bound, side == "min", rule.edges, found[name]))
    for rule, own in reversed(list(zip(_RULES, measures, strict=True))):
        for index in own.is_broken.nonzero()[0].tolist():
            finding = rule.finding.format(own.values[index])
            verdicts[index] = Drop(rule.reason, f"{finding}; {own.setting} is {own.threshold:,.9g}")
    batch.spreads.extend(spreads_of(measures, found["banned"] > 0))
    return verdicts


FILTER = Filter(apply=_apply, prepare=_prepare, text_only=True)
