"""The table that `tokenmill versions` prints."""

from rich import box
from rich.table import Table

from tokenmill.cli.terminal import console, printable
from tokenmill.pipeline.maintenance.versions import Versions


def print_releases(versions: Versions) -> None:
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
    for one in versions.releases:
        marks = ["pinned"] * one.pinned + ["new ids"] * one.tokenizer_changed
        name = printable(one.release) + (f" ({', '.join(marks)})" if marks else "")
        date = one.created[:16].replace("T", " ")
        facts = [name, date, f"{one.vocab_size:,}", str(one.batch_size or "")]
        scores = [
            [printable(s.set), f"{s.fertility:.3f}", f"{s.continued_words:.1%}"]
            if s.word_metrics_apply
            else [printable(s.set), "n/a", "n/a"]
            for s in one.scores
        ]
        for number, score in enumerate(scores or [[]]):
            table.add_row(*([""] * len(facts) if number else facts), *score)
    console().print(table, soft_wrap=False)
