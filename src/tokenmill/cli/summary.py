"""The closing summary: what was built, what was cached, the scores, and where the results are."""

from tokenmill.cli.scores import scores_table
from tokenmill.cli.terminal import console, printable
from tokenmill.core.results import Result
from tokenmill.pipeline.release import RunResult


def print_summary(result: Result) -> None:
    out = console()
    if isinstance(result, RunResult):
        if result.tokenizer_changed:
            out.print(printable(result.warnings[0]), style="bold yellow")
        state = "new" if result.new_release else "unchanged"
        out.print(f"{result.release} ({state}) in {result.seconds:.1f} s", style="bold")
    for heading, text in result.lines():
        out.print(f"{heading:<11}{printable(text)}")
    if scores := getattr(getattr(result, "evaluation", result), "results", None):
        out.print()
        out.print(scores_table(scores), soft_wrap=False)


def print_warnings(result: Result) -> None:
    for warning in getattr(result, "warnings", ()):
        console(stderr=True).print(f"Warning: {printable(warning)}", style="yellow")
