"""Common Crawl's WET files: a document is the text of one page."""

from typing import Any

from tokenmill.io.readers import (
    DOCUMENT_TOO_LARGE,
    MAX_DOCUMENT_BYTES,
    Failure,
    Input,
    Reader,
    Rows,
)
from tokenmill.io.readers.fields import with_fields

_HEADERS = {
    "url": "WARC-Target-URI",
    "date": "WARC-Date",
    "id": "WARC-Record-ID",
    "languages": "WARC-Identified-Content-Language",
}
_RAW_PAGES = Failure(
    "bad_record",
    "a raw web page, so this is a WARC file and not a WET file. Use the crawl's WET files, or "
    "extract the pages' text first.",
    fatal=True,
)


def _read(source: Input) -> Rows:
    from warcio.archiveiterator import WARCIterator
    from warcio.exceptions import ArchiveLoadFailed

    number = 0
    names = source.options.keep_fields or ("url",)
    if source.file.read(3) != b"\xef\xbb\xbf":
        source.file.seek(0)
    records = WARCIterator(source.file, no_record_parse=True)
    try:
        for number, record in enumerate(records, 1):
            text = _text(record)
            records.read_to_end()
            if records.err_count:
                yield number, _damaged("its Content-Length is wrong")
            elif isinstance(text, str):
                fields = {name: record.rec_headers[header] for name, header in _HEADERS.items()}
                yield number, with_fields(text, fields, names)
            elif text:
                yield number, text
    except ArchiveLoadFailed:
        yield number + 1, _damaged("it does not start with a WARC version")


def _text(record: Any) -> str | Failure | None:
    """Returns None for a record that describes the crawl, and is no page."""
    if not (record.rec_headers["Content-Length"] or "").isdecimal():
        return _damaged("it has no Content-Length")
    if record.length > MAX_DOCUMENT_BYTES:
        return DOCUMENT_TOO_LARGE
    data: bytes = record.raw_stream.read()
    if len(data) < record.length:
        return _damaged("it is cut off")
    if record.rec_type == "response" or "html" in (record.content_type or ""):
        return _RAW_PAGES
    is_page = record.rec_type in ("conversion", "resource")
    return data.decode(errors="surrogateescape") if is_page else None


def _damaged(cause: str) -> Failure:
    message = (
        f"not a complete WET record ({cause}). Download the file again. Do not save it from an "
        "editor, which may change its line ends."
    )
    return Failure("bad_record", message, fatal=True)


READER = Reader((".wet", ".warc"), _read, ("keep_fields",), "record")
