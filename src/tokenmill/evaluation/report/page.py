"""The report as one HTML page, which has no script and loads nothing."""

import heapq
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import jinja2
import regex
from markupsafe import Markup
from rich import filesize

from tokenmill.checks import costs
from tokenmill.checks.findings import Audit
from tokenmill.checks.traits import AllPieces
from tokenmill.core.table import percent
from tokenmill.core.text import counted
from tokenmill.evaluation import tables
from tokenmill.evaluation.advice import returns
from tokenmill.evaluation.counts import SAMPLES, Examples, TokenGroup, TokenizedText, samples_of
from tokenmill.evaluation.metrics import (
    BIGRAM_BITS_PER_BYTE,
    FERTILITY,
    Metric,
    Score,
    Scored,
    by_set,
    by_tokenizer,
)
from tokenmill.evaluation.ranking import Ranking, main_metric
from tokenmill.evaluation.report.charts import Charts, colours
from tokenmill.evaluation.report.contents import Report
from tokenmill.evaluation.segmenter import Segmenter
from tokenmill.evaluation.sets import EvaluationSet
from tokenmill.evaluation.tables import visible
from tokenmill.evaluation.verdict import bigram_outcome, margin, set_label
from tokenmill.execution.steps import BuildContext
from tokenmill.store import Store

_LONGEST = 12
_UNUSED = 40
_LONG_NAME = 14
_COST_METRICS = (
    *("fertility", "continued_words", "isolated_fertility", "isolated_continued_words"),
    *("bytes_per_token", "characters_per_token", "bigram_bits_per_byte", "lost_share"),
)
"""The metrics in the first table of scores. No screen has room for all of them in one."""
_HIDDEN = re.compile(r"(?m)^ +| {2,}| +$|[^\S ]")
"""White space that a reader would miss: all but a single space between words."""
_MARKS = {" ": "space", "\t": "tab", "\n": "newline"}
_RTL = r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]"
_RTL_TEXT = regex.compile(
    rf"""((?<!\w)(['"])(?=[^'"]*{_RTL})[^'"]*\2(?!\w)"""
    rf"""|{_RTL}(?:[^\p{{Latin}}'",:;()]*{_RTL})?\p{{M}}*(?:[ _-]?\d++(?![.,]\d|%))*)"""
)
"""Quoted text that has a right-to-left letter, or else a phrase of such letters."""
_NAME_BREAK = re.compile(r"(?<=[/_@=,\\])(?=[^\s/])|(?<=[a-z]\.)(?=[a-z])")


@dataclass(frozen=True)
class Extremes:
    """One tokenizer's longest tokens, and those that occur in no set."""

    size: int
    longest: list[str]
    unused: int
    first_unused: list[str]


