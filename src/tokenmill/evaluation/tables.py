"""Scores as tables for the terminal and Prefect's UI, and as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from tokenmill.core.table import Column, Heading, Strong, Table, count, fine_percent
from tokenmill.core.text import counted
from tokenmill.evaluation.metrics import METRICS, Metric, Score, by_set
from tokenmill.evaluation.ranking import Ranking, main_metric

NOT_SCORED = "not scored, since no document is held out. Raise corpus.holdout."
NEVER_BEST = (
    "A tokenizer is not marked best on a set that it was trained on, or where the text that it "
    "loses could explain its lead."
)
_SHORT_TITLES = {
    "fertility": ("Fertility", "tokens/word"),
    "continued_words": ("Continued", "words"),
    "isolated_fertility": ("Isolated", "tokens/word"),
    "isolated_continued_words": ("Isolated continued", "words"),
    "bytes_per_token": ("Bytes", "per token"),
    "bigram_bits_per_byte": ("Bigram", "bits/byte"),
    "premium": ("Premium", "times pivot"),
    "unknown_rate": ("Unknown", "tokens"),
    "round_trip": ("Round trip", "docs"),
}
"""The built-in metrics that a summary shows, each with a short title and its unit."""
_FIRST = ("fertility", "bytes_per_token", "bigram_bits_per_byte", "lost_share")
_INTERVALS = [name for name in Score.model_fields if name.endswith("_interval")]
_INVISIBLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)


def summary_table(scores: Sequence[Score]) -> Table:
    """Return one table of the main metrics and the plug-ins', with a heading for each set."""
    names = [*_SHORT_TITLES, *filter(METRICS.plugin_version, METRICS)]
    own_words = any(score.own_words for score in scores)
    metrics = [m for m in columns(scores, names) if own_words or m.words != "isolated"]
    head = [Column("Tokenizer"), Column("Vocab", count, "tokens")]
    for metric in metrics:
        title, unit = _SHORT_TITLES.get(metric.name, (metric.title, metric.unit_label))
        head.append(Column(title, str, unit))
    ranking = Ranking(scores)
    rows: list[Sequence[object] | Heading] = []
    for name, on_set in by_set(scores).items():
        rows.append(Heading(f"{name}: {size_of_set(on_set[0])}"))
        rows += [Heading(f"  {note}") for note in cautions(on_set[0])]
        rows += [_row(score, metrics, ranking, indent="  ") for score in on_set]
    return Table(head, rows, " ".join(_legend(scores, ranking)))


def tables_by_set(scores: Sequence[Score]) -> dict[str, Table]:
    """Return a table of every metric for each set, by its name. The main metrics come first."""
    ranking, tables = Ranking(scores), {}
    for name, on_set in by_set(scores).items():
        metrics = sorted(columns(on_set), key=lambda metric: metric.name not in _FIRST)
        head = [Column("Tokenizer"), Column("Vocabulary", count, "tokens")]
        head += [Column(metric.title, str, metric.unit_label) for metric in metrics]
        caption = " ".join([f"{size_of_set(on_set[0])}.", *cautions(on_set[0])])
        tables[name] = Table(head, [_row(score, metrics, ranking) for score in on_set], caption)
    return tables


def _row(
    score: Score, metrics: Sequence[Metric], ranking: Ranking, indent: str = ""
) -> list[object]:
    texts = ((m.format(m.of(score)), ranking.is_best(m, score)) for m in metrics)
    cells = (Strong(text) if is_best else text for text, is_best in texts)
    return [f"{indent}{score.tokenizer}{remarks(score)}", score.vocab_size, *cells]


def _legend(scores: Sequence[Score], ranking: Ranking) -> Iterator[str]:
    """Yield the sentences that explain the premiums, and the best mark."""
    if ginis := {score.tokenizer: score.gini for score in scores if score.gini is not None}:
        pivot, gini = next(score.pivot for score in scores if score.pivot), METRICS["gini"]
        notes = {s.tokenizer: " (too good)" for s in scores if ranking.is_flattered(gini, s)}
        listed = ", ".join(f"{n} {gini.format(v)}{notes.get(n, '')}" for n, v in ginis.items())
        yield f"Premiums are over {pivot}. Gini of the costs, from 0 (equal) to 1: {listed}."
    if any(ranking.is_flattered(main_metric(score), score) for score in scores):
        yield NEVER_BEST


def columns(scores: Sequence[Score], names: Iterable[str] = METRICS) -> list[Metric]:
    """Return the metrics that have a value in at least one of the scores."""
    metrics = (METRICS[name] for name in names)
    return [m for m in metrics if any(getattr(s, m.name, None) is not None for s in scores)]


def size_of_set(score: Score) -> str:
    """Describe the size of a score's set, in documents and words."""
    counts = [counted(score.documents, "document")]
    if score.word_metrics_apply:
        counts.append(counted(score.words, "word"))
    if score.own_words:
        counts.append(f"{counted(score.isolated_words, 'word')} of its own")
    return ", ".join(counts)


def remarks(score: Score) -> str:
    """Return the warnings that follow a tokenizer's name on one set, in brackets."""
    notes = losses(score) + ["trained on it"] * score.trained_on_set
    return f" ({', '.join(notes)})" if notes else ""


def losses(score: Score) -> list[str]:
    """Return a few words on each kind of loss."""
    lost = [f"loses {fine_percent(score.lost_share)}"] * bool(score.lost_share)
    return lost + ["loses case"] * bool(score.recased_share)


def cautions(score: Score) -> list[str]:
    """Return the warnings to show beside a score's set."""
    notes = []
    if not score.word_metrics_apply:
        which = "Word metrics in running text" if score.own_words else "Word metrics"
        notes.append(f"{which} do not apply: its script has no spaces. Compare bytes per token.")
    if score.in_training_split:
        notes.append(
            f"Also in the training split: {score.in_training_split:,} of its "
            f"{counted(score.documents, 'document')}."
        )
    return notes


def as_csv(scores: Sequence[Score]) -> str:
    """Return the scores as CSV. A metric that does not apply is left empty."""
    out = io.StringIO()
    built_in = [name for name in Score.model_fields if name not in _INTERVALS]
    ends = {n: [n.replace("interval", end) for end in ("low", "high")] for n in _INTERVALS}
    fields = list(dict.fromkeys([*built_in, *chain(*ends.values()), *METRICS]))
    writer = csv.DictWriter(out, fields, extrasaction="ignore")
    writer.writeheader()
    for score in scores:
        row = score.model_dump()
        row.update((name, metric.of(score)) for name, metric in METRICS.items())
        for name in _INTERVALS:
            if row[name] and (score.word_metrics_apply or name != "fertility_interval"):
                row.update(zip(ends[name], row[name], strict=True))
        writer.writerow({name: _as_text(value) for name, value in row.items()})
    return out.getvalue()


def _as_text(value: object) -> object:
    """Quote a cell that a spreadsheet would run as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def visible(text: str) -> str:
    """Escape control characters, and marks that change the direction of text."""
    return _INVISIBLE.sub(lambda mark: ascii(mark[0])[1:-1], text)
