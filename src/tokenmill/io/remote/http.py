"""Files over HTTP: what one is, and its bytes from any position."""

import io
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, BinaryIO
from urllib.parse import unquote, urlsplit

import httpx

from tokenmill.core import __version__
from tokenmill.core.digests import digest_of_value
from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.urls import without_secrets
from tokenmill.io.remote.files import RemoteFile, UnreachableError

PAUSES = (0.5, 1.0, 2.0)
"""Seconds between attempts at a question about a file. A download is retried as a step."""
_LONGEST_WAIT = 600
_FIRST_RANGE, _LARGEST_RANGE = 1 << 18, 32 << 20
_REFUSALS = {
    401: "needs a login (401). Give the credentials in the URL, or HF_TOKEN for the Hub",
    403: "access is refused (403). Check your rights to it, and HF_TOKEN for the Hub",
    404: "there is no such file (404). Check the address",
}


@cache
def _client() -> httpx.Client:
    # Ranges count the bytes as stored, so nothing may be compressed on the way.
    headers = {"Accept-Encoding": "identity", "User-Agent": f"tokenmill/{__version__}"}
    return httpx.Client(
        headers=headers, follow_redirects=True, timeout=httpx.Timeout(60, connect=15)
    )


def request(method: str, url: str, place: str, headers: Mapping[str, str]) -> httpx.Response:
    """An answer that is not an order to come back later. Its body is still to be read."""
    try:
        answer = _client().send(_client().build_request(method, url, headers=headers), stream=True)
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.TooManyRedirects) as error:
        raise InputError(f"{place}: not a usable URL ({type(error).__name__}). Check it.") from None
    except httpx.HTTPError as error:  # Its own text may quote the URL, secrets and all.
        raise UnreachableError(
            f"{place}: cannot be reached ({type(error).__name__}). Check the network."
        ) from None
    if answer.status_code in (408, 429) or (
        answer.status_code >= 500 and answer.status_code != 501
    ):
        answer.close()
        wait = _retry_after(answer.headers.get("Retry-After", ""))
        if wait > _LONGEST_WAIT:
            raise TokenmillError(
                f"{place}: the server asks for a pause of {wait:.0f} s. Run later."
            )
        time.sleep(wait)
        raise UnreachableError(f"{place}: the server answered {answer.status_code}. Try later.")
    return answer


def ask(method: str, url: str, place: str, headers: Mapping[str, str]) -> httpx.Response:
    """`request`, tried again with backoff."""
    for pause in PAUSES:
        try:
            return request(method, url, place, headers)
        except UnreachableError:
            time.sleep(pause)
    return request(method, url, place, headers)


def check(answer: httpx.Response, place: str) -> None:
    if not answer.is_success:
        answer.close()
        other = f"the server answered {answer.status_code}. Check the address"
        raise InputError(f"{place}: {_REFUSALS.get(answer.status_code, other)}.")


def describe(url: str, sha256: str | None) -> RemoteFile:
    place = without_secrets(url)
    answer = ask("HEAD", url, place, {})
    # A signed URL is signed for GET alone.
    if answer.status_code in (405, 501) or (answer.status_code in (400, 403) and "?" in url):
        answer.close()
        answer = ask("GET", url, place, {"Range": "bytes=0-0"})
    answer.close()
    check(answer, place)
    size, validator = _total_size(answer), _validator(answer)
    identity = sha256 or digest_of_value([url, validator, size])
    return RemoteFile(url, place, name_of(url), "http", size, identity, sha256, validator)


def name_of(url: str) -> str:
    return unquote(urlsplit(url).path).rstrip("/").rpartition("/")[2] or "download"


def open_file(remote: RemoteFile, whole: bool) -> BinaryIO:
    return io.BufferedReader(_Ranges(remote, whole))


class _Ranges(io.RawIOBase):
    """Takes up a dropped connection where it broke, for as long as each try gets further."""

    def __init__(self, remote: RemoteFile, whole: bool) -> None:
        self._remote, self._size = remote, remote.size
        self._span = None if whole else _FIRST_RANGE
        self._position = 0
        self._held = memoryview(b"")
        self._chunks = self._from_position()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END and self._size is None:
            raise InputError(
                f"{self._remote.place}: the server does not say how long it is, so its head cannot "
                "be read alone. Remove max_documents and max_mb."
            )
        position = offset + (0, self._position, self._size or 0)[whence]
        if position != self._position:
            self._position, self._held = position, memoryview(b"")
            self._span = self._span and _FIRST_RANGE
            self._chunks = self._from_position()
        return position

    def readinto(self, buffer: Any) -> int:
        self._held = self._held or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._held))
        buffer[:count], self._held = self._held[:count], self._held[count:]
        self._position += count
        return count

    def close(self) -> None:
        self._chunks = iter(())
        super().close()

    def _from_position(self) -> Iterator[bytes]:
        while self._size is None or self._position < self._size:
            start = self._position
            try:
                yield from self._one_answer()
            except httpx.HTTPError as error:
                cause = type(error).__name__
            else:
                if self._size is None:
                    return
                cause = "no data"
            if self._position == start and self._position != self._size:
                raise UnreachableError(f"{self._remote.place}: the download broke off ({cause}).")

    def _one_answer(self) -> Iterator[bytes]:
        remote, start = self._remote, self._position
        headers = hub_headers() if remote.transport == "hub" else {}
        if self._span:
            headers["Range"] = f"bytes={start}-{start + self._span - 1}"
            self._span = min(2 * self._span, _LARGEST_RANGE)
        elif start:
            headers["Range"] = f"bytes={start}-"
        answer = request("GET", remote.url, remote.place, headers)
        try:
            if answer.status_code == 416 and self._size is None:
                return
            check(answer, remote.place)
            size, validator = _total_size(answer), _validator(answer)
            if _differ(validator, remote.validator) or _differ(size, self._size):
                raise TokenmillError(f"{remote.place}: changed while it was being read. Run again.")
            self._size = self._size if size is None else size
            given = answer.headers.get("Content-Range", "bytes 0-").removeprefix("bytes ")
            surplus = start - int(given.partition("-")[0])  # A server may ignore the range.
            if surplus < 0:
                raise TokenmillError(f"{remote.place}: the server sent the wrong range of it.")
            for chunk in answer.iter_raw():
                if len(chunk) > surplus:
                    yield chunk[surplus:]
                surplus = max(0, surplus - len(chunk))
        finally:
            answer.close()


def hub_headers() -> dict[str, str]:
    """Asked for at each use, so that no step or record ever holds the token."""
    from huggingface_hub import get_token

    return {"Authorization": f"Bearer {token}"} if (token := get_token()) else {}


def _differ(one: object, other: object) -> bool:
    return one is not None and other is not None and one != other


def _validator(answer: httpx.Response) -> str | None:
    found: str | None = answer.headers.get("ETag") or answer.headers.get("Last-Modified")
    return found and found.removeprefix("W/")


def _total_size(answer: httpx.Response) -> int | None:
    name = "Content-Range" if answer.status_code == 206 else "Content-Length"
    size = answer.headers.get(name, "").rpartition("/")[2]
    return int(size) if size.isdigit() else None


def _retry_after(value: str) -> float:
    """The header holds seconds, or a date."""
    try:
        if value.replace(".", "", 1).isdigit():
            return float(value)
        return max(0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    except (ValueError, TypeError):
        return 0
