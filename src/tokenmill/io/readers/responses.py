"""Finds the page in an HTTP response that a crawler recorded, as it came over the wire."""

import io
import re
import zlib
from typing import NamedTuple, Self

from tokenmill.io.readers import MAX_DOCUMENT_BYTES, Failure
from tokenmill.io.readers.html import NOT_HTML, PAGE_TOO_LARGE
from tokenmill.io.streams import zstd

_HEAD = re.compile(rb"\s*HTTP/[\d.]+ +(\d{3})(.*?)\n\r?\n", re.DOTALL)
_HEADER = re.compile(
    r"\n(content-type|content-encoding|transfer-encoding)[ \t]*:((?:.|\n[ \t])*)", re.ASCII
)
_CHARSET = re.compile(r"charset\s*=[\s\"']*([-\w:.]+)", re.ASCII)
_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<[!?a-zA-Z]")
_HTML = re.compile(rb"<(!doctype\s+html|html|head|body)\b", re.IGNORECASE)
_REDIRECT = Failure("redirect", "a redirect.")
_ERROR = Failure("http_error", "a server's error.")
_BAD_BODY = Failure("bad_response", "a response that cannot be decompressed.")


class Response(NamedTuple):
    """A page's bytes, and the encoding that came with them."""

    body: bytes
    charset: str | None

    @classmethod
    def of(cls, body: bytes, content_type: str) -> Self:
        return cls(body, found[1] if (found := _CHARSET.search(content_type)) else None)


def is_html(content_type: str) -> bool:
    return "html" in content_type.partition(";")[0].lower()


def read_response(data: bytes) -> Response | Failure:
    """Return the page, as far as it was recorded, or why the response is not one."""
    from warcio.bufferedreaders import ChunkedDataReader

    head = _HEAD.match(data)
    while head and head[1].startswith(b"1"):  # Such as 100 Continue, before the real answer.
        head = _HEAD.match(data, head.end())
    if not head:
        return NOT_HTML
    if head[1] not in (b"200", b"203"):
        return _REDIRECT if head[1].startswith(b"3") else _ERROR
    headers: dict[str, str] = dict(_HEADER.findall(head[2].decode("latin-1").lower()))
    body, kind = data[head.end() :], headers.get("content-type", "").strip()
    if kind and not is_html(kind):
        return NOT_HTML
    codings = f"{headers.get('content-encoding', '')} {headers.get('transfer-encoding', '')}"
    for coding in reversed(re.findall("gzip|deflate|br|zstd|chunked", codings)):
        # Some crawlers store the decoded page under the headers that it came with.
        if coding == "chunked":
            body = ChunkedDataReader(io.BytesIO(body)).read()
        elif (plain := _decompressed(body, coding)) or not _MARKUP.match(body):
            if plain is None:
                return _BAD_BODY
            body = plain
        if len(body) > MAX_DOCUMENT_BYTES:
            return PAGE_TOO_LARGE
    return Response.of(body, kind) if kind or _HTML.search(body, 0, 1024) else NOT_HTML


def _decompressed(body: bytes, coding: str) -> bytes | None:
    """Return the start of a body's content, up to just over the limit, or None if it is damaged."""
    import brotli

    limit = MAX_DOCUMENT_BYTES + 1
    try:
        if coding == "br":
            return bytes(brotli.Decompressor().process(body, output_buffer_limit=limit))
        if coding == "zstd":
            return zstd.ZstdDecompressor().decompress(body, limit)
        # Servers send deflate both with zlib's header and without it.
        is_raw = coding == "deflate" and int.from_bytes(body[:2]) % 31 != 0
        return zlib.decompressobj(-15 if is_raw else 32 + 15).decompress(body, limit)
    except (brotli.error, zlib.error, zstd.ZstdError):
        return None
