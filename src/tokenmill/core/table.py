"""`Table`: rows of values with units, drawn for the terminal, as Markdown or as HTML."""

import html
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

from tokenmill.core.text import printable

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions, RenderResult

MISSING = "-"
"""What a cell shows for None."""

_MARKDOWN = re.compile(r"([\\`*_{}\[\]<>|~&$!#])")
_GAP = 2
_WRAP_AT = 18
"""A narrow terminal wraps text, but to no fewer cells than this."""


def count(value: int) -> str:
    return f"{value:,}"


def decimals(digits: int) -> Callable[[float], str]:
    """Return the format of a number with this many digits after the point."""
    return lambda value: f"{value:,.{digits}f}"


def percent(share: float, digits: int = 1) -> str:
    """Return a share as a percentage. One that is not 0 or 1 is never rounded to either."""
    step = 10.0 ** -(digits + 2)
    if 0 < share < step / 2:
        return f"<{step:.{digits}%}"
    return f">{1 - step:.{digits}%}" if 1 - step / 2 <= share < 1 else f"{share:.{digits}%}"


def fine_percent(share: float) -> str:
    """Return a percentage with enough decimals to show one digit that is not 0."""
    return percent(share, max(1, -math.floor(math.log10(100 * share)))) if share else "0%"


def markdown_text(text: str) -> str:
    """Return a user's text in a form that Markdown shows as it is, on one line."""
    return _MARKDOWN.sub(r"\\\1", " ".join(text.splitlines()))


class Column(NamedTuple):
    title: str
    format: Callable[[Any], str] | None = None
    """How a number is written. Such a column is aligned to the right. Unset: it holds text."""
    unit: str = ""


class Strong(NamedTuple):
    """A cell that stands out, such as the best score. `note` follows its value."""

    value: object
    note: str = ""


class Heading(NamedTuple):
    """A row of one text, which opens a group of rows."""

    text: str


