"""The table of scores in the closing summary."""

from collections.abc import Sequence

from rich import box
from rich.table import Table

from tokenmill.cli.terminal import printable
from tokenmill.evaluation.result import Score


def scores_table(scores: Sequence[Score]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in ("Set", "Tokenizer"):
        table.add_column(heading, overflow="fold")
    for heading in ("Vocabulary", "Words", "Fertility", "Continued words"):
        table.add_column(heading, justify="right")
    for score in scores:
        table.add_row(
            printable(score.set),
            printable(score.tokenizer) + (" (trained on it)" if score.trained_on_set else ""),
            f"{score.vocab_size:,}",
            f"{score.words:,}",
            f"{score.fertility:.3f}",
            f"{score.continued_words:.1%}",
        )
    return table
