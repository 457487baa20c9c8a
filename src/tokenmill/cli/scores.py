"""The table of scores in the closing summary."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tokenmill.cli.terminal import printable
from tokenmill.evaluation.catalog import METRICS, Metric, by_set, cautions, columns, size_of_set
from tokenmill.evaluation.result import Score
from tokenmill.recipe.evaluate import MetricName

_HEADINGS: dict[MetricName, str] = {
    "fertility": "Fertility",
    "continued_words": "Continued\nwords",
    "bytes_per_token": "Bytes/\ntoken",
    "unknown_rate": "Unknown",
    "round_trip": "Round\ntrip",
    "premium": "Premium",
}
_OF_OWN_WORDS: dict[MetricName, str] = {
    "isolated_fertility": "Isolated\nfertility",
    "isolated_continued_words": "Isolated\ncontinued",
}
_LONGEST_NAME = 44


def scores_table(scores: Sequence[Score]) -> RenderableType:
    """The main metrics, a set at a time. The report and --json have them all."""
    headings = _HEADINGS | (_OF_OWN_WORDS if any(score.own_words for score in scores) else {})
    metrics = columns(scores, headings)
    titles = ["Tokenizer", "Vocab", *(headings[metric.name] for metric in metrics)]
    groups = {
        name: [_cells(score, rows, metrics) for score in rows]
        for name, rows in by_set(scores).items()
    }
    head = [Text("\n" * ("\n" not in title) + title, style="dim") for title in titles]
    widths = [
        min(
            max(cell_len(line) for cell in column for line in cell.plain.split("\n")), _LONGEST_NAME
        )
        for column in zip(head, *(row for rows in groups.values() for row in rows), strict=True)
    ]
    parts: list[RenderableType] = [_grid([head], widths)]
    for name, (first, *_) in by_set(scores).items():
        parts.append(Text.assemble((printable(name), "bold"), f": {size_of_set(first)}"))
        parts += [Text(f"  {note}", style="yellow") for note in cautions(first)]
        parts.append(_grid(groups[name], widths))
    if ginis := {score.tokenizer: score.gini for score in scores if score.gini is not None}:
        pivot = next(score.pivot for score in scores if score.pivot)
        listed = ", ".join(f"{name} {METRICS['gini'].format(v)}" for name, v in ginis.items())
        parts += ["", Text(printable(f"Premiums are over {pivot}. Gini of the costs: {listed}"))]
    return Group(*parts)


def _cells(score: Score, rivals: Sequence[Score], metrics: Sequence[Metric]) -> list[Text]:
    name = printable(score.tokenizer) + (" (trained on it)" if score.trained_on_set else "")
    return [
        Text(f"  {name}"),
        Text(f"{score.vocab_size:,}"),
        *(
            Text(m.format(m.of(score)), style="bold green" if m.is_best(score, rivals) else "")
            for m in metrics
        ),
    ]


def _grid(rows: Sequence[Sequence[Text]], widths: Sequence[int]) -> Table:
    """Grids of the same widths line up, and a set's title can run across the columns."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(width=widths[0], overflow="fold")
    for width in widths[1:]:
        grid.add_column(width=width, justify="right", no_wrap=True)
    for row in rows:
        grid.add_row(*row)
    return grid