@dataclass(frozen=True)
class Table:
    """Every title and cell is plain text, which each renderer escapes for itself."""

    columns: Sequence[Column]
    rows: Sequence[Sequence[object] | Heading]
    caption: str = ""

    def markdown(self, escape: Callable[[str], str] = markdown_text) -> str:
        """Return the table as Markdown. Give `escape=str` if its cells are Markdown already."""
        rows = [[escape(self._title(column)) for column in self.columns]]
        for row in self.rows:
            cells = [(row.text, True)] if isinstance(row, Heading) else self._cells(row)
            texts = ((escape(text), strong) for text, strong in cells)
            rows.append([f"**{text}**" if strong else text for text, strong in texts])
        head, *body = (f"| {' | '.join(row)} |" for row in rows)
        rule = "".join("|--:" if column.format else "|---" for column in self.columns) + "|"
        table = "\n".join([head, rule, *body])
        return f"{escape(self.caption)}\n\n{table}" if self.caption else table

    def html(self, escape: Callable[[str], str] = html.escape) -> str:
        """Return the table as HTML, with the classes of the report's style sheet."""

        def cell(tag: str, column: Column, text: str, strong: bool = False, unit: str = "") -> str:
            style = "best" if strong else "number" if column.format else "label"
            style = "prose" if style == "label" and tag == "td" and text[_WRAP_AT:] else style
            below = f"<small>{escape(unit)}</small>" if unit else ""
            return f'<{tag} class="{style}">{escape(text)}{below}</{tag}>'

        head = "".join(cell("th", c, c.title, unit=c.unit) for c in self.columns)
        tags, body = ["th", *["td"] * (len(self.columns) - 1)], []
        for row in self.rows:
            if isinstance(row, Heading):
                title = f'<th colspan="{len(tags)}"><div>{escape(row.text)}</div></th>'
                body.append(f'<tr class="set">{title}</tr>')
            else:
                cells = zip(tags, self.columns, self._cells(row), strict=True)
                body.append(f"<tr>{''.join(cell(t, c, *shown) for t, c, shown in cells)}</tr>")
        caption = f"<caption>{escape(self.caption)}</caption>" if self.caption else ""
        parts = f"{caption}<thead><tr>{head}</tr></thead><tbody>{''.join(body)}</tbody>"
        return f'<table class="figures">{parts}</table>'

    def parts(self, width: int) -> list["Table"]:
        """Return the table cut into some that fit a terminal. Each starts with the first column."""
        narrowest = [least for least, _ in self._widths()]
        groups, room = [[0]], width - narrowest[0]
        for index, least in enumerate(narrowest[1:], 1):
            if room < least + _GAP and len(groups[-1]) > 1:
                groups.append([0])
                room = width - narrowest[0]
            groups[-1].append(index)
            room -= least + _GAP
        return [
            Table(
                [self.columns[index] for index in group],
                [row if isinstance(row, Heading) else [row[i] for i in group] for row in self.rows],
                "" if number else self.caption,
            )
            for number, group in enumerate(groups)
        ]

    def __rich_console__(self, console: "Console", options: "ConsoleOptions") -> "RenderResult":
        """Draw the table for a rich console. Text wraps, and a number is never cut."""
        from rich.text import Text

        for number, part in enumerate(self.parts(options.max_width)):
            if number:
                yield ""
            yield from part._drawn(options.max_width)
        if self.caption:
            yield Text(f"\n{printable(self.caption)}")

    def _drawn(self, room: int) -> "RenderResult":
        """Yield the headings, and between them grids whose columns line up."""
        from rich.table import Table as RichTable
        from rich.text import Text

        least, widths = map(list, zip(*self._widths(), strict=True))
        for _ in range(sum(widths) + _GAP * (len(widths) - 1) - room):
            index = max(range(len(widths)), key=lambda index: widths[index] - least[index])
            widths[index] = max(widths[index] - 1, least[index])

        def grid(rows: Sequence[Sequence[Text]]) -> RichTable:
            drawn = RichTable.grid(padding=(0, _GAP))
            for column, width in zip(self.columns, widths, strict=True):
                side: Any = "right" if column.format else "left"
                drawn.add_column(width=width, justify=side, overflow="fold")
            for row in rows:
                drawn.add_row(*row)
            return drawn

        yield grid([[Text("\n".join(_header(column)), "dim") for column in self.columns]])
        for _, group in groupby(self.rows, lambda row: isinstance(row, Heading)):
            rows = list(group)
            yield from (Text(printable(r.text), "bold") for r in rows if isinstance(r, Heading))
            if cells := [self._cells(row) for row in rows if not isinstance(row, Heading)]:
                yield grid(
                    [
                        [Text(printable(t), "bold green" if s else "") for t, s in row]
                        for row in cells
                    ]
                )

    def _widths(self) -> Iterator[tuple[int, int]]:
        """Yield each column's width in a terminal: with its text wrapped, and without."""
        from rich.cells import cell_len

        rows = [list(self._cells(row)) for row in self.rows if not isinstance(row, Heading)]
        for index, column in enumerate(self.columns):
            cells = [printable(row[index][0]) for row in rows]
            words = " ".join([*_header(column), *cells]).split()
            full = max(map(cell_len, [*_header(column), *cells]), default=0)
            longest_word = max(map(cell_len, words), default=0)
            figure = max((cell_len(word) for cell in cells for word in cell.split()), default=0)
            least = max(figure, min(longest_word, _WRAP_AT)) if column.format else _WRAP_AT
            yield min(least, full), full

    @staticmethod
    def _title(column: Column) -> str:
        return f"{column.title} ({column.unit})" if column.unit else column.title

    def _cells(self, row: Sequence[object]) -> Iterator[tuple[str, bool]]:
        """Yield the text of each cell, and whether it stands out."""
        for column, cell in zip(self.columns, row, strict=True):
            value, note = cell if isinstance(cell, Strong) else (cell, "")
            is_number = column.format and not isinstance(value, str | None)
            text = column.format(value) if column.format and is_number else str(value)
            yield (MISSING if value is None else text + str(note)), isinstance(cell, Strong)


def _header(column: Column) -> list[str]:
    """Return the lines above a column in a terminal, where a unit breaks after its slash."""
    unit = printable(column.unit).replace("/", "/\n").splitlines()
    return [printable(column.title), *unit]
