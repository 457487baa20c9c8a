"""What a run shows in Prefect's UI."""

from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact

from tokenmill.markdown import literal
from tokenmill.result import RunResult
from tokenmill.summary import Work
from tokenmill.tasks.releases import announce_tokenizer, show_lineage
from tokenmill.tasks.scores import show_scores


def show_summary(result: Work) -> None:
    for warning in result.warnings:
        get_run_logger().warning("%s", warning)
    if isinstance(result, RunResult):
        show_lineage(result)
        announce_tokenizer(result)
    create_markdown_artifact(summary_markdown(result), description="Summary")
    if evaluation := getattr(result, "evaluation", None):
        show_scores(evaluation)


def summary_markdown(result: Work) -> str:
    lines = [f"# {literal(getattr(result, 'release', 'Summary'))}", ""]
    lines += [f"**Warning.** {literal(warning)}\n" for warning in result.warnings]
    lines += ["| | |", "|---|---|"]
    lines += [f"| {heading} | {literal(text)} |" for heading, text in result.lines()]
    return "\n".join(lines)
