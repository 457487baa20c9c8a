"""Users' text in Markdown."""

import re
import string

_MARKUP = re.compile(f"[{re.escape(string.punctuation)}]")


def literal(text: str) -> str:
    """The text on one line, in a form that Markdown shows as it is."""
    return _MARKUP.sub(lambda mark: f"&#{ord(mark[0])};", " ".join(text.split()))
