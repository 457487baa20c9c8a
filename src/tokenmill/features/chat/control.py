"""Control tokens: those that only the template may write, and never a message."""

import re
from collections.abc import Collection, Iterable
from itertools import groupby
from typing import Any

from tokenmill.features.chat.template import MARK
from tokenmill.io.conversations import ConversationError

ESCAPE = f"{MARK}3"


def any_of(strings: Iterable[str]) -> str:
    """Returns a pattern for the longest of the strings. As a trie, it is quick for thousands."""
    ordered = sorted(set(strings))
    if len(ordered) == 1:
        return re.escape(ordered[0])
    groups = groupby(filter(None, ordered), lambda string: string[0])
    branches = [re.escape(first) + any_of(s[1:] for s in group) for first, group in groups]
    return f"(?:{'|'.join(branches)}){'?' * ('' in ordered)}" if branches else "(?!)"


class ControlTokens:
    def __init__(self, tokens: Collection[str], allowed: Collection[str] = ()) -> None:
        """The `allowed` ones are control tokens in a message too."""
        self.pattern = re.compile(f"({any_of(tokens)})")
        guarded = [token for token in tokens if token not in allowed]
        self._guarded = re.compile(any_of(guarded))
        self._starts = re.compile(f"(?=({any_of(guarded)}))")
        self._first_characters = {token[0] for token in guarded}
        self._single = [token for token in guarded if len(token) == 1]

    def occur_in(self, value: Any) -> bool:
        """Returns whether any string in a JSON value holds one."""
        if isinstance(value, str):
            if MARK in value:
                raise ConversationError(f"the number {MARK} is reserved by tokenmill. Remove it.")
            # Looking for a character is some 20 times quicker than searching with the pattern.
            for first in self._first_characters:
                if first in value:
                    return self._guarded.search(value) is not None
            return False
        if isinstance(value, dict):
            value = [*value, *value.values()]
        return isinstance(value, list) and any([self.occur_in(item) for item in value])  # noqa: C419

    def escape(self, value: Any) -> Any:
        """Returns a JSON value in whose strings each control token is broken by `ESCAPE`."""
        if isinstance(value, list):
            return [self.escape(item) for item in value]
        if isinstance(value, dict):
            return {self.escape(key): self.escape(item) for key, item in value.items()}
        if not isinstance(value, str):
            return value
        if found := next((token for token in self._single if token in value), None):
            raise ConversationError(
                f"it holds {found!r}, which is a special token and cannot be written as text. "
                "Remove it, or list it in allowed_special."
            )
        cuts = [match.start() + 1 for match in self._starts.finditer(value)]
        return ESCAPE.join(value[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
