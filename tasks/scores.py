"""A run's scores in Prefect's UI."""

from prefect.artifacts import create_markdown_artifact

from tokenmill.evaluation.result import EvaluationResult
from tokenmill.markdown import literal


def show_scores(evaluation: EvaluationResult) -> None:
    lines = ["| Set | Tokenizer | Fertility | Continued words |", "|---|---|--:|--:|"]
    lines += [
        f"| {literal(s.set)} | {literal(s.tokenizer)} | {s.fertility:.3f} "
        f"| {s.continued_words:.1%} |"
        for s in evaluation.results
    ]
    create_markdown_artifact("\n".join(lines), description="Scores")
