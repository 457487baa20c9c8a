"""A sweep's table in Prefect's UI."""

from prefect.artifacts import create_markdown_artifact

from tokenmill.markdown import literal
from tokenmill.tokenizer.sweep_result import SweepResult


def show_sweep(result: SweepResult) -> None:
    table = result.table()
    headings, *rows = (f"| {' | '.join(map(literal, row))} |" for row in table)
    rule = "|---|" + "--:|" * (len(table[0]) - 1)
    lines = [headings, rule, *rows, "", result.CAPTION]
    create_markdown_artifact("\n".join(lines), description="Sweep")
