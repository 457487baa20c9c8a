"""The report's charts, as SVG. Their text stays text, so the browser shapes it in any script."""

import io
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from tokenmill.evaluation.metrics import METRICS, Metric
from tokenmill.evaluation.score import Score
from tokenmill.evaluation.tables import by_set, visible

_PALETTE = (
    *("#2563b0", "#e08214", "#2a9d6f", "#c2477f", "#7560b8", "#8a6d3b", "#3fb0d0", "#6b7280"),
    *("#9dbbe3", "#f3c48a", "#9bd6bd", "#e8a9c6", "#bfb4e3", "#cdb88f", "#b5c400", "#1f2937"),
)
_STYLE: dict[Any, object] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9ca3af",
    "axes.axisbelow": True,
    "grid.color": "#e5e7eb",
    "text.color": "#1f2937",
    "xtick.color": "#4b5563",
    "ytick.color": "#1f2937",
    "legend.frameon": False,
}
# Sizes are in inches. Margins are computed here, as matplotlib's own layout doubles the time.
_WIDTH, _ROW, _LEGEND_ROW, _LETTER, _FOOT = 6.4, 0.165, 0.2, 0.075, 0.45
_LONGEST_LABEL, _LONGEST_LEGEND = 44, 78

Lengths = Mapping[tuple[str, str], Sequence[int]]
"""Five percentiles, by set and tokenizer."""


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    caption: str
    svg: str


def colours(names: Sequence[str]) -> dict[str, str]:
    """Give each name a colour, in order."""
    return {name: _PALETTE[n % len(_PALETTE)] for n, name in enumerate(dict.fromkeys(names))}


def draw_charts(
    scores: Sequence[Score],
    lengths: Lengths,
    kinds: Mapping[str, str],
    new_tokens: Mapping[str, int],
) -> list[Chart]:
    """Return the charts for the scores, with the main one first."""
    with _plain_style():
        if swept := [score for score in scores if score.tokenizer in new_tokens]:
            # The base is left out: beside it, the line would look flat.
            sized = [s.model_copy(update={"vocab_size": new_tokens[s.tokenizer]}) for s in swept]
            caption = "More tokens stop paying where the line goes flat."
            figure = _sweep(sized, kinds, {}, "new tokens", linear=True)
            first = _chart("sweep", "What more new tokens save", caption, figure)
            return [first, *_charts(scores, lengths, {})]
        return list(_charts(scores, lengths, kinds)) if scores else []


def _charts(scores: Sequence[Score], lengths: Lengths, kinds: Mapping[str, str]) -> Iterator[Chart]:
    legend = colours([score.tokenizer for score in scores])
    spaced = [score for score in scores if score.word_metrics_apply]
    unspaced = [score for score in scores if not score.word_metrics_apply]
    if kinds:
        yield _chart(
            "sweep",
            "Fertility against vocabulary size"
            if spaced
            else "Compression against vocabulary size",
            "One line for each kind and setting. Rings are the other tokenizers.",
            _sweep(scores, kinds, legend),
        )
    if spaced:
        yield _chart(
            "fertility",
            "Fertility by language",
            "Lower is better. Whiskers are 95% bootstrap intervals.",
            _bars(spaced, METRICS["fertility"], legend, "tokens per word"),
        )
    if parallel := [score for score in scores if score.premium is not None]:
        yield _chart(
            "premium",
            "Premium by language",
            "What the same content costs. At the dashed line, it costs what it does in the pivot.",
            _bars(
                parallel, METRICS["premium"], legend, f"tokens, over those of {parallel[0].pivot}"
            ),
        )
    if unspaced:
        yield _chart(
            "compression",
            "Scripts without spaces",
            "Word metrics do not apply, so this is compression. Higher is better.",
            _bars(unspaced, METRICS["bytes_per_token"], legend, "bytes per token"),
        )
    yield _chart(
        "lengths",
        "Document lengths",
        "The dot is the median. The bar holds half of the documents, and the line nine tenths.",
        _lengths(scores, lengths, legend),
    )


def _bars(scores: Sequence[Score], metric: Metric, legend: Mapping[str, str], unit: str) -> Figure:
    figure, axes, positions = _rows(scores, legend, unit)
    values = [metric.of(score) or 0 for score in scores]
    axes.barh(positions, values, height=0.86, color=[legend[score.tokenizer] for score in scores])
    ends = values
    if metric.name == "fertility":
        lows, ends = map(list, zip(*(_interval(score) for score in scores), strict=True))
        axes.hlines(positions, lows, ends, color="#111827", linewidth=1)
    if metric.name == "premium":
        axes.axvline(1, color="#111827", linewidth=0.8, linestyle="--", zorder=0.9)
    widest = max(ends) or 1
    for y, value, end in zip(positions, values, ends, strict=True):
        axes.text(end + widest * 0.012, y, f"{value:.2f}", va="center", fontsize=8)
    axes.set_xlim(0, widest * 1.12)
    return figure


def _interval(score: Score) -> tuple[float, float]:
    return score.fertility_interval or (score.fertility, score.fertility)


def _lengths(scores: Sequence[Score], lengths: Lengths, legend: Mapping[str, str]) -> Figure:
    figure, axes, positions = _rows(scores, legend, "tokens in a document")
    rows = ([max(n, 1) for n in lengths[score.set, score.tokenizer]] for score in scores)
    smallest, low, median, high, largest = zip(*rows, strict=True)
    line_colours = [legend[score.tokenizer] for score in scores]
    axes.hlines(positions, smallest, largest, colors=line_colours, linewidth=1)
    axes.hlines(positions, low, high, colors=line_colours, linewidth=7)
    axes.scatter(median, positions, s=16, color="white", edgecolors=line_colours, zorder=3)
    _log_x(axes, min(smallest), max(largest))
    return figure


