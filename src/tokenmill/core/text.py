"""Users' text in Markdown."""

import re
import string
from collections.abc import Sequence

_MARKUP = re.compile(f"[{re.escape(string.punctuation)}]")


def literal(text: str) -> str:
    """The text on one line, in a form that Markdown shows as it is."""
    return _MARKUP.sub(lambda mark: f"&#{ord(mark[0])};", " ".join(text.split()))


""""""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], shown: int = 3) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more
