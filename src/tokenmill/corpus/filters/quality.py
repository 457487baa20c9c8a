"""The `quality` filter: rules that tell prose from menus, lists, spam and boilerplate."""

import unicodedata
from typing import NamedTuple

from tokenmill.corpus.filters import DocumentBatch, Drop, Filter, PreparedFilter, Verdict
from tokenmill.execution.run import Run
from tokenmill.recipe import Source
from tokenmill.recipe.filters import FilterSettings, QualitySettings

_VERSION = 2


class _Rule(NamedTuple):
    reason: str
    setting: str
    """The setting that holds the rule's bound. Without `min_` or `max_`, it names the measure."""
    finding: str


_RULES = (
    _Rule("too_short", "min_characters", "{:g} characters"),
    _Rule("too_short", "min_words", "{:g} words"),
    _Rule("too_long", "max_words", "{:,.0f} words"),
    _Rule("word_length", "min_word_length", "words of {:.1f} characters"),
    _Rule("word_length", "max_word_length", "words of {:.1f} characters"),
    _Rule("symbols", "max_symbols", "{:.2f} hash signs or ellipses a word"),
    _Rule("few_letters", "min_letters", "{:.0%} letters"),
    _Rule("bullet_lines", "max_bullet_lines", "{:.0%} of the lines start with a bullet"),
    _Rule("ellipsis_lines", "max_ellipsis_lines", "{:.0%} of the lines end in an ellipsis"),
    _Rule("repeated_paragraphs", "max_repeated_paragraphs", "{:.0%} in repeated paragraphs"),
    _Rule("repeated_lines", "max_repeated_lines", "{:.0%} in repeated lines"),
    _Rule("frequent_ngram", "max_frequent_ngram", "{:.0%} in one run of words"),
    _Rule("repeated_ngrams", "max_repeated_ngrams", "{:.0%} in repeated runs of words"),
    _Rule("no_sentences", "max_unpunctuated_words", "{:,.0f} words, and no sentence ends"),
    _Rule("no_sentences", "max_sentence_words", "{:,.0f} words a sentence"),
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
    for reason, setting, finding in reversed(_RULES):
        side, _, name = setting.partition("_")
        values, bound = found[name], getattr(settings, setting)
        for index in (values < bound if side == "min" else values > bound).nonzero()[0].tolist():
            detail = f"{finding.format(values[index])}; {setting} is {bound:,.9g}"
            verdicts[index] = Drop(reason, detail)
    return verdicts


FILTER = Filter(apply=_apply, prepare=_prepare, text_only=True)
