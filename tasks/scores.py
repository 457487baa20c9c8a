"""A run's scores in Prefect's UI."""

import base64
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from prefect.artifacts import create_image_artifact, create_markdown_artifact

from tokenmill.evaluation.catalog import Metric, by_set, cautions, columns, size_of_set
from tokenmill.evaluation.gates import GateError
from tokenmill.evaluation.report.step import CHART
from tokenmill.evaluation.result import EvaluationResult, Score
from tokenmill.markdown import literal


def show_scores(evaluation: EvaluationResult) -> None:
    if not evaluation.results:
        return
    create_markdown_artifact(scores_markdown(evaluation.results), description="Scores")
    chart = base64.b64encode(evaluation.report.with_name(CHART).read_bytes()).decode()
    create_image_artifact(f"data:image/svg+xml;base64,{chart}", description="Chart of the scores")


@contextmanager
def scores_shown_if_a_gate_fails() -> Iterator[None]:
    try:
        yield
    except GateError as error:
        show_scores(error.evaluation)
        raise


def scores_markdown(scores: Sequence[Score]) -> str:
    lines = ["# Scores", "", "The best value on each set is in bold."]
    for name, rows in by_set(scores).items():
        metrics = columns(rows)
        about = " ".join([f"{size_of_set(rows[0])}.", *cautions(rows[0])])
        lines += ["", f"## {literal(name)}", "", about, ""]
        lines.append(_row("Tokenizer", "Vocabulary", *(metric.title for metric in metrics)))
        lines.append(_row("---", *["--:"] * (len(metrics) + 1)))
        for score in rows:
            label = literal(score.tokenizer) + (" (trained on it)" if score.trained_on_set else "")
            cells = (_cell(metric, score, rows) for metric in metrics)
            lines.append(_row(label, f"{score.vocab_size:,}", *cells))
    return "\n".join(lines)


def _cell(metric: Metric, score: Score, rows: Sequence[Score]) -> str:
    text = metric.format(metric.of(score)).replace("<", "&lt;")
    return f"**{text}**" if metric.is_best(score, rows) else text


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
