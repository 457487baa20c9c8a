"""The report's charts, each with one SVG panel for each set.

Positions across a panel are percentages, and text has a fixed size. So a panel fits any width
without shrinking its labels, as a plotting library's picture would. Text takes the page's colour.
"""

import colorsys
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from xml.etree.ElementTree import Element, SubElement, tostring

from tokenmill.evaluation.metrics import METRICS, Metric, Score, by_set
from tokenmill.evaluation.ranking import Ranking, main_metric
from tokenmill.evaluation.tables import visible
from tokenmill.evaluation.verdict import set_label

# Sizes are in pixels.
_ROW, _BAR, _NAME, _AXIS, _PLOT = 18, 12, 15, 18, 140
_VALUE_ROOM, _LOSS_ROOM, _TICK_ROOM = 48, 120, 44
_FILE_PANEL, _FILE_GAP, _FILE_TITLE = 320, 20, 26
_MOST_IN_LEGEND = 6
"""The most tokenizers that colours tell apart. With more, each bar gets its name."""
_LONGEST_LABEL = 40
_TICK_DISTANCE = 20
"""The least distance between two labels on an axis, in percent of a panel's width."""
Lengths = Mapping[tuple[str, str], Sequence[int]]
"""Five percentiles of the tokens in a document, by set and tokenizer."""
_HUES = (214, 30, 165, 330, 262, 68, 190, 0)
_GOLDEN_ANGLE = 137.5
_SATURATION, _MIDDLE, _LIGHTEST, _DARKEST = 0.68, 0.48, 0.72, 0.36


@dataclass(frozen=True)
class Panel:
    """The part of a chart that shows one set."""

    title: str
    unit: str
    drawing: Element

    @property
    def svg(self) -> str:
        return tostring(self.drawing, encoding="unicode")


@dataclass(frozen=True)
class Chart:
    """One chart of the report, with a panel for each set."""

    name: str
    title: str
    caption: str
    legend: Mapping[str, str]
    panels: list[Panel]
    margins: tuple[int, int]
    """The room for labels to the left and to the right of each panel."""

    def as_file(self) -> str:
        """Return the chart as one SVG file, with two panels in a row."""
        width, (left, right) = 2 * _FILE_PANEL + 3 * _FILE_GAP, self.margins
        root = Element("svg", xmlns="http://www.w3.org/2000/svg", color="#1f2937")
        _add(root, "rect", width="100%", height="100%", fill="white")
        _text(root, self.title, _FILE_GAP, y := _FILE_GAP, font_weight="bold", font_size=14)
        for name, colour in self.legend.items():
            _add(root, "circle", cx=_FILE_GAP + 5, cy=(y := y + _ROW), r=5, fill=colour)
            _text(root, visible(name), _FILE_GAP + 16, y)
        for first in range(0, len(self.panels), 2):
            y += _FILE_TITLE
            for column, panel in enumerate(row := self.panels[first : first + 2]):
                x = _FILE_GAP + column * (_FILE_PANEL + _FILE_GAP)
                _text(root, _short_label(panel.title), x, y, font_weight="bold")
                _text(root, _short_label(panel.unit), x, y + _NAME)
                box = {"x": x + left, "y": y + _FILE_TITLE, "width": _FILE_PANEL - left - right}
                _add(root, "svg", **{**panel.drawing.attrib, **box}).extend(panel.drawing)
            y += _FILE_TITLE + max(int(panel.drawing.attrib["height"]) for panel in row)
        root.attrib |= {"viewBox": f"0 0 {width} {y + _FILE_GAP}", "width": str(width)}
        root.attrib["font-family"] = "sans-serif"
        return tostring(root, encoding="unicode")


