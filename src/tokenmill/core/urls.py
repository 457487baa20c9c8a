"""Paths and URLs as users type them. A URL may carry a password or a signature."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tokenmill.core.errors import InputError

S3_SCHEME = "s3://"


_USER = re.compile(r"(?<=://)[^/?#]*@")
_QUERY = re.compile(r"(https?://[^?#]*)[?#].*?(?=::|$)", re.IGNORECASE)


def is_url(path: str) -> bool:
    """Return whether a path has a scheme, such as https:// or s3://."""
    return "://" in path


def without_secrets(path: str) -> str:
    """Return a URL without its user, password and query, so that it can be shown or recorded."""
    return _QUERY.sub(r"\1", _USER.sub("", path))


def redact_urls(value: object) -> object:
    """Return a JSON value with the secrets removed from every URL in it."""
    if isinstance(value, dict):
        return {key: redact_urls(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_urls(item) for item in value]
    return without_secrets(value) if isinstance(value, str) else value


def user_path(path: str | os.PathLike[str]) -> Path:
    """Return a path that the user typed, with `~` replaced by the home folder."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise InputError(f"{path}: there is no such home folder. Write the full path.") from None


def url_field(names: Iterable[str]) -> str | None:
    """Return the kept field that holds a page's URL: `url`, else one such as `meta.url`."""
    urls = (name for name in names if name.lower().rpartition(".")[2] == "url")
    return min(urls, key=len, default=None)


def url_in(fields: Mapping[str, object]) -> object:
    """Return a page's URL from its kept fields, or None."""
    return fields.get("url") or fields.get(url_field(n for n in fields if fields[n]) or "url")


def site_of(url: object) -> str | None:
    """Return the site of a page's URL: its host in lower case, with no `www.` and no port.

    A bare host is its own site, and one in Punycode is given in its own script. A value with no
    host gives None.
    """
    if not isinstance(url, str):
        return None
    try:
        host = urlsplit(url.strip() if "//" in url else f"//{url.strip()}").hostname or ""
    except ValueError:
        return None
    if "xn--" in host:
        with suppress(UnicodeError):
            host = host.encode("ascii").decode("idna")
    return host.rstrip(".").removeprefix("www.") or None


def address_of(url: object) -> str | None:
    """Return a page's site, path and query, which are the same however its URL was written."""
    if not (site := site_of(url)):
        return None
    parts = urlsplit(text if "//" in (text := str(url).strip()) else f"//{text}")
    return site + unquote(parts.path).rstrip("/") + (parts.query and f"?{unquote(parts.query)}")