def _rows(
    scores: Sequence[Score], legend: Mapping[str, str], unit: str
) -> tuple[Figure, Axes, list[float]]:
    """Return a figure with a row for each score, grouped by set, and each row's y position."""
    groups = by_set(scores)
    order = list(groups)
    positions = [n + 0.8 * order.index(score.set) for n, score in enumerate(scores)]
    labels = [_label(_set_label(rows[0])) for rows in groups.values()]
    left = 0.2 + _LETTER * max(map(len, labels))
    body = max(_ROW * (positions[-1] + 2), 0.7)
    figure, top = _figure(body + _FOOT, legend)
    height = figure.get_figheight()
    axes = figure.add_axes(
        (left / _WIDTH, _FOOT / height, 0.97 - left / _WIDTH, top - _FOOT / height)
    )
    size = len(scores) // len(groups)
    axes.set_yticks([y + (size - 1) / 2 for y in positions[::size]], labels)
    axes.set_ylim(positions[-1] + 1, -1)
    axes.tick_params(length=0)
    axes.grid(axis="x")
    axes.set_xlabel(visible(unit))
    return figure, axes, positions


def _sweep(
    scores: Sequence[Score],
    kinds: Mapping[str, str],
    legend: Mapping[str, str],
    unit: str = "vocabulary size",
    *,
    linear: bool = False,
) -> Figure:
    groups, lines = by_set(scores), colours(list(kinds.values()))
    others = {name: colour for name, colour in legend.items() if name not in kinds}
    columns = min(len(groups), 2)
    grid_rows = -(-len(groups) // columns)
    figure, top = _figure(2.3 * grid_rows, lines | others)
    inch = 1 / figure.get_figheight()
    margins = {"left": 0.1, "right": 0.97, "top": top - 0.25 * inch, "bottom": _FOOT * inch}
    grid = figure.add_gridspec(grid_rows, columns, hspace=0.5, wspace=0.3, **margins)
    for n, rows in enumerate(groups.values()):
        axes = figure.add_subplot(grid[divmod(n, columns)])
        metric = METRICS["fertility" if rows[0].word_metrics_apply else "bytes_per_token"]
        for kind, colour in lines.items():
            line = [row for row in rows if kinds.get(row.tokenizer) == kind]
            _plot(axes.plot, line, metric, marker="o", markersize=4, color=colour)
        for name, colour in others.items():
            points = [row for row in rows if row.tokenizer == name]
            _plot(axes.plot, points, metric, marker="o", markerfacecolor="white", color=colour)
        if linear:
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        else:
            _size_ticks(axes, sorted(row.vocab_size for row in rows))
        axes.set_title(_label(_set_label(rows[0])), fontsize=9, loc="left", y=1)
        axes.set(xlabel=unit, ylabel=metric.title.lower())
        axes.grid()
    return figure


def _plot(plot: Callable[..., Any], rows: Sequence[Score], metric: Metric, **style: Any) -> None:
    rows = sorted(rows, key=lambda row: row.vocab_size)
    plot([row.vocab_size for row in rows], [metric.of(row) for row in rows], **style)


def _figure(body: float, legend: Mapping[str, str]) -> tuple[Figure, float]:
    """Return a figure with its legend on top, and the fraction of its height below that."""
    labels = [_label(name, _LONGEST_LEGEND) for name in legend]
    widths = sorted((0.5 + _LETTER * len(label) for label in labels), reverse=True)
    columns = max(1, sum(total <= _WIDTH for total in accumulate(widths)))
    head = _LEGEND_ROW * -(-len(labels) // columns) + 0.15
    figure = Figure(figsize=(_WIDTH, head + body))
    patches = [Patch(color=colour) for colour in legend.values()]
    figure.legend(patches, labels, loc="upper left", ncols=columns, handlelength=0.8, borderpad=0)
    return figure, body / (head + body)


def _log_x(axes: Axes, smallest: float, largest: float) -> None:
    axes.set_xscale("log")
    axes.set_xlim(smallest / 1.25, largest * 1.25)
    steps = (1, 2, 5) if largest / smallest < 500 else (1,)
    axes.xaxis.set_major_locator(LogLocator(subs=steps))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.6g}"))


def _size_ticks(axes: Axes, sizes: Sequence[int]) -> None:
    """Put a tick at each size, unless its label would touch the previous one."""
    _log_x(axes, sizes[0], sizes[-1])
    min_ratio = (1.5 * sizes[-1] / sizes[0]) ** (1 / 7)
    ticks = [sizes[0]]
    for size in sizes:
        if size > ticks[-1] * min_ratio:
            ticks.append(size)
    axes.set_xticks(ticks, [f"{n / 1000:.0f}k" if n >= 10_000 else f"{n:,}" for n in ticks])


def _set_label(score: Score) -> str:
    named = not score.language or score.language in re.split(r"[-_ ]", score.set)
    return score.set if named else f"{score.set} ({score.language})"


def _label(text: str, longest: int = _LONGEST_LABEL) -> str:
    text = visible(text)
    half = longest // 2
    return text if len(text) <= longest else f"{text[:half]}…{text[1 - half :]}"


@contextmanager
def _plain_style() -> Iterator[None]:
    """Ignore the user's matplotlibrc, which would change the report's bytes."""
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def _chart(name: str, title: str, caption: str, figure: Figure) -> Chart:
    out = io.StringIO()
    mpl.rcParams["svg.hashsalt"] = name  # Ids are then the same each time, and differ by chart.
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(out, format="svg", metadata=no_metadata)
    svg = out.getvalue()
    return Chart(name, title, caption, re.sub('<g id="[^"]*"', "<g", svg[svg.index("<svg") :]))
