"""Printing that treats users' text as text."""

import re

from rich.console import Console

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Escape control characters, so that text cannot control the terminal."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def console(*, stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not made.is_terminal:
        made.width = 200
    return made
