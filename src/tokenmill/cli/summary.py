"""What commands print at the end: the summary of a run, its warnings, and the releases."""

from typing import TYPE_CHECKING, cast

from tokenmill.cli.terminal import console, printable
from tokenmill.core.results import Result

if TYPE_CHECKING:
    from tokenmill.pipeline.maintenance.versions import Versions
    from tokenmill.pipeline.release import RunResult


def print_summary(result: Result) -> None:
    out = console()
    if hasattr(result, "new_release"):  # Importing RunResult would import every stage.
        result = cast("RunResult", result)
        if result.tokenizer_changed:
            out.print(printable(result.warnings[0]), style="bold yellow")
        state = "new" if result.new_release else "unchanged"
        out.print(f"{result.release} ({state}) in {result.seconds:.1f} s", style="bold")
    for heading, text in result.lines():
        out.print(f"{heading:<11}{printable(text)}")
    if scores := getattr(getattr(result, "evaluation", result), "results", None):
        from tokenmill.cli.scores import scores_table

        out.print()
        out.print(scores_table(scores), soft_wrap=False)


def print_warnings(result: Result) -> None:
    for warning in getattr(result, "warnings", ()):
        console(stderr=True).print(f"Warning: {printable(warning)}", style="yellow")


def print_releases(versions: "Versions") -> None:
    from rich import box
    from rich.table import Table

    if not versions.releases:
        console().print("The store has no release yet.")
        return
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading in (
        "Release",
        "Date (UTC)",
        "Vocabulary",
        "Batch",
        "Set",
        "Fertility",
        "Continued",
    ):
        is_text = heading in ("Release", "Date (UTC)", "Set")
        table.add_column(heading, justify="left" if is_text else "right", overflow="fold")
    for item in versions.releases:
        marks = ["pinned"] * item.pinned + ["new ids"] * item.tokenizer_changed
        name = printable(item.release) + (f" ({', '.join(marks)})" if marks else "")
        date = item.created[:16].replace("T", " ")
        facts = [name, date, f"{item.vocab_size:,}", str(item.batch_size or "")]
        scores = [
            [printable(s.set), f"{s.fertility:.3f}", f"{s.continued_words:.1%}"]
            if s.word_metrics_apply
            else [printable(s.set), "n/a", "n/a"]
            for s in item.scores
        ]
        for number, score in enumerate(scores or [[]]):
            table.add_row(*([""] * len(facts) if number else facts), *score)
    console().print(table, soft_wrap=False)
    for outputs in filter(None, (item.outputs for item in versions.releases)):
        console().print()
        print_summary(outputs)
    if not all(item.outputs for item in versions.releases):
        console().print("\n`tokenmill get RELEASE --out FOLDER` writes a release's files.")
