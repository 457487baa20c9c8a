"""URLs, which may carry a password or a signature."""

import re

_USER = re.compile(r"(?<=://)[^/?#]*@")
_QUERY = re.compile(r"(https?://[^?#]*)[?#].*?(?=::|$)", re.IGNORECASE)


def is_url(path: str) -> bool:
    return "://" in path


def without_secrets(path: str) -> str:
    """The form in which a URL is shown and recorded: with no user, password or query."""
    return _QUERY.sub(r"\1", _USER.sub("", path))


def scrubbed(value: object) -> object:
    """A JSON value with every URL in it made safe to record."""
    if isinstance(value, dict):
        return {key: scrubbed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [scrubbed(item) for item in value]
    return without_secrets(value) if isinstance(value, str) else value
