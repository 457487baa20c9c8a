"""wikiextractor's output, as `<doc>` elements or as JSON Lines: a document is one article."""

import re
from dataclasses import replace
from xml.sax.saxutils import unescape

from tokenmill.io.readers import (
    DOCUMENT_TOO_LARGE,
    MAX_DOCUMENT_BYTES,
    Failure,
    Input,
    Reader,
    Rows,
    WithFields,
    jsonl,
)
from tokenmill.io.readers.fields import text_in, with_fields

# This is not XML: wikiextractor leaves the quotes in a title as they are.
_OPENING = re.compile(
    r'\ufeff?<doc id="(?P<id>[^"]*)".*? url="(?P<url>[^"]*)" title="(?P<title>.*)">'
)
_CUT_OFF = Failure("bad_record", "a <doc> with no </doc>. Run wikiextractor again, to its end.")
_OUTSIDE = Failure("bad_record", "text outside any <doc>. Remove it, or set format: text.")


def _read(source: Input) -> Rows:
    options = replace(source.options, keep_fields=source.options.keep_fields or ("url", "title"))
    is_json = source.text().read(100).lstrip().startswith("{")
    read = jsonl.READER.read if is_json else _elements
    for number, text in read(source._replace(options=options)):
        # It escapes <, > and & in the text of both forms.
        if isinstance(text, WithFields) and "&" in text:
            text = WithFields(unescape(text), text.fields)
        yield number, text


def _elements(source: Input) -> Rows:
    lines: list[str] = []
    opening, first, size, outside = None, 0, 0, False
    for number, line in enumerate(source.lines(MAX_DOCUMENT_BYTES), 1):
        if line and (found := _OPENING.fullmatch(line.rstrip())):
            if opening:
                yield first, _CUT_OFF
            opening, first, lines, size, outside = found, number, [], 0, False
        elif opening is None:
            if not outside and (line is None or line.strip()):
                outside = True
                yield number, _OUTSIDE
        elif line and line.rstrip() == "</doc>":
            too_large = size > MAX_DOCUMENT_BYTES
            yield first, DOCUMENT_TOO_LARGE if too_large else _article(source, opening, lines)
            opening = None
        elif size <= MAX_DOCUMENT_BYTES:
            size += 1 + (MAX_DOCUMENT_BYTES if line is None else len(line))
            lines.append(line or "")
    if opening:
        yield first, _CUT_OFF


def _article(source: Input, opening: re.Match[str], lines: list[str]) -> str | Failure:
    """The first line is the title. A page with nothing else is blank, as it is in the JSON form."""
    record, body = opening.groupdict(), "\n".join(lines).strip("\n")
    record["text"] = "" if body.strip() == record["title"] else body
    text = text_in(record, source.options.text_field)
    return with_fields(text, record, source.options.keep_fields)


READER = Reader((), _read, ("text_field", "encoding", "keep_fields"))
