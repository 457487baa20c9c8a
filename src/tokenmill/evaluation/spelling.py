"""Users' text, in a form in which every character can be seen."""

import re

_UNSEEN = re.compile(
    "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)


def visible(text: str) -> str:
    """Controls, and marks that turn the direction of the text after them, are spelt out."""
    return _UNSEEN.sub(lambda mark: ascii(mark[0])[1:-1], text)
