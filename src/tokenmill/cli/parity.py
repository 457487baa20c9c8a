"""What `tokenmill parity` prints for people."""

from rich import box
from rich.table import Table

from tokenmill.cli.terminal import console, printable
from tokenmill.evaluation.parity.result import ParityResult
from tokenmill.evaluation.parity.summary import HEADINGS, described, rows

_MIN_BYTES_TO_TIME = 1_000_000


def print_parity(result: ParityResult) -> None:
    """Print the table, the differences and the verdict."""
    out = console()
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    table.add_column("Tokenizer" if result.against else "Implementation", overflow="fold")
    for heading in HEADINGS:
        table.add_column(heading.replace(" ", "\n"), justify="right")
    for row in rows(result):
        table.add_row(*row)
    out.print(table, soft_wrap=False)
    if result.bytes < _MIN_BYTES_TO_TIME:
        out.print("On so little text, the times are not reliable.", style="dim")
    for reason in result.not_run:
        out.print(printable(reason), style="yellow")
    for heading, lines in map(described, result.differences):
        out.print(f"\n{heading}", style="bold")
        width = max(len(name) for name, _ in lines)
        for name, text in lines:
            out.print(f"  {name:<{width}}  {text}")
    unlisted = (result.ids_differ or result.decoding_differences) and not result.differences
    hint = " --show 5 lists some differences." if unlisted else ""
    out.print(f"\n{result.verdict}{hint}", style="bold red" if result.ids_differ else "bold")
