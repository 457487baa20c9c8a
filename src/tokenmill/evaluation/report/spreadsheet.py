"""The scores as CSV."""

import csv
import io
from collections.abc import Sequence

from tokenmill.evaluation.catalog import METRICS
from tokenmill.evaluation.score import Score

_INTERVAL = ("fertility_low", "fertility_high")


def as_csv(scores: Sequence[Score]) -> str:
    """A metric that does not apply is left empty, so that no one sorts by it."""
    out = io.StringIO()
    fields = [*(name for name in Score.model_fields if name != "fertility_interval"), *_INTERVAL]
    writer = csv.DictWriter(out, fields, extrasaction="ignore")
    writer.writeheader()
    for score in scores:
        row = score.model_dump() | {name: metric.of(score) for name, metric in METRICS.items()}
        if score.fertility_interval and score.word_metrics_apply:
            row.update(zip(_INTERVAL, score.fertility_interval, strict=True))
        writer.writerow({name: _as_text(value) for name, value in row.items()})
    return out.getvalue()


def _as_text(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
