"""What the tables of scores have in common: in the terminal, the report, the CSV and the UI."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from tokenmill.core.text import counted
from tokenmill.evaluation.metrics import METRICS, Metric
from tokenmill.evaluation.score import Score

NOT_SCORED = "not scored, since no document is held out. Raise corpus.holdout."
_INTERVAL = ("fertility_low", "fertility_high")
_INVISIBLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)


def columns(scores: Sequence[Score], names: Iterable[str] = METRICS) -> list[Metric]:
    """Return the metrics that have a value in at least one of the scores."""
    metrics = (METRICS[name] for name in names)
    return [m for m in metrics if any(getattr(s, m.name, None) is not None for s in scores)]


def by_set(scores: Iterable[Score]) -> dict[str, list[Score]]:
    """Group the scores by the name of their set."""
    groups: dict[str, list[Score]] = {}
    for score in scores:
        groups.setdefault(score.set, []).append(score)
    return groups


def by_tokenizer(scores: Iterable[Score]) -> dict[str, list[Score]]:
    """Group the scores by the name of their tokenizer."""
    groups: dict[str, list[Score]] = {}
    for score in scores:
        groups.setdefault(score.tokenizer, []).append(score)
    return groups


def percent(share: float, digits: int = 1) -> str:
    """Return a share from 0 to 1 as a percentage, which is never rounded to 0% or to 100%."""
    least = 10 ** -(digits + 2)
    if 0 < share < least / 2:
        return f"<{least:.{digits}%}"
    return f">{1 - least:.{digits}%}" if 1 - least / 2 <= share < 1 else f"{share:.{digits}%}"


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
    notes = ["loses text"] * score.loses_text + ["trained on it"] * score.trained_on_set
    return f" ({', '.join(notes)})" if notes else ""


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
    built_in = [name for name in Score.model_fields if name != "fertility_interval"]
    fields = list(dict.fromkeys([*built_in, *_INTERVAL, *METRICS]))
    writer = csv.DictWriter(out, fields, extrasaction="ignore")
    writer.writeheader()
    for score in scores:
        row = score.model_dump() | {name: metric.of(score) for name, metric in METRICS.items()}
        if score.fertility_interval and score.word_metrics_apply:
            row.update(zip(_INTERVAL, score.fertility_interval, strict=True))
        writer.writerow({name: _as_text(value) for name, value in row.items()})
    return out.getvalue()


def _as_text(value: object) -> object:
    """Quote a cell that a spreadsheet would run as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def visible(text: str) -> str:
    """Escape control characters, and marks that change the direction of text."""
    return _INVISIBLE.sub(lambda mark: ascii(mark[0])[1:-1], text)
