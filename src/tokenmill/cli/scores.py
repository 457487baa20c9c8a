"""The table of scores in the closing summary."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tokenmill.cli.terminal import console, printable
from tokenmill.evaluation.metrics import METRICS, Metric
from tokenmill.evaluation.ranking import Ranking
from tokenmill.evaluation.score import Score
from tokenmill.evaluation.tables import by_set, cautions, columns, remarks, size_of_set

# In a narrow terminal, the last columns are left out.
_HEADINGS = {
    "fertility": "Fertility\ntokens/\nword",
    "continued_words": "Continued\nwords\n%",
    "isolated_fertility": "Isolated\ntokens/\nword",
    "isolated_continued_words": "Isolated\ncontinued\n% words",
    "bytes_per_token": "\nBytes/\ntoken",
    "premium": "Premium\ntimes\npivot",
    "unknown_rate": "Unknown\ntokens\n%",
    "round_trip": "Round\ntrip\n% docs",
}
_PLUGINS_AT = list(_HEADINGS).index("premium")
_LOSS = (
    "Loses text: not every document decodes to itself. That saves tokens, so it is never marked "
    "best."
)
_GAP = 2
_MIN_NAME_WIDTH = 18


def scores_table(scores: Sequence[Score]) -> RenderableType:
    """Return the main metrics, set by set. The report and --json have them all."""
    own_words = any(score.own_words for score in scores)
    names = list(_HEADINGS)
    names[_PLUGINS_AT:_PLUGINS_AT] = filter(METRICS.plugin_version, METRICS)
    metrics = [m for m in columns(scores, names) if own_words or m.words != "isolated"]
    titles = ["\n\nTokenizer", "\nVocab\ntokens", *map(_heading, metrics)]
    head = [Text(title, style="dim") for title in titles]
    sets = by_set(scores)
    ranking = Ranking(scores)
    cells = {
        name: [_cells(score, ranking, metrics) for score in rows] for name, rows in sets.items()
    }
    widths = _widths([head, *(row for rows in cells.values() for row in rows)])
    parts: list[RenderableType] = [_grid([head], widths)]
    for name, (first, *_) in sets.items():
        parts.append(Text.assemble((printable(name), "bold"), f": {size_of_set(first)}"))
        parts += [Text(f"  {note}", style="yellow") for note in cautions(first)]
        parts.append(_grid(cells[name], widths))
    if ginis := {score.tokenizer: score.gini for score in scores if score.gini is not None}:
        pivot = next(score.pivot for score in scores if score.pivot)
        gini = METRICS["gini"]
        lossy = {s.tokenizer: " (loses text)" for s in scores if ranking.is_flattered(gini, s)}
        listed = ", ".join(f"{n} {gini.format(v)}{lossy.get(n, '')}" for n, v in ginis.items())
        said = f"Premiums are over {pivot}. Gini of the costs, from 0 (equal) to 1: {listed}"
        parts += ["", Text(printable(said))]
    if any(score.loses_text for score in scores):
        parts += ["", Text(_LOSS, style="yellow")]
    return Group(*parts)


def _heading(metric: Metric) -> str:
    """Return a column's heading, on three lines."""
    start, _, last_word = printable(metric.title).rpartition(" ")
    return _HEADINGS.get(metric.name, f"{start}\n{last_word}\n{printable(metric.unit_label)}")


def _cells(score: Score, ranking: Ranking, metrics: Sequence[Metric]) -> list[Text]:
    name = printable(score.tokenizer) + remarks(score)
    return [
        Text(f"  {name}"),
        Text(f"{score.vocab_size:,}"),
        *(
            Text(m.format(m.of(score)), style="bold green" if ranking.is_best(m, score) else "")
            for m in metrics
        ),
    ]


def _widths(rows: Sequence[Sequence[Text]]) -> list[int]:
    """Return the widths of the columns that fit. Names wrap, and a number is never cut."""
    names, *figures = (
        max(cell_len(line) for cell in column for line in cell.plain.split("\n"))
        for column in zip(*rows, strict=True)
    )
    room = console().width - sum(figures) - _GAP * len(figures)
    while room < min(names, _MIN_NAME_WIDTH) and len(figures) > 2:
        room += figures.pop() + _GAP
    return [min(names, max(room, _MIN_NAME_WIDTH)), *figures]


def _grid(rows: Sequence[Sequence[Text]], widths: Sequence[int]) -> Table:
    """Return one grid. Grids with the same widths line up, with set titles between them."""
    grid = Table.grid(padding=(0, _GAP))
    grid.add_column(width=widths[0], overflow="fold")
    for width in widths[1:]:
        grid.add_column(width=width, justify="right", no_wrap=True)
    for row in rows:
        grid.add_row(*row[: len(widths)])
    return grid
