"""The report as one HTML page, which has no script and loads nothing."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jinja2
from rich import filesize

from tokenmill.core.text import counted
from tokenmill.evaluation import tables
from tokenmill.evaluation.audit.result import Audit
from tokenmill.evaluation.costs import advice
from tokenmill.evaluation.costs.explanation import Cost
from tokenmill.evaluation.examples import Examples
from tokenmill.evaluation.report.background import Background
from tokenmill.evaluation.report.beside_base import BesideBase, returns
from tokenmill.evaluation.report.charts import colours, draw_charts
from tokenmill.evaluation.report.mixes import MixTable
from tokenmill.evaluation.result import Verdict
from tokenmill.evaluation.step import Scored
from tokenmill.evaluation.tables import visible
from tokenmill.evaluation.vocabulary import Vocabulary
from tokenmill.store import Store

_LONGEST = 12
_UNUSED = 40


@dataclass(frozen=True)
class Extremes:
    """One tokenizer's longest tokens, and those that occur in no set."""

    size: int
    longest: list[str]
    unused: int
    first_unused: list[str]


class Page:
    def __init__(
        self,
        store: Store,
        scored: Sequence[Scored],
        background: Background,
        verdicts: Sequence[Verdict],
        costs: Sequence[Cost],
        beside_base: BesideBase | None = None,
    ) -> None:
        self._beside_base = beside_base
        self._new_tokens = beside_base.new_tokens if beside_base else {}
        self._store, self._background, self._verdicts = store, background, verdicts
        self._scores = [row.score for row in scored]
        self._costs = {(s.set, s.tokenizer): c for s, c in zip(self._scores, costs, strict=True)}
        self._definitions = {row.score.tokenizer: row.definition for row in scored}
        self._examples = {
            (row.score.set, row.score.tokenizer): Examples.model_validate_json(
                store.read(row.examples)
            )
            for row in scored
        }
        lengths = {pair: examples.lengths for pair, examples in self._examples.items()}
        lines = background.sweep
        if background.varied and len(set(lines.values())) == len(lines):
            lines = {}  # At one size, bars show the differences better than dots would.
        self.charts = draw_charts(self._scores, lengths, lines, self._new_tokens)

    def html(self, audits: Mapping[str, Audit], mixes: Sequence[MixTable] = ()) -> str:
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
            counted=counted,
            grouped="{:,}".format,
            size=filesize.decimal,
            size_of_set=tables.size_of_set,
            cautions=tables.cautions,
        )
        metrics = tables.columns(self._scores)
        return pages.get_template("page.html").render(
            background=self._background,
            verdicts=self._verdicts,
            beside=self._beside_base,
            pairs=self._beside_base and self._beside_base.pairs(self._scores),
            returns=returns(self._scores, self._new_tokens),
            sets=tables.by_set(self._scores),
            metrics=metrics,
            parallel=tables.by_set(s for s in self._scores if s.premium is not None),
            colours=colours(list(self._definitions)),
            charts=self.charts,
            audits=audits,
            mixes=mixes,
            costs=self._costs,
            rules=advice,
            examples=self._examples,
            extremes={name: self._extremes(name) for name in self._definitions},
        )

    def _extremes(self, tokenizer: str) -> Extremes:
        vocabulary = Vocabulary(self._store.read(self._definitions[tokenizer]))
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