class Charts:
    """Draws the charts of some scores."""

    def __init__(self, scores: Sequence[Score], colours: Mapping[str, str]) -> None:
        self._scores, self._colours, self._ranking = scores, colours, Ranking(scores)
        self._names_rows = len(colours) > _MOST_IN_LEGEND
        self._legend = {} if self._names_rows else colours

    def draw(
        self, lengths: Lengths, lines: Mapping[str, str], new_tokens: Mapping[str, int]
    ) -> Iterator[Chart]:
        """Yield the charts, the main one first. `lines` names each swept tokenizer's line."""
        scores = self._scores
        if lines:
            yield self._sweep(lines, new_tokens)
        if spaced := [score for score in scores if score.word_metrics_apply]:
            caption = "Lower is better. Whiskers are 95% bootstrap intervals."
            yield self._bars("fertility", "Fertility by language", caption, spaced, "fertility")
        if unspaced := [score for score in scores if not score.word_metrics_apply]:
            caption = "Word metrics do not apply, so this is compression. Higher is better."
            title = "Scripts without spaces"
            yield self._bars("compression", title, caption, unspaced, "bytes_per_token")
        if parallel := [score for score in scores if score.premium is not None]:
            caption = (
                "What the same content costs. Lower is better. At the dashed line, it costs what "
                f"it does in the pivot, {parallel[0].pivot}."
            )
            yield self._bars("premium", "Premium by language", caption, parallel, "premium")
        if scores:
            yield self._lengths(lengths)

    def _bars(
        self, name: str, title: str, caption: str, scores: Sequence[Score], metric_name: str
    ) -> Chart:
        metric = METRICS[metric_name]
        widest = max(_interval(metric, score)[1] for score in scores) or 1
        across, panels = _scale(0, widest), []
        for rows in by_set(scores).values():
            drawing = self._rows_drawing(rows)
            for score, row, y in self._rows(drawing, rows):
                value, (low, high) = metric.of(score) or 0, _interval(metric, score)
                lossy = self._ranking.is_flattered(metric, score)
                box = {"y": y - _BAR / 2, "width": _position(across(value)), "height": _BAR}
                _add(row, "rect", **box, **self._paint(score, hollow=lossy))
                if low < high:
                    _line(row, across(low), y, across(high), y, stroke="currentColor")
                if metric.parallel and widest >= 1:
                    ends = across(1), y - _ROW / 2, across(1), y + _ROW / 2
                    _line(row, *ends, stroke="currentColor", stroke_dasharray="3")
                end = max(high, min(1, widest)) if metric.parallel else high
                cause = " trained on it" if score.trained_on_set else " loses text"
                label = metric.format(value) + cause * lossy
                _text(row, label, _position(across(end)), y, dx=5)
            panels.append(Panel(set_label(rows[0]), metric.unit, drawing))
        has_loss = any(self._ranking.is_flattered(metric, score) for score in scores)
        caption += " A hollow bar may be too good, for the reason beside it." * has_loss
        margins = 1, _LOSS_ROOM if has_loss else _VALUE_ROOM
        return Chart(name, title, caption, self._legend, panels, margins)

    def _lengths(self, lengths: Lengths) -> Chart:
        logs = {pair: [math.log10(max(n, 1)) for n in five] for pair, five in lengths.items()}
        first = math.floor(min(five[0] for five in logs.values()))
        last = max(math.ceil(max(five[-1] for five in logs.values())), first + 1)
        across, panels = _scale(first, last), []
        ticks = [(across(power), _short_number(10**power)) for power in range(first, last + 1)]
        for rows in by_set(self._scores).values():
            drawing = self._rows_drawing(rows, below=_AXIS)
            _x_axis(drawing, ticks, grid=not self._names_rows)
            for score, row, y in self._rows(drawing, rows):
                least, low, median, high, most = map(across, logs[score.set, score.tokenizer])
                colour = self._colours[score.tokenizer]
                _line(row, least, y, most, y, stroke=colour)
                _line(row, low, y, high, y, stroke=colour, stroke_width=9)
                _add(row, "circle", cx=_position(median), cy=y, r=3, fill="white", stroke=colour)
                _text(row, f"{lengths[score.set, score.tokenizer][2]:,}", _position(most), y, dx=7)
            panels.append(Panel(set_label(rows[0]), "tokens per document", drawing))
        caption = (
            "The dot and the figure are the median. The bar holds half of the documents, and the "
            "line nine tenths. The scale is logarithmic."
        )
        return Chart("lengths", "Document lengths", caption, self._legend, panels, (12, 56))

    def _sweep(self, lines: Mapping[str, str], new_tokens: Mapping[str, int]) -> Chart:
        """Return a sweep's chart. Beside other tokenizers its lines would look flat."""
        swept = [score for score in self._scores if score.tokenizer in lines]
        sizes = {s.tokenizer: new_tokens.get(s.tokenizer, s.vocab_size) for s in swept}
        spread: Callable[[float], float] = float if new_tokens else math.log
        across = _scale(spread(min(sizes.values())), spread(max(sizes.values())))
        xs = {name: across(spread(size)) for name, size in sizes.items()}
        ticks = sorted({(xs[name], _short_number(size)) for name, size in sizes.items()})
        members = {line: [n for n in sizes if lines[n] == line] for line in lines.values()}
        legend = {line: self._colours[names[len(names) // 2]] for line, names in members.items()}
        axis, panels = "new tokens" if new_tokens else "tokens in the vocabulary", []
        for rows in by_set(swept).values():
            metric, drawing = main_metric(rows[0]), _drawing(_PLOT + 2 * _AXIS)
            values = {score.tokenizer: metric.of(score) or 0 for score in rows}
            ys = _y_axis(drawing, values)
            _x_axis(drawing, ticks, title=axis)
            for line, names in members.items():
                for a, b in pairwise(sorted(names, key=sizes.__getitem__)):
                    _line(drawing, xs[a], ys[a], xs[b], ys[b], stroke=legend[line], stroke_width=2)
            for score in rows:
                name = score.tokenizer
                point = _titled(drawing, f"{name}: {metric.with_unit(values[name])}")
                paint = self._paint(score, hollow=self._ranking.is_flattered(metric, score))
                _add(point, "circle", cx=_position(xs[name]), cy=ys[name], r=4.5, **paint)
            unit = f"{metric.unit}, {metric.better} is better"
            panels.append(Panel(set_label(rows[0]), unit, drawing))
        if new_tokens:
            title = "What more new tokens save"
            caption = "More tokens stop paying where the line goes flat."
        else:
            spaced = any(score.word_metrics_apply for score in swept)
            title = f"{'Fertility' if spaced else 'Compression'} against vocabulary size"
            caption = "One line for each kind and setting."
        caption += " Each panel has its own scale, which does not start at zero."
        has_hollow = any(self._ranking.is_flattered(main_metric(s), s) for s in swept)
        caption += " A hollow point loses text, or was trained on the set." * has_hollow
        return Chart("sweep", title, caption, legend, panels, (_TICK_ROOM, 22))

    def _rows_drawing(self, rows: Sequence[Score], below: int = 0) -> Element:
        return _drawing(len(rows) * (_ROW + _NAME * self._names_rows) + below)

    def _rows(
        self, drawing: Element, rows: Sequence[Score]
    ) -> Iterator[tuple[Score, Element, float]]:
        """Yield each score with a group to draw it in, and the middle of its row."""
        for number, score in enumerate(rows, 1):
            row = _titled(drawing, score.tokenizer)
            y = number * (_ROW + _NAME * self._names_rows) - _ROW / 2
            if self._names_rows:
                _text(row, _short_label(score.tokenizer), 0, y - _NAME, opacity=0.8)
            yield score, row, y

    def _paint(self, score: Score, *, hollow: bool) -> dict[str, object]:
        colour = self._colours[score.tokenizer]
        return {"fill": colour, "stroke": colour, "fill_opacity": 0.15 if hollow else 1}


def _interval(metric: Metric, score: Score) -> tuple[float, float]:
    value = metric.of(score) or 0
    low, high = (metric.name == "fertility" and score.fertility_interval) or (value, value)
    return min(low, value), max(high, value)


def _scale(low: float, high: float) -> Callable[[float], float]:
    """Return a function from a value to its percentage of the way from low to high."""
    return lambda value: 100 * (value - low) / (high - low) if high > low else 50


def _x_axis(
    drawing: Element, ticks: Sequence[tuple[float, str]], *, grid: bool = True, title: str = ""
) -> None:
    """Label the foot of a drawing. A tick whose label would touch the previous one is left out."""
    foot, previous = int(drawing.attrib["height"]) - _AXIS * (2 if title else 1), -math.inf
    for x, label in ticks:
        if x - previous >= _TICK_DISTANCE:
            _line(drawing, x, 0 if grid else foot - 3, x, foot, stroke="currentColor", opacity=0.2)
            _text(drawing, label, _position(x), foot + _AXIS / 2, text_anchor="middle", opacity=0.8)
            previous = x
    if title:
        _text(drawing, title, "50%", foot + _AXIS * 1.5, text_anchor="middle", opacity=0.8)


def _y_axis(drawing: Element, values: Mapping[str, float]) -> dict[str, float]:
    """Draw round ticks that span the values, and return the height of each value."""
    low, high = min(values.values()), max(values.values())
    least = max(high - low, 0.02) / 4
    power = 10.0 ** math.floor(math.log10(least))
    step = next(n * power for n in (1, 2, 5, 10) if n * power >= least)
    first = math.floor(low / step)
    last = max(math.ceil(high / step), first + 1)
    upward, digits = _scale(first * step, last * step), max(0, -math.floor(math.log10(step)))

    def height(value: float) -> float:
        return round(_PLOT - 8 - (_PLOT - 16) * upward(value) / 100, 1)

    for tick in (n * step for n in range(first, last + 1)):
        _line(drawing, 0, height(tick), 100, height(tick), stroke="currentColor", opacity=0.2)
        _text(drawing, f"{tick:.{digits}f}", -8, height(tick), text_anchor="end", opacity=0.8)
    return {name: height(value) for name, value in values.items()}


def _drawing(height: int) -> Element:
    return Element("svg", width="100%", height=str(height), overflow="visible")


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    return SubElement(parent, tag, {k.replace("_", "-"): str(v) for k, v in attributes.items()})


def _titled(parent: Element, tooltip: str) -> Element:
    group = _add(parent, "g")
    _add(group, "title").text = visible(tooltip)
    return group


def _line(parent: Element, x1: float, y1: float, x2: float, y2: float, **style: object) -> None:
    _add(parent, "line", x1=_position(x1), y1=y1, x2=_position(x2), y2=y2, **style)


def _text(parent: Element, text: str, x: float | str, y: float, **style: object) -> None:
    """Add text whose middle is at the height y."""
    plain = {"font_size": 11, "fill": "currentColor", "dy": "0.35em"}
    _add(parent, "text", x=x, y=y, **plain | style).text = text


def _position(position: float) -> str:
    return f"{position:.2f}%"


def _short_number(number: int) -> str:
    if number >= 999_500:
        return f"{number / 1e6:.3g}M"
    return f"{number / 1000:.3g}k" if number >= 1000 else str(number)


def _short_label(text: str) -> str:
    text, half = visible(text), _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"


def colours(tokenizers: Sequence[str], lines: Mapping[str, str]) -> dict[str, str]:
    """Give each tokenizer a colour. Those on one line of a sweep get darker shades of one hue."""
    families: dict[tuple[bool, str], list[str]] = {}
    for name in tokenizers:
        families.setdefault((name in lines, lines.get(name, name)), []).append(name)
    chosen = {}
    for number, names in enumerate(families.values()):
        hue = _HUES[number] if number < len(_HUES) else number * _GOLDEN_ANGLE % 360
        step = (_DARKEST - _LIGHTEST) / max(len(names) - 1, 1)
        for place, name in enumerate(names):
            lightness = _LIGHTEST + step * place if names[1:] else _MIDDLE
            channels = colorsys.hls_to_rgb(hue / 360, lightness, _SATURATION)
            chosen[name] = "#" + bytes(round(255 * channel) for channel in channels).hex()
    return {name: chosen[name] for name in tokenizers}
