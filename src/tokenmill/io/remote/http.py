"""Files over HTTP: their metadata, and their bytes from any position."""

import io
import time
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, BinaryIO
from urllib.parse import unquote, urlsplit

import httpx2
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from tokenmill.core import __version__
from tokenmill.core.digests import digest_of_value
from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.urls import without_secrets
from tokenmill.io.remote.files import RemoteFile, UnreachableError
from tokenmill.io.streams import BLOCK_SIZE

_MAX_WAIT_SECONDS = 600
_FIRST_RANGE, _LARGEST_RANGE = 1 << 18, 32 << 20
_STATUS_MESSAGES = {
    401: "needs a login (401). Give the credentials in the URL, or HF_TOKEN for the Hub",
    403: "access is refused (403). Check your rights to it, and HF_TOKEN for the Hub",
    404: "there is no such file (404). Check the address",
}


@cache
def _client() -> httpx2.Client:
    # This is the library that huggingface_hub uses, so both trust the system's certificates.
    # Ranges count the bytes as stored, so nothing may be compressed in transfer.
    headers = {"Accept-Encoding": "identity", "User-Agent": f"tokenmill/{__version__}"}
    return httpx2.Client(
        headers=headers, follow_redirects=True, timeout=httpx2.Timeout(60, connect=15)
    )


def request(method: str, url: str, location: str, headers: Mapping[str, str]) -> httpx2.Response:
    """Returns the response, with its body unread. Raises UnreachableError if a retry may help."""
    try:
        response = _client().send(
            _client().build_request(method, url, headers=headers), stream=True
        )
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.TooManyRedirects) as error:
        raise InputError(
            f"{location}: not a usable URL ({type(error).__name__}). Check it."
        ) from None
    except httpx2.HTTPError as error:  # Its text may contain the URL's secrets.
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise UnreachableError(
                f"{location}: its certificate is not trusted. Add the authority that signed it to "
                "the system's certificates, or name their file in SSL_CERT_FILE."
            ) from None
        raise UnreachableError(
            f"{location}: cannot be reached ({type(error).__name__}). Check the network."
        ) from None
    if response.status_code in (408, 429) or (
        response.status_code >= 500 and response.status_code != 501
    ):
        response.close()
        wait = _retry_after(response)
        if wait > _MAX_WAIT_SECONDS:
            raise TokenmillError(
                f"{location}: the server asks to wait over ten minutes. Run later."
            )
        time.sleep(wait)
        raise UnreachableError(
            f"{location}: the server answered {response.status_code}. Try later."
        )
    return response


# A download does not use this: it is retried as a step, so that Prefect shows each attempt.
request_with_retries = retry(
    retry=retry_if_exception_type(UnreachableError),
    stop=stop_after_attempt(4),
    wait=wait_exponential(multiplier=0.5),
    reraise=True,
)(request)


def check_status(response: httpx2.Response, location: str) -> None:
    """Raises an InputError unless the request succeeded."""
    if not response.is_success:
        response.close()
        other = f"the server answered {response.status_code}. Check the address"
        raise InputError(f"{location}: {_STATUS_MESSAGES.get(response.status_code, other)}.")


def describe(url: str, sha256: str | None) -> RemoteFile:
    """Returns a file's size and identity, from the headers alone."""
    location = without_secrets(url)
    response = request_with_retries("HEAD", url, location, login_for(url))
    # A signed URL is signed for GET alone.
    if response.status_code in (405, 501) or (response.status_code in (400, 403) and "?" in url):
        response.close()
        response = request_with_retries(
            "GET", url, location, login_for(url) | {"Range": "bytes=0-0"}
        )
    response.close()
    check_status(response, location)
    size, validator = _total_size(response), _validator(response)
    identity = sha256 or digest_of_value([url, validator, size])
    return RemoteFile(url, location, _file_name(url), "http", size, identity, sha256, validator)


def _file_name(url: str) -> str:
    return unquote(urlsplit(url).path).rstrip("/").rpartition("/")[2] or "download"


def open_file(remote: RemoteFile, whole_file: bool) -> BinaryIO:
    """Opens the file for reading. Nothing is requested until it is read."""
    return io.BufferedReader(_HttpFile(remote, whole_file), BLOCK_SIZE)