class ReportPage:
    """The report's HTML page and its charts."""

    def __init__(self, store: Store, report: Report, examples: Sequence[Examples]) -> None:
        """Draw the charts. `report` has the names to show, and `examples` go with its scores."""
        self._store, self._report = store, report
        self._new_tokens = report.beside_base.new_tokens if report.beside_base else {}
        self._scores = [row.score for row in report.scored]
        pairs = [(score.set, score.tokenizer) for score in self._scores]
        self._costs = dict(zip(pairs, report.costs, strict=True))
        self._examples = dict(zip(pairs, examples, strict=True))
        self._definitions = {row.score.tokenizer: row.definition for row in report.scored}
        lengths = {pair: own.lengths for pair, own in self._examples.items()}
        lines = report.background.sweep
        if len(set(lines.values())) == len(lines):
            lines = {}  # At one size, bars show the differences better than dots would.
        self._colours = colours(list(self._definitions), lines)
        charts = Charts(self._scores, self._colours)
        self.charts = list(charts.draw(lengths, lines, self._new_tokens))

    def html(self, audits: Mapping[str, Audit]) -> str:
        """Render the page."""
        pages = jinja2.Environment(
            loader=jinja2.PackageLoader("tokenmill.evaluation.report", "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        pages.filters.update(
            visible=visible,
            shown=shown,
            counted=counted,
            grouped="{:,}".format,
            size=filesize.decimal,
            size_of_set=tables.size_of_set,
            cautions=tables.cautions,
            percent=percent,
            main_metric=main_metric,
            losses=tables.losses,
            set_label=set_label,
            direction=direction,
            with_runs=with_runs,
        )
        pages.globals["shown"] = shown
        report, ranking = self._report, Ranking(self._scores)
        return pages.get_template("page.html").render(
            background=report.background,
            verdict=report.verdict(),
            own={s.set: s for s in self._scores if s.tokenizer == report.subject},
            margin=margin,
            uncertainty=uncertainty,
            tokenizers=by_tokenizer(self._scores),
            ranking=ranking,
            verdicts=report.verdicts,
            sweep=report.sweep,
            unscored=report.unscored,
            NOT_SCORED=tables.NOT_SCORED,
            beside=report.beside_base,
            returns=returns(self._scores, self._new_tokens),
            sets=by_set(self._scores),
            metrics=tables.columns(self._scores),
            COST_METRICS=_COST_METRICS,
            parallel=by_set(s for s in self._scores if s.premium is not None),
            colours=self._colours,
            charts=self.charts,
            audits=audits,
            mixes=report.mixes,
            costs=self._costs,
            rules=costs,
            examples=self._examples,
            extremes={name: self._extremes(name) for name in self._definitions},
        )

    def _extremes(self, tokenizer: str) -> Extremes:
        vocabulary = AllPieces(self._store.read(self._definitions[tokenizer]))
        pieces = {n: piece for n, piece in vocabulary.pieces.items() if n not in vocabulary.added}
        used = {n for (_, name), e in self._examples.items() if name == tokenizer for n in e.used}
        unused = sorted(pieces.keys() - used)
        # Leave out single characters: a vocabulary has them all, so many are always unused.
        learned = (n for n in unused if len(vocabulary.token_bytes(n).decode(errors="ignore")) > 1)
        longest = heapq.nsmallest(_LONGEST, pieces, key=lambda n: (-len(pieces[n]), n))
        return Extremes(
            len(vocabulary.pieces),
            [vocabulary.readable(n) for n in longest],
            len(unused),
            [vocabulary.readable(n) for n, _ in zip(learned, range(_UNUSED), strict=False)],
        )


def uncertainty(metric: Metric, score: Score, own: Score) -> str:
    """Return the interval to show under a value, if any. `own` is the user's score on that set."""
    if metric is FERTILITY and score.fertility_interval:
        return "{:.2f}\N{EN DASH}{:.2f}".format(*score.fertility_interval)
    if metric is BIGRAM_BITS_PER_BYTE and score.bigram_difference_interval:
        low, high = score.bigram_difference_interval
        return f"{low:+.3f} to {high:+.3f}, {bigram_outcome(own, score)}"
    return ""


class TextRun(NamedTuple):
    """A stretch of ordinary text, or one character of white space that the page marks."""

    text: str
    mark: str = ""
    """The CSS class that draws the sign of the white space."""


def read_examples(
    context: BuildContext, scored: Sequence[Scored], sets: Sequence[EvaluationSet]
) -> list[Examples]:
    """Return the examples of each score. `scored` goes set by set, in the order of `sets`.

    A score's own samples have no leading white space, so those that had some are made again.
    """
    examples = [Examples.model_validate_json(context.store.read(s.examples)) for s in scored]
    tokenizers = len(scored) // max(len(sets), 1)
    firsts = [list(islice(_first_texts(context, text), SAMPLES)) for text in sets]
    indented = [n for n, texts in enumerate(firsts) if any(text[:1].isspace() for text in texts)]
    for column in range(tokenizers if indented else 0):
        segmenter = Segmenter(context.store, scored[column].definition, "reference")
        for row in indented:
            examples[row * tokenizers + column].samples = samples_of(firsts[row], segmenter)
    return examples


def _first_texts(context: BuildContext, text: EvaluationSet) -> Iterator[str]:
    for documents in text.documents(context):
        yield from documents.texts[:SAMPLES].to_pylist()


def shown(text: str) -> Markup:
    """Return text as HTML in which a long name may break between its parts.

    Each right-to-left phrase is isolated, or it would reverse the words and figures around it.
    """
    parts = _RTL_TEXT.split(visible(text))
    plain = (_with_breaks(part) for part in parts[::3])
    isolated = (Markup('<bdi dir="rtl">{}</bdi>').format(part) for part in parts[1::3])
    return Markup().join(chain(*zip_longest(plain, isolated, fillvalue="")))


def _with_breaks(text: str) -> Markup:
    words = (_NAME_BREAK.split(word) if word[_LONG_NAME:] else [word] for word in text.split(" "))
    return Markup(" ").join(map(Markup("<wbr>").join, words))


def direction(text: TokenizedText) -> str:
    """Return the direction of most of the letters. A browser would go by the first alone."""
    kinds = [unicodedata.bidirectional(c) for group in text.stretches for c in group.text]
    return "rtl" if kinds.count("R") + kinds.count("AL") > kinds.count("L") else "ltr"


def with_runs(text: TokenizedText) -> Iterator[tuple[TokenGroup, list[TextRun]]]:
    """Yield each group of tokens, with its text cut at the white space that needs a sign."""
    whole = "".join(group.text for group in text.stretches)
    hidden = {n for found in _HIDDEN.finditer(whole) for n in range(*found.span())}
    start = 0
    for group in text.stretches:
        runs, end = [], start + len(group.text)
        for n in sorted(hidden.intersection(range(start, end))):
            mark = _MARKS.get(whole[n], "other" if unicodedata.category(whole[n]) == "Zs" else "")
            runs += [TextRun(whole[start:n]), TextRun(whole[n], mark)]
            start = n + 1
        yield group, [*runs, TextRun(whole[start:end])]
        start = end
