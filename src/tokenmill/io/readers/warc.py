"""Web archives, WARC and WET: a document is the text of one page.

A WARC file has each page as the server sent it, and a WET file has the text that a crawler made of
it. Both are a series of the same records, so one function reads both.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from tokenmill.io.readers import (
    BLOCK_BYTES,
    DOCUMENT_TOO_LARGE,
    MAX_DOCUMENT_BYTES,
    MAX_RECORD_BYTES,
    Block,
    Failure,
    Input,
    Reader,
    ReadOptions,
    Rows,
)
from tokenmill.io.readers.fields import with_fields
from tokenmill.io.readers.html import NOT_HTML, PAGE_TOO_LARGE, read_page
from tokenmill.io.readers.responses import Response, is_html, read_response

_HEADERS = {
    "url": "WARC-Target-URI",
    "date": "WARC-Date",
    "id": "WARC-Record-ID",
    "languages": "WARC-Identified-Content-Language",
}
_SEGMENT, _TOTAL = "WARC-Segment-Number", "WARC-Segment-Total-Length"
_NOT_A_PAGE = NOT_HTML._replace(always_skipped=True)
_NOT_UTF8 = Failure("not_utf8", "the page is not valid UTF-8.", always_skipped=True)
_INCOMPLETE = Failure(
    "bad_record",
    "a page in several segments, of which some are not in this file. Join the crawl's files with "
    "cat, in order.",
)


class _Segment(NamedTuple):
    """One WARC record. Most pages are a single one."""

    number: int
    headers: Any
    """None if the record is damaged."""
    data: bytes | Failure


_Page = list[_Segment]


def read(source: Input) -> Rows:
    return _rows(_pages(source), source)


def blocks(source: Input) -> Iterator[Block]:
    """Yield the file's pages in groups, so that other processes can find their main text."""
    pages: list[_Page] = []
    size = 0
    for page in _pages(source):
        pages.append(page)
        if (size := size + _size(page)) > BLOCK_BYTES:
            yield Block(b"", partial(_rows, pages), 0)
            pages, size = [], 0
    yield Block(b"", partial(_rows, pages), 0)


def _pages(source: Input) -> Iterator[_Page]:
    """Yield the records that may hold a page, and the first damaged one."""
    kinds = "response", "resource", "conversion", "continuation"
    for page in _joined(_records(source)):
        if page[0].headers is None or page[0].headers["WARC-Type"] in kinds:
            yield page


def _rows(pages: Iterable[_Page], source: Input) -> Rows:
    return ((page[0].number, _text(page, source.options)) for page in pages)


def _text(page: _Page, options: ReadOptions) -> str | Failure:
    data, headers = _data(page), page[0].headers
    is_response = headers and headers["WARC-Type"] == "response"
    if isinstance(data, Failure):
        is_download = is_response and data is DOCUMENT_TOO_LARGE
        return PAGE_TOO_LARGE._replace(always_skipped=True) if is_download else data
    fields = {name: headers[header] for name, header in _HEADERS.items()}
    kind = (headers["Content-Type"] or "").lower()
    if is_response or is_html(kind):
        found = Response.of(data, kind) if is_html(kind) else read_response(data)
        if isinstance(found, Failure):
            text: str | Failure = found
        elif not is_html(headers["WARC-Identified-Payload-Type"] or "text/html"):
            text = NOT_HTML
        else:
            encodings = {"charset": found.charset, "default": options.encoding}
            text = read_page(found.body, options.keep_fields, fields, **encodings)
        # A crawl has whatever servers sent, so one bad page is no sign of a bad file.
        return text._replace(always_skipped=True) if isinstance(text, Failure) else text
    is_log = (fields["url"] or "").startswith("metadata:")
    if headers["WARC-Type"] == "resource" and (is_log or not (kind or "text/").startswith("text/")):
        return _NOT_A_PAGE
    try:
        return with_fields(data.decode(), fields, options.keep_fields or ("url",))
    except UnicodeDecodeError:
        return _NOT_UTF8


def _records(source: Input) -> Iterator[_Segment]:
    from warcio.archiveiterator import WARCIterator
    from warcio.exceptions import ArchiveLoadFailed

    number = 0
    if source.file.read(3) != b"\xef\xbb\xbf":
        source.file.seek(0)
    records = WARCIterator(source.file, no_record_parse=True)
    try:
        for number, record in enumerate(records, 1):
            data = _content(record)
            records.read_to_end()
            if records.err_count:
                data = _damaged("its Content-Length is wrong")
            is_damaged = isinstance(data, Failure) and data.fatal
            yield _Segment(number, None if is_damaged else record.rec_headers, data)
    except ArchiveLoadFailed:
        yield _Segment(number + 1, None, _damaged("it does not start with a WARC version"))


def _content(record: Any) -> bytes | Failure:
    if not (record.rec_headers["Content-Length"] or "").isdecimal():
        return _damaged("it has no Content-Length")
    if record.length > MAX_DOCUMENT_BYTES:
        return DOCUMENT_TOO_LARGE
    data: bytes = record.raw_stream.read()
    return _damaged("it is cut off") if len(data) < record.length else data


def _joined(records: Iterator[_Segment]) -> Iterator[_Page]:
    """Yield each record with its `continuation` records. Others may stand between them."""
    waiting: deque[_Page] = deque()
    unfinished: dict[str, _Page] = {}  # By the first record's id, or else its URL.
    size = 0
    for record in records:
        if record.headers is None:
            yield [record]
            return
        headers, url = record.headers, record.headers[_HEADERS["url"]]
        origin = headers["WARC-Segment-Origin-ID"] or url
        if headers["WARC-Type"] == "continuation" and origin in unfinished:
            unfinished[origin].append(record)
        else:
            waiting.append([record])
            if headers[_SEGMENT] == "1":
                unfinished[headers[_HEADERS["id"]] or url] = unfinished[url] = waiting[-1]
        size += _size([record])
        while waiting and (size > MAX_RECORD_BYTES or not _may_go_on(waiting[0])):
            size -= _size(segments := waiting.popleft())
            for name in ("id", "url"):
                if unfinished.get(key := segments[0].headers[_HEADERS[name]]) is segments:
                    del unfinished[key]
            yield segments
    yield from waiting


def _size(segments: _Page) -> int:
    """Return about how much memory the segments take, with their headers."""
    return sum(1024 + len(segment.data) for segment in segments)


def _may_go_on(segments: _Page) -> bool:
    return segments[0].headers[_SEGMENT] == "1" and not segments[-1].headers[_TOTAL]


def _data(segments: _Page) -> bytes | Failure:
    pieces = []
    for segment in segments:
        if isinstance(segment.data, Failure):
            return segment.data
        pieces.append(segment.data)
    data, last = b"".join(pieces), segments[-1].headers
    if last[_SEGMENT] or last["WARC-Type"] == "continuation":
        numbers = [segment.headers[_SEGMENT] for segment in segments]
        in_order = numbers == [str(n) for n in range(1, len(segments) + 1)]
        has_end = last[_TOTAL] == str(len(data)) if last[_TOTAL] else len(segments) > 1
        if not (in_order and has_end):
            return _INCOMPLETE
    return data


def _damaged(cause: str) -> Failure:
    message = (
        f"not a complete WARC record ({cause}). Download the file again. Do not save it from an "
        "editor, which may change its line ends."
    )
    return Failure("bad_record", message, fatal=True)


READER = Reader((".warc",), read, ("encoding", "keep_fields"), "record", package="resiliparse")