class _HttpFile(io.RawIOBase):
    """Resumes after a dropped connection, as long as each attempt gets more bytes."""

    def __init__(self, remote: RemoteFile, whole_file: bool) -> None:
        self._remote, self._size = remote, remote.size
        self._range_size = None if whole_file else _FIRST_RANGE
        self._position = 0
        self._buffer = memoryview(b"")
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
                f"{self._remote.place}: the server does not say how long it is, so a part of it "
                "cannot be read alone. Remove max_documents and max_mb, or download it first."
            )
        position = offset + (0, self._position, self._size or 0)[whence]
        if position != self._position:
            self._position, self._buffer = position, memoryview(b"")
            self._range_size = self._range_size and _FIRST_RANGE
            self._chunks = self._from_position()
        return position

    def readinto(self, buffer: Any) -> int:
        self._buffer = self._buffer or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._buffer))
        buffer[:count], self._buffer = self._buffer[:count], self._buffer[count:]
        self._position += count
        return count

    def close(self) -> None:
        self._chunks = iter(())
        super().close()

    def _from_position(self) -> Iterator[bytes]:
        while self._size is None or self._position < self._size:
            start = self._position
            try:
                yield from self._request_range()
            except httpx2.HTTPError as error:
                cause = type(error).__name__
            else:
                if self._size is None:
                    return
                cause = "no data"
            if self._position == start and self._position != self._size:
                raise UnreachableError(
                    f"{self._remote.place}: the download was interrupted ({cause})."
                )

    def _request_range(self) -> Iterator[bytes]:
        remote, start = self._remote, self._position
        headers = login_for(remote.url)
        if self._range_size:
            headers["Range"] = f"bytes={start}-{start + self._range_size - 1}"
            self._range_size = min(2 * self._range_size, _LARGEST_RANGE)
        elif start:
            headers["Range"] = f"bytes={start}-"
        response = request("GET", remote.url, remote.place, headers)
        try:
            if response.status_code == 416 and self._size is None:
                return
            check_status(response, remote.place)
            size, validator = _total_size(response), _validator(response)
            if _differ(validator, remote.validator) or _differ(size, self._size):
                raise TokenmillError(f"{remote.place}: changed while it was being read. Run again.")
            self._size = self._size if size is None else size
            sent_range = response.headers.get("Content-Range", "bytes 0-").removeprefix("bytes ")
            skip = start - int(sent_range.partition("-")[0])  # A server may ignore the range.
            if skip < 0:
                raise TokenmillError(f"{remote.place}: the server sent the wrong range of it.")
            for chunk in response.iter_raw():
                if len(chunk) > skip:
                    yield chunk[skip:]
                skip = max(0, skip - len(chunk))
        finally:
            response.close()


def hub_root(url: str) -> str | None:
    """Returns the Hub's address if the URL is on the Hub: at HF_ENDPOINT, or huggingface.co."""
    from huggingface_hub import constants

    roots = constants.ENDPOINT.rstrip("/"), "https://huggingface.co"
    return next((root for root in roots if url.startswith(f"{root}/")), None)


def login_for(url: str) -> dict[str, str]:
    """Returns the login header for a URL on the Hub. A redirect to another host drops it.

    The token is read at each use, so no step or record holds it.
    """
    if not hub_root(url):
        return {}
    from huggingface_hub import get_token

    return {"Authorization": f"Bearer {token}"} if (token := get_token()) else {}


def _differ(first: object, second: object) -> bool:
    return first is not None and second is not None and first != second


def _validator(response: httpx2.Response) -> str | None:
    found: str | None = response.headers.get("ETag") or response.headers.get("Last-Modified")
    return found and found.removeprefix("W/")


def _total_size(response: httpx2.Response) -> int | None:
    name = "Content-Range" if response.status_code == 206 else "Content-Length"
    size = response.headers.get(name, "").rpartition("/")[2]
    return int(size) if size.isdigit() else None


def _retry_after(response: httpx2.Response) -> float:
    """Returns the seconds that the server asks us to wait, or 0."""
    if response.status_code == 429 and "RateLimit" in response.headers:
        from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]

        if (limit := parse_ratelimit_headers(response.headers)) and limit.remaining == 0:
            return limit.reset_in_seconds

    from urllib3.exceptions import InvalidHeader
    from urllib3.util import Retry

    try:
        return Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except InvalidHeader:
        return 0
